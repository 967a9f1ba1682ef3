"""Looking at a study without running it."""

import dataclasses
import json
from dataclasses import dataclass, field

from avgrid.models.base import grouped
from avgrid.models.services.base import Service
from avgrid.study import cost
from avgrid.study.cells import cells_of
from avgrid.study.design import Design, prepare
from avgrid.study.inputs.pilot import Pilot
from avgrid.study.load import StudySource
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage

_MANY_CELLS = 10_000  # more than a laptop would be given


@dataclass(frozen=True, kw_only=True)
class StagePlan:
    """All but `type` and `cells` is for services, and is an estimate."""

    type: str
    cells: int
    calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None  # None without prices
    minutes: float | None = None  # with the quota to itself; None without limits, and for the Batch API
    address: str | None = None
    sends: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    faces: int
    clips: int
    samples: int
    cells: int
    cost_usd: float | None  # of all services; None if one has no prices
    stages: dict[str, StagePlan]
    notes: list[str]


def plan(
    study: StudySource, *, units_per_group: int | None = None, faces_per_group: int | None = None
) -> Plan:
    """Validate a study and all its files, count its cells, and estimate its cost. Loads no model."""
    design = prepare(study, pilot=Pilot.of(faces_per_group, units_per_group))
    materials = design.materials
    stages = {stage.name: _plan(stage, design) for stage in design.stages}
    costs = [stages[stage.name].cost_usd for stage in _paying(design)]
    return Plan(
        name=design.study.name,
        faces=len(materials.faces),
        clips=0 if materials.has_samples else len(materials.items),
        samples=len(materials.items) if materials.has_samples else 0,
        cells=sum(stage.cells for stage in stages.values()),
        cost_usd=None if None in costs else sum(filter(None, costs)),
        stages=stages,
        notes=design.notes + [note for stage in design.stages for note in _notes(stage, design, stages)],
    )


def _paying(design: Design) -> list[Stage]:
    """Of the service stages that ask the same cells, the first pays for all."""

    def cells(stage: Stage) -> str:
        judging = stage.judging and [*stage.judging[1:], stage.json_schema]
        heard: object = stage.upstream and stage.upstream.key
        if stage.patching:
            heard = [stage.patching.first.key, *stage.patching[1:]]
        asked = [stage.key, [wording.template for wording in stage.wordings]]
        return json.dumps(
            [asked, stage.videos, stage.faceless, stage.repeats, stage.scripted, heard, judging]
        )

    # A cascade's first model may be asked just what one of its wordings asks.
    told = {each.key for stage in design.stages if stage.faceless for each in stage.without_wordings()}
    stages = (stage for stage in design.stages if stage.key not in told)
    return [first for first, *_ in grouped(stages, cells) if isinstance(first.model, Service)]


def _plan(stage: Stage, design: Design) -> StagePlan:
    found = cost.estimate(stage, design)
    cells = cells_of(stage, design.materials).count()
    return StagePlan(
        type="hybrid" if stage.patching else stage.model.type,
        cells=cells,
        **dataclasses.asdict(found) if found else {},
    )


def _of_precision(stage: Stage, materials: Materials, cells: int) -> list[str]:
    """A GPU's tensor cores take no float32, unless it is rounded, which avgrid does not allow."""
    precisions = {name: getattr(materials.pictures[name], "precision", None) for name in stage.videos}
    slow = [f"video.{name}" for name, precision in precisions.items() if precision == "float32"]
    if getattr(stage.model, "precision", None) == "float32" and stage.model.gpus != 0:
        slow.append("its model")
    if cells < _MANY_CELLS or not slow:
        return []
    return [
        f"'{stage.name}' has {cells:,} cells in float32, which takes a GPU several times as long as float16. "
        f"If it is to run on one, set `precision: float16` on {' and '.join(slow)} before you start: "
        "a change of precision asks for every answer again."
    ]


def _of_hybrid(name: str, first: str, is_paid: bool) -> str:
    note = (
        f"'{name}' hears only the segments in which '{first}' writes many fillers, and those are not known "
        "yet. Its figures are for every clip, whole, which is the most sound that it can be sent."
    )
    more = " A clip with doubtful segments in several places takes a call for each, and pays for each call."
    return note + more * is_paid


def _notes(stage: Stage, design: Design, plans: dict[str, StagePlan]) -> list[str]:
    planned = plans[stage.name]
    notes = _of_precision(stage, design.materials, planned.cells)
    if stage.patching:
        notes.append(_of_hybrid(stage.name, stage.patching.first.name, isinstance(stage.model, Service)))
    if not isinstance(model := stage.model, Service):
        return notes
    notes += cost.cautions(stage, design.materials)
    if cost.leaves_the_machine(model.address):
        personal = " Faces and voices are personal data." if set(planned.sends) - {"text"} else ""
        notes.append(f"'{stage.name}' sends {', '.join(planned.sends)} to {model.shown_address}.{personal}")
        if planned.cost_usd is None:
            notes.append(f"'{stage.name}' has no prices. Give {model.PRICES} to see its cost.")
    sharers = [other.name for other in _paying(design) if model.shares_budget(other.model)]
    cost_usd = sum(plans[name].cost_usd or 0 for name in sharers)
    if model.budget_usd is not None and cost_usd > model.budget_usd and stage.name == sharers[0]:
        notes.append(
            f"'{stage.name}' {'may' if stage.patching else 'will'} stop at its budget of "
            f"${model.budget_usd:,g}, after about {model.budget_usd / cost_usd:.0%} of its cells."
        )
    return notes
