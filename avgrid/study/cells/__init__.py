"""The cells of a stage: a grid, a text control, or a judge's trials."""

from avgrid.study.cells.base import Cells
from avgrid.study.cells.grid import Grid
from avgrid.study.cells.text import JudgeTrials, TextControl
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage


def cells_of(stage: Stage, materials: Materials) -> Cells:
    if stage.judging:
        return JudgeTrials(stage, materials, stage.judging)
    return TextControl(stage, materials) if stage.scripted else Grid(stage, materials)
