"""`avgrid transitions`."""

from typing import Annotated

import typer

from avgrid.errors import printable


def transitions(
    segments: Annotated[str, typer.Argument(help="A table of video, start_s, end_s, labels and attributes.")],
    label: Annotated[list[str], typer.Option(metavar="COLUMN", help="A column of labels. May be repeated.")],
    out: Annotated[str, typer.Option(metavar="TABLE", help="The samples table to write.")],
    longest_s: Annotated[float | None, typer.Option(min=0.1, help="The most seconds of each part.")] = None,
) -> None:
    """Make video samples of two adjacent, equally long segments with different labels."""
    from avgrid.api.transitions import make_transitions

    count = make_transitions(segments, out, labels=label, longest_s=longest_s)
    typer.echo(printable(f"Wrote {count:,} transition clips to {out}"))


COMMANDS = {"transitions": transitions}
