"""The `avgrid` command. Each module lists its `COMMANDS`, which import the rest of avgrid only when run."""

import os

import typer

from avgrid.cli import comparing, corrections, datasets, plan, ratings, report, results, run, speak, tune
from avgrid.cli.common import guarded

# As `--help` lists them: a study from start to verdict, then what prepares data, then what follows an audit.
_ORDER = [
    *("demo", "plan", "preview", "check", "run", "status"),
    *("report", "analyze", "show", "gate", "compare", "power"),
    *("import", "babble", "speak", "transitions"),
    *("review", "import-corrections", "export-ratings", "import-ratings", "tune"),
]
_MODULES = (comparing, corrections, datasets, plan, ratings, report, results, run, speak, tune)
_COMMANDS = {name: command for module in _MODULES for name, command in module.COMMANDS.items()}

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _name in sorted(_COMMANDS, key=_ORDER.index):
    _summary = (_COMMANDS[_name].__doc__ or "").partition("\n")[0]
    app.command(_name, short_help=_summary)(guarded(_COMMANDS[_name]))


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
