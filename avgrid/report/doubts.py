"""Why a report's numbers may not be those of the study and the model, however narrow their intervals."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from avgrid import files
from avgrid.analysis.comparing.sides import Side
from avgrid.analysis.sources.base import AnswerSource
from avgrid.analysis.sources.report import ReportAnswers
from avgrid.analysis.summary import Basis, Summary
from avgrid.analysis.wording import listed
from avgrid.report.sections.health import bare_version
from avgrid.runs import refresh
from avgrid.runs.folder import RunFolder


class Doubt(NamedTuple):
    row: str
    reason: str


def basis(source: AnswerSource, served: Mapping[str, Iterable[str]], out: str) -> Basis:
    table = None  # a user's table, as seen from the report's folder
    if not source.folder and source.paths and not files.is_uri(source.paths[0]) and not files.is_uri(out):
        table = os.path.relpath(source.paths[0], os.path.realpath(out))
    builds_on: dict[str, set[str]] = {
        name: {remedy.model, getattr(remedy, "to", remedy.model)}
        for name, remedy in source.analysis.remedies.items()
    }
    if folder := source.folder:
        for stage in folder.record.stages:
            judged = (
                folder.table(stage.judging.trials)["judged"].unique().to_pylist() if stage.judging else []
            )
            builds_on[stage.name] = {*judged, *filter(None, [stage.upstream])}
    return Basis(
        table=table,
        pilot=folder.record.pilot if folder else None,
        served={
            stage: sorted({bare_version(name) for name in names if name}) for stage, names in served.items()
        },
        builds_on={stage: sorted(sources) for stage, sources in builds_on.items() if sources},
    )


def doubts(out: str, summary: Summary, folder: RunFolder | None) -> list[Doubt]:
    """`summary` may be narrowed to some of the rows of the report in `out`."""
    stages = {line["stage"] for line in summary.overall}
    return [*_of_answers(summary.basis, stages, folder), *_of_table(out, summary)]


def doubts_of_side(side: Side, stages: set[str], is_baseline: bool) -> list[Doubt]:
    """A baseline's table has often been written over with the newer answers, which does it no harm."""
    source = side.source
    if not isinstance(source, ReportAnswers):
        return list(_of_answers(basis(source, side.scoring.versions, side.path), stages, source.folder))
    found = list(_of_answers(source.summary.basis, stages, None))
    return found if is_baseline else [*found, *_of_table(side.path, source.summary)]


def _of_answers(basis: Basis, stages: set[str], folder: RunFolder | None) -> Iterator[Doubt]:
    yield from _mixed_versions(basis, set(stages), folder)
    if basis.pilot:
        yield Doubt("", f"{basis.pilot}; run the study without --faces-per-group or --units-per-group")
    if folder and refresh.is_cut_short(folder.path):
        yield Doubt("", "a refresh was cut short; run the study again")


def _of_table(out: str, summary: Summary) -> Iterator[Doubt]:
    table = os.path.join(out, summary.basis.table or "")
    if summary.basis.table and os.path.isfile(table) and files.sha256(table) != summary.source:
        yield Doubt("", f"{os.path.basename(table)} has changed since the report; analyze it again")


def _mixed_versions(basis: Basis, stages: set[str], folder: RunFolder | None) -> Iterator[Doubt]:
    """A remedy, a cascade and a judge are no surer than the answers that they build on."""
    while more := {source for stage in stages for source in basis.builds_on.get(stage, ())} - stages:
        stages |= more
    for stage in sorted(stages):
        if len(versions := basis.served.get(stage, [])) > 1:
            remedy = f"; ask again with `run --refresh {stage}`" if folder else ""
            yield Doubt(stage, f"mixed model versions were served ({listed(versions)}){remedy}")
