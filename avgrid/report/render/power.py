"""The tables that `avgrid power` prints."""

from rich.console import Console

from avgrid.analysis.lines import Line
from avgrid.analysis.power import Power, group_sizes
from avgrid.analysis.wording import number, row_name, span, varying
from avgrid.models.base import grouped
from avgrid.terminal import print_table, say


def _with_range(line: Line) -> str:
    return number(line["gap"]) + ("" if line["gap"] is None else f" ({span(line, 'gap_low', 'gap_high')})")


def print_power(console: Console, found: Power) -> None:
    columns = list(found.lines[0])
    names = varying(found.lines, columns[: columns.index("compare")])
    for lines in grouped(found.lines, lambda line: (row_name(line, names), line["compare"])):
        first = lines[0]
        title = f"{row_name(first, names)}: the smallest gap in {first['metric']} by {first['compare']}"
        rows = grouped(lines, lambda line: (line["units"], line["other_units"]))
        heads = [f"{first['noun']} a group", *(f"{line['clips']} clips each" for line in rows[0])]
        if first["units"]:
            cells = ([group_sizes(r[0]["units"], r[0]["other_units"]), *map(_with_range, r)] for r in rows)
            print_table(console, title, [], heads, cells)
        else:
            say(console, f"{title}:")
        for note in dict.fromkeys(note for line in lines for note in line["note"].split("; ") if note):
            say(console, f"Note: {note}.")
    console.print()
    say(
        console,
        f"Each gap is found with a chance of {100 * found.power:g}%, at the level {found.alpha:g}, after "
        f"correction for all pairs in {found.families} famil{'ies' if found.families > 1 else 'y'}. "
        "In brackets is the range that the pilot leaves open.",
    )
