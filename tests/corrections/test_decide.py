import pytest

from avgrid.corrections.decide import decide
from avgrid.corrections.suspects import suspicion
from avgrid.corrections.table import Reference
from avgrid.corrections.verdicts import Verdict

NEW = Reference("a")
CORRECTED = Reference("b", "corrected", 1, "a")


def said(*texts, shown="a", round=1):
    return [
        Verdict(reviewer=str(n), text=text, shown=shown, round=round, saw_models=False, time=0, place="")
        for n, text in enumerate(texts)
    ]


@pytest.mark.parametrize(
    ("before", "verdicts", "after"),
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
        # A file comes after its round was imported: alone, or with the earlier ones.
        (CORRECTED, said("c"), Reference("b", "disputed", 1, "a")),
        (Reference("a", "checked", 1), said("b"), Reference("a", "disputed", 1)),
        (CORRECTED, said(None), CORRECTED),
        (CORRECTED, said("b", "c"), Reference("a", "disputed", 1)),
        (CORRECTED, said("b", "c", "c"), Reference("c", "corrected", 1, "a")),
        (Reference("a", "disputed", 1), said("b"), Reference("a", "disputed", 1)),
        (Reference("a", "disputed", 1), said("b", "a", "b"), CORRECTED),
        (Reference("a", "unclear", 1), said("b"), CORRECTED),
        # A second round.
        (
            Reference("a", "disputed", 1),
            said("b", "c") + said("c", round=2),
            Reference("c", "corrected", 2, "a"),
        ),
        (CORRECTED, said("a", shown="b", round=2), Reference("a", "checked", 2)),
        (CORRECTED, said("b", shown="b", round=2), Reference("b", "corrected", 2, "a")),
        (NEW, said("c", shown="b", round=2) + said("b"), Reference("c", "corrected", 2, "a")),
        (Reference("c", "corrected", 2, "a"), said("b"), Reference("c", "corrected", 2, "a")),
    ],
)
def test_verdicts_give_this_reference_and_change_nothing_a_second_time(before, verdicts, after):
    assert decide(before, verdicts).reference == decide(before, verdicts[::-1]).reference == after
    assert decide(after, verdicts).reference == after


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
