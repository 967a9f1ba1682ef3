"""A row's subgroups: all combinations of the searched attributes, and what each is set against."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from avgrid.analysis import layout
from avgrid.analysis.attributes import Labels
from avgrid.analysis.layout import Layout
from avgrid.analysis.scores import Scores
from avgrid.analysis.wording import counted
from avgrid.stats.units import compact
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import full_name

DEPTH = 3
Name = tuple[str, ...]  # such as ("gender=female", "age=50+")


class Attribute(NamedTuple):
    name: str  # as the user wrote it
    values: list[str]
    code: np.ndarray  # of each cell or unit: a place in `values`, or -1 for a blank


@dataclass(frozen=True)
class Between:
    """Sets of units, each against the other units on the same kind of clips."""

    design: Layout
    profile: np.ndarray  # of each unit. Those with the same labels share one
    cells: np.ndarray  # whether each is of that kind
    of_some_clips: bool
    names: list[Name]
    members: sparse.csr_array  # subgroups × profiles
    twins: dict[Name, list[Name]]  # other names of the same people

    def inside(self, at: int) -> np.ndarray:
        """Whether each of the row's cells is in a subgroup."""
        return np.asarray(
            self.members[[at]].toarray()[0].astype(bool)[self.profile][self.design.unit] & self.cells
        )


@dataclass(frozen=True)
class Within:
    """A kind of clips, against the same people's other clips."""

    design: Layout
    name: Name
    cells: np.ndarray


class Subgroups:
    def __init__(self, scores: Scores, weighed: np.ndarray, labels: Labels, analysis: Analysis) -> None:
        """`weighed` says which cells count towards the metric."""
        self._weighed, self._least = weighed, analysis.min_units
        self.between: list[Between] = []
        self.within: list[Within] = []
        self.left_out = Counter[str]()  # as "small", or as the "same" people as another
        self.notes: list[str] = []
        of_faces, of_clips = (
            _attributes(scores, labels, analysis, table) for table in ("face", scores.items)
        )
        if of_faces:
            design = layout.of_faces(scores, labels)
            self._add_between(design, [_of_units(each, design)[0] for each in of_faces], of_clips)
        if of_clips:
            design, fixed, varying = layout.of_people(scores, labels), [], []
            for attribute in of_clips:
                of_units, mixed, labelled = _of_units(attribute, design)
                if layout.belongs_to_clips(mixed, labelled):
                    varying.append(attribute)
                    continue
                fixed.append(of_units)
                if mixed:
                    who = counted(mixed, design.noun[:-1])
                    self.notes.append(f"No subgroup by {attribute.name} has the {who} with several labels.")
            if fixed:
                self._add_between(design, fixed, varying)
            for name, cells in self._kinds(varying, DEPTH):
                self._add_within(Within(design, name, cells))

    def _kinds(self, attributes: Sequence[Attribute], depth: int) -> Iterator[tuple[Name, np.ndarray]]:
        """Of clips, each with its cells."""
        seen = {np.packbits(self._weighed).tobytes()}
        for names, code in _combinations(attributes, depth):
            for at, name in enumerate(names):
                cells = code == at
                if (key := np.packbits(cells & self._weighed).tobytes()) not in seen:
                    seen.add(key)
                    yield name, cells

    def _add_within(self, kind: Within) -> None:
        unit = kind.design.unit
        both = np.intersect1d(*(compact(unit[self._weighed & side])[0] for side in (kind.cells, ~kind.cells)))
        if len(both) >= self._least:
            self.within.append(kind)
        else:
            self.left_out["small"] += 1

    def _add_between(self, design: Layout, own: list[Attribute], of_clips: list[Attribute]) -> None:
        codes, profile = np.unique(np.column_stack([each.code for each in own]), axis=0, return_inverse=True)
        profile = profile.ravel()
        of_profiles = [each._replace(code=code) for each, code in zip(own, codes.T, strict=True)]
        everything = [
            (name, found)
            for names, code in _combinations(of_profiles, DEPTH)
            for name, found in zip(names, _places(code), strict=True)
        ]
        for kind, cells in [((), np.ones_like(self._weighed)), *self._kinds(of_clips, DEPTH - 1)]:
            sizes = np.bincount(profile[compact(design.unit[cells & self._weighed])[0]], minlength=len(codes))
            kept: dict[bytes, tuple[Name, np.ndarray]] = {}
            twins = defaultdict(list)
            for name, profiles in (each for each in everything if len(each[0]) + len(kind) <= DEPTH):
                if not 0 < (size := sizes[profiles].sum()) < sizes.sum():
                    continue
                if min(size, sizes.sum() - size) < self._least:
                    self.left_out["small"] += 1
                elif (key := profiles[sizes[profiles] > 0].tobytes()) in kept:
                    self.left_out["same"] += 1
                    if not set(first := kept[key][0]) <= {*name, *kind}:
                        twins[first].append((*name, *kind))
                else:
                    kept[key] = (*name, *kind), profiles
            if kept:
                names, lists = zip(*kept.values(), strict=True)
                starts = np.cumsum([0, *map(len, lists)])
                members = sparse.csr_array(
                    (np.ones(starts[-1]), np.concatenate(lists), starts), (len(lists), len(codes))
                )
                self.between.append(Between(design, profile, cells, bool(kind), list(names), members, twins))


def _attributes(scores: Scores, labels: Labels, analysis: Analysis, table: str) -> list[Attribute]:
    """Those of one table that tell some of the row's cells from others."""
    found = []
    for full, name in {full_name(name, labels.attributes): name for name in analysis.search}.items():
        if full.startswith(f"{table}.") and table in scores.index:
            values, codes = labels.searched(full)
            code = np.where(np.array(values, dtype=object) == "", -1, np.arange(len(values)))[codes]
            if np.ptp(code := code[scores.index[table]]):
                found.append(Attribute(name, values, code))
    return found


def _of_units(attribute: Attribute, design: Layout) -> tuple[Attribute, int, int]:
    """Blank for a unit with several labels. Also how many those are, and how many units have any."""
    count, labelled = len(attribute.values), attribute.code >= 0
    unit, code = np.divmod(
        np.unique((design.unit.astype(np.int64) * count + attribute.code)[labelled]), count
    )
    own = np.bincount(unit, minlength=design.unit.max() + 1)
    found = np.full(len(own), -1)
    found[unit] = np.where(own[unit] == 1, code, -1)
    return attribute._replace(code=found), int((own > 1).sum()), int((own > 0).sum())


def _combinations(attributes: Sequence[Attribute], depth: int) -> Iterator[tuple[list[Name], np.ndarray]]:
    """For each set of attributes, the smallest first: its groups, and each entry's place among them or -1."""
    for size in range(1, depth + 1):
        for some in combinations(attributes, size):
            labelled = np.flatnonzero(np.all([each.code >= 0 for each in some], axis=0))
            shape = [len(each.values) for each in some]
            flat = np.ravel_multi_index([each.code[labelled] for each in some], shape)
            code = np.full(len(some[0].code), -1)
            present, code[labelled] = np.unique(flat, return_inverse=True)
            yield (
                [
                    tuple(f"{each.name}={each.values[at]}" for each, at in zip(some, places, strict=True))
                    for places in zip(*np.unravel_index(present, shape), strict=True)
                ],
                code,
            )


def _places(code: np.ndarray) -> list[np.ndarray]:
    """The entries that have each code from 0 up."""
    return np.split(np.argsort(code, kind="stable"), np.cumsum(np.bincount(code + 1))[:-1])[1:]
