"""Reporting on a run, or on transcripts from elsewhere."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from rich.console import Console

from avgrid import files, terminal
from avgrid.analysis.results import Report
from avgrid.analysis.sources.run import RunAnswers
from avgrid.analysis.sources.table import Columns, TableAnswers
from avgrid.errors import InputError, suggestion
from avgrid.files import Path
from avgrid.report.build import build
from avgrid.report.destination import Destination
from avgrid.study.analysis import Analysis
from avgrid.tables.read import column_name


def make_report(run: Path, *, quiet: bool = False) -> Report:
    """Score and test a run's stored answers, and write the report under `report/`. Calls no model."""
    source = RunAnswers(files.absolute(run))
    return build(source, Destination(files.join(source.folder.path, "report"), run=source.as_stored), quiet)


def analyze(
    table: Path,
    out: Path,
    *,
    unit: str,
    item: str | None = None,
    compare: Sequence[str | Sequence[str]] = (),
    within: Sequence[str] = (),
    reference: str = "reference",
    hypothesis: str | Sequence[str] = "hypothesis",
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
    quiet: bool = False,
    **settings: Any,
) -> Report:
    """Write the whole report to `out`, from a table of references and transcripts.

    `settings` are further keys of a study's `analysis`, such as `normaliser`.
    """
    path, out = files.absolute(table), files.absolute(out)
    _check_out(out)
    hypotheses = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    named = Columns(
        unit=column_name(unit),
        item=item and column_name(item),
        reference=column_name(reference),
        hypotheses=[*map(column_name, hypotheses)],
        roles={role: column_name(name) for role, name in (columns or {}).items()},
    )
    source = TableAnswers(path, named, _analysis({"compare": compare, "within": within, **settings}), seed)
    for note in source.notes:
        terminal.say(Console(stderr=True, quiet=quiet), f"Note: {note}")
    return build(source, Destination(out, [path]), quiet)


def _analysis(settings: dict[str, Any]) -> Analysis:
    for name in ("compare", "within"):
        settings[name] = [settings[name]] if isinstance(settings[name], str) else settings[name]
    if settings.get("remedies"):
        raise InputError("remedies need a run. Add the changed transcripts as one more column of hypotheses.")
    try:
        return Analysis.model_validate(settings)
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
