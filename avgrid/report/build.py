"""A whole report, from batches of answers to the files in its folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from avgrid import files, terminal
from avgrid.analysis import cells, contrasts, layout, power, summary
from avgrid.analysis.results import COLUMNS, Report, Results, analyse
from avgrid.errors import InputError
from avgrid.report import doubts, findings
from avgrid.report.destination import Destination
from avgrid.report.parts import Data, Section
from avgrid.report.render import text_tables
from avgrid.report.render.html import page
from avgrid.report.render.terminal import print_report
from avgrid.report.scorer import Context, Scorer
from avgrid.report.sections import figures, headlines, health, methods, repeats
from avgrid.report.sections.contrasts import section as contrasts_section
from avgrid.runs.folder import StageRecord
from avgrid.study import groups


@dataclass(frozen=True, kw_only=True)
class Source:
    """A run or an outside table."""

    context: Context
    stages: Sequence[StageRecord]
    scorers: dict[str, Scorer]
    batches: health.Batches
    notes: Sequence[str]  # on how the input was read
    fingerprint: str
    table: str | None = None  # an outside table's path from the report's folder


def build(source: Source, destination: Destination, quiet: bool) -> Report:
    groups.check(source.context.analysis, source.context.labels.attributes)
    with destination.replacing() as scratch:
        report, sections = _write(source, scratch, destination.path)
    if not quiet:
        console = terminal.output()
        print_report(console, sections, report.findings, report.warnings)
        if destination.copies:
            terminal.say(console, f"The files that this report replaced are kept in {destination.copies}")
        terminal.say(console, f"The report is {files.join(destination.path, 'report.html')}")
    return report


def _write(source: Source, scratch: str, out: str) -> tuple[Report, list[Section]]:
    context, scorers = source.context, source.scorers
    watch = health.Watch(context.study, context.folder)
    cells_path = files.join(scratch, "cells.parquet")
    for scorer in scorers.values():
        scorer.cells_path = cells_path
    rows = [
        scorers[row.row["stage"]].prepare(row)
        for each in cells.score_cells(watch(source.batches), scorers, context, cells_path)
        for row in layout.rows(each, context.labels, context.analysis.within)
    ]
    known = list(dict.fromkeys(metric.name for row in rows for metric in row.metrics))
    for name in (context.analysis.primary_metric, *context.analysis.metrics):
        if name and known and name not in known:
            raise InputError(
                f"analysis: no task here has the metric '{name}'. Choose from: {', '.join(known)}."
            )
    results = analyse(rows, context.labels, context.analysis, context.study["seed"])
    report, baselines = results.report, {s.name: s.upstream for s in source.stages if s.upstream}
    report.contrasts.extend(contrasts.contrasts(results, baselines))
    sections = _sections(source, results, baselines, watch)
    report.findings.extend(
        [*findings.findings(results), *(text for each in sections for text in each.findings)]
    )
    warnings = [*(text for each in sections for text in each.warnings), *findings.warnings(results)]
    report.warnings.extend(dict.fromkeys([*warnings, *context.labels.warnings]))

    folder = context.folder.path if context.folder else out
    shown_as = "RUN" if files.is_uri(folder) else os.path.basename(folder)
    texts = dict(_files(sections))
    texts["report.html"] = page(context.study["name"], results, sections, source.notes, scratch, shown_as)
    for path, text in texts.items():
        files.write(files.join(scratch, path), text.encode(errors="replace"))
    basis = doubts.basis(context, watch.versions, source.table)
    numbers = summary.summarise(results, power.spreads(results), source.fingerprint, basis)
    files.write(files.join(scratch, summary.NAME), summary.finished(numbers, ["cells.parquet", *texts]))
    return report, sections


def _sections(
    source: Source, results: Results, baselines: Mapping[str, str], watch: health.Watch
) -> list[Section]:
    report, study = results.report, source.context.study
    return [
        Section(
            "Gaps",
            figures=[*figures.gaps(results), *figures.groups(results), *figures.heat_maps(results)],
            data=[
                Data(name, [*results.row_names, *own], getattr(report, name)) for name, own in COLUMNS.items()
            ],
        ),
        Section(
            "Noise and video", figures=[*figures.noise(results, study), *figures.seeing(results, baselines)]
        ),
        Section(
            "Tables",
            tables=[
                *headlines.overall_tables(results, baselines),
                *headlines.gap_tables(results),
                *headlines.intersection_tables(results),
                *headlines.group_tables(results),
                *headlines.exploratory_table(results),
            ],
        ),
        contrasts_section(results),
        *(each for scorer in dict.fromkeys(source.scorers.values()) for each in scorer.sections(results)),
        repeats.section(results),
        health.section(results, watch),
        methods.section(results, source.context, source.stages, watch.versions),
    ]


def _files(sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
    for section in sections:
        yield from ((f"{data.name}.csv", text_tables.as_csv(data)) for data in section.data)
        yield from ((f"plots/{figure.name}.svg", figure.svg) for figure in section.figures)
        for table in section.tables:
            yield f"tables/{table.name}.md", text_tables.as_markdown(table)
            yield f"tables/{table.name}.tex", text_tables.as_latex(table)
