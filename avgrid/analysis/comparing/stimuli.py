"""Which cells of two folders are of the same stimulus and reference."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from avgrid.analysis.attributes import Labels
from avgrid.analysis.comparing.sides import Side
from avgrid.analysis.lines import Line
from avgrid.analysis.scores import PROMPT, Scores
from avgrid.analysis.sources.base import KEPT
from avgrid.analysis.sources.contents import PLAIN
from avgrid.tables.columns import Column, combined, turns

_FILE_COLUMN = re.compile(rf"{re.escape(KEPT)}(.*_)?(path|file|filename|file_name|audio|wav|clip)")
_NUMBERED = re.compile(r"(\D*)(\d{1,15})")
_SPARSEST_NUMBERING = 10  # the highest number over the count of ids, after rows were filtered out


class _Codes(NamedTuple):
    """Numbers that are equal for equal things, on either side."""

    own: np.ndarray
    base: np.ndarray

    @classmethod
    def of(cls, own: Sequence[str], base: Sequence[str]) -> "_Codes":
        codes = Column.of(pa.chunked_array([[*own, *base]], pa.string())).codes
        return cls(codes[: len(own)], codes[len(own) :])

    @classmethod
    def joint(cls, parts: Sequence["_Codes"]) -> "_Codes":
        codes = combined(*(np.concatenate(part) for part in parts))
        return cls(codes[: len(parts[0].own)], codes[len(parts[0].own) :])

    def at(self, own: np.ndarray, base: np.ndarray) -> "_Codes":
        return _Codes(self.own[own], self.base[base])

    def counts(self) -> "_Codes":
        """How often each code occurs on each side."""
        size = max(self.own.max(), self.base.max()) + 1
        return _Codes(np.bincount(self.own, minlength=size), np.bincount(self.base, minlength=size))

    def places(self) -> np.ndarray:
        """For each of `own`, its place in `base`, or -1."""
        found = np.full(max(self.own.max(), self.base.max()) + 1, -1)
        found[self.base] = np.arange(len(self.base))
        return np.asarray(found[self.own])


class Matcher:
    """Two runs go by the content of their files. A table knows none, so there people and references count."""

    def __init__(self, side: Side, base: Side) -> None:
        self.side, self.base, self._both = side, base, (side, base)
        self.by_content = bool(side.contents and base.contents)
        self._kinds = ["sample" if "sample" in each.labels.tables else "clip" for each in self._both]
        self._references = _Codes.of(side.references.values, base.references.values)
        self._labels = cache(self._code_labels)
        self._items, self._items_suffice = self._identify_items()

    def same_level(self, axis: str, name: str, base_name: str) -> bool:
        contents = [
            each.contents.hashes[axis].get(level) if each.contents else None
            for each, level in zip(self._both, (name, base_name), strict=True)
        ]
        if self.side is self.base:
            return name == base_name
        if None not in contents:
            return contents[0] == contents[1]
        # A table without the column is of the recordings as they are.
        plain = [
            level in ("", "none", "natural")
            or content == PLAIN
            or (level in ("clean", "usual") and content is None)
            for level, content in zip((name, base_name), contents, strict=True)
        ]
        return name == base_name or (all(plain) and {name, base_name} != {"none", "natural"})

    def same_wording(self, row: Line, other: Line) -> bool:
        """The usual prompt is part of the model. A recogniser gets no wording, and meets any."""
        if "" in (row.get(PROMPT), other.get(PROMPT)):
            return True
        if (asked := self.side.prompt(row)) and asked == self.base.prompt(other):
            return True
        return self.same_level(PROMPT, row.get(PROMPT, ""), other.get(PROMPT, ""))

    def places(self, row: Scores, base: Scores) -> np.ndarray:
        """For each cell, its counterpart in `base`, or -1. Both rows have one cell for each stimulus."""
        if ("face" in row.index) != ("face" in base.index):
            return np.full(len(row.state), -1)
        items = row.index[row.items], base.index[base.items]
        references = self._references.at(
            self.side.references.codes[row.position], self.base.references.codes[base.position]
        )
        parts = [self._items.at(*items), references]
        if "face" in row.index:
            parts.append(self._faces.at(row.index["face"], base.index["face"]))
        key, sure = _Codes.joint(parts), np.ones(len(row.state), dtype=bool)
        # Copies of a file, which a wording may tell of in different ways, are told apart by their labels.
        # So are someone's readings of one sentence. Otherwise they are taken together.
        if (tied := np.maximum(*key.counts()) > 1).any():
            parts = [self._labels(*self._kinds).at(*items)]
            if "face" in row.index:
                parts.append(self._labels("face", "face").at(row.index["face"], base.index["face"]))
            labels = zip(_Codes.joint(parts), key, strict=True)
            key = _Codes.joint([key, _Codes(*((own + 1) * tied[k] for own, k in labels))])
        if not self._items_suffice:
            sure = np.equal(*key.counts())[key.own] & ~self.side.references.blank[row.position]
        return np.where(sure, _Codes.joint([key, _Codes(turns(key.own), turns(key.base))]).places(), -1)

    def _ids(self, kinds: Sequence[str]) -> list[list[str]]:
        pairs = zip(self._both, kinds, strict=True)
        return [each.labels.tables[kind][f"{kind}_id"].to_pylist() for each, kind in pairs]

    def _by_content(self, kinds: Sequence[str]) -> _Codes:
        hashes = [
            each.contents.hashes[kind] for each, kind in zip(self._both, kinds, strict=True) if each.contents
        ]
        return _Codes.of(*([own[n] for n in ids] for own, ids in zip(hashes, self._ids(kinds), strict=True)))

    @cached_property
    def _faces(self) -> _Codes:
        kinds = ["face", "face"]
        by_content = self.by_content and self.side is not self.base
        return self._by_content(kinds) if by_content else _Codes.of(*self._ids(kinds))

    def _code_labels(self, *kinds: str) -> _Codes:
        """All the attributes that both sides' tables have, as they spell them."""
        tables = [each.labels.tables[kind] for each, kind in zip(self._both, kinds, strict=True)]
        names = {*tables[0].column_names} & {*tables[1].column_names} & {*self.side.labels.attributes}
        parts = [_Codes.of(*(table[name].fill_null("").to_pylist() for table in tables)) for name in names]
        return _Codes.joint([_Codes(*(np.zeros(len(table), dtype=int) for table in tables)), *parts])

    def _identify_items(self) -> tuple[_Codes, bool]:
        """And whether that alone tells which item each is."""
        ids = self._ids(self._kinds)
        if self.side is self.base:
            return _Codes.of(*ids), True
        if self.by_content:
            return self._by_content(self._kinds), True
        people = _Codes.of(*map(_people, (each.labels for each in self._both), self._kinds))
        names = [_file_names(each.labels.tables[k]) for each, k in zip(self._both, self._kinds, strict=True)]
        known = [
            _Codes.of(names[0][column], names[1][column]) for column in names[0].keys() & names[1].keys()
        ]
        if self._ids_count(ids, people):
            known.append(_Codes.of(*ids))
        return _Codes.joint([people, *known]), bool(known)

    def _ids_count(self, ids: list[list[str]], people: _Codes) -> bool:
        """A numbering counts only if each number has the same person, labels and reference on both sides."""
        if any(own[0].startswith("row ") for own in ids):
            return self.side.source.fingerprint == self.base.source.fingerprint
        if not any(map(_is_numbering, ids)):
            return True
        said = _Codes(*map(_reference_of_items, self._both, self._references))
        facts, place = _Codes.joint([people, self._labels(*self._kinds), said]), _Codes.of(*ids).places()
        common = place >= 0
        return bool(common.any()) and np.array_equal(facts.own[common], facts.base[place[common]])


