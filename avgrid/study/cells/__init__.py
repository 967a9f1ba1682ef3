"""The cells of a stage: a grid, a text control, a judge's trials, or a hybrid's segments."""

from avgrid.study.cells.base import Cells
from avgrid.study.cells.grid import Grid
from avgrid.study.cells.segments import DoubtfulSegments
from avgrid.study.cells.text import JudgeTrials, TextControl
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage


def cells_of(stage: Stage, materials: Materials) -> Cells:
    if stage.judging:
        return JudgeTrials(stage, materials, stage.judging)
    if stage.patching:
        return DoubtfulSegments(stage, materials, stage.patching)
    return TextControl(stage, materials) if stage.scripted else Grid(stage, materials)
