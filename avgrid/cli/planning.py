"""`avgrid plan`."""

import avgrid
from avgrid.cli.common import JsonOption, StudyArgument, print_json


def plan(study: StudyArgument, as_json: JsonOption = False) -> None:
    """Validate a study and all its files, and count its cells. Loads no model."""
    from avgrid.report import terminal

    found = avgrid.plan(study)
    if as_json:
        print_json(found)
        return
    console = terminal.output()
    title = f"{found.name}: {found.faces:,} faces, {found.clips:,} clips, {found.cells:,} cells"
    rows = [(name, stage.type, f"{stage.cells:,}") for name, stage in found.stages.items()]
    terminal.print_table(console, title, ["stage", "type"], ["cells"], rows)
    for note in found.notes:
        terminal.say(console, f"Note: {note}")


COMMANDS = {"plan": plan}
