"""Checking a judge against people."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

from jinja2.utils import htmlsafe_json_dumps

from avgrid import files, owned
from avgrid.analysis.attributes import Labels
from avgrid.analysis.judged.verdicts import Responses, Verdicts
from avgrid.errors import InputError, suggestion
from avgrid.files import Path
from avgrid.ratings import design, results
from avgrid.runs import answers
from avgrid.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class ImportedRatings:
    choices: int  # that the run did not have yet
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
    page = (resources.files("avgrid.ratings") / "page.html").read_text(encoding="utf-8")
    try:
        blind = study.blind(design.save(folder.path, study))
        as_page = files.suffix(out) == ".html"
        text = page.replace("DATA", htmlsafe_json_dumps(blind), 1) if as_page else json.dumps(blind, indent=1)
        owned.write(out, text.encode())
    except OSError as error:
        raise InputError(
            f"the study cannot be written ({error}). Give a place that you may write to."
        ) from error


def import_ratings(run: Path, ratings: Path | Sequence[Path]) -> ImportedRatings:
    """Keep raters' files, or folders of them, in a run. Its next report sets them beside the judges."""
    folder, paths = RunFolder.open(files.absolute(run)), list[str]()
    for path in map(
        files.absolute,
        ratings if isinstance(ratings, Sequence) and not isinstance(ratings, str) else [ratings],
    ):
        if not files.is_folder(path):
            paths.append(path)
        elif found := [name for name in files.listing(path) if files.suffix(name) in (".csv", ".json")]:
            paths += [files.join(path, name) for name in found]
        else:
            raise InputError(f"{path} holds no .csv or .json file. Give the folder of the raters' files.")
    choices, notes = results.import_files(folder.path, paths)
    return ImportedRatings(choices=choices, notes=notes)
