"""`avgrid review` and `avgrid import-corrections`."""

from typing import Annotated

import typer

import avgrid
from avgrid.cli.common import RunArgument, warn
from avgrid.errors import printable

_MOST_DISPUTES_SHOWN = 10


def review(
    run: RunArgument,
    out: Annotated[str, typer.Option(metavar="FILE", help="The page (.html).")],
    clips: Annotated[int, typer.Option(min=1, metavar="N", help="The most clips on the page.")] = 200,
    max_mb: Annotated[float, typer.Option(metavar="MB", help="The page's greatest size.")] = 20,
    random: Annotated[
        bool, typer.Option("--random", help="Pick clips at random, and not by the models' errors.")
    ] = False,
    again: Annotated[bool, typer.Option("--again", help="Include clips that were heard before.")] = False,
    show_models: Annotated[
        bool, typer.Option("--show-models", help="Let listeners see the models' words after hearing a clip.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="For the random order, and for ties.")] = 0,
) -> None:
    """Write a page on which a person hears clips and corrects their references."""
    page = avgrid.review(
        run, out, clips=clips, max_mb=max_mb, random=random, again=again, show_models=show_models, seed=seed
    )
    for note in page.notes:
        warn(f"Note: {note}")
    count = len(page.clips)
    typer.echo(
        printable(
            f"Wrote {out}, with {count:,} of {count + page.left:,} clips. "
            f"Two or more models contradict the reference alike in {page.contradicted:,} of them."
        )
    )
    typer.echo("The page holds people's voices. Give the files that it saves to `avgrid import-corrections`.")


def import_corrections(
    run: RunArgument,
    corrections: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Listeners' files, or folders of them.")
    ],
    out: Annotated[
        str, typer.Option(metavar="TABLE", help="The new table (.csv, .tsv, .jsonl or .parquet).")
    ],
) -> None:
    """Write a new clips table with the references that listeners have corrected."""
    done = avgrid.import_corrections(run, corrections, out)
    for note in done.notes:
        warn(f"Note: {note}")
    typer.echo(
        printable(
            f"Wrote {out}: {done.corrected:,} corrected, {done.checked:,} right as written, "
            f"{len(done.disputed):,} disputed and {done.unclear:,} unclear."
        )
    )
    for clip_id, heard in list(done.disputed.items())[:_MOST_DISPUTES_SHOWN]:
        opinions = "; ".join(f'{reviewer} heard "{text}"' for reviewer, text in heard.items())
        typer.echo(printable(f"- {clip_id} is disputed: {opinions}."))
    if done.disputed:
        typer.echo("Disputed clips come first on the next page that `avgrid review` writes for this table.")
    typer.echo(
        printable(
            f"Name the new table under `{done.key}` in the study, and run it again into {run}. "
            "The stored answers are scored again."
        )
    )


COMMANDS = {"review": review, "import-corrections": import_corrections}
