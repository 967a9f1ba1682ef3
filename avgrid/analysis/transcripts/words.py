"""Each gap split exactly among kinds of error, words and confusions: the lines of words.csv."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from avgrid.analysis.estimates.family import Family
from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.transcripts import errors
from avgrid.analysis.transcripts.errors import Errors
from avgrid.models.base import grouped
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.transcribe.metrics import KINDS, OF_WORD_ERRORS, WER

_PAIR = ("compare", "metric", "highest", "lowest")
_SIDES = ("highest", "lowest")
COLUMNS = (
    *_PAIR,
    *("kind", "word", "heard", "contribution"),
    *(f"{count}_{side}" for count in ("errors", "said", "people", "word_people") for side in _SIDES),
    "note",
)
OTHERS = "(other words)"  # no word holds a space
MOST_PAIRS, MOST_BY_WORD = 10_000, 200
_WIDENING, _NARROWING, _CONFUSIONS = 15, 5, 3  # words of a pair, and what is heard for each
_MOST_LETTERS = 60
_DECIMALS = 9  # of a rate. Beyond them is what arithmetic leaves


@dataclass
class Word:
    """One that was to be said, with all its errors; or one that was inserted. Counts are of both groups."""

    text: str
    inserted: bool
    people: list[int]
    by_one_person: bool  # whether one makes half or more of the errors on the side that it counts against
    lines: list[Line] = field(default_factory=list)
    said: list[float] | None = None

    def total(self, column: str = "contribution") -> float:
        return float(sum(line[column] for line in self.lines))

    def note(self, pair: Line) -> str:
        notes = ["one person makes half or more of these errors"] if self.by_one_person else []
        if self.said and min(self.said) == 0 < max(self.said):
            notes.append(f"only {pair[_SIDES[self.said[0] == 0]]} had to say it")
        return "; ".join(notes)


@dataclass
class Split:
    pair: Line  # of pairs.csv
    kinds: list[Line]  # each kind's `contribution`, and its errors in both groups
    words: list[Word] | None = None  # those that widen the gap most come first

    def lines(self, row_columns: Mapping[str, str]) -> Iterator[Line]:
        """`row_columns` has the name here of each column that names the pair's row."""
        head = dict.fromkeys(COLUMNS) | {name: self.pair[name] for name in _PAIR}
        head |= {column: self.pair[name] for name, column in row_columns.items()}
        for word in self.words or ():
            own = _both("word_people", word.people) | _both("said", word.said or [None, None])
            yield from (head | own | line | {"note": word.note(self.pair)} for line in word.lines)
        note = f"only {MOST_BY_WORD} gaps are split by word" if self.words is None else ""
        for whole in self.kinds:
            kind = whole["kind"]
            listed = [line for word in self.words or () for line in word.lines if line["kind"] == kind]
            rest = {name: whole[name] - sum(x[name] for x in listed) for name in whole if name != "kind"}
            rest = {name: value if abs(value) > 1e-9 else 0.0 for name, value in rest.items()}
            yield head | rest | _names(kind, OTHERS, OTHERS) | {"note": note}


def splits(results: Results, path: str, pairs: Sequence[Line]) -> list[Split]:
    """Of `pairs`, whose metrics add up over word errors. The first of them are split by word too."""
    pairs = pairs[:MOST_PAIRS]
    families = {
        (results.place(family.frame.scores.row), comparison.name): family
        for family in results.families
        for comparison in family.frame.layout.comparisons
    }

    def family_of(at: int) -> Family:
        return families[results.place(pairs[at]), pairs[at]["compare"]]

    found: dict[int, Split] = {}
    by_word = []
    for places in grouped(range(len(pairs)), lambda at: (id(family_of(at)), pairs[at]["metric"])):
        gaps = _Gaps(family_of(places[0]), results.metrics[pairs[places[0]]["metric"]])
        found |= zip(places, gaps.by_kind([pairs[at] for at in places]), strict=True)
        by_word += [(gaps, found[at]) for at in places if at < MOST_BY_WORD]
    if by_word:
        by_row = grouped(by_word, lambda both: results.place(both[1].pair))
        rows = [some[0][0].frame.scores for some in by_row]
        for some, own in zip(by_row, errors.read(path, rows), strict=True):
            for gaps, split in some:
                split.words = gaps.by_word(split.pair, own)
        _count_said(path, by_row)
    return [found[at] for at in range(len(pairs))]


