"""The folders that are compared, all scored anew and alike. Nothing is written to them."""

import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from avgrid import files
from avgrid.analysis import summary
from avgrid.analysis.cells import Scoring
from avgrid.analysis.column_names import told_apart
from avgrid.analysis.lines import Line
from avgrid.analysis.results import primary_of
from avgrid.analysis.scores import PROMPT, Scores
from avgrid.analysis.sources import contents
from avgrid.analysis.sources.report import ReportAnswers
from avgrid.analysis.sources.run import RunAnswers
from avgrid.errors import InputError
from avgrid.models.registry import BUILT_IN
from avgrid.study.analysis import Analysis, Normaliser
from avgrid.study.functions import OwnFunction
from avgrid.tables.columns import Column
from avgrid.tasks.given import GivenScores
from avgrid.tasks.metrics import Metric
from avgrid.tasks.transcribe.metrics import ODD_RATES, SIMILARITY

_OWN_COLUMNS = (
    *("run", "baseline_run", "dataset", "task", "modality", "judge", "unanswered"),
    *("only_in_run", "only_in_baseline", "worse_at_least", "worse_at_most"),
)
_RUN_BY_AVGRID = ("avgrid.models.local.", "avgrid.models.vllm.")
_ASKING = ("question", "confidence", "score", "truth")  # a field's settings that do not bear on its scoring


def home_of(given: files.Path) -> str:
    """A run's report stands for the run."""
    path = files.absolute(given)
    is_report = files.base_name(files.resolved(path) if files.is_uri(path) else path) == "report"
    return files.parent(path) if is_report and is_run(files.parent(path)) else path


def is_run(path: str) -> bool:
    return files.exists(files.join(path, "run.json"))


def finished_report(path: str) -> summary.Summary:
    if found := summary.read(path):
        return found
    if summary.is_finished(path):
        raise InputError(f"{path} is the report of an earlier avgrid. Make it again with `avgrid analyze`.")
    raise InputError(
        f"{path} holds no run and no finished report. Give the --out folder of `run` or `analyze`."
    )


def labels_of(paths: Sequence[str]) -> list[str]:
    """Each folder's name, with as many of the folders above it as tell it from the others."""
    parts = [re.split(r"/+", files.resolved(path) if files.is_uri(path) else path) for path in paths]
    labels: list[str] = []
    for own in parts:
        depth = 1
        while any(other != own and other[-depth:] == own[-depth:] for other in parts):
            depth += 1
        again = parts[: len(labels)].count(own)
        labels.append("/".join(own[-depth:]) + (f" ({again + 1})" if again else ""))
    return labels


