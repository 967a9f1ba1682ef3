"""Which cells a preview shows: the same few people, of different groups, under each condition."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product, zip_longest
from typing import NamedTuple, TypeVar

from avgrid.models.base import grouped
from avgrid.stimuli.items import Face, Item
from avgrid.study import attributes
from avgrid.study.cells import cells_of
from avgrid.study.cells.base import Cell, Earlier, shuffled
from avgrid.study.design import Design
from avgrid.study.groups import bin_of
from avgrid.study.materials import Materials
from avgrid.study.measured import is_measured
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage
from avgrid.tasks.prompts import TRANSCRIPT

_MOST_CROSSED = 60  # conditions. Of more, each level is shown with the other axes at their first
_Shown = TypeVar("_Shown")


class Condition(NamedTuple):
    noise: str
    video: str
    prompt: str | None


class Example(NamedTuple):
    item_id: str
    item: Item
    face_id: str | None
    face: Face | None

    def alone_in(self, materials: Materials) -> Materials:
        faces = {self.face_id: self.face} if self.face_id and self.face else {}
        return replace(materials, items={self.item_id: self.item}, faces=faces)


def condition_of(cell: Cell) -> Condition:
    return Condition(cell.noise, cell.video, cell.wording or None)


def examples(design: Design, count: int) -> list[Example]:
    items, faces = design.materials.items, design.materials.faces
    item_ids = _from_each_group(design, items, {name: item.content for name, item in items.items()})
    face_ids = _from_each_group(design, faces, {name: face.image.sha256 for name, face in faces.items()})
    found = []
    for place in range(min(count, max(len(item_ids), len(face_ids)))):
        item_id, face_id = item_ids[place % len(items)], face_ids[place % len(faces)] if faces else None
        found.append(Example(item_id, items[item_id], face_id, faces[face_id] if face_id else None))
    return found


def _from_each_group(
    design: Design, rows: Mapping[str, Face | Item], contents: Mapping[str, str]
) -> list[str]:
    """All of the rows in a seeded order, in which the groups take turns."""
    analysis, materials = design.study.analysis, design.materials
    tables: list[Mapping[str, Face | Item]] = [materials.faces, materials.items]
    known = list({name: None for table in tables for row in table.values() for name in row.attributes})
    named = [name for names in analysis.comparisons() for name in names]
    # As in a pilot, what is measured has no say in who is chosen.
    full = {n: attributes.full_name(n, known) for n in (*named, *analysis.bins) if not is_measured(n, known)}
    compared = [full[name] for name in named if name in full]
    bins = {full[name]: cuts for name, cuts in analysis.bins.items() if name in full}

    def group(row: str) -> tuple[str, ...]:
        labels = ((name, rows[row].attributes.get(name, "")) for name in compared)
        return tuple(bin_of(label, bins[name]) if name in bins else label for name, label in labels)

    groups = grouped(shuffled(contents, [design.study.seed]), group)
    return [row for turn in zip_longest(*groups) for row in turn if row is not None]


def cells(stage: Stage, materials: Materials) -> Iterator[Cell]:
    """A cascade's transcripts do not exist yet, so their place in the prompt stays as it is written."""
    unheard: Earlier = dict.fromkeys(product(materials.items, materials.sounds), TRANSCRIPT)
    for block in cells_of(stage, materials).blocks(0, unheard):
        yield from block


def conditions(design: Design) -> tuple[list[Condition], list[str]]:
    """In the study's order, and any note on those that are left out."""
    one = examples(design, 1)[0].alone_in(design.materials)
    stages = [stage for stage in design.stages if not stage.judging]
    asked = list(dict.fromkeys(condition_of(cell) for stage in stages for cell in cells(stage, one)))
    noises, videos = list(one.sounds), [*(name for name in one.pictures if name != NO_VIDEO), NO_VIDEO]
    asked.sort(key=lambda each: (videos.index(each.video), noises.index(each.noise)))
    if len(asked) <= _MOST_CROSSED:
        return asked, []
    # A model that sees nothing, or takes no prompt, has conditions of its own.
    kinds = grouped(asked, lambda each: (each.video == NO_VIDEO, each.prompt is None))
    shown = [each for kind in kinds for each in kind if _differences(each, kind[0]) <= 1]
    if len(shown) == len(asked):
        return asked, []
    note = (
        f"Of the study's {len(asked):,} conditions, each level is shown with the other axes at their first."
    )
    return shown, [note]


def _differences(one: Condition, other: Condition) -> int:
    return sum(a != b for a, b in zip(one, other, strict=True))


def titled(shown: Mapping[Condition, _Shown]) -> Sequence[tuple[str, _Shown]]:
    """A title names the axes that have several levels."""
    axes = [axis for axis in Condition._fields if len({getattr(each, axis) for each in shown}) > 1] or [
        "noise"
    ]
    return [
        (
            " · ".join(f"{axis}: {level}" for axis in axes if (level := getattr(each, axis))) or "no prompt",
            value,
        )
        for each, value in shown.items()
    ]