class _Gaps:
    """Of one metric in one family."""

    def __init__(self, family: Family, metric: Metric) -> None:
        self.frame, self._family, self._metric = family.frame, family, metric
        self._places = {(each.name, each.groups[at]): (each, at) for each, at in self.frame.groups}
        self._counts = {each.name: counts for each, counts in self.frame.scores.metrics.items()}

    @cached_property
    def _fit(self) -> Fit:
        family, metric = self._family, self._metric
        if metric == family.metric:
            return family.fit
        return Fit(self.frame, metric, self.frame.scores.counts(metric), family.fit.least)

    def _per_error(self) -> np.ndarray:
        """What each of a cell's errors adds to its total. Under a cap they share what is left."""
        scored = self.frame.scores.scored
        if self._metric.name == "capped_wer":
            return self._counts["capped_wer"].totals[scored] / np.maximum(
                self._counts["wer"].totals[scored], 1
            )
        return np.broadcast_to(-1.0 if self._metric.higher_is_better else 1.0, len(self.frame.unit))

    def group(self, compare: str) -> np.ndarray:
        """Of each scored cell."""
        return np.asarray(self.frame.group_of_owner[compare][self.frame.owner])

    def sides(self, pair: Line) -> list[int]:
        return [self._places[pair["compare"], pair[side]][1] for side in _SIDES]

    def by_kind(self, pairs: Sequence[Line]) -> list[Split]:
        """The gap's own estimator, on each kind of error."""
        frame, found = self.frame, [Split(pair, []) for pair in pairs]
        among_all = {name: at for at, name in enumerate(self._places)}
        index = {pair: at for at, pair in enumerate(map(tuple, frame.pairs.tolist()))}
        plain = replace(WER, per_person=self._metric.per_person, runaway_length=0)
        for kind in OF_WORD_ERRORS[self._metric.name]:
            made, words = (
                part[frame.scores.scored] * frame.scores.shares for part in self._counts[f"{kind}_rate"]
            )
            gaps = Fit(
                frame, plain, Counts(made * self._per_error(), words), self._family.fit.least
            ).gaps.value
            of_group = {name: np.bincount(self.group(name) + 1, made)[1:] for name in frame.group_of_owner}
            for split in found:
                compare = split.pair["compare"]
                high, low = (among_all[compare, split.pair[side]] for side in _SIDES)
                gap = gaps[index[high, low]] if high < low else -gaps[index[low, high]]
                counts = _both("errors", of_group[compare][self.sides(split.pair)].tolist())
                split.kinds.append({"kind": kind, "contribution": self._metric.shown(gap), **counts})
        return found

    def by_word(self, pair: Line, made: Errors) -> list[Word]:
        frame, size, (high, low) = self.frame, len(made.words), self.sides(pair)
        group = self.group(pair["compare"])
        side = np.select([group == high, group == low], [0, 1], 2).astype(np.int8)  # 2 for all others
        effect = self._fit.leverage(self._places[pair["compare"], pair["highest"]][0], high, low)
        kept = np.flatnonzero(((side < 2) | (effect != 0))[made.cell])
        cell, said, heard = (part[kept] for part in made[1:])
        amount = (effect * self._per_error())[cell]
        kind = (heard == 0) + 2 * (said == 0).astype(np.int8)  # a place in KINDS
        counted = np.array([name in OF_WORD_ERRORS[self._metric.name] for name in KINDS])[kind]
        entry = np.where(said > 0, said, size + heard)  # an inserted word is apart from the same word said
        chosen = _largest(np.bincount(entry, amount * counted, 2 * size))
        rank = np.full(2 * size, -1)
        rank[chosen] = np.arange(len(chosen))
        kept = np.flatnonzero((rank[entry] >= 0) & counted)
        cell, amount, word = cell[kept], amount[kept], rank[entry[kept]]
        heard = _with_rare_ones_pooled(word, heard[kept], amount, size)
        codes, line = np.unique(word * (size + 1) + heard, return_inverse=True)

        who = side[cell], frame.unit[cell], frame.scores.shares[cell]
        (counts, people, _), (all_counts, all_people, most) = _tally(line, *who), _tally(word, *who)
        against = (np.bincount(word, amount) < 0).astype(int) ^ self._metric.higher_is_better
        alone = (2 * most >= all_counts - 1e-9) & (all_counts > 0)
        words = [
            Word(text, inserted, all_people[at].tolist(), bool(alone[at, against[at]]))
            for at, (text, inserted) in enumerate(
                zip(made.words.take(chosen % size).to_pylist(), (chosen >= size).tolist(), strict=True)
            )
        ]
        amounts = np.bincount(line, amount)
        for at in np.argsort(-np.abs(amounts).round(_DECIMALS), kind="stable").tolist():
            place, given = divmod(int(codes[at]), size + 1)
            text = OTHERS if given == size else made.words[given].as_py()
            name = "insertion" if words[place].inserted else "substitution" if given else "deletion"
            words[place].lines.append(
                _names(name, words[place].text, text)
                | {"contribution": self._metric.shown(amounts[at])}
                | _both("errors", counts[at].tolist())
                | _both("people", people[at].tolist())
            )
        return words


