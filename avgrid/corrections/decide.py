"""What becomes of one reference, given all that listeners have said of its clip."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from avgrid.corrections.table import Reference
from avgrid.corrections.verdicts import Verdict, plain
from avgrid.study.reviewed import CHECKED, CORRECTED, DISPUTED, UNCLEAR
from avgrid.tasks.transcribe.normalisers import multilingual


class Decision(NamedTuple):
    reference: Reference
    used: list[Verdict]  # those of the last round that counted
    outdated: list[Verdict]  # about a reference that the table no longer has


def decide(reference: Reference, verdicts: Sequence[Verdict]) -> Decision:
    """Each round builds on those before it. Files that the table has taken in already change nothing."""
    used, outdated = list[Verdict](), list[Verdict]()
    rounds = sorted({verdict.round for verdict in verdicts})
    for number in rounds:
        is_late = number == reference.rounds
        if number < reference.rounds or (is_late and number != rounds[-1]):
            continue  # a later round has dealt with the clip
        own = [verdict for verdict in verdicts if verdict.round == number]
        fitting = [verdict for verdict in own if _fits(verdict, reference, is_late)]
        outdated += [verdict for verdict in own if verdict not in fitting]
        if fitting:
            used = fitting
            reference = (_decided_again if is_late else _decided)(reference, fitting)._replace(rounds=number)
    return Decision(reference, used, outdated)


def _fits(verdict: Verdict, reference: Reference, is_late: bool) -> bool:
    """Whether it is about this reference. The table keeps no text but its first and its last."""
    if plain(reference.text) in (verdict.shown, verdict.text):
        return True
    return is_late and (verdict.round > 1 or verdict.shown == plain(reference.original))


def _words(text: str) -> tuple[str, ...]:
    """Listeners agree if they differ only in case and punctuation."""
    return tuple(multilingual(text))


def _decided(reference: Reference, verdicts: Sequence[Verdict]) -> Reference:
    """More than half of those who could tell must agree."""
    if not (texts := [verdict.text for verdict in verdicts if verdict.text is not None]):
        return reference._replace(status=reference.status if reference.status == CORRECTED else UNCLEAR)
    ((words, votes),) = Counter(map(_words, texts)).most_common(1)
    if 2 * votes <= len(texts):
        return reference._replace(status=DISPUTED)
    spellings = Counter(text for text in texts if _words(text) == words)
    return _with_text(
        reference, min(spellings, key=lambda text: (-spellings[text], text != plain(reference.text), text))
    )


def _decided_again(reference: Reference, verdicts: Sequence[Verdict]) -> Reference:
    """For a round that the table has taken in. The files may or may not include those that decided it.

    A file that comes late does not overrule them by coming last.
    """
    opinions = {_words(verdict.text) for verdict in verdicts if verdict.text is not None}
    if not opinions:
        return reference
    if reference.status == UNCLEAR:
        return _decided(reference, verdicts)
    agrees = _words(reference.text) in opinions
    is_as_shown = reference.status == DISPUTED and plain(reference.text) == verdicts[0].shown
    if len(opinions) > 1 and (agrees or is_as_shown):
        return _decided(_with_text(reference, verdicts[0].shown), verdicts)
    return reference if agrees else reference._replace(status=DISPUTED)


def _with_text(reference: Reference, text: str) -> Reference:
    original = reference.original or reference.text
    if text == plain(original):
        return reference._replace(text=original, status=CHECKED, original="")
    return reference._replace(text=text, status=CORRECTED, original=original)
