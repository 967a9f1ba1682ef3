"""Who and what the cells are of: the tables of faces, clips and samples, as the report groups them."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.analysis.wording import first_few
from avgrid.errors import InputError
from avgrid.study import measured
from avgrid.study.attributes import full_name
from avgrid.study.groups import are_codes, bins_of, number_of, numbers_of, thirds, with_points
from avgrid.tables.columns import Column, combined, firsts

_PERSON = {"clip": "speaker", "sample": "subject"}
_MOST_LEVELS = 10  # a searched column with no more numbers than this holds labels, such as skin tones
_NUMBER = re.compile(r"(<?)(-?\d+(?:\.\d+)?)")


class Labels:
    """`tables` maps `face`, `clip` or `sample` to a table of ids, references and prefixed attributes.

    Those of the `grouped` attributes that are measured, and have no bins, are cut into thirds.
    """

    def __init__(
        self,
        tables: dict[str, pa.Table],
        bins: Mapping[str, Sequence[float]],
        unit_noun: str | None = None,
        grouped: Sequence[str] = (),
    ) -> None:
        self.were_measured = any(
            name.startswith(measured.STORED) for table in tables.values() for name in table.column_names
        )
        tables, self.measured = _with_measured(tables)
        self.tables = tables
        self.unit_noun = unit_noun  # what an outside table's units are called, in the plural
        self.warnings: list[str] = []
        # Controls from an outside table, with an entry for each row of cells.parquet.
        self.of_cells: dict[str, Column] = {}
        # Each attribute's text in each row of its table, after binning. A blank is "".
        self.attributes = {
            name: Column.of(table[name].fill_null("")).array()
            for kind, table in tables.items()
            for name in table.column_names
            if name.startswith(f"{kind}.")
        }
        self.cuts: dict[str, list[float]] = {}  # those that avgrid chose
        self.bins: dict[str, Sequence[float]] = {}  # all that `attributes` are cut at, by full name
        self._coded: dict[str, tuple[list[str], np.ndarray]] = {}
        self._searched: dict[str, tuple[list[str], np.ndarray]] = {}
        for name, cuts in bins.items():
            try:
                self._bin(full_name(name, self.attributes), cuts)
            except InputError as error:
                raise InputError(f"analysis.bins: {error}") from None
        unbinned = self.measured - {full_name(name, self.attributes) for name in bins}
        for name in sorted(unbinned):
            if name.partition(".")[2] in map(measured.bare, grouped) and (cuts := self._thirds(name)):
                self.cuts[name] = cuts
                self._bin(name, cuts)

    @property
    def has_faces(self) -> bool:
        """Whether units that share a clip are shown with one recording, and do not each speak it."""
        return self.unit_noun in (None, "faces")

    def _bin(self, name: str, cuts: Sequence[float]) -> None:
        self.attributes[name] = self._binned(name, self.attributes[name], cuts)
        self.bins[name] = cuts

    def _binned(self, name: str, values: Collection[str], cuts: Sequence[float]) -> np.ndarray:
        binned = bins_of(values, cuts)
        if words := sorted(text for text, label in binned.items() if text and not label):
            self.warnings.append(
                f"{name} is cut into bins, so its values that are not numbers count as blank: "
                f"{first_few(words, 5)}."
            )
        return np.array([binned[text] for text in values], dtype=object)

    def coded(self, name: str) -> tuple[list[str], np.ndarray]:
        """An attribute's values in order, and each table row's place among them."""
        if name not in self._coded:
            self._coded[name] = _coded(self.attributes[name])
        return self._coded[name]

    def searched(self, name: str) -> tuple[list[str], np.ndarray]:
        """As `coded`, but amounts that have no bins are cut into thirds."""
        if name not in self._searched:
            values, codes = self._searched[name] = self.coded(name)
            numbers = np.array([number_of(value) for value in with_points(values) if value])
            known = np.isfinite(numbers)
            most = 3 if name in self.measured else _MOST_LEVELS
            if known.sum() > most and known.mean() >= 0.8 and not are_codes(name, values, numbers[known]):
                self.cuts[name] = self._thirds(name)
                bins, of_value = _coded(self._binned(name, values, self.cuts[name]))
                self._searched[name] = bins, of_value[codes]
        return self._searched[name]

    def unbinned(self, name: str) -> Column:
        return Column.of(self.tables[name.partition(".")[0]][name].fill_null(""))

    def measurements(self) -> dict[str, tuple[str, np.ndarray]]:
        """Each measured attribute or the user's own, in each row of its table. That of `of_cells` is ""."""
        found = {}
        for name in measured.NAMES:
            own = [f"{kind}.{name}" for kind in self.tables if kind != "face" or self.unit_noun]
            if full := next((full for full in own if full in self.attributes), None):
                found[name] = full.partition(".")[0], numbers_of(self.unbinned(full))
            elif name in self.of_cells:
                found[name] = "", numbers_of(self.of_cells[name])
        return {name: both for name, both in found.items() if np.isfinite(both[1]).any()}

    def _thirds(self, name: str) -> list[float]:
        """A person's value counts once, however many clips have it."""
        numbers, table = numbers_of(self.unbinned(name)), name.partition(".")[0]
        if table in _PERSON:
            people = self.named_or_alone(self.person(table))
            numbers = numbers[firsts(combined(people, np.unique(numbers, return_inverse=True)[1]))]
        return thirds(numbers)

    def named_or_alone(self, name: str) -> np.ndarray:
        """A code for each row of an attribute's table. Each blank gets one of its own."""
        alone = np.arange(len(self.tables[name.partition(".")[0]]), dtype=np.int32)
        if name not in self.attributes:
            return alone
        values, codes = self.coded(name)
        return np.where(self.attributes[name] == "", len(values) + alone, codes)

    def person(self, table: str) -> str:
        """The attribute that says whose a clip or sample is."""
        return f"{table}.{_PERSON[table]}"

    def name(self, table: str, row: int) -> str:
        """The person of a table's row, or else its id."""
        people = self.attributes.get(self.person(table)) if table in _PERSON else None
        return str((people is not None and people[row]) or self.tables[table][f"{table}_id"][row].as_py())


def _with_measured(tables: dict[str, pa.Table]) -> tuple[dict[str, pa.Table], set[str]]:
    """The tables with their measurements as attributes, unless they are blank or their name is taken."""
    own = [
        name for kind, table in tables.items() for name in table.column_names if name.startswith(f"{kind}.")
    ]
    renamed, found = {}, set()
    for kind, table in tables.items():
        names = {
            stored: f"{kind}.{name}"
            for name in measured.NAMES
            if (stored := measured.STORED + name) in table.column_names
            and measured.is_measured(name, own)
            and pc.any(pc.not_equal(table[stored], "")).as_py()
        }
        renamed[kind] = table.rename_columns([names.get(name, name) for name in table.column_names])
        found |= set(names.values())
    return renamed, found


def _coded(texts: np.ndarray) -> tuple[list[str], np.ndarray]:
    values = sorted(set(texts), key=_natural)
    places = {value: place for place, value in enumerate(values)}
    return values, np.fromiter(map(places.get, texts), np.int32)


def _natural(label: str) -> tuple[float, bool, str]:
    """Numbers and bins by size, then words."""
    found = _NUMBER.match(label)
    return (float(found[2]), not found[1], label) if found else (math.inf, True, label)
