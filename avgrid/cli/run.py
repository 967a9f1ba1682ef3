"""`avgrid run`, `demo` and `status`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

import avgrid
from avgrid.cli.common import (
    Exit,
    FacesOption,
    JsonOption,
    OutOption,
    RunArgument,
    StudyArgument,
    UnitsOption,
    print_json,
    warn,
)
from avgrid.signals import RunStopped

if TYPE_CHECKING:
    from avgrid.api.run import Outcome


RefreshOption = Annotated[
    list[str] | None,
    typer.Option(metavar="MODEL", help="Ask this model or judge again. Its old answers stay in the folder."),
]


def run(
    study: StudyArgument,
    out: OutOption,
    units_per_group: UnitsOption = None,
    faces_per_group: FacesOption = None,
    refresh: RefreshOption = None,
) -> None:
    """Run a study or resume it, then report."""
    _finish(
        lambda: avgrid.run(
            study,
            out,
            faces_per_group=faces_per_group,
            units_per_group=units_per_group,
            refresh=refresh or (),
        )
    )


def demo(out: OutOption) -> None:
    """Run two small built-in studies. They need no key, GPU or data set."""
    _finish(lambda: avgrid.run_demo(out))
    warn("The demo's voices are synthetic and its faces drawn. It is no finding about people.")


def _finish(start: Callable[[], "Outcome"]) -> None:
    try:
        outcome = start()
    except RunStopped as stop:
        for reason in stop.args:
            warn(f"Stopped early: {reason}")
        warn("Stored answers are kept, and the same command goes on from them.")
        raise typer.Exit(Exit.INCOMPLETE) from None
    found = outcome.status
    if found.complete:
        return
    for reason in outcome.stopped:
        warn(f"Stopped early: {reason}")
    for error, count in found.errors.items():
        warn(f"{count:,} failed in {error}")
    warn(
        f"Incomplete: of {found.cells:,} cells, {found.failed:,} failed and {found.remaining:,} remain. "
        "The same command tries them again."
    )
    raise typer.Exit(Exit.INCOMPLETE)


def status(run: RunArgument, as_json: JsonOption = False) -> None:
    """Count a run's cells, from its files alone."""
    from avgrid import terminal

    found = avgrid.status(run)
    if as_json:
        print_json(found)
        return
    console, names = terminal.output(), ["cells", "done", "failed", "remaining"]
    stages = [*found.stages.items(), ("all", found)]
    rows = [[stage, *(f"{getattr(counts, name):,}" for name in names)] for stage, counts in stages]
    title = "Complete" if found.complete else "Incomplete"
    terminal.print_table(console, "Pilot" if found.pilot else title, ["stage"], names, rows)
    if found.pilot:
        terminal.say(
            console,
            f"This is {found.pilot}. Run without --faces-per-group or --units-per-group for the whole study.",
        )
    for error, count in found.errors.items():
        terminal.say(console, f"{count:,} failed in {error}")


COMMANDS = {"demo": demo, "run": run, "status": status}
