"""A page on which to see and hear a study's stimuli before anything is paid."""

import json
import tempfile
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import NamedTuple

import jinja2

from avgrid import files, owned
from avgrid.api.preview import choose
from avgrid.api.preview.exhibits import MEDIA, Exhibit, Exhibits
from avgrid.engine.remake import Remaker
from avgrid.errors import InputError, printable
from avgrid.files import Path
from avgrid.models.base import Model, Request, grouped
from avgrid.models.services.token_service import TokenService
from avgrid.study.cells.base import SCENE
from avgrid.study.design import Design, prepare
from avgrid.study.load import StudySource

PAGE = "preview.html"


@dataclass(frozen=True, kw_only=True)
class Preview:
    path: str  # of the page
    conditions: int
    cells: int  # that it shows. Models that are given the same count once
    notes: list[str]


class Given(NamedTuple):
    """All that a model gets of one cell."""

    system: str | None
    prompt: str | None
    schema: str | None
    exhibits: tuple[Exhibit, ...]


@dataclass
class Card:
    example: choose.Example
    with_face: bool
    given: Given
    stages: list[str] = field(default_factory=list)


def preview(study: StudySource, out: Path, *, cells: int = 3) -> Preview:
    """Write a page with `cells` cells of each condition, as each model gets them. Calls no model."""
    if cells < 1:
        raise InputError("--cells needs a number of at least 1.")
    out = files.absolute(out)
    folder = owned.Folder(out)
    folder.check([PAGE])
    design = prepare(study)
    examples = choose.examples(design, cells)
    conditions, notes = choose.conditions(design)
    notes += _notes(design)
    media = files.join(out, MEDIA)
    outdated = [f"{MEDIA}/{name}" for name in files.listing(media)] if files.is_folder(media) else []
    try:
        with folder.replacing(outdated, last=PAGE) as scratch:
            cards = _cards(design, examples, conditions, Exhibits(scratch))
            files.write(files.join(scratch, PAGE), _page(design, cards, notes).encode(errors="replace"))
    except OSError as error:
        raise InputError(
            f"the preview cannot be written to {out} ({error}). "
            f"Give a folder that you may write to, and make room there and in {tempfile.gettempdir()}."
        ) from error
    shown = sum(map(len, cards.values()))
    return Preview(path=files.join(out, PAGE), conditions=len(cards), cells=shown, notes=notes)


def _cards(
    design: Design, examples: list[choose.Example], conditions: list[choose.Condition], exhibits: Exhibits
) -> dict[choose.Condition, list[Card]]:
    found: dict[choose.Condition, dict[Hashable, Card]] = {each: {} for each in conditions}
    for example in examples:
        materials = example.alone_in(design.materials)
        # Files are decoded as in a run, in which a recording may have other parts too.
        media = design.materials.new_cache()
        for stage in (stage for stage in design.stages if not stage.judging):
            stage = replace(stage, repeats=1)
            remaker = Remaker(stage, materials, media)
            cells = [cell for cell in choose.cells(stage, materials) if choose.condition_of(cell) in found]
            for scene in grouped(cells, SCENE):
                for cell, request in zip(scene, remaker.requests(scene), strict=True):
                    given, cards = _given(request, stage.model, exhibits), found[choose.condition_of(cell)]
                    new = Card(example, cell.face_id is not None, given)
                    card = cards.setdefault((cell.item_id, cell.face_id, given), new)
                    if stage.name not in card.stages:  # examples can share a clip
                        card.stages.append(stage.name)
    order = [stage.name for stage in design.stages]
    return {
        condition: sorted(cards.values(), key=lambda card: order.index(card.stages[0]))
        for condition, cards in found.items()
        if cards
    }


def _given(request: Request, model: Model, exhibits: Exhibits) -> Given:
    schema = request.json_schema or (model.json_schema if isinstance(model, TokenService) else None)
    written = json.dumps(schema, indent=1, ensure_ascii=False) if schema else None
    return Given(getattr(model, "system", None), request.text, written, exhibits.of(request, model))


def _notes(design: Design) -> Iterator[str]:
    if any(stage.upstream for stage in design.stages):
        yield "In a run, {transcript} in a cascade's prompt becomes what its first model heard."
    if any(stage.patching for stage in design.stages):
        yield "In a run, a hybrid's second model hears only the doubtful segments of these clips."
    if any(stage.judging for stage in design.stages):
        yield "Judges are not shown, since they read responses that do not exist yet."


def _page(design: Design, cards: dict[choose.Condition, list[Card]], notes: list[str]) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value, lines=True) if type(value) is str else value,
    )
    template = (resources.files(__name__) / "page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        name=design.study.name, sections=choose.titled(cards), notes=notes
    )
