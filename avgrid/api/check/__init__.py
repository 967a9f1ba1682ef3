"""Trying a study's models on a few cells, before paying for the rest."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console

from avgrid import files, signals
from avgrid.api.check.diagnose import StageCheck, diagnose_stage
from avgrid.api.check.probes import shrink
from avgrid.engine import runner
from avgrid.errors import InputError
from avgrid.files import Path
from avgrid.runs.folder import RunFolder
from avgrid.runs.spending import budgets
from avgrid.study.design import prepare
from avgrid.study.load import StudySource, place_of


@dataclass(frozen=True, kw_only=True)
class Check:
    passed: bool  # every cell was answered, and no model is deaf or loses the picture
    stages: dict[str, StageCheck]


def check(study: StudySource, *, scratch: Path | None = None, quiet: bool = False) -> Check:
    """Say of each model whether it hears the sound, is sent the picture, and repeats itself.

    On a cluster, `scratch` must be a folder that every node sees. Nothing is left in it.
    The calls count against the study's budgets.
    """
    design, probes = shrink(prepare(study))
    with signals.interruptible(), _temporary(scratch) as path:
        try:
            folder = RunFolder.create(path, design)
            budgets.link_check(path, place_of(study), design)
        except OSError as error:
            raise InputError(f"{path} cannot be written ({error}). Give another --scratch.") from error
        with signals.deferred():
            stops = runner.answer_all(folder, design, Console(stderr=True, quiet=quiet))
        stages = {each.stage.name: diagnose_stage(folder, design.materials, each, stops) for each in probes}
    return Check(passed=all(s.answered == s.cells and not s.faulty for s in stages.values()), stages=stages)


@contextmanager
def _temporary(scratch: Path | None) -> Iterator[str]:
    # A new folder each time: a stored answer says nothing of the model as it is now.
    path = files.join(files.absolute(scratch or tempfile.gettempdir()), f"avgrid-check-{uuid.uuid4().hex}")
    try:
        yield path
    finally:
        _remove(path)


def _remove(path: str) -> None:
    if not files.is_uri(path):
        shutil.rmtree(path, ignore_errors=True)
    elif not files.is_folder(path):
        files.remove(path)
    else:
        for name in files.listing(path):
            _remove(files.join(path, name))
