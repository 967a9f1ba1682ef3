"""Which cells make a row, who its units are, and what kind of shuffle each comparison takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from avgrid.report.scores import Attributes, Scores
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import JOIN, full_name, table_of


@dataclass(frozen=True)
class Comparison:
    name: str
    groups: list[str]
    group: np.ndarray  # each cell's place in `groups`, or -1 if it is left out
    notes: list[str]


@dataclass
class Layout:
    """The comparisons of a row that share one kind of shuffle."""

    noun: str  # what a unit is, in the plural
    unit: np.ndarray  # of each cell, counting from 0
    items: list[np.ndarray]  # what units may share, of each cell; the first that links them all is used
    crossed: bool = False  # whether every unit is meant to meet every item
    shuffled: np.ndarray | None = None  # each cell's clip, if clips are shuffled within their unit
    comparisons: list[Comparison] = field(default_factory=list)


def rows(scores: Scores, attributes: Attributes, within: Sequence[str]) -> Iterator[Scores]:
    """One for each combination of `within` values. Cells with a blank value make a row with that blank."""
    if not within:
        yield scores
        return
    name, *rest = within
    full = full_name(name, attributes)
    index = scores.index.get(full.partition(".")[0])
    values, codes = np.unique(attributes[full], return_inverse=True)
    for code in [None] if index is None else np.unique(codes[index]):
        part = scores if index is None else scores.take(np.flatnonzero(codes[index] == code))
        yield from rows(
            replace(part, row=part.row | {name: "" if code is None else values[code]}), attributes, rest
        )


def layouts(scores: Scores, attributes: Attributes, analysis: Analysis) -> list[Layout]:
    found: dict[str, Layout] = {}
    for names in analysis.comparisons():
        table = table_of(names, attributes)
        if table not in scores.index:
            continue
        comparison = _comparison(names, table, scores.index[table], attributes)
        if table == "face":
            layout = Layout(
                "faces", _codes(scores.index["face"]), [_codes(scores.index["clip"])], crossed=True
            )
        else:
            layout, comparison = _of_speakers(scores, attributes, comparison, analysis.min_units)
        kind = table if layout.shuffled is None else "paired"
        found.setdefault(kind, layout).comparisons.append(comparison)
    return list(found.values())


def _codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _comparison(names: Sequence[str], table: str, index: np.ndarray, attributes: Attributes) -> Comparison:
    present, of_cell = np.unique(index, return_inverse=True)
    columns = (attributes[full_name(name, attributes)][present] for name in names)
    labels = [values if all(values) else None for values in zip(*columns, strict=True)]
    groups = {values: place for place, values in enumerate(sorted({values for values in labels if values}))}
    blank = labels.count(None)
    notes = [f"{blank} {table}{'s' * (blank > 1)} with a blank label left out"] if blank else []
    group = np.array([groups[values] if values else -1 for values in labels])[of_cell]
    return Comparison(JOIN.join(names), [JOIN.join(values) for values in groups], group, notes)


def _named_or_alone(labels: np.ndarray) -> np.ndarray:
    """A code for each label. Each blank gets one of its own."""
    return np.where(labels == "", -1 - np.arange(len(labels)), _codes(labels))


def _of_speakers(
    scores: Scores, attributes: Attributes, comparison: Comparison, min_units: int
) -> tuple[Layout, Comparison]:
    clip, notes = scores.index["clip"], list(comparison.notes)
    speakers = attributes.get("clip.speaker", np.full(clip.max() + 1, "", dtype=object))
    unnamed = speakers[np.unique(clip)] == ""
    if unnamed.any():
        which = "no speakers are given" if unnamed.all() else f"{unnamed.sum()} clips have no speaker"
        notes.append(f"{which}, so clips stand in for them")
    unit = _codes(_named_or_alone(speakers)[clip])
    items = [_codes(_named_or_alone(attributes["clip.item"])[clip])] if "clip.item" in attributes else []
    items += [_codes(scores.index["face"])] if "face" in scores.index else []
    layout = Layout("clips" if unnamed.all() else "speakers", unit, items)
    group, labelled = comparison.group, comparison.group >= 0
    memberships = np.unique(unit[labelled] * len(comparison.groups) + group[labelled])
    groups_of_unit = np.bincount(memberships // max(1, len(comparison.groups)), minlength=unit.max() + 1)
    varying = int((groups_of_unit > 1).sum())
    if varying >= min_units and 2 * varying >= (groups_of_unit > 0).sum():
        layout.shuffled = _codes(clip)
    elif varying:  # a few people who changed their label do not make it an attribute of the clip
        notes.append(f"{varying} speaker{'s' * (varying > 1)} with more than one label left out")
        group = np.where(groups_of_unit[unit] > 1, -1, group)
    return layout, replace(comparison, group=group, notes=notes)
