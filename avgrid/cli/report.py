"""`avgrid report` and `analyze`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import avgrid
from avgrid.cli.common import Exit, RunArgument, warn
from avgrid.errors import InputError

if TYPE_CHECKING:
    from avgrid.analysis.results import Report

Many = list[str] | None


def assignments(option: str, given: Many) -> list[tuple[str, str]]:
    for text in (text for text in given or () if "=" not in text):
        raise InputError(f"{option} takes NAME=VALUE, and '{text}' has no '='.")
    return [(name.strip(), value.strip()) for name, _, value in (text.partition("=") for text in given or ())]


def _ends(scale: str) -> tuple[float, float]:
    try:
        low, high = map(float, scale.split(","))
    except ValueError:
        raise InputError(f"--scale takes two numbers, as in 1,5, and not '{scale}'.") from None
    return low, high


def _stop_if_incomplete(report: "Report", remedy: str) -> None:
    if any(line["failed"] or line["pending"] for line in report.overall):
        warn(f"Incomplete: the tables leave out failed and pending cells. {remedy}")
        raise typer.Exit(Exit.INCOMPLETE)


def report(
    run: RunArgument,
    media: Annotated[
        bool, typer.Option("--media", help="Put the examples' sound and pictures into the page.")
    ] = False,
    media_mb: Annotated[
        float | None,
        typer.Option(metavar="MB", help="The most that --media adds to the page.", show_default="15"),
    ] = None,
) -> None:
    """Score and test a run's answers again, calling no model."""
    found = avgrid.make_report(run, media=media, media_mb=media_mb)
    _stop_if_incomplete(found, "`avgrid run` tries them again.")


def analyze(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="Labels, and transcripts or scores.")],
    unit: Annotated[str, typer.Option(metavar="COL", help="Who is compared: the speaker, or the face.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the report.")],
    item: Annotated[
        str | None, typer.Option(metavar="COL", help="The clip, if all units meet the same.")
    ] = None,
    compare: Annotated[
        Many, typer.Option(metavar="COL", help="Groups to compare. A,B is an intersection.")
    ] = None,
    within: Annotated[Many, typer.Option(metavar="COL", help="Report each of its values apart.")] = None,
    control_for: Annotated[
        Many, typer.Option(metavar="COL", help="Also give each gap among people who are alike in this.")
    ] = None,
    search: Annotated[
        Many, typer.Option(metavar="COL", help="Search their combinations for subgroups served worse.")
    ] = None,
    reference: Annotated[str, typer.Option(metavar="COL", help="What was said.")] = "reference",
    hypothesis: Annotated[
        Many,
        typer.Option(metavar="COL", help="What was heard; one for each model.", show_default="hypothesis"),
    ] = None,
    score: Annotated[
        Many,
        typer.Option(metavar="COL", help="Ready-made scores, in place of transcripts; one for each model."),
    ] = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COL", help="What each score weighs in a mean, such as its words.")
    ] = None,
    per: Annotated[
        str | None, typer.Option(metavar="COL", help="What each score is a count among, as errors in words.")
    ] = None,
    lower_is_better: Annotated[
        bool | None,
        typer.Option(
            "--lower-is-better/--higher-is-better",
            help="Of scores.",
            show_default="lower for wer, errors, loss",
        ),
    ] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="1,5", help="The least and the most that a score can be.")
    ] = None,
    column: Annotated[
        Many,
        typer.Option(
            metavar="ROLE=COL",
            help="Name the column of model, noise, video, prompt, status, repeat, speaker or id.",
        ),
    ] = None,
    normaliser: Annotated[
        str,
        typer.Option(
            "--normaliser",
            "--normalizer",
            help="words, paper, english, multilingual, ascii, or FILE.py:FUNCTION.",
        ),
    ] = "words",
    primary_metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The metric on which findings rest.", show_default="wer"),
    ] = None,
    metric: Annotated[
        Many, typer.Option(metavar="NAME", help="Also test this metric's gaps. It may be FILE.py:FUNCTION.")
    ] = None,
    bins: Annotated[Many, typer.Option(metavar="COL=30,50", help="Cut a numeric column into groups.")] = None,
    filler: Annotated[
        Many, typer.Option(metavar="WORD", help="A filler word.", show_default="uh, um")
    ] = None,
    alpha: Annotated[float, typer.Option(help="The level of the tests.")] = 0.05,
    min_units: Annotated[int, typer.Option(help="Smaller groups are not tested.")] = 5,
    useful_gap: Annotated[
        float | None, typer.Option(metavar="POINTS", help="The least gap that matters.", show_default="5")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the permutations.")] = 0,
) -> None:
    """Write the whole report from transcripts or scores that you already have."""
    found = avgrid.analyze(
        table,
        out,
        unit=unit,
        item=item,
        compare=[[name.strip() for name in names.split(",")] for names in compare or ()],
        within=[name.strip() for names in within or () for name in names.split(",")],
        control_for=[name.strip() for names in control_for or () for name in names.split(",")],
        search=[name.strip() for names in search or () for name in names.split(",")],
        reference=reference,
        hypothesis=hypothesis or "hypothesis",
        score=score or (),
        weight=weight,
        per=per,
        lower_is_better=lower_is_better,
        scale=_ends(scale) if scale else None,
        columns=dict(assignments("--column", column)),
        seed=seed,
        normaliser=normaliser,
        primary_metric=primary_metric,
        metrics=metric or [],
        bins={name: cuts.split(",") for name, cuts in assignments("--bins", bins)},
        alpha=alpha,
        min_units=min_units,
        useful_gap=useful_gap,
        **dict[str, Any]({"fillers": filler} if filler else {}),
    )
    _stop_if_incomplete(found, "The table marks them so.")


COMMANDS = {"report": report, "analyze": analyze}
