"""`avgrid gate`, `power` and `show`."""

import json
from typing import Annotated

import typer

import avgrid
from avgrid.cli.common import Exit, JsonOption, print_json
from avgrid.cli.report import Many, assignments
from avgrid.errors import InputError

Folder = Annotated[str, typer.Argument(metavar="RUN", help="The --out folder of `run` or `analyze`.")]
WhereOption = Annotated[
    Many, typer.Option(metavar="NAME=VALUE", help="Only these. A name given twice allows either value.")
]
PairOption = Annotated[
    Many, typer.Option(metavar="NEW=OLD", help="A model and its baseline, where their names differ.")
]


def pairs_of(given: Many) -> dict[str, str]:
    pairs = assignments("--pair", given)
    if len(set(pairs)) > len(dict(pairs)):
        raise InputError("--pair gives one model two baselines. Keep one.")
    return dict(pairs)


def _where(given: Many) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, value in assignments("--where", given):
        found.setdefault(name, []).append(value)
    return found


def _limits(option: str, given: Many) -> dict[str, float]:
    """A limit without a name is on the primary metric."""
    limits = {}
    for name, _, value in (text.rpartition("=") for text in given or ()):
        if name.strip() in limits:
            raise InputError(f"{option} is given twice for {name or 'the primary metric'}. Keep one.")
        try:
            limits[name.strip()] = float(value.removesuffix("%"))
        except ValueError:
            raise InputError(f"{option} takes a number, or METRIC=NUMBER, and not '{value}'.") from None
    return limits


def _sizes(option: str, given: str) -> list[int]:
    try:
        return sorted({int(part) for part in given.split(",") if part.strip()})
    except ValueError:
        raise InputError(f"{option} takes whole numbers, such as 10,20,50, and not '{given}'.") from None


def _group_sizes(given: str) -> list[int | tuple[int, int]]:
    """`10:300` is two groups of those sizes."""
    parts = [part for part in given.split(",") if ":" not in part]
    found: list[int | tuple[int, int]] = [*_sizes("--units", ",".join(parts))]
    for first, _, second in (part.partition(":") for part in given.split(",") if ":" in part):
        if not (first.strip().isdecimal() and second.strip().isdecimal()):
            raise InputError(f"--units takes two unequal groups as 10:300, and not '{first}:{second}'.")
        found.append((int(first), int(second)))
    return found


def gate(
    run: Folder,
    max_gap: Annotated[
        Many, typer.Option(metavar="[METRIC=]POINTS", help="Every gap must surely be under this.")
    ] = None,
    ceiling: Annotated[
        Many, typer.Option("--max", metavar="METRIC=PERCENT", help="Every group must surely be under this.")
    ] = None,
    floor: Annotated[
        Many, typer.Option("--min", metavar="METRIC=PERCENT", help="Every group must surely be over this.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="OLD", help="An earlier run or `analyze` folder, or a model of RUN.")
    ] = None,
    max_regression: Annotated[
        Many,
        typer.Option(metavar="[METRIC=]POINTS", help="No group may be worse than in OLD by more than this."),
    ] = None,
    pair: PairOption = None,
    where: WhereOption = None,
    skip_small_groups: Annotated[
        bool, typer.Option("--skip-small-groups", help="Set aside, by name, groups too small to test.")
    ] = False,
    summary: Annotated[
        str | None, typer.Option(metavar="FILE", help="Add the verdict to this file's end, as Markdown.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """A verdict for CI: exit 0 if the limits surely hold, 1 if one is surely broken, and 4 otherwise."""
    from avgrid import terminal
    from avgrid.report.render.verdict import print_verdict

    verdict = avgrid.gate(
        run,
        max_gap=_limits("--max-gap", max_gap),
        ceilings=_limits("--max", ceiling),
        floors=_limits("--min", floor),
        baseline=baseline,
        max_regression=_limits("--max-regression", max_regression),
        pairs=pairs_of(pair),
        where=_where(where),
        skip_small_groups=skip_small_groups,
        summary=summary,
    )
    if as_json:
        print_json(verdict)
    else:
        print_verdict(terminal.output(), verdict)
    if verdict.outcome != "pass":
        raise typer.Exit(Exit.GATE_FAILED if verdict.outcome == "fail" else Exit.GATE_INCONCLUSIVE)


def power(
    run: Folder,
    units: Annotated[
        str,
        typer.Option(
            "--units", "--faces", metavar="N,N", help="People in each group; 10:300 for unequal ones."
        ),
    ] = "5,10,20,50,100,200",
    clips: Annotated[
        str,
        typer.Option(metavar="N,N", help="Clips for each.", show_default="1, 2, 5 and 10 times the pilot's"),
    ] = "",
    chance: Annotated[float, typer.Option("--power", help="The chance of finding the gap.")] = 0.8,
    where: WhereOption = None,
    as_json: JsonOption = False,
) -> None:
    """From a pilot, the smallest gap that a study of each size would find."""
    from avgrid import terminal
    from avgrid.analysis.wording import with_decimals
    from avgrid.report.render.power import print_power

    found = avgrid.power(
        run, units=_group_sizes(units), clips=_sizes("--clips", clips), power=chance, where=_where(where)
    )
    if as_json:
        print_json(found)
    else:
        with with_decimals(found.decimals):
            print_power(terminal.output(), found)


def show(
    run: Folder,
    where: WhereOption = None,
    key: Annotated[Many, typer.Option(help="A cell's key, or its start.")] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=0, help="How many of the worst cells.")] = 10,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Take the cells that count towards this, and rank by it.",
            show_default="the primary",
        ),
    ] = None,
    random: Annotated[
        int, typer.Option(min=0, metavar="N", help="Also print so many of the rest, at random.")
    ] = 0,
    varied: Annotated[
        bool, typer.Option("--varied", help="Pass over a cell with the clip and score of an earlier one.")
    ] = False,
    export: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write their stimuli there, as files.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print the worst cells, or chosen ones, with their errors aligned."""
    from avgrid import terminal
    from avgrid.report.render.cells import print_cells

    wanted = _where(where) | ({"key": key} if key else {})
    cells = avgrid.show(
        run, where=wanted, count=count, metric=metric, random=random, varied=varied, export=export
    )
    if as_json:
        typer.echo(json.dumps(cells, indent=1))
    else:
        print_cells(terminal.output(), cells)


COMMANDS = {"gate": gate, "power": power, "show": show}
