"""Running a study, and seeing how far it has come."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import resources

from rich.console import Console

from avgrid import files, outages
from avgrid.api.reporting import make_report
from avgrid.engine import claims, halt, reach, runner
from avgrid.engine.folder import RunFolder
from avgrid.engine.status import RunStatus, read_status
from avgrid.engine.store import Store
from avgrid.errors import InputError, describe
from avgrid.files import Path
from avgrid.nets import tuning
from avgrid.report import terminal
from avgrid.report.analysis import Report
from avgrid.study.design import Design, prepare


@dataclass(frozen=True, kw_only=True)
class Outcome:
    status: RunStatus
    report: Report
    stopped: list[str]  # why any stage ended early


def run(study: Path, out: Path, *, faces_per_group: int | None = None, quiet: bool = False) -> Outcome:
    """Run a study into the folder `out`, or resume it there, and then report.

    Ctrl-C and SIGTERM commit what is finished, and then raise `KeyboardInterrupt`.
    """
    out, console = files.absolute(out), Console(stderr=True, quiet=quiet)
    reach.refuse_temporary(out)
    outages.patience_s()  # a mistyped setting should not wait for an outage to show
    try:
        tuning.allowed("cpu")
    except ValueError as error:
        raise InputError(str(error)) from None
    with halt.interruptible(), ExitStack() as stack:
        with _writing(out):
            earlier = RunFolder.earlier(out)
        design = prepare(
            files.absolute(study),
            *((earlier.pins, earlier.detections) if earlier else ()),
            faces_per_group=faces_per_group,
        )
        with _writing(out):
            stack.enter_context(claims.hold(out, partial(terminal.say, console)))
            folder = RunFolder.create(out, design, earlier)
        for note in design.notes:
            terminal.say(console, f"Note: {note}")
        stopped: list[str] = []
        with _resumable(stopped):
            with halt.deferred():
                stopped += runner.answer_all(folder, design, console)
            _compact(folder, design, console)
            halt.check()
            return Outcome(status=read_status(folder), report=make_report(out, quiet=quiet), stopped=stopped)


@contextmanager
def _writing(out: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{out} cannot be written ({error}). Give a folder that you may write to."
        ) from error


@contextmanager
def _resumable(stopped: list[str]) -> Iterator[None]:
    """Once a run has begun, storage that is full or down is neither bad input nor a bug."""
    try:
        yield
    except (OSError, InputError) as error:
        if not (cause := outages.cause_of(error)):
            raise
        raise halt.RunStopped(*stopped, f"storage is full or out of reach ({describe(cause)})") from error


def _compact(folder: RunFolder, design: Design, console: Console) -> None:
    try:
        for key in {stage.key for stage in design.stages}:
            Store(folder.path).compact(key)
    except OSError as error:
        terminal.say(
            console, f"Note: small files of answers were not merged ({describe(error)}). None is lost."
        )


def status(run: Path) -> RunStatus:
    """Count a run's cells, from its files alone."""
    return read_status(RunFolder.open(files.absolute(run)))


def run_demo(out: Path, *, quiet: bool = False) -> Outcome:
    """Run the built-in study. It shows the machinery, and is no finding."""
    with resources.as_file(resources.files("avgrid") / "demo") as folder:
        return run(folder / "study.yaml", out, quiet=quiet)
