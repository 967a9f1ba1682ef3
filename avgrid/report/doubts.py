"""Why a report's numbers may not be those of the study and the model, however narrow their intervals."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from avgrid import files
from avgrid.analysis.sources.base import AnswerSource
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
    found = list(_mixed_versions(summary, folder))
    if pilot := summary.basis.pilot:
        found.append(Doubt("", f"{pilot}; run the study without --faces-per-group or --units-per-group"))
    if folder and refresh.is_cut_short(folder.path):
        found.append(Doubt("", "a refresh was cut short; run the study again"))
    table = os.path.join(out, summary.basis.table or "")
    if summary.basis.table and os.path.isfile(table) and files.sha256(table) != summary.source:
        found.append(Doubt("", f"{os.path.basename(table)} has changed since the report; analyze it again"))
    return found


def _mixed_versions(summary: Summary, folder: RunFolder | None) -> Iterator[Doubt]:
    """A remedy, a cascade and a judge are no surer than the answers that they build on."""
    stages, builds_on = {line["stage"] for line in summary.overall}, summary.basis.builds_on
    while more := {source for stage in stages for source in builds_on.get(stage, ())} - stages:
        stages |= more
    for stage in sorted(stages):
        if len(versions := summary.basis.served.get(stage, [])) > 1:
            remedy = f"; ask again with `run --refresh {stage}`" if folder else ""
            yield Doubt(stage, f"mixed model versions were served ({listed(versions)}){remedy}")
