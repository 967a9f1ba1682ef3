"""The `avgrid` command. Its modules import the rest of avgrid only once a command runs."""

import os
from collections.abc import Callable

import typer

from avgrid.cli import planning, reporting, running
from avgrid.cli.common import guarded

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": running.demo,
    "plan": planning.plan,
    "run": running.run,
    "status": running.status,
    "report": reporting.report,
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _name, _command in _COMMANDS.items():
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
