"""The `avgrid` command. Each module lists its `COMMANDS`, which import the rest of avgrid only when run."""

import os

import typer

from avgrid.cli import comparing, corrections, datasets, plan, ratings, report, results, run, speak, tune
from avgrid.cli.common import guarded

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _module in (run, plan, report, results, comparing, datasets, speak, ratings, corrections, tune):
    for _name, _command in _module.COMMANDS.items():
        app.command(_name)(guarded(_command))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("avgrid"))
        raise typer.Exit


@app.callback()
def _avgrid(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """Measure whether speech and multimodal models serve people worse because of how they look or sound."""


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    app(prog_name="avgrid")
