"""How far a run has come, from its files alone."""

from collections import Counter
from dataclasses import dataclass

import pyarrow.compute as pc

from avgrid.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Counts:
    """`done`, `failed` and `remaining` add up to `cells`."""

    cells: int
    done: int
    failed: int
    remaining: int


@dataclass(frozen=True, kw_only=True)
class RunStatus(Counts):
    stages: dict[str, Counts]
    errors: dict[str, int]  # the commonest reasons for failed cells
    pilot: str | None = None  # such as "a pilot of 4 of the 12 faces". The counts are then the pilot's

    @property
    def complete(self) -> bool:
        return self.done == self.cells


def read_status(folder: RunFolder) -> RunStatus:
    stages, errors = {}, Counter[str]()
    for stage in folder.record.stages:
        done = failed = 0
        for block in folder.blocks(stage.name):
            status = block.stored["status"]
            failures = block.stored["error"].filter(pc.equal(status, "failed")).to_pylist()
            done += len(status) - status.null_count - len(failures)
            failed += len(failures)
            errors.update(f"{stage.name}: {error or 'no reason given'}" for error in failures)
        stages[stage.name] = Counts(
            cells=stage.cells, done=done, failed=failed, remaining=stage.cells - done - failed
        )
    totals = {
        name: sum(getattr(c, name) for c in stages.values())
        for name in ("cells", "done", "failed", "remaining")
    }
    return RunStatus(**totals, stages=stages, errors=dict(errors.most_common(5)), pilot=folder.record.pilot)
