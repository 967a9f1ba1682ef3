"""Running a study, and seeing how far it has come."""

import html
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from rich.console import Console

from avgrid import files, signals, storage_retry, terminal
from avgrid.analysis.sources.run import RunAnswers
from avgrid.api.report import report_on
from avgrid.engine import runner
from avgrid.engine.local import watchdog
from avgrid.engine.ray import shared_paths
from avgrid.errors import InputError, describe
from avgrid.files import Path
from avgrid.nets import tuning
from avgrid.report.destination import Destination
from avgrid.report.written import WrittenReport
from avgrid.runs import borrowing, earlier_studies, former_keys, lease
from avgrid.runs import refresh as refreshing
from avgrid.runs.folder import RunFolder
from avgrid.runs.record import libraries_so_far
from avgrid.runs.reuse import Census, Reuse
from avgrid.runs.spending import budgets
from avgrid.runs.status import RunStatus, read_status
from avgrid.runs.store import Store
from avgrid.study.analysis import DEFAULT_NORMALISER
from avgrid.study.design import Design, prepare
from avgrid.study.inputs.pilot import Pilot
from avgrid.study.load import IN_MEMORY, StudySource, place_of
from avgrid.study.stages import Stage


@dataclass(frozen=True, kw_only=True)
class Outcome:
    status: RunStatus
    report: WrittenReport
    stopped: list[str]  # why any stage ended early
    answers: Reuse

    def __repr__(self) -> str:
        return f"<Outcome: {self._progress()} {self.report!r}>"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._progress())}</p>\n{self.report._repr_html_()}"

    def _progress(self) -> str:
        found, state = self.status, "Complete" if self.status.complete else "Incomplete"
        of = f" of {found.pilot}" if found.pilot else ""
        return f"{state}, with {found.done:,} of {found.cells:,} cells{of}."


def run(
    study: StudySource,
    out: Path,
    *,
    units_per_group: int | None = None,
    faces_per_group: int | None = None,
    refresh: str | Sequence[str] = (),
    quiet: bool = False,
) -> Outcome:
    """Run a study into the folder `out`, or resume it there, and then report.

    The models and judges named in `refresh` are asked again, and their old answers stay in the folder.
    Ctrl-C and SIGTERM commit what is finished, and then raise `KeyboardInterrupt`.
    """
    out, console = files.absolute(out), Console(stderr=True, quiet=quiet)
    shared_paths.refuse_temporary(out)
    storage_retry.patience_s()  # a mistyped setting should not wait for an outage to show
    watchdog.patience_s()
    try:
        tuning.allowed("cpu")
    except ValueError as error:
        raise InputError(str(error)) from None
    with signals.interruptible(), ExitStack() as stack:
        with _writing(out):
            before = RunFolder.earlier(out)
        design = prepare(
            study,
            *((before.pins, before.detections) if before else ()),
            pilot=Pilot.of(faces_per_group, units_per_group),
            run=out,
        )
        design, former = former_keys.keep(design, before)
        with _writing(out):
            design = borrowing.with_borrowing(design, out, before)
        again = refreshing.stages_named(design, [refresh] if isinstance(refresh, str) else refresh)
        with _writing(out):
            stack.enter_context(lease.hold(out, partial(terminal.say, console)))
            folder = _take_over(out, place_of(study), design, former, again, console)
            budgets.link_run(out, place_of(study), design)
            census = Census(folder, design.stages)
        for note in design.notes:
            terminal.say(console, f"Note: {note}")
        stopped: list[str] = []
        with _resumable(stopped):
            with _counted_if_cut_short(census, console), signals.deferred():
                stopped += runner.answer_all(folder, design, console)
            reuse = census.count()
            try:
                folder.keep_libraries(census.answered)
                _compact(folder, design, console)
                signals.check()
                found = read_status(folder)
                report = report_on(RunAnswers(out, design.study.analysis.own_functions()), quiet)
                if found.complete or not again:  # or the same command must try the failed cells alone
                    refreshing.end(out, but=[s for s in design.stages if found.stages[s.name].remaining])
                return Outcome(status=found, report=report, stopped=stopped, answers=reuse)
            finally:
                if not quiet:
                    terminal.say(terminal.output(), str(reuse))


def _take_over(
    out: str, study: str, design: Design, former: dict[str, str], again: list[Stage], console: Console
) -> RunFolder:
    before = RunFolder.earlier(out)  # as it is now that no other driver can change it
    report = Destination(files.join(out, "report"), run=before)
    report.check()
    refreshing.begin(out, design, again, libraries_so_far(out, before), partial(terminal.say, console))
    folder = RunFolder.lay_out(out, design, before, None if study == IN_MEMORY else files.base_name(study))
    folder.record.former_keys = former
    if before and earlier_studies.is_another_study(out, before, folder.record):
        folder.record.set_default_normaliser(DEFAULT_NORMALISER, design.study.analysis)
        place = earlier_studies.keep(RunFolder(out, before), report.names())
        terminal.say(
            console,
            f"Note: {out} held another study, '{before.study.get('name')}'. Its answers stay, "
            f"and its record and report are now in {place}.",
        )
    kept = folder.record.study["analysis"]["normaliser"]
    if (
        isinstance(kept, str)
        and kept != design.study.analysis.normaliser
        and any(s.task == "transcribe" for s in design.stages)
    ):
        terminal.say(
            console,
            f"Note: this run began with the normaliser `{kept}`, and keeps it. To score words and not how "
            f"they are written, set `analysis.normaliser: {DEFAULT_NORMALISER}`. That calls no model.",
        )
    folder.save()
    return folder


@contextmanager
def _counted_if_cut_short(census: Census, console: Console) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, InputError, signals.RunStopped) as stop:
        if not storage_retry.cause_of(stop):
            with suppress(OSError, InputError):
                terminal.say(console, str(census.count()))
        raise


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
        if not (cause := storage_retry.cause_of(error)):
            raise
        raise signals.RunStopped(*stopped, f"storage is full or out of reach ({describe(cause)})") from error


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
