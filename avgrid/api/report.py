"""Reporting on a run, or on transcripts from elsewhere."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from rich.console import Console

from avgrid import files, terminal
from avgrid.analysis import cells
from avgrid.analysis.attributes import Labels
from avgrid.analysis.results import Report
from avgrid.analysis.sources import remedies
from avgrid.analysis.sources.table import Columns, Outside
from avgrid.errors import InputError, suggestion
from avgrid.files import Path
from avgrid.report.build import Source, build
from avgrid.report.destination import Destination
from avgrid.report.scorer import Context
from avgrid.runs import answers
from avgrid.runs.folder import RunFolder
from avgrid.study.analysis import Analysis
from avgrid.tables.read import column_name


def make_report(run: Path, *, quiet: bool = False) -> Report:
    """Score and test a run's stored answers, and write the report under `report/`. Calls no model."""
    found = RunFolder.open(files.absolute(run))
    folder = RunFolder(found.path, found.record.without_secrets())
    study, analysis = folder.record.study, Analysis.model_validate(folder.record.study["analysis"])
    context = Context(study, analysis, Labels(answers.input_tables(folder), analysis.bins), folder)
    stages = [*folder.record.stages, *remedies.stages(folder, analysis)]
    scorers = cells.scorers_for(stages, context)
    batches = (
        (stage, batch)
        for stage in stages
        for batch in (
            remedies.batches(folder, analysis, stage.name)
            if stage.name in analysis.remedies
            else scorers[stage.name].batches(stage)
        )
    )
    source = Source(
        context=context,
        stages=stages,
        scorers=scorers,
        batches=batches,
        notes=_without_folders(folder.record.notes, [study.get(n) for n in ("faces", "clips", "samples")]),
        fingerprint=answers.fingerprint(found),
    )
    return build(source, Destination(files.join(folder.path, "report"), run=found.record), quiet)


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
    digest = files.sha256(path)
    outside = Outside(path, named, _analysis({"compare": compare, "within": within, **settings}))
    name = os.path.basename(path.partition("?")[0])
    study = {"name": name, "seed": seed, "hashes": {path: digest}}
    labels = Labels(outside.tables, outside.analysis.bins, outside.unit_noun)
    context = Context(study, outside.analysis, labels, None)
    found = outside.stages(default=os.path.splitext(name)[0]).values()
    stages = [stage for stage, _, _ in found]
    for note in outside.notes:
        terminal.say(Console(stderr=True, quiet=quiet), f"Note: {note}")
    source = Source(
        context=context,
        stages=stages,
        scorers=cells.scorers_for(stages, context),
        batches=outside.batches(found),
        notes=_without_folders(outside.notes, [path]),
        fingerprint=digest,
        table=None
        if files.is_uri(path) or files.is_uri(out)
        else os.path.relpath(path, os.path.realpath(out)),
    )
    return build(source, Destination(out, [path]), quiet)


def _without_folders(notes: list[str], paths: Sequence[str | None]) -> list[str]:
    """The page is for sharing, and where the tables lay is no one's business."""
    for path in filter(None, paths):
        notes = [note.replace(path, os.path.basename(path.partition("?")[0])) for note in notes]
    return notes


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
