"""A cell, its key, and what every kind of stage can say about its cells."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from avgrid.models.base import grouped
from avgrid.models.services.client import Size
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage
from avgrid.study.wordings import Text
from avgrid.tasks.prompts import TRANSCRIPT

BLOCK_ITEMS = 32  # in a block without faces

# The answers that a stage builds on: a cascade's or a hybrid's by item and noise, a judge's by stage and
# place.
Earlier = Mapping[tuple[str, str | int], str]


class Cell(NamedTuple):
    key: str | None  # None while a cascade or a judge waits for the answers that it builds on
    partition: str  # the store's folder for its answer
    noise: str
    video: str
    face_id: str | None
    clip_id: str | None
    prompt: str | None
    sample_id: str | None = None
    repeat: int = 0
    wording: str | None = None  # its name under `prompts`
    start: int | None = None  # in a hybrid: the first sample of the sound that is played
    end: int | None = None  # and the first that is not, unless it is played to its end

    @property
    def item_id(self) -> str:
        """Of its clip or sample. Blank for a judge's trial."""
        return self.clip_id or self.sample_id or ""


Scene = list[Cell]  # cells that show the same picture, and differ only in their noise, wording and repeat
SCENE = attrgetter("clip_id", "sample_id", "video", "face_id")  # what they have in common


@dataclass
class Cells(ABC):
    stage: Stage
    materials: Materials

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def blocks(self, seed: int, earlier: Earlier) -> Iterator[list[Cell]]:
        """The manifest. Workers take one block at a time, and share what its cells have in common."""

    @abstractmethod
    def calls(self) -> Counter[Size]:
        """How many calls of each size a service would get. Cells that share a key share a call."""

    def keys_of_texts(self) -> dict[Text, str]:
        """All that the stage's wordings come to, each with its share of its cells' keys."""
        faces: list[str | None] = [*dict.fromkeys(self._alike_faces.values())] or [None]
        items = self._alike("sample" if self.materials.has_samples else "clip", self.materials.items)
        for item_id, face_id in product(dict.fromkeys(items.values()), faces):
            self._told(item_id, face_id)
        return self._keys

    @cached_property
    def _keys(self) -> dict[Text, str]:
        return {}

    @cached_property
    def _alike_faces(self) -> dict[str, str]:
        """Empty unless a wording tells of faces."""
        return self._alike("face", self.materials.faces if self.stage.tells_of_faces else ())

    def _alike(self, kind: str, ids: Iterable[str]) -> dict[str, str]:
        """For each row of a table, the first of which the wordings say the same."""
        names = [name for wording in self.stage.wordings for name in wording.names]
        alike = grouped(ids, lambda row: tuple(map(self.materials.as_written(kind, row).get, names)))
        return {row: rows[0] for rows in alike for row in rows}

    def _told(self, item_id: str, face_id: str | None = None) -> list[tuple[str | None, str, Text]]:
        """Each wording's name, the stage's share of the key, and the text."""
        stage, values, told = self.stage, {}, []
        if stage.wordings:
            values = self.materials.as_written("sample" if self.materials.has_samples else "clip", item_id)
            values |= self.materials.as_written("face", face_id) if face_id else {}
        for wording in stage.asks:
            if (text := wording.filled(values, stage.reads_transcript)) not in self._keys:
                self._keys[text] = stage.key_of(text)
            told.append((wording.name, self._keys[text], text))
        return told

    def _characters(self, item_id: str, face_id: str | None = None) -> dict[Text, int]:
        """Of each distinct text."""
        return {text: len(TRANSCRIPT.join(text)) for _, _, text in self._told(item_id, face_id)}

    def _partition(self, folder: str) -> str:
        return f"{self.stage.key[:16]}/{folder}"

    def _clip_and_sample_id(self, item_id: str) -> tuple[str | None, str | None]:
        return (None, item_id) if self.materials.items[item_id].is_sample else (item_id, None)


def cell_key(parts: str, repeat: int) -> str:
    """The first repeat adds nothing, so that raising `repeats` keeps the answers that there are."""
    return hashlib.sha256((parts + (f"#{repeat}" if repeat else "")).encode()).hexdigest()[:32]


def shuffled(contents: Mapping[str, str], seed: list[int]) -> list[str]:
    """The names in a random order, so that drift or an early stop falls on no one group.

    The order follows from the seed and the contents, and not from the names or the order of rows.
    """
    names = sorted(contents, key=contents.__getitem__)
    return [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
