"""Respelling an answer as its reference is written, wherever the two have the same words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from rapidfuzz.distance import Levenshtein

from avgrid.tasks.transcribe.words import chinese, english, lattice, letters, numbers, written
from avgrid.tasks.transcribe.words.lattice import Swap
from avgrid.tasks.transcribe.words.written import Reading, Words, Written

_RUNAWAY = 12  # times the reference's length. Reading the figures beyond is slow, and they are errors anyway


def compared(reference: str, answer: str) -> tuple[list[str], list[str]]:
    """The words of each, as they are scored. Those of the reference do not depend on the answer."""
    said, heard = written.read(reference, reference=True), written.read(answer)
    if not (reference.isascii() and answer.isascii()):
        words = _spoken(said.words)
        if chinese.applies(sum(map(chinese.is_kana, words)), len(words)):
            said, heard = _simplified(said), _simplified(heard)
    right, given = _spoken(said.words), _spoken(heard.words)
    if right == given or not (swaps := _Pair(said, heard).swaps()):
        return [*right], [*given]
    return [*right], lattice.closest(right, heard.words, swaps)


def _spoken(words: Iterable[str]) -> Words:
    return tuple(filter(None, words))


def _simplified(text: Written) -> Written:
    readings = (each._replace(words=tuple(map(chinese.simplified, each.words))) for each in text.readings)
    return text._replace(words=tuple(map(chinese.simplified, text.words)), readings=tuple(readings))


class _Pair:
    def __init__(self, said: Written, heard: Written) -> None:
        self.said, self.heard = said, heard
        self._english = not english.is_ruled_out(said.words)
        self._places = [0, *accumulate(map(bool, said.words))]  # among the words that count
        self._in_answer = defaultdict(list)
        for at, word in enumerate(heard.words):
            self._in_answer[word].append(at)

    def swaps(self) -> list[Swap]:
        found = [*self._spellings(), *self._of_answer(self.heard.readings)]
        found += self._of_reference(self.said.readings)
        said, heard = ([*filter(numbers.kind, text.words)] for text in (self.said, self.heard))
        kinds, edits = [*map(numbers.kind, said + heard)], Levenshtein.distance(said, heard)
        figures, currencies = kinds.count(numbers.FIGURE), kinds.count(numbers.CURRENCY)
        if numbers.may_differ_in_form(len(said), len(heard), edits, figures, currencies):
            found += self._numbers()
        return found

    def _spellings(self) -> Iterator[Swap]:
        """Words and compounds that share a key."""
        said, heard = self._by_key(self.said), self._by_key(self.heard)
        _add_capitals(self.said, said, heard)
        _add_capitals(self.heard, heard, said)
        for key, spans in heard.items():
            places = defaultdict(list)
            for start, end in said.get(key, ()):
                places[_spoken(self.said.words[start:end])].append(self._places[start])
            for words, where in places.items():
                yield from (
                    Swap(*span, words, where) for span in spans if self.heard.words[slice(*span)] != words
                )

    def _by_key(self, text: Written) -> dict[str, list[tuple[int, int]]]:
        spans = defaultdict(list)
        for start, end in [*((at, at + 1) for at, word in enumerate(text.words) if word), *text.compounds]:
            for key in written.keys(text.words[start:end], self._english):
                spans[key].append((start, end))
        return spans

    def _of_answer(self, readings: Iterable[Reading]) -> Iterator[Swap]:
        """A number or an aside may be partly right, as 22 is for "twenty one"."""
        said = set(self.said.words)
        for start, end, words in readings:
            shared = said.intersection(words)
            if shared and (
                shared.issuperset(words)
                or not self.heard.words[start]
                or (numbers.SPELLED in map(numbers.kind, shared) and numbers.kind(self.heard.words[start]))
            ):
                yield Swap(start, end, words)

    def _of_reference(self, readings: Iterable[Reading], *, nearly: bool = False) -> Iterator[Swap]:
        places = defaultdict(list)
        for start, end, way in readings:
            places[way, _spoken(self.said.words[start:end])].append(self._places[start])
        for (way, words), where in places.items():
            for start in self._in_answer.get(way[0], ()):
                if (stop := self._end(start, way)) is not None:
                    yield Swap(start, stop, words, where)
            if nearly and len(way) > 1:
                yield from self._one_word_from(way, words, where)

    def _end(self, start: int, way: Words) -> int | None:
        """Of `way`, if the answer has it from `start` on."""
        heard, at = self.heard.words, start
        for word in way:
            while at < len(heard) and not heard[at]:
                at += 1
            if at == len(heard) or heard[at] != word:
                return None
            at += 1
        return at

    def _one_word_from(self, way: Words, words: Words, where: Sequence[int]) -> Iterator[Swap]:
        """One wrong word in "nineteen ninety" is one error, also where the reference has 1990."""
        starts = {at - back for back in (0, 1) for at in self._in_answer.get(way[back], ()) if at >= back}
        for start in sorted(starts):
            for size in range(max(2, len(way) - 1), len(way) + 2):
                given = self.heard.words[start : start + size]
                if (
                    len(given) == size
                    and all(given)
                    and (size <= len(way) or (given[0], given[-1]) == (way[0], way[-1]))
                    and Levenshtein.distance(given, way, score_cutoff=1) == 1
                    and numbers.SPELLED in map(numbers.kind, set(given) & set(way))
                ):
                    yield Swap(start, start + size, ("-".join(given), *words[1:]), where)

    def _numbers(self) -> Iterator[Swap]:
        heard = self.heard.words[: _RUNAWAY * (len(self.said.words) + _RUNAWAY)]
        yield from self._of_answer(numbers.readings(heard, self._english))
        yield from self._of_reference(numbers.readings(self.said.words, self._english), nearly=True)
        figures = [self._places[at] for at, word in enumerate(self.said.words) if word[:1].isdigit()]
        if figures and self._english:  # a wrong number is one error, in words as in figures
            yield from (Swap(*value, figures) for value in numbers.values(heard))


def _add_capitals(text: Written, own: dict[str, list[tuple[int, int]]], other: Iterable[str]) -> None:
    """Give each word in capitals the keys of the other text that it may stand for."""
    by_bare = defaultdict(list)
    for key in other:
        if not key.isascii():
            by_bare[letters.bare(key)].append(key)
    if not by_bare:
        return
    for start, end in [*((at, at + 1) for at, word in enumerate(text.words) if word), *text.compounds]:
        whole = "".join(text.cased[start:end])
        for cased in dict.fromkeys([whole, whole.replace("'", "")]) if whole != whole.lower() else ():
            for key in by_bare.get(letters.bare(letters.small(cased)), ()):
                if letters.may_stand_for(cased, key) and (start, end) not in own[key]:
                    own[key].append((start, end))
