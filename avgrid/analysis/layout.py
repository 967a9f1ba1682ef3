"""Which cells make a row, who its units are, and what kind of shuffle each comparison takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from avgrid.analysis.attributes import Labels
from avgrid.analysis.lines import Note
from avgrid.analysis.scores import Scores
from avgrid.analysis.wording import counted
from avgrid.stats.units import compact
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import BETWEEN_DRAWS, DRAWN_FOR, JOIN, draw_name, full_name, table_of

# With fewer units to an item, fitting the item's effect adds more noise than it removes.
_LEAST_SHARING = 3


@dataclass(frozen=True)
class Comparison:
    name: str
    groups: list[str]
    group: np.ndarray  # each cell's place in `groups`, or -1 if it is left out
    notes: list[Note]


@dataclass
class Layout:
    """The comparisons of a row that share one kind of shuffle."""

    noun: str  # what a unit is, in the plural
    table: str  # in which units are named
    unit: np.ndarray  # of each cell, counting from 0
    items: list[np.ndarray]  # what units may share, of each cell; the first that links them all is used
    crossed: bool = False  # whether every unit is meant to meet every item
    shares_items: bool = False  # whether the first of `items` is what was said or shown, and not the face
    shuffled: np.ndarray | None = None  # each cell's clip, if clips are shuffled within their unit
    notes: list[Note] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)


def rows(scores: Scores, labels: Labels, within: Sequence[str]) -> Iterator[Scores]:
    """One for each combination of `within` values. Cells with a blank value make a row with that blank."""
    if not within:
        yield scores
        return
    name, *rest = within
    full = full_name(name, labels.attributes)
    if (index := scores.index.get(full.partition(".")[0])) is None:
        yield from rows(replace(scores, row=scores.row | {name: ""}), labels, rest)
        return
    values, codes = labels.coded(full)
    present, of_cell = compact(codes[index])
    cells = np.split(np.argsort(of_cell, kind="stable"), np.cumsum(np.bincount(of_cell))[:-1])
    for code, some in zip(present, cells, strict=True):
        yield from rows(replace(scores.take(some), row=scores.row | {name: values[code]}), labels, rest)


def layouts(scores: Scores, labels: Labels, analysis: Analysis) -> list[Layout]:
    found: dict[str, Layout] = {}
    for names in analysis.comparisons():
        table = table_of(names, labels.attributes)
        if table not in scores.index or (scores.compare is not None and names not in scores.compare):
            continue
        comparison = _comparison(names, table, scores.index[table], labels)
        drawn = _drawn(names, scores, labels)
        if table == "face":
            layout = of_faces(scores, labels)
        else:
            layout = of_people(scores, labels)
            if drawn is not None:
                layout, comparison = _of_draw(layout, comparison, drawn)
            layout, comparison = _by_person(scores, layout, comparison)
        kind = table if layout.shuffled is None else "paired"
        kind += "" if drawn is None else f" drawn for {comparison.name}"
        found.setdefault(kind, layout).comparisons.append(comparison)
    return list(found.values())


def _drawn(names: Sequence[str], scores: Scores, labels: Labels) -> np.ndarray | None:
    """Which cells are of the samples that `balance.each` drew for a comparison, if it has a draw."""
    if (column := f"sample.{DRAWN_FOR}") not in labels.attributes:
        return None
    values, codes = labels.coded(column)
    holds = np.array([draw_name(names) in value.split(BETWEEN_DRAWS) for value in values])
    return holds[codes[scores.index["sample"]]] if holds.any() else None


def _of_draw(layout: Layout, comparison: Comparison, drawn: np.ndarray) -> tuple[Layout, Comparison]:
    """A unit's cells are summed, so a person's samples outside the draw become a unit of their own."""
    drawn = drawn & (comparison.group >= 0)
    present = np.unique(comparison.group[drawn])
    group = np.where(drawn, np.searchsorted(present, comparison.group), -1)
    own = Comparison(comparison.name, [comparison.groups[at] for at in present], group, [])
    return replace(layout, unit=compact(2 * layout.unit.astype(np.int64) + ~drawn)[1]), own


def of_faces(scores: Scores, labels: Labels) -> Layout:
    face, clip = (compact(scores.index[table])[1] for table in ("face", "clip"))
    return Layout(labels.unit_noun or "faces", "face", face, [clip], crossed=True, shares_items=True)


def of_people(scores: Scores, labels: Labels) -> Layout:
    """Speakers of clips, or subjects of samples."""
    table = scores.items
    index, person = scores.index[table], labels.person(table)
    people = f"{person.partition('.')[2]}s"
    if labels.unit_noun and "face" not in labels.tables:
        people = labels.unit_noun
    present = compact(index)[0]
    known = person in labels.attributes
    unnamed = labels.attributes[person][present] == "" if known else np.ones(len(present), dtype=bool)
    notes = []
    if unnamed.any():
        which = (
            f"no {people} are given" if unnamed.all() else f"{unnamed.sum()} {table}s have no {people[:-1]}"
        )
        notes.append(Note("design", which, f"{table}s stand in for them"))
    person_of_row, items = labels.named_or_alone(person), []
    if f"{table}.item" in labels.attributes:
        item_of_row = labels.named_or_alone(f"{table}.item")
        met = np.unique(item_of_row[present].astype(np.int64) << 32 | person_of_row[present]) >> 32
        if np.median(np.bincount(met)[met]) >= _LEAST_SHARING:
            items.append(compact(item_of_row[index])[1])
    shares_items = bool(items)
    if "face" in scores.index:
        items.append(compact(scores.index["face"])[1])
    noun = f"{table}s" if unnamed.all() else people
    return Layout(
        noun, table, compact(person_of_row[index])[1], items, shares_items=shares_items, notes=notes
    )


def _comparison(names: Sequence[str], table: str, index: np.ndarray, labels: Labels) -> Comparison:
    present, of_cell = compact(index)
    values, codes = zip(*(labels.coded(full_name(name, labels.attributes)) for name in names), strict=True)
    of_row = np.zeros(len(present), dtype=np.int64)
    for own, code in zip(values, codes, strict=True):
        _, firsts, of_row = np.unique(
            of_row * len(own) + code[present], return_index=True, return_inverse=True
        )
    parts = [[own[code[row]] for own, code in zip(values, codes, strict=True)] for row in present[firsts]]
    whole = np.array([all(part) for part in parts])
    group = np.where(whole, np.cumsum(whole, dtype=np.int32) - 1, -1)[of_row]
    blank = int((group < 0).sum())
    noun = labels.unit_noun[:-1] if labels.unit_noun and table == "face" else table
    notes = [Note("design", f"{counted(blank, noun)} with a blank label left out")] if blank else []
    return Comparison(JOIN.join(names), [JOIN.join(p) for p in parts if all(p)], group[of_cell], notes)


def belongs_to_clips(varying: int, labelled: int) -> bool:
    """Of an attribute, from how many people have several of its labels, and how many have any."""
    return 0 < labelled <= 2 * varying


def _by_person(scores: Scores, layout: Layout, comparison: Comparison) -> tuple[Layout, Comparison]:
    unit, group, count = layout.unit, comparison.group, max(1, len(comparison.groups))
    memberships = np.unique((unit.astype(np.int64) * count + group)[group >= 0])
    groups_of_unit = np.bincount(memberships // count, minlength=unit.max() + 1)
    varying = int((groups_of_unit > 1).sum())
    if belongs_to_clips(varying, int((groups_of_unit > 0).sum())):
        layout.shuffled = compact(scores.index[layout.table])[1]
    elif varying:  # a few people who changed their label do not make it an attribute of the clip
        note = Note("design", f"{counted(varying, layout.noun[:-1])} with more than one label left out")
        group = np.where(groups_of_unit[unit] > 1, -1, group)
        comparison = replace(comparison, group=group, notes=[*comparison.notes, note])
    return layout, comparison
