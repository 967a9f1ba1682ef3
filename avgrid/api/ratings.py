"""Checking a judge against people."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from avgrid import files, owned
from avgrid.analysis.attributes import Labels
from avgrid.analysis.judged.verdicts import Responses, Verdicts
from avgrid.errors import InputError, suggestion
from avgrid.files import Path
from avgrid.ratings import design, offline, results
from avgrid.runs import answers
from avgrid.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class ImportedRatings:
    choices: int  # that the run did not have yet
    corrected: int = 0  # choices that it had, and that their rater has changed since
    notes: list[str]


def export_ratings(
    run: Path,
    out: Path,
    *,
    judge: str | None = None,
    quality: str | None = None,
    trials: int = 22,
    lists: int = 20,
    max_failed_checks: int = 1,
    seed: int = 0,
) -> None:
    """Write a blind best-worst study of a run's responses: one offline page, or JSON for another tool.

    Each rater gets one of the `lists`, which holds `trials` and three attention checks.
    """
    folder, out = RunFolder.open(files.absolute(run)), files.absolute(out)
    if files.suffix(out) not in (".html", ".json") or files.is_folder(out):
        raise InputError(f"{out} cannot hold the study. Give a file name that ends in .html or .json.")
    if trials < 3 or lists < 1 or seed < 0 or not 0 <= max_failed_checks <= len(design.CHECKS):
        raise InputError("give at least 3 trials and 1 list, a seed from 0, and 0 to 3 failed checks.")
    stages = {s.judging.judge: s for s in folder.record.stages if s.judging and s.task != "pointwise"}
    if not stages:
        raise InputError(
            f"{folder.path} has no pairwise or best-worst judge to check. Add one under `judges`."
        )
    if (judge := judge or next(iter(stages))) not in stages:
        raise InputError(f"the run has no such judge named '{judge}'. {suggestion(judge, stages)}")
    verdicts, labels = Verdicts(folder, stages[judge]), Labels(answers.input_tables(folder), {})
    if (quality := quality or verdicts.primary) not in verdicts.qualities:
        raise InputError(f"the judge's rubric has no '{quality}'. {suggestion(quality, verdicts.qualities)}")
    responses = {stage: Responses(folder, stage, labels) for stage in verdicts.trials_of}
    designer = design.Designer(verdicts, responses, seed)
    study = design.RatingStudy(
        quality=quality,
        meaning=verdicts.settings.rubric[quality],
        compare=verdicts.settings.compare,
        max_failed_checks=max_failed_checks,
        lists=[designer.make_list(trials) for _ in range(lists)],
    )
    try:
        blind = study.blind(design.save(folder.path, study))
        if files.suffix(out) == ".html":
            owned.write(out, offline.page("avgrid.ratings", blind))
        else:
            owned.write(out, json.dumps(blind, indent=1).encode())
    except OSError as error:
        raise InputError(
            f"the study cannot be written ({error}). Give a place that you may write to."
        ) from error


def import_ratings(run: Path, ratings: Path | Sequence[Path]) -> ImportedRatings:
    """Keep raters' files, or folders of them, in a run. Its next report sets them beside the judges."""
    folder = RunFolder.open(files.absolute(run))
    paths, notes = offline.returned_files(ratings, (".csv", ".json"), ("trial", "best", "worst"))
    imported = results.import_files(folder.path, paths)
    return ImportedRatings(choices=imported.new, corrected=imported.corrected, notes=notes + imported.notes)