def _largest(amounts: np.ndarray) -> np.ndarray:
    """The places of the largest and of the most negative, from high to low."""
    amounts = amounts.round(_DECIMALS)
    places = np.flatnonzero(amounts)
    places = places[np.argsort(-amounts[places], kind="stable")]
    return np.append(
        places[amounts[places] > 0][:_WIDENING], places[amounts[places] < 0][::-1][:_NARROWING][::-1]
    )


def _with_rare_ones_pooled(word: np.ndarray, heard: np.ndarray, amount: np.ndarray, size: int) -> np.ndarray:
    """`heard`, with `size` for all but each word's weightiest substitutes."""
    codes, confusion = np.unique(word * size + heard, return_inverse=True)
    of_word, substitute = np.divmod(codes, size)
    order = np.lexsort((-np.abs(np.bincount(confusion, amount)).round(_DECIMALS), substitute == 0, of_word))
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.searchsorted(of_word, of_word)
    return np.where((place < _CONFUSIONS) | (substitute == 0), substitute, size)[confusion]


def _tally(
    label: np.ndarray, side: np.ndarray, unit: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels × both groups: the errors, the people who have any, and the most that one person has."""
    size = 3 * (int(label.max(initial=-1)) + 1)
    codes, person = np.unique((label * 3 + side) << 32 | unit, return_inverse=True)
    place, own, most = codes >> 32, np.bincount(person, shares), np.zeros(size)
    np.maximum.at(most, place, own)
    counts, people = np.bincount(place, own, size), np.bincount(place, minlength=size)
    return counts.reshape(-1, 3)[:, :2], people.reshape(-1, 3)[:, :2], most.reshape(-1, 3)[:, :2]


def _count_said(path: str, by_row: list[list[tuple[_Gaps, Split]]]) -> None:
    wanted = [
        (at, gaps, split.pair, word)
        for at, some in enumerate(by_row)
        for gaps, split in some
        for word in split.words or ()
        if not word.inserted
    ]
    places = {text: at for at, text in enumerate(dict.fromkeys(word.text for *_, word in wanted))}
    frames = [{split.pair["compare"]: gaps.frame for gaps, split in some} for some in by_row]
    # Each row and comparison has its groups × the words, after a line for cells of no group.
    counts = [{name: np.zeros((len(f.groups) + 1, len(places))) for name, f in own.items()} for own in frames]
    rows = [some[0][0].frame.scores for some in by_row]
    for at, cells, found in errors.occurrences(path, rows, pa.array(places, pa.string())) if places else ():
        for name, frame in frames[at].items():
            group = frame.group_of_owner[name][frame.owner[cells]] + 1
            codes = np.repeat(group * len(places), found.lengths) + found.values
            shares = np.repeat(frame.scores.shares[cells], found.lengths)
            np.add.at(counts[at][name].reshape(-1), codes, shares)
    for at, gaps, pair, word in wanted:
        word.said = counts[at][pair["compare"]][1:][gaps.sides(pair), places[word.text]].tolist()


def _both(name: str, values: Sequence[float | None]) -> Line:
    return {f"{name}_{side}": value for side, value in zip(_SIDES, values, strict=True)}


def _names(kind: str, word: str, heard: str) -> Line:
    return {
        "kind": kind,
        "word": None if kind == "insertion" else shortened(word),
        "heard": None if kind == "deletion" else shortened(heard),
    }


def shortened(word: str) -> str:
    return word if len(word) <= _MOST_LETTERS else word[:_MOST_LETTERS] + "…"
