"""A row's scored cells under one kind of shuffle: its units, its groups and their pairs."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import numpy as np

from avgrid.analysis.attributes import Labels
from avgrid.analysis.layout import Comparison, Layout
from avgrid.analysis.scores import Scores
from avgrid.stats import items
from avgrid.stats.units import compact

_LEAST_SPEAKERS = 5  # for a grid's clips to count by speaker


class Frame:
    def __init__(self, scores: Scores, layout: Layout, labels: Labels) -> None:
        self.scores, self.layout, self.labels = scores, layout, labels
        self.unit, self.count = layout.unit[scores.scored], int(layout.unit.max()) + 1
        self.items = [item[scores.scored] for item in layout.items]
        # The groups of all comparisons, side by side.
        self.groups = [(each, place) for each in layout.comparisons for place in range(len(each.groups))]
        both = combinations(enumerate(each.name for each, _ in self.groups), 2)
        self.pairs = np.array([(a, b) for (a, one), (b, other) in both if one == other], int).reshape(-1, 2)
        self.states = [scores.states(each.group == place) for each, place in self.groups]
        # What a shuffle moves is an owner: a unit, or one of its clips.
        self.owner = self.unit if layout.shuffled is None else layout.shuffled[scores.scored]
        self.owners = self.count if layout.shuffled is None else int(layout.shuffled.max()) + 1
        self.group_of_owner: dict[str, np.ndarray] = {}  # in each comparison; -1 if it is in none
        for comparison in layout.comparisons:
            group = comparison.group[scores.scored]
            self.group_of_owner[comparison.name] = np.full(self.owners, -1)
            self.group_of_owner[comparison.name][self.owner[group >= 0]] = group[group >= 0]

    def comparisons(self) -> Iterator[tuple[Comparison, slice, np.ndarray]]:
        """Each with its place among `groups`, and which of `pairs` are its own."""
        start = 0
        for comparison in self.layout.comparisons:
            end = start + len(comparison.groups)
            if end > start:
                yield comparison, slice(start, end), (self.pairs[:, 0] >= start) & (self.pairs[:, 0] < end)
            start = end

    @cached_property
    def members(self) -> np.ndarray:
        """Owners × groups."""
        found = np.zeros((self.owners, len(self.groups)), dtype=bool)
        for column, (comparison, place) in enumerate(self.groups):
            found[:, column] = self.group_of_owner[comparison.name] == place
        return found

    @cached_property
    def unit_of_owner(self) -> np.ndarray:
        found = np.zeros(self.owners, dtype=np.int64)
        found[self.owner] = self.unit
        return found

    @cached_property
    def uneven_items(self) -> np.ndarray | None:
        """Each cell's item, if units share items and did not all meet the same ones."""
        if self.layout.shuffled is not None or not self.items or not len(self.unit):
            return None
        item = compact(self.items[0])[1]
        return None if items.is_complete(compact(self.unit)[1], item) else item

    @cached_property
    def clips(self) -> np.ndarray | None:
        """What a study of new clips would draw anew, for each cell: the sentence, or on a grid the voice."""
        scores, labels = self.scores, self.labels
        if self.layout.crossed and labels.person("clip") in labels.attributes:
            speaker = compact(labels.named_or_alone(labels.person("clip"))[scores.index["clip"]])[1]
            if speaker.max() + 1 >= _LEAST_SPEAKERS:
                return speaker[scores.scored]
        if self.layout.shares_items:
            return self.items[0]
        if scores.sentence is None:
            name, rows = f"{scores.items}.item", scores.index[scores.items][scores.scored]
            return labels.named_or_alone(name)[rows] if name in labels.attributes else None
        distinct, sentence = np.unique(scores.sentence[scores.scored], return_inverse=True)
        return sentence if len(distinct) < len(sentence) else None

    def cells(self, group: int) -> np.ndarray:
        """Which scored cells a group has."""
        comparison, place = self.groups[group]
        return np.asarray((comparison.group == place)[self.scores.scored])

    def unit_name(self, unit: int) -> str:
        table = self.layout.table
        return self.labels.name(table, int(self.scores.index[table][np.argmax(self.layout.unit == unit)]))
