"""A run's answers: those that it has stored, and those that its remedies derive from them."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from avgrid.analysis.attributes import Labels
from avgrid.analysis.sources import remedies
from avgrid.analysis.sources.base import AnswerSource
from avgrid.errors import InputError
from avgrid.runs import answers
from avgrid.runs.folder import RunFolder
from avgrid.runs.function_results import FunctionResults
from avgrid.runs.record import StageRecord
from avgrid.study.analysis import Analysis
from avgrid.study.functions import OwnFunction
from avgrid.study.table_keys import recorded_paths
from avgrid.tasks.registry import AnyTask


class RunAnswers(AnswerSource):
    folder: RunFolder

    def __init__(self, path: str, functions: Sequence[OwnFunction] = ()) -> None:
        """`functions` are those of the study, loaded. Without them, their stored results serve."""
        found = RunFolder.open(path)
        self.as_stored, self.fingerprint = found.record, answers.fingerprint(found)
        self.folder = RunFolder(found.path, found.record.without_secrets())
        self.study, self.notes = self.folder.record.study, self.folder.record.notes
        self.paths, self.worded = recorded_paths(self.study), bool(self.study.get("prompts"))
        try:
            self.task = TypeAdapter(AnyTask).validate_python(self.study["task"])
        except ValidationError:
            raise InputError(
                f"the run in {path} has an unknown task or setting of it. Upgrade avgrid."
            ) from None
        self.analysis = Analysis.model_validate(self.study["analysis"])
        self.labels = Labels(answers.input_tables(self.folder), self.analysis.bins)
        self.stages = [*self.folder.record.stages, *remedies.stages(self.folder, self.analysis)]
        self._results = {
            each.model_dump_json(): FunctionResults(found.path, each)
            for each in functions or self.analysis.own_functions()
        }

    def call(self, function: OwnFunction) -> FunctionResults:
        return self._results[function.model_dump_json()]

    def release(self) -> None:
        for results in self._results.values():
            results.save()
        self._results.clear()

    def batches(self, stage: StageRecord, stored: Sequence[str] = ()) -> Iterator[pa.Table]:
        if stage.name in self.analysis.remedies:
            return remedies.batches(self.folder, self.analysis, stage.name)
        return answers.batches(self.folder, stage.name, stored)
