"""Looking at a study without running it."""

from dataclasses import dataclass

from avgrid import files
from avgrid.files import Path
from avgrid.study import grid
from avgrid.study.design import prepare


@dataclass(frozen=True, kw_only=True)
class StagePlan:
    type: str
    cells: int


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    faces: int
    clips: int
    cells: int
    stages: dict[str, StagePlan]
    notes: list[str]


def plan(study: Path) -> Plan:
    """Validate a study and every file that it names, and count its cells. Loads no model."""
    design = prepare(files.absolute(study))
    materials = design.materials
    stages = {
        s.name: StagePlan(type=s.model.type, cells=grid.count_cells(s, materials)) for s in design.stages
    }
    return Plan(
        name=design.study.name,
        faces=len(materials.faces),
        clips=len(materials.clips),
        cells=sum(stage.cells for stage in stages.values()),
        stages=stages,
        notes=design.notes,
    )
