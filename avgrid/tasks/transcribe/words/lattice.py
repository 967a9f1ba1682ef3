"""Of the ways to write an answer, the one that is the fewest edits from its reference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from avgrid.tasks.transcribe import wer

# One integer holds a path's cost, its last step, and the place in the reference at which that began.
_PLACE_BITS, _STEP_BITS = 16, 12
_LEAST = 1 << (_PLACE_BITS + _STEP_BITS)  # a cost that only breaks ties
_EDIT = _LEAST << 16
_NEVER = 1 << 62
_ANCHOR = 4  # right words in a row, across which nothing is moved
_MOST_CELLS = 1 << 23


class Swap(NamedTuple):
    """`heard[start:end]` may be written as these words."""

    start: int
    end: int
    words: tuple[str, ...]
    places: Sequence[int] | None = None  # of the reference, if only there, and word for word


class _Window(NamedTuple):
    said: range
    heard: range


def closest(said: Sequence[str], heard: Sequence[str], swaps: Sequence[Swap]) -> list[str]:
    """`heard` may hold "", which is no word."""
    starting = defaultdict(list)
    for swap in swaps:
        starting[swap.start].append(swap)
    result, done = list[str](), 0
    for window in _windows(said, heard, swaps):
        own = [swap for at in window.heard for swap in starting.get(at, ()) if swap.end <= window.heard.stop]
        if own:
            result += [*heard[done : window.heard.start], *_search(said, heard, own, window)]
            done = window.heard.stop
    return [word for word in (*result, *heard[done:]) if word]


def _windows(said: Sequence[str], heard: Sequence[str], swaps: Sequence[Swap]) -> Iterator[_Window]:
    """The stretches between words that are plainly right."""
    covered = {at for swap in swaps for at in range(swap.start, swap.end)}
    offered = {word for swap in swaps for word in swap.words}
    anchors = []
    for first, start, size in wer.matches(said, heard):
        free = [start + at not in covered and said[first + at] not in offered for at in range(size)]
        for plain, run in groupby(free):
            length = len(list(run))
            if plain:
                anchors.append((first, start, length))
            first, start = first + length, start + length
    first = start = 0
    for i, j, size in anchors:
        outermost = i == j == 0 or (i + size, j + size) == (len(said), len(heard))
        if size >= _ANCHOR or outermost or (i - first) * (j - start) > _MOST_CELLS // 8:
            yield from _small_enough(range(first, i), range(start, j))
            first, start = i + size, j + size
    yield from _small_enough(range(first, len(said)), range(start, len(heard)))


def _small_enough(said: range, heard: range) -> Iterator[_Window]:
    """Only thousands of words without one that is plainly right are ever cut."""
    if len(said) * len(heard) <= _MOST_CELLS and len(said) < 1 << _PLACE_BITS:
        yield _Window(said, heard)
    else:
        yield from _small_enough(said[: len(said) // 2], heard[: len(heard) // 2])
        yield from _small_enough(said[len(said) // 2 :], heard[len(heard) // 2 :])


def _search(said: Sequence[str], heard: Sequence[str], swaps: list[Swap], window: _Window) -> list[str]:
    """Levenshtein's table, in which a row may also be reached by a swap."""
    offset, words = window.said.start, said[window.said.start : window.said.stop]
    places = np.arange(len(words) + 1)
    deletions = places * _EDIT
    numbers: dict[str, int] = {}
    numbered = np.array([numbers.setdefault(word, len(numbers)) for word in words], dtype=int)
    # Of two wrong words, that is shown which is written like the right one: in figures, or not.
    figures = np.array([word[0].isdigit() for word in words], dtype=bool)
    wrong = [np.where(figures == kind, _EDIT, _EDIT + 2 * _LEAST) for kind in (False, True)]

    def cost(word: str) -> np.ndarray:
        full = wrong[word[0].isdigit()]
        return full * (numbered != numbers[word]) if word in numbers else full

    def take(step: Swap, row: np.ndarray) -> np.ndarray:
        if step.places is None:
            for word in filter(None, step.words):
                before, row = row, row + _EDIT
                np.minimum(row[1:], before[:-1] + cost(word), out=row[1:])
                row = np.minimum.accumulate(row - deletions) + deletions
            return row
        at = np.array(step.places) - offset
        at = at[(at >= 0) & (at + len(step.words) <= len(words))]
        reached = np.full(len(row), _NEVER)
        reached[at + len(step.words)] = row[at] + sum(cost(w)[at + n] for n, w in enumerate(step.words))
        return np.asarray(np.minimum.accumulate(reached - deletions) + deletions)

    steps = {at + 1: [Swap(at, at + 1, (heard[at],))] for at in window.heard}
    for swap in swaps:
        if len(steps[swap.end]) < 1 << _STEP_BITS:
            steps[swap.end].append(swap)
    rows = {window.heard.start: deletions}
    for end, arriving in steps.items():
        for number, step in enumerate(arriving):
            row = take(
                step, (rows[step.start] & -_LEAST) + places + (number and _LEAST + (number << _PLACE_BITS))
            )
            rows[end] = np.minimum(rows[end], row) if number else row
    path, end, place = list[str](), window.heard.stop, len(words)
    while end > window.heard.start:
        number, place = divmod(int(rows[end][place]) % _LEAST, 1 << _PLACE_BITS)
        path += reversed(steps[end][number].words)
        end = steps[end][number].start
    return path[::-1]
