"""Finding the answers that a model gave to the same text, with `prompts` or without.

A cell's key holds the text that is sent, and is the same either way. Its folder is not: a stage with one
prompt has a folder for that prompt, and a stage with wordings has one for them all. So each reads the
other's too. Nothing is copied, and an answer's cost stays counted where it was paid.
"""

from dataclasses import replace

from avgrid.runs.record import Record
from avgrid.runs.store import Store
from avgrid.study.cells import cells_of
from avgrid.study.design import Design
from avgrid.study.stages import Stage


def with_borrowing(design: Design, run: str, earlier: Record | None) -> Design:
    """The design, with each stage's `borrows`."""
    # Those of stages may be yet to come: from this run, or from a batch job of the last.
    keys = [stage.key for stage in design.stages] + [s.key or "" for s in (earlier.stages if earlier else ())]
    present = {*Store(run).stage_folders(), *(key[:16] for key in keys)}

    def borrows(stage: Stage) -> tuple[str, ...]:
        if stage.wordings:
            alike = list(cells_of(stage, design.materials).keys_of_texts().values())
        else:
            alike = [stage.worded_key]
        return tuple(sorted(({key[:16] for key in alike} & present) - {stage.key[:16]}))

    return replace(design, stages=[replace(stage, borrows=borrows(stage)) for stage in design.stages])
