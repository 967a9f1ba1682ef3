"""Reporting on a run."""

from avgrid import files
from avgrid.engine.folder import RunFolder
from avgrid.files import Path
from avgrid.report import cells, tables, terminal
from avgrid.report.analysis import Report, analyse
from avgrid.study.analysis import Analysis


def make_report(run: Path, *, quiet: bool = False) -> Report:
    """Score and test a run's stored answers, and write the tables under `report/`. Calls no model."""
    folder = RunFolder.open(files.absolute(run))
    study, out = folder.record.study, files.join(folder.path, "report")
    analysis = Analysis.model_validate(study["analysis"])
    scores, attributes = cells.score_run(folder, files.join(out, "cells.parquet"))
    result = analyse(scores, attributes, analysis, study["seed"])
    tables.write_tables(result, analysis.within, out)
    if not quiet:
        console = terminal.output()
        terminal.print_report(
            console, result, {s.name: s.upstream for s in folder.record.stages if s.upstream}
        )
        console.print()
        terminal.say(console, f"The report is in {out}")
    return result
