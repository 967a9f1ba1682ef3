"""How far what a recogniser heard is from the line that was to be said."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from avgrid.speech.language import spelled
from avgrid.tasks.transcribe import normalisers
from avgrid.tasks.transcribe.words import numbers

_SOUNDS = ("um", "umm", "uh", "uhh", "uhm", "er", "erm", "ah", "eh", "hmm", "mm", "euh", "äh", "ähm", "ehm")
_LONGEST_RESTART = 3


class Mismatch(NamedTuple):
    errors: int
    words: int  # of the line, without its hesitations
    in_a_row: int  # the most errors without a right word between them
    other_number: bool = False  # in the place of one of the line's, which changes the question

    @property
    def wer(self) -> float:
        return self.errors / max(1, self.words)


def closest(wordings: Sequence[str], heard: str, fillers: Sequence[str], language: str) -> Mismatch:
    """A recogniser may write a hesitant line as the fluent one, and numbers and contractions either way."""
    pairs = [(line, heard) for line in wordings]
    pairs += [(spelled(line, language), spelled(heard, language)) for line in wordings]
    return min((mismatch(*pair, fillers) for pair in dict.fromkeys(pairs)), key=lambda found: found.errors)


def mismatch(line: str, heard: str, fillers: Sequence[str] = ()) -> Mismatch:
    """Recognisers tidy hesitations away, so the line's own may be missed or misheard at no cost.

    Any that the line lacks are errors: a synthesiser that stutters or loops has failed.
    """
    said, given = normalisers.compared("words", line, heard)
    optional = _hesitations(said, fillers)
    # For each number of words heard: the errors, the longest run of them, and the present run.
    best = [(count, count, count) for count in range(len(given) + 1)]
    for place, word in enumerate(said):
        missed = (lambda path: path) if place in optional else _wrong
        row = [missed(best[0])]
        for at, other in enumerate(given):
            paired = (*best[at][:2], 0) if word == other else missed(best[at])
            paths = paired, missed(best[at + 1]), _wrong(row[at])
            row.append(min(paths, key=lambda path: (path[0], -path[1], -path[2])))  # a tie keeps a run whole
        best = row
    return Mismatch(best[-1][0], len(said) - len(optional), best[-1][1], _has_other_number(said, given))


def _has_other_number(said: list[str], given: list[str]) -> bool:
    """A number that is only missed or added may be a word that sounds the same, as "to" does."""
    for _, start, end, other_start, other_end in SequenceMatcher(None, said, given, False).get_opcodes():
        lost, gained = (
            "".join(word for word in words if numbers.kind(word) in (numbers.FIGURE, numbers.SPELLED))
            for words in (said[start:end], given[other_start:other_end])
        )
        if lost and gained and lost != gained:  # 45832 may be written 458-32
            return True
    return False


def _wrong(path: tuple[int, int, int]) -> tuple[int, int, int]:
    errors, longest, run = path
    return errors + 1, max(longest, run + 1), run + 1


def _hesitations(words: list[str], fillers: Sequence[str]) -> set[int]:
    """The places of fillers, and of words that are said again at once."""
    phrases = [normalisers.compared("words", filler, "")[0] for filler in (*_SOUNDS, *fillers)]
    found: set[int] = set()
    for start in range(len(words)):
        again = (words[start + size : start + 2 * size] for size in range(1, _LONGEST_RESTART + 1))
        repeats = [phrase for size, phrase in enumerate(again, 1) if len(phrase) == size]
        for phrase in (*phrases, *repeats):
            if words[start : start + len(phrase)] == phrase:
                found.update(range(start, start + len(phrase)))
    return found
