"""Running a study, and seeing how far it has come."""

from dataclasses import dataclass
from importlib import resources

from rich.console import Console

from avgrid import files
from avgrid.api.reporting import make_report
from avgrid.engine import runner
from avgrid.engine.folder import RunFolder
from avgrid.engine.status import RunStatus, read_status
from avgrid.errors import InputError
from avgrid.files import Path
from avgrid.report import terminal
from avgrid.report.analysis import Report
from avgrid.study.design import prepare


@dataclass(frozen=True, kw_only=True)
class Outcome:
    status: RunStatus
    report: Report
    stopped: list[str]  # why any stage ended early


def run(study: Path, out: Path, *, faces_per_group: int | None = None, quiet: bool = False) -> Outcome:
    """Run a study into the folder `out`, or resume it there, and then report."""
    out, console = files.absolute(out), Console(stderr=True, quiet=quiet)
    earlier = RunFolder.earlier(out)
    design = prepare(
        files.absolute(study),
        *((earlier.pins, earlier.detections) if earlier else ()),
        faces_per_group=faces_per_group,
    )
    try:
        folder = RunFolder.create(out, design)
    except OSError as error:
        raise InputError(
            f"{out} cannot be written ({error}). Give a folder that you may write to."
        ) from error
    for note in design.notes:
        terminal.say(console, f"Note: {note}")
    stopped = runner.answer_all(folder, design, console)
    return Outcome(status=read_status(folder), report=make_report(out, quiet=quiet), stopped=stopped)


def status(run: Path) -> RunStatus:
    """Count a run's cells, from its files alone."""
    return read_status(RunFolder.open(files.absolute(run)))


def run_demo(out: Path, *, quiet: bool = False) -> Outcome:
    """Run the built-in study. It shows the machinery, and is no finding."""
    with resources.as_file(resources.files("avgrid") / "demo") as folder:
        return run(folder / "study.yaml", out, quiet=quiet)
