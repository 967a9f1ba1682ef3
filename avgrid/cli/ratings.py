"""`avgrid export-ratings` and `avgrid import-ratings`."""

from typing import Annotated

import typer

import avgrid
from avgrid.cli.common import RunArgument, warn
from avgrid.errors import printable


def export_ratings(
    run: RunArgument,
    out: Annotated[str, typer.Option(metavar="FILE", help="The page (.html), or its trials alone (.json).")],
    judge: Annotated[str | None, typer.Option(help="Whose groups and rubric. By default the first.")] = None,
    quality: Annotated[str | None, typer.Option(help="Of the rubric. By default the primary one.")] = None,
    trials: Annotated[int, typer.Option(min=3, help="For each rater, besides three attention checks.")] = 22,
    lists: Annotated[int, typer.Option(min=1, help="Different lists of trials. A rater gets one.")] = 20,
    max_failed_checks: Annotated[int, typer.Option(min=0, max=3, help="More exclude a rater.")] = 1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write a blind best-worst study of a run's responses, for people to rate."""
    avgrid.export_ratings(
        run,
        out,
        judge=judge,
        quality=quality,
        trials=trials,
        lists=lists,
        max_failed_checks=max_failed_checks,
        seed=seed,
    )
    typer.echo(printable(f"Wrote {out}. Its key is in the run's ratings folder: keep that from the raters."))


def import_ratings(
    run: RunArgument,
    ratings: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Raters' files, or folders of them.")
    ],
) -> None:
    """Add people's ratings to a run, and report again."""
    imported = avgrid.import_ratings(run, ratings)
    for note in imported.notes:
        warn(f"Note: {note}")
    typer.echo(f"Imported {imported.choices:,} new choices.")
    if imported.corrected:
        typer.echo(
            f"Choices that their raters have corrected since an earlier import: {imported.corrected:,}."
        )
    avgrid.make_report(run)


COMMANDS = {"export-ratings": export_ratings, "import-ratings": import_ratings}
