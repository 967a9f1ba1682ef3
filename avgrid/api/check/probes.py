"""A study shrunk to the few cells that `check` asks."""

import dataclasses
from typing import NamedTuple

from avgrid.models.base import Model, grouped
from avgrid.models.services.base import Service
from avgrid.models.services.token_service import TokenService
from avgrid.stimuli.sound import Clean
from avgrid.study.design import Design
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage
from avgrid.tasks.prompts import TRANSCRIPT
from avgrid.tasks.respond import judging
from avgrid.tasks.transcribe.task import PROMPT

_ITEMS = 3
_FACES = 2
_ATTEMPTS = 4


class Probe(NamedTuple):
    stage: Stage  # asked as the study asks it
    listener: Stage | None  # asked what is said. The same stage, where that is its task


def shrink(design: Design) -> tuple[Design, list[Probe]]:
    materials, probes = _few(design.materials), []
    has_sound = any(item.samples for item in materials.items.values())
    # A text control, and a judge's further methods, are models that are tried already.
    tried = grouped(
        (s for s in design.stages if not s.scripted), lambda s: s.judging.judge if s.judging else (s.name,)
    )
    for stage, *_ in tried:
        asked = _as_text(stage) if stage.judging else dataclasses.replace(stage, patching=None)
        # One wording shows as much as all. One that tells of faces cannot be asked without a face.
        tellable = [each for each in asked.wordings if not any(n.startswith("face.") for n in each.names)]
        asked = dataclasses.replace(asked, wordings=tuple(tellable[-1:]))
        # A service's bill shows that a picture arrived only beside the bill for the same cell without it.
        faceless = asked.faceless or isinstance(stage.model, TokenService)
        asked = dataclasses.replace(asked, model=_for_a_few_cells(stage.model), repeats=2, faceless=faceless)
        listener = asked if has_sound and stage.plays_sound(materials.pictures) else None
        if listener and stage.task != "transcribe":
            listener = dataclasses.replace(
                asked,
                name=f"{stage.name} (hearing)",
                task="transcribe",
                prompt=PROMPT,
                wordings=(),
                json_schema=None,
                faceless=stage.faceless,
            )
        probes.append(Probe(asked, listener))
    stages = {stage.name: stage for probe in probes for stage in probe if stage}
    return dataclasses.replace(design, materials=materials, stages=list(stages.values())), probes


def _few(materials: Materials) -> Materials:
    """Clips that say different things, without noise, and faces that differ."""
    items, faces = materials.items, materials.faces
    # Of middling length: the shortest may be one word, and the longest cost most.
    by_length = sorted(items, key=lambda name: items[name].samples)
    names = by_length[len(items) // 2 :] + by_length[: len(items) // 2]
    distinct = [same[0] for same in grouped(names, lambda name: items[name].text)]
    chosen = list(dict.fromkeys(distinct + names))[:_ITEMS]
    shown = [same[0] for same in grouped(faces, lambda name: faces[name].image.sha256)][:_FACES]
    return dataclasses.replace(
        materials,
        faces={name: faces[name] for name in shown},
        items={name: item for name, item in items.items() if name in chosen},
        sounds={"clean": Clean().prepared([], 0)},
    )


def _as_text(stage: Stage) -> Stage:
    """A judge has no responses yet, so it gets the clips' own words."""
    assert stage.judging
    trial = stage.judging.trials[0]
    texts = [TRANSCRIPT] * len(trial.shown)
    prompt = judging.prompt(stage.judging.method, stage.judging.rubric, trial.question, texts)
    return dataclasses.replace(stage, judging=None, scripted=True, prompt=prompt, faceless=True)


def _for_a_few_cells(model: Model) -> Model:
    changes: dict[str, object] = {"workers": 1, "min_workers": None, "max_workers": None}
    if isinstance(model, Service):
        changes["attempts"] = min(model.attempts, _ATTEMPTS)
        if model.batched:
            changes["batch"] = False
    return model.model_copy(update=changes)
