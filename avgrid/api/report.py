"""Reporting on a run, or on transcripts or scores from elsewhere."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from numbers import Integral
from typing import Any

from pydantic import ValidationError
from rich.console import Console

from avgrid import files, terminal
from avgrid.analysis.comparing.sides import home_of, is_run
from avgrid.analysis.sources.given_scores import Meaning
from avgrid.analysis.sources.rows import Columns
from avgrid.analysis.sources.run import RunAnswers
from avgrid.analysis.sources.table import TableAnswers
from avgrid.analysis.summary import is_finished
from avgrid.errors import InputError, suggestion
from avgrid.files import Path
from avgrid.report.build import build
from avgrid.report.destination import Destination
from avgrid.report.render.media import MediaOf, are_held
from avgrid.report.written import WrittenReport
from avgrid.study.analysis import DEFAULT_NORMALISER, Analysis
from avgrid.tables.memory import MemoryTable
from avgrid.tables.read import column_name

_MEDIA_MB = 15  # with the rest of the page, it still goes by email
_MOST_MEDIA_MB = 400  # a browser's strings end near 500 MB


def make_report(
    run: Path, *, media: bool = False, media_mb: float | None = None, quiet: bool = False
) -> WrittenReport:
    """Score and test a run's stored answers, and write the report under `report/`. Calls no model.

    With `media`, the page also holds its examples' sound and pictures, in at most `media_mb` megabytes.
    """
    if media_mb is not None and not media:
        raise InputError("--media-mb is for --media. Add it.")
    if media_mb is not None and not 0 < media_mb <= _MOST_MEDIA_MB:
        raise InputError(f"--media-mb takes a size above 0, and of at most {_MOST_MEDIA_MB}.")
    path = files.absolute(run)
    if not media:
        return report_on(RunAnswers(path), quiet)
    from avgrid.api.evidence import Evidence

    if not is_run(path) and is_finished(path) and home_of(path) == path:
        raise InputError(
            f"{path} is a report of a table from elsewhere, which has no sound or pictures to add."
        )
    source = RunAnswers(path)
    return report_on(source, quiet, Evidence(source, media_mb or _MEDIA_MB, quiet).of)


def report_on(source: RunAnswers, quiet: bool, media: MediaOf | None = None) -> WrittenReport:
    destination = Destination(files.join(source.folder.path, "report"), run=source.as_stored)
    with nullcontext() if media or quiet else telling_of_lost_media(destination.path):
        return build(source, destination, quiet, media)


@contextmanager
def telling_of_lost_media(out: str) -> Iterator[None]:
    """Around the writing of a report without media into `out`."""
    had_media = are_held(files.join(out, "report.html"))
    yield
    if had_media:
        terminal.say(
            Console(stderr=True),
            "Note: the report was made again, without the sound and pictures that its page held. "
            "`avgrid report --media` puts them back.",
        )


def analyze(
    table: Any,
    out: Path,
    *,
    unit: str,
    item: str | None = None,
    compare: Sequence[str | Sequence[str]] = (),
    within: Sequence[str] = (),
    control_for: str | Sequence[str] = (),
    search: str | Sequence[str] = (),
    reference: str = "reference",
    hypothesis: str | Sequence[str] = "hypothesis",
    score: str | Sequence[str] = (),
    weight: str | None = None,
    per: str | None = None,
    lower_is_better: bool | None = None,
    scale: tuple[float, float] | None = None,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
    quiet: bool = False,
    **settings: Any,
) -> WrittenReport:
    """Write the whole report to `out`, from a table of references and transcripts, or of scores.

    `table` is a path, a DataFrame or an Arrow table.
    `settings` are further keys of a study's `analysis`, such as `normaliser`.
    """
    if not (given := MemoryTable.of(table, "the table")) and not isinstance(table, str | os.PathLike):
        raise InputError(
            f"a table is a path, a DataFrame or an Arrow table, and not a {type(table).__name__}."
        )
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError("`seed` takes a whole number, of 0 or more.")
    out = files.absolute(out)
    _check_out(out)
    named = Columns(
        unit=_name("unit", unit),
        item=_name("item", item) or None,
        reference=_name("reference", reference),
        hypotheses=_names("hypothesis", hypothesis),
        roles={role: _name("columns", name) for role, name in (columns or {}).items()},
        scores=_names("score", () if score is None else score),
        weight=_name("weight", weight) or _name("per", per) or None,
    )
    settings |= {"control_for": control_for, "search": search}
    analysis = _analysis({"compare": compare, "within": within, **settings})
    meaning = Meaning(lower_is_better=lower_is_better, are_counts=bool(per), scale=scale)
    _check_scores(named, meaning, analysis, weighted_twice=bool(weight and per))
    source = TableAnswers(given or files.absolute(table), named, meaning, analysis, int(seed))
    for note in source.notes:
        terminal.say(Console(stderr=True, quiet=quiet), f"Note: {note}")
    return build(source, Destination(out, source.paths), quiet)


def _name(option: str, given: Any) -> str:
    if not isinstance(given, str | None):
        raise InputError(f"`{option}` takes a column's name, and not a {type(given).__name__}.")
    return column_name(given or "")


def _names(option: str, given: Any) -> list[str]:
    return [
        _name(option, each)
        for each in (given if isinstance(given, Iterable) and not isinstance(given, str) else [given])
    ]


def _check_scores(columns: Columns, meaning: Meaning, analysis: Analysis, weighted_twice: bool) -> None:
    if not columns.scores:
        if columns.weight or meaning != Meaning():
            raise InputError("--weight, --per, --scale and which way is better are for --score. Add it.")
    elif weighted_twice:
        raise InputError("give --weight for scores that are rates, or --per for counts, and not both.")
    elif analysis.named_metrics() or analysis.normaliser != DEFAULT_NORMALISER or len(columns.hypotheses) > 1:
        raise InputError(
            "--score takes the scores as they are. Leave it out, or the options that score transcripts."
        )
    elif meaning.scale and not (len(meaning.scale) == 2 and meaning.scale[0] < meaning.scale[1]):
        raise InputError("--scale takes the least and the most that a score can be, as in 1,5.")


def _analysis(settings: dict[str, Any]) -> Analysis:
    for name in ("compare", "within"):
        settings[name] = [settings[name]] if isinstance(settings[name], str) else settings[name]
    if not isinstance(settings.get("metrics", ()), list | tuple):
        settings["metrics"] = [settings["metrics"]]
    if settings.get("remedies"):
        raise InputError("remedies need a run. Add the changed transcripts as one more column of hypotheses.")
    try:
        return Analysis.model_validate(settings, context={"folder": ""})
    except ValidationError as error:
        raise InputError(*map(_problem, error.errors())) from None


def _problem(found: Any) -> str:
    name = found["loc"][0] if found["loc"] else "settings"
    if found["type"] == "literal_error":
        choices = found["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{name}: '{found['input']}' is unknown. {suggestion(str(found['input']), choices)}"
    return f"{name}: {found['msg'].removeprefix('Value error, ').rstrip('.')}."


def _check_out(out: str) -> None:
    if files.exists(out) and not files.is_folder(out):
        raise InputError(f"{out} is a file. Give a folder for the report.")
    if files.exists(files.join(out, "run.json")):
        raise InputError(f"{out} is a run folder. Give another folder, or use `avgrid report`.")
    if files.base_name(out) == "report" and files.exists(files.join(files.parent(out), "run.json")):
        raise InputError(f"{out} holds a run's report. Give another folder, or use `avgrid report`.")
