"""`avgrid compare`."""

from typing import Annotated

import typer

import avgrid
from avgrid.cli.common import JsonOption, print_json
from avgrid.cli.results import PairOption, pairs_of


def compare(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="The --out folders of `run` or `analyze`, the oldest first."),
    ],
    out: Annotated[str, typer.Option("--out", metavar="DIR", help="The folder for the tables and the page.")],
    pair: PairOption = None,
    normaliser: Annotated[
        str | None, typer.Option(metavar="NAME", help="For all transcripts.", show_default="the last run's")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Set runs side by side: one table of all, and each group's and gap's change on the cells they share."""
    found = avgrid.compare(runs, out, pairs=pairs_of(pair), normaliser=normaliser, quiet=as_json)
    if as_json:
        print_json(found)


COMMANDS = {"compare": compare}
