"""A whole report, from batches of answers to the files in its folder."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from avgrid import files
from avgrid.engine.folder import StageRecord
from avgrid.report import cells, headlines, layout, tables, terminal
from avgrid.report.analysis import COLUMNS, Report, analyse
from avgrid.report.scorer import Context, Scorer
from avgrid.report.sections import Data, Section


def build(
    context: Context,
    stages: Sequence[StageRecord],
    scorers: dict[str, Scorer],
    batches: Iterable[tuple[StageRecord, pa.Table]],
    out: str,
    quiet: bool,
) -> Report:
    scores = cells.score_cells(batches, scorers, context, files.join(out, "cells.parquet"))
    rows = [
        scorers[row.row["stage"]].prepare(row)
        for each in scores
        for row in layout.rows(each, context.labels, context.analysis.within)
    ]
    results = analyse(rows, context.labels, context.analysis, context.study["seed"])
    report, baselines = results.report, {s.name: s.upstream for s in stages if s.upstream}
    main = [Data(name, [*results.row_names, *own], getattr(report, name)) for name, own in COLUMNS.items()]
    shown = [*headlines.overall_tables(results, baselines), *headlines.gap_tables(results)]
    sections = [Section("Gaps", tables=[*shown, *headlines.group_tables(results)], data=main)]
    sections += [each for scorer in dict.fromkeys(scorers.values()) for each in scorer.sections(results)]
    report.warnings.extend([*context.labels.warnings, *(text for each in sections for text in each.warnings)])
    for section in sections:
        for data in section.data:
            files.write(files.join(out, f"{data.name}.csv"), tables.as_csv(data).encode())
    if not quiet:
        console = terminal.output()
        terminal.print_report(console, sections, report.warnings)
        terminal.say(console, f"The report is in {out}")
    return report
