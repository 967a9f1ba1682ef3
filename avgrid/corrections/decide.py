"""What becomes of one reference, given all that listeners have said of its clip."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from avgrid import files
from avgrid.corrections.table import Reference
from avgrid.corrections.verdicts import Verdict, plain
from avgrid.ratings.offline import person_key
from avgrid.study.reviewed import CHECKED, CORRECTED, DISPUTED, UNCLEAR
from avgrid.tasks.transcribe.normalisers import multilingual


class Vote(NamedTuple):
    text: str | None  # None if the listener could not tell
    time: float


class Ballot(BaseModel):
    """A clip's last round. The table keeps it, so that a late file is counted with those before it."""

    shown: str
    votes: dict[str, Vote] = {}  # by a hash of the listener's id, since the table may be published

    @classmethod
    def of(cls, reference: Reference) -> "Ballot | None":
        try:
            return cls.model_validate_json(reference.votes)
        except ValidationError:
            return None


class Decision(NamedTuple):
    reference: Reference
    used: list[Verdict]  # those that have changed its last round's votes
    outdated: list[Verdict]  # about a reference that the table no longer has


def decide(reference: Reference, verdicts: Sequence[Verdict]) -> Decision:
    """Each round builds on those before it. Files that the table has taken in already change nothing."""
    used, outdated = list[Verdict](), list[Verdict]()
    rounds = sorted({verdict.round for verdict in verdicts})
    for number in rounds:
        is_late = number == reference.rounds
        if number < reference.rounds or (is_late and number != rounds[-1]):
            continue  # a later round has dealt with the clip
        ballot = (is_late and Ballot.of(reference)) or Ballot(shown=plain(reference.text))
        own = [verdict for verdict in verdicts if verdict.round == number and _is_news(verdict, ballot)]
        # What someone has settled in the table since then stays.
        is_open = not ballot.votes or _outcome(_counted(reference, ballot)) == _outcome(reference)
        fitting = [verdict for verdict in own if is_open and ballot.shown in (verdict.shown, verdict.text)]
        outdated += [verdict for verdict in own if verdict not in fitting]
        if fitting:
            used = sorted(fitting, key=lambda verdict: verdict.time)
            votes = ballot.votes | {_voter(verdict): Vote(verdict.text, verdict.time) for verdict in used}
            ballot.votes = dict(sorted(votes.items()))
            reference = _counted(reference, ballot)._replace(rounds=number, votes=ballot.model_dump_json())
    return Decision(reference, used, outdated)


def heard(reference: Reference, verdicts: Sequence[Verdict]) -> Mapping[str, str]:
    """What each listener heard in the last round. Only those with a verdict here have names."""
    names, ballot = {_voter(verdict): verdict.reviewer for verdict in verdicts}, Ballot.of(reference)
    votes = ballot.votes.items() if ballot else ()
    return {names.get(voter, f"earlier listener {voter}"): vote.text for voter, vote in votes if vote.text}


def _voter(verdict: Verdict) -> str:
    return files.digest(person_key(verdict.reviewer))[:8]


def _is_news(verdict: Verdict, ballot: Ballot) -> bool:
    known = ballot.votes.get(_voter(verdict))
    return not known or (verdict.time >= known.time and known != (verdict.text, verdict.time))


def _outcome(reference: Reference) -> tuple[str, str]:
    return plain(reference.text), reference.status


def _words(text: str) -> tuple[str, ...]:
    """Listeners agree if they differ only in case and punctuation."""
    return tuple(multilingual(text))


def _counted(reference: Reference, ballot: Ballot) -> Reference:
    """More than half of those who could tell must agree."""
    reference = _with_text(reference, ballot.shown)
    if not (texts := [vote.text for vote in ballot.votes.values() if vote.text is not None]):
        return reference._replace(status=CORRECTED if reference.original else UNCLEAR)
    ((words, votes),) = Counter(map(_words, texts)).most_common(1)
    if 2 * votes <= len(texts):
        return reference._replace(status=DISPUTED)
    spellings = Counter(text for text in texts if _words(text) == words)
    return _with_text(
        reference, min(spellings, key=lambda text: (-spellings[text], text != ballot.shown, text))
    )


def _with_text(reference: Reference, text: str) -> Reference:
    original = reference.original or reference.text
    if text == plain(original):
        return reference._replace(text=original, status=CHECKED, original="")
    return reference._replace(text=text, status=CORRECTED, original=original)
