"""Reporting on a run."""

from avgrid import files
from avgrid.engine.folder import RunFolder
from avgrid.files import Path
from avgrid.report import answers, cells
from avgrid.report.analysis import Report
from avgrid.report.build import build
from avgrid.report.labels import Labels
from avgrid.report.scorer import Context
from avgrid.study.analysis import Analysis


def make_report(run: Path, *, quiet: bool = False) -> Report:
    """Score and test a run's stored answers, and write the tables under `report/`. Calls no model."""
    folder = RunFolder.open(files.absolute(run))
    study, stages = folder.record.study, folder.record.stages
    analysis = Analysis.model_validate(study["analysis"])
    context = Context(study, analysis, Labels(answers.input_tables(folder), analysis.bins), folder)
    scorers = cells.scorers_for(stages, context)
    batches = ((stage, batch) for stage in stages for batch in scorers[stage.name].batches(stage))
    return build(context, stages, scorers, batches, files.join(folder.path, "report"), quiet)