class Side:
    rows: list[Scores]  # not split by `within`
    references: Column  # by a cell's `position`
    scoring: Scoring

    def __init__(self, path: str, label: str) -> None:
        self.path, self.label = path, label
        self.source = RunAnswers(path) if is_run(path) else ReportAnswers(path, finished_report(path))
        source = self.source
        self.analysis, self.labels = told_apart(source, _OWN_COLUMNS), source.labels  # as the folder has them
        self.contents = (
            source.contents if isinstance(source, ReportAnswers) else contents.of_run(source.folder)
        )
        self._fields: dict[str, Any] = source.task.model_dump(mode="json").get("fields", {})

    @property
    def has_transcripts(self) -> bool:
        of_fields = any(field["type"] == "transcript" for field in self._fields.values())
        return of_fields or any(stage.task == "transcribe" for stage in self.source.stages)

    @property
    def has_given_scores(self) -> bool:
        return isinstance(self.source.task, GivenScores)

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(row.row["model"] for row in self.rows))

    def score(self, analysis: Analysis) -> None:
        self.source.analysis = analysis
        with tempfile.TemporaryDirectory(prefix="avgrid-") as scratch:
            self.scoring = Scoring(self.source, path := files.join(scratch, "cells.parquet"))
            cells = pq.ParquetFile(path).read(["reference", "key"])
        self.references, self._keys = Column.of(cells["reference"].fill_null("")), cells["key"]
        self.rows = self.scoring.rows
        if self.contents and not self.source.folder:  # a report lacks the prompts
            echoes = ODD_RATES["prompt_echo"]
            self.rows = [
                replace(row, metrics={m: counts for m, counts in row.metrics.items() if m != echoes})
                for row in self.rows
            ]

    def primary(self, row: Scores) -> Metric:
        return primary_of(row.metrics, self.analysis)

    def prompt(self, row: Line) -> str | None:
        """A hash of what a row's model was asked, if that is known."""
        return self.contents.prompts.get(row["model"], {}).get(row.get(PROMPT, "")) if self.contents else None

    def rules(self, row: Scores) -> dict[str, Any]:
        """The settings of a row's field or judge, by which its answers are right or wrong."""
        field = self._fields.get(row.row["field"], {})
        rules = {name: value for name, value in field.items() if name not in _ASKING}
        stage = next(stage for stage in self.source.stages if stage.name == row.row["stage"])
        if stage.judging:
            rules |= {"model": stage.identity, "rubric": stage.judging.rubric, "prompt": stage.prompt}
        return {} if rules.get("type") == "transcript" else rules

    def is_same_model(self, row: Scores, base: "Side", other: Scores) -> bool:
        """Whether avgrid itself ran the same weights, with the same settings and libraries, for both rows.

        Of a service or a user's code, no key shows what changed behind its name.
        """
        facts = []
        for side, each in ((self, row), (base, other)):
            name, folder = each.row["stage"], side.source.folder
            kind = side.source.study.get("models", {}).get(name, {}).get("type")
            if not folder or not BUILT_IN.get(kind, "").startswith(_RUN_BY_AVGRID):
                return False
            key = folder.stage(name).key or ""
            facts.append((key, (folder.record.libraries or {}).get(key[:16]), folder.record.versions))
        if facts[0] != facts[1] or not facts[0][1]:
            return False
        keys = self._keys.take(row.position), base._keys.take(other.position)
        return any(pc.all(pc.is_in(some, rest.combine_chunks())).as_py() for some, rest in (keys, keys[::-1]))

    def own_metric(self, name: str) -> OwnFunction | None:
        return next((each for each in self.analysis.own_metrics() if each.name == name), None)


def is_same_function(one: OwnFunction | str | None, other: OwnFunction | str | None) -> bool:
    if not (isinstance(one, OwnFunction) and isinstance(other, OwnFunction)):
        return one == other
    names = {each.function.rpartition(":")[2] for each in (one, other)}
    return one.sha256 is not None and one.sha256 == other.sha256 and len(names) == 1


def score_alike(
    sides: Sequence[Side], metrics: Collection[str] = (), normaliser: Normaliser | None = None
) -> list[str]:
    """Transcripts are scored as those of the last side that has any. Returns notes on what that changed.

    `metrics` are wanted besides the primary ones.
    """
    hearing = [side for side in sides if side.has_transcripts]
    wanted = {*metrics, *(side.analysis.primary_name() for side in sides)}
    notes = []
    for side in sides:
        own = side.analysis
        kept: list[Any] = [each for each in own.own_metrics() if each.name in wanted]
        # Scoring checks the gap against the primary metric, which is chosen later here.
        changes: dict[str, Any] = {"within": [], "primary_metric": None, "useful_gap": None, "metrics": kept}
        if side in hearing:
            last = hearing[-1]
            words, fillers = normaliser or last.analysis.normaliser, last.analysis.fillers
            kept += wanted & {SIMILARITY.name}
            if side is not last and not is_same_function(words, own.normaliser):
                _check_built_in(words, last, side)
            if isinstance(words, str) and words != own.normaliser:
                changes["normaliser"] = words
                notes.append(
                    f"{side.label} was scored again with the normaliser {words}. Its own report has "
                    f"{getattr(own.normaliser, 'function', own.normaliser)}."
                )
            if set(fillers) != set(own.fillers):
                changes["fillers"] = fillers
                notes.append(f"{side.label} was scored again with the fillers of {last.label}.")
        side.score(own.model_copy(update=changes))
    return notes


def _check_built_in(normaliser: str | OwnFunction, of: Side, other: Side) -> None:
    if isinstance(normaliser, OwnFunction):
        raise InputError(
            f"{of.label} is scored with {normaliser.function}, and {other.label} is not known to be scored "
            "with the same code. Give both one normaliser and run or analyze them again, which asks no "
            "model. `compare` also takes --normaliser."
        )
