"""What all commands share: arguments, exit codes, and errors without tracebacks."""

import dataclasses
import functools
import json
import os
import traceback
from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, Any

import typer

from avgrid.errors import InputError, describe, printable

StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", help="A study file.", show_default=False)]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.", show_default=False)]
OutOption = Annotated[
    str, typer.Option("--out", metavar="RUN", help="The run folder: new, or one to resume.")
]
UnitsOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="A pilot of N people a group. The full run reuses its answers."),
]
FacesOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="A pilot of N faces a group, with all the clips.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Exit(IntEnum):
    GATE_FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    GATE_INCONCLUSIVE = 4
    INTERNAL_ERROR = 5


def warn(text: object) -> None:
    typer.echo(printable(text), err=True)


def print_json(result: Any) -> None:
    typer.echo(json.dumps(dataclasses.asdict(result), indent=1))


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            command(*args, **kwargs)
        except (typer.Exit, BrokenPipeError):
            raise
        except InputError as error:
            count = len(error.problems)
            warn(f"Error: {error.problems[0]}" if count == 1 else f"Found {count} problems:")
            for problem in error.problems if count > 1 else ():
                warn(f"- {problem}")
            raise typer.Exit(Exit.BAD_INPUT) from None
        except KeyboardInterrupt:
            warn("Interrupted. Stored answers are kept, and the same command goes on from them.")
            raise typer.Exit(Exit.INCOMPLETE) from None
        except Exception as error:
            if os.environ.get("AVGRID_TRACEBACK"):
                traceback.print_exc()
            warn(f"Internal error: {describe(error)}")
            warn("Stored answers are kept. Set AVGRID_TRACEBACK=1 to see where it arose.")
            raise typer.Exit(Exit.INTERNAL_ERROR) from None

    return run
