"""`avgrid speak`."""

from typing import Annotated

import typer

import avgrid
from avgrid.cli.common import Exit, warn
from avgrid.errors import printable


def speak(
    speech: Annotated[str, typer.Argument(help="A speech file, which names the prompts and the voices.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the clips: new, or one to resume.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check, count and write the script only.")
    ] = False,
) -> None:
    """Make a clips table of every prompt, fluent and hesitant, in every voice."""
    spoken = avgrid.speak(speech, out, dry_run=dry_run)
    for note in spoken.notes:
        warn(f"Note: {note}")
    if spoken.failures:
        for failure in spoken.failures[:10]:
            warn(f"- {failure}")
        next_step = "" if spoken.rejected else ", and the same command goes on"
        warn(f"Incomplete: no table was written. The speech so far is kept{next_step}.")
        raise typer.Exit(Exit.INCOMPLETE)
    done = f"Wrote {spoken.table}" if spoken.table else f"The script is in {out}"
    typer.echo(printable(f"{spoken.clips:,} clips, {spoken.new:,} of them new speech. {done}"))


COMMANDS = {"speak": speak}
