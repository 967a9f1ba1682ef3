"""`avgrid plan`, `preview` and `check`."""

from typing import TYPE_CHECKING, Annotated

import typer

import avgrid
from avgrid.cli.common import Exit, FacesOption, JsonOption, StudyArgument, UnitsOption, print_json

if TYPE_CHECKING:
    from avgrid.api.plan import StagePlan

_BLANK = "–"
ScratchOption = Annotated[
    str | None,
    typer.Option(metavar="FOLDER", help="For the check's own files. On a cluster, one that every node sees."),
]


def plan(
    study: StudyArgument,
    as_json: JsonOption = False,
    units_per_group: UnitsOption = None,
    faces_per_group: FacesOption = None,
) -> None:
    """Validate a study and all its files, count its cells, and estimate its cost. Loads no model."""
    from avgrid import terminal

    found = avgrid.plan(study, faces_per_group=faces_per_group, units_per_group=units_per_group)
    if as_json:
        print_json(found)
        return
    console = terminal.output()
    items = f"{found.samples:,} samples" if found.samples else f"{found.faces:,} faces, {found.clips:,} clips"
    paid = any(stage.address for stage in found.stages.values())
    names = ["cells", "tokens in", "tokens out", "cost", "time at the quota"] if paid else ["cells"]
    rows = [
        [name, stage.type, *(text or _BLANK for text in _figures(stage)[: len(names)])]
        for name, stage in found.stages.items()
    ]
    terminal.print_table(
        console, f"{found.name}: {items}, {found.cells:,} cells", ["stage", "type"], names, rows
    )
    if paid:
        total = f"About {_dollars(found.cost_usd)} in all. " if found.cost_usd else ""
        if any(stage.input_tokens is not None for stage in found.stages.values()):
            total += "Tokens are estimates, and thinking can add many: run a pilot first."
        if total:
            terminal.say(console, total.strip())
    for note in found.notes:
        terminal.say(console, f"Note: {note}")


def _figures(stage: "StagePlan") -> list[str | None]:
    counts = (stage.cells, stage.input_tokens, stage.output_tokens)
    return [
        *(None if count is None else f"{count:,}" for count in counts),
        None if stage.cost_usd is None else _dollars(stage.cost_usd),
        None if stage.minutes is None else _duration(stage.minutes),
    ]


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 else f"${usd:.4f}"


def _duration(minutes: float) -> str:
    if minutes < 2:
        return f"{60 * minutes:.0f} s"
    return f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:,.1f} h"


def preview(
    study: StudyArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the page and its media.")],
    cells: Annotated[int, typer.Option(min=1, metavar="N", help="How many to show of each condition.")] = 3,
) -> None:
    """Write a page on which to see and hear each condition as the models get it. Calls no model."""
    from avgrid import terminal

    found, console = avgrid.preview(study, out, cells=cells), terminal.output()
    for note in found.notes:
        terminal.say(console, f"Note: {note}")
    terminal.say(console, f"The preview is {found.path}")


def check(study: StudyArgument, as_json: JsonOption = False, scratch: ScratchOption = None) -> None:
    """Try each model on a few cells: does it hear the sound, get the picture, and repeat itself?"""
    from avgrid import terminal

    found = avgrid.check(study, scratch=scratch)
    if as_json:
        print_json(found)
    else:
        console = terminal.output()
        names = ["stage", "hears the sound", "is sent the picture", "repeats itself"]
        rows = [
            [
                name,
                *(v or _BLANK for v in (s.hears, s.gets_picture, s.repeats)),
                f"{s.answered}/{s.cells}",
            ]
            for name, s in found.stages.items()
        ]
        title = "The check passed" if found.passed else "The check failed"
        terminal.print_table(console, title, names, ["answered"], rows)
        for name, stage in found.stages.items():
            for note in stage.notes:
                terminal.say(console, f"{name}: {note}")
    if any(stage.faulty for stage in found.stages.values()):
        raise typer.Exit(Exit.GATE_FAILED)
    if not found.passed:
        raise typer.Exit(Exit.INCOMPLETE)


COMMANDS = {"plan": plan, "preview": preview, "check": check}
