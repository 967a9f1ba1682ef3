"""`avgrid report`."""

import typer

import avgrid
from avgrid.cli.common import Exit, RunArgument, warn


def report(run: RunArgument) -> None:
    """Score and test a run's answers again, calling no model."""
    overall = avgrid.make_report(run).overall
    if any(line["failed"] or line["pending"] for line in overall):
        warn("Incomplete: the tables leave out failed and pending cells. `avgrid run` tries them again.")
        raise typer.Exit(Exit.INCOMPLETE)


COMMANDS = {"report": report}
