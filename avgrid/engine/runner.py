"""Running a design's stages in turn. Ray starts only if a cell needs an answer."""

from contextlib import ExitStack

from rich.console import Console

from avgrid.engine import cluster
from avgrid.engine.folder import RunFolder
from avgrid.engine.progress import StageProgress
from avgrid.study.design import Design


def answer_all(folder: RunFolder, design: Design, console: Console) -> list[str]:
    """Answer every cell that has no answer, or only a failure. Return why any stage stopped early."""
    stops = []
    with ExitStack() as stack:
        for stage in design.stages:
            if stage.upstream:
                folder.refresh(design, stage)
            blocks, done = [], 0
            for block in folder.blocks(stage.name):
                done += sum(bool(found and found.settled) for found in block.answers)
                if block.open_keys():
                    blocks.append(block.place)
            if not blocks:
                continue
            with StageProgress(console, stage.name, folder.stage(stage.name).cells, done) as progress:
                stack.enter_context(cluster.connect())
                from avgrid.engine import (
                    pipeline,
                )  # imports Ray, which must see the environment that connect sets

                try:
                    pipeline.run_stage(folder.path, stage, design.materials, blocks, progress.update)
                except pipeline.StageStopped as stop:
                    stops.append(str(stop))
    return stops