def _people(labels: Labels, kind: str) -> list[str]:
    return list(labels.attributes.get(labels.person(kind), [""] * len(labels.tables[kind])))


def _reference_of_items(side: Side, codes: np.ndarray) -> np.ndarray:
    found = np.zeros(len(side.labels.tables[side.rows[0].items]), dtype=np.int64)
    for row in side.rows:
        found[row.index[row.items]] = codes[side.references.codes[row.position]]
    return found


def _file_names(table: pa.Table) -> dict[str, list[str]]:
    """The columns of a user's table that name each clip's file, without its folder and suffix."""
    found = {}
    for column in filter(_FILE_COLUMN.fullmatch, table.column_names):
        paths = table[column].fill_null("").to_pylist()
        names = [posixpath.splitext(posixpath.basename(path.replace("\\", "/")))[0] for path in paths]
        if len(set(paths)) == len(paths) and not _is_numbering(names):
            found[column] = names
    return found


def _is_numbering(ids: Sequence[str]) -> bool:
    found = [match for name in ids if (match := _NUMBERED.fullmatch(name))]
    if len(found) < len(ids) or len({match[1] for match in found}) > 1:
        return False
    return max(int(match[2]) for match in found) <= _SPARSEST_NUMBERING * len(ids)


def translation(own: np.ndarray, base: np.ndarray) -> dict[str, str]:
    """For each of the baseline's labels, the label that most of its shared cells have now."""
    pairs = Counter(zip(base.tolist(), own.tolist(), strict=True))
    return dict(pair for pair, _ in reversed(pairs.most_common()))
