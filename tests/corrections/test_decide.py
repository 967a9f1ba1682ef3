import pytest

from avgrid.corrections.decide import decide
from avgrid.corrections.suspects import suspicion
from avgrid.corrections.table import Reference
from avgrid.corrections.verdicts import Verdict

NEW = Reference("a")
CORRECTED = Reference("b", "corrected", 1, "a")


def said(*texts, shown="a", round=1, first=0, time=0):
    """By the listeners `first` and on."""
    return [
        Verdict(reviewer=str(n), text=text, shown=shown, round=round, saw_models=False, time=time, place="")
        for n, text in enumerate(texts, first)
    ]


def after(*texts):
    return decide(NEW, said(*texts)).reference


@pytest.mark.parametrize(
    ("before", "verdicts", "wanted"),
    [
        (NEW, said("a"), Reference("a", "checked", 1)),
        (NEW, said("b"), CORRECTED),
        (NEW, said("b", "B.", "b"), CORRECTED),
        (NEW, said("A!", "a"), Reference("a", "checked", 1)),
        (NEW, said("b", None, None), CORRECTED),
        (NEW, said("b", "a", "b"), CORRECTED),
        (NEW, said("b", "a"), Reference("a", "disputed", 1)),
        (NEW, said("b", "b", "c", "d"), Reference("a", "disputed", 1)),
        (NEW, said(None), Reference("a", "unclear", 1)),
        # The reference was edited after the page was made.
        (Reference("z"), said("b"), Reference("z")),
        (Reference("b"), said("b"), Reference("b", "checked", 1)),
        (Reference("z", "checked", 1), said("a"), Reference("z", "checked", 1)),
        (after("b")._replace(text="z"), said("b"), Reference("z", "corrected", 1, "a")),
        (NEW, said("a", shown="z") + said("a", "b", time=1), Reference("a", "disputed", 1)),
        # A file comes after its round was imported: alone, or with the earlier ones.
        (after("b"), said("c", first=1), Reference("a", "disputed", 1)),
        (after("a"), said("b", first=1), Reference("a", "disputed", 1)),
        (after("b"), said(None, first=1), CORRECTED),
        (after("b"), said("b", "c"), Reference("a", "disputed", 1)),
        (after("b"), said("b", "c", first=1), CORRECTED),
        (after("b"), said("c", "c", first=1), Reference("c", "corrected", 1, "a")),
        (after("b", "a"), said("b", first=2), CORRECTED),
        (after(None), said("b", first=1), CORRECTED),
        # A listener takes an answer back.
        (after("b"), said("a", time=1), Reference("a", "checked", 1)),
        (after("b"), said(None, time=1), Reference("a", "unclear", 1)),
        (after("b"), said("c", time=-1), CORRECTED),
        # A second round.
        (after("b", "c"), said("b", "c") + said("c", round=2), Reference("c", "corrected", 2, "a")),
        (CORRECTED, said("a", shown="b", round=2), Reference("a", "checked", 2)),
        (CORRECTED, said("b", shown="b", round=2), Reference("b", "corrected", 2, "a")),
        (NEW, said("c", shown="b", round=2) + said("b"), Reference("c", "corrected", 2, "a")),
        (Reference("c", "corrected", 2, "a"), said("b"), Reference("c", "corrected", 2, "a")),
        (Reference("b", "disputed", 2, "a"), said(None, shown="b", round=3), CORRECTED._replace(rounds=3)),
    ],
)
def test_verdicts_give_this_reference_and_change_nothing_a_second_time(before, verdicts, wanted):
    found = decide(before, verdicts).reference
    assert found._replace(votes="") == wanted
    assert decide(before, verdicts[::-1]).reference == decide(found, verdicts).reference == found


def test_agreeing_models_outrank_many_errors():
    reference = "we met twenty old friends there"
    by_rank = [
        ["we met twenty good friends there"] * 3,
        ["We met 20 good friends there.", "we met twenty good friends there", reference],
        ["we met twenty good friends here", "he met twenty good friends there"],
        ["a b c d e f", "g h i j k l"],
        ["we met twenty old fiends there", "we met twenty gold friends there"],
        ["", "...", reference],
    ]
    found = [suspicion(reference, transcripts) for transcripts in by_rank]
    assert found == sorted(set(found), reverse=True)
    assert [each.alike for each in found] == [3, 2, 2, 0, 0, 0]
