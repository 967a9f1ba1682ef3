"""Choosing among a recogniser's alternatives, rid of their fillers, with the help of a language model."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from avgrid import files, hub
from avgrid.errors import InputError
from avgrid.models.local.language_model import LanguageModel
from avgrid.runs import answers, function_results, parquet
from avgrid.runs.folder import RunFolder
from avgrid.study.analysis import Rescore
from avgrid.tasks.transcribe.fillers import Fillers

_METHOD = 1  # raised when the same model would give a text another score


def language_model(folder: RunFolder, remedy: Rescore) -> hub.Repository:
    """At the commit that the run is pinned to."""
    return hub.find(remedy.language_model, remedy.revision, dict(folder.record.pins))


def batches(folder: RunFolder, remedy: Rescore, fillers: Fillers) -> Iterator[pa.Table]:
    naturalness = _Naturalness(folder.path, language_model(folder, remedy))
    for batch in answers.batches(folder, remedy.model, ["alternatives"]):
        heard = parquet.to_rows(batch, ("answer", "alternatives"))
        choices = {
            row: _filtered(row[0], row[1], fillers) for row in dict.fromkeys(heard) if row[0] is not None
        }
        known = naturalness.of(text for own in choices.values() if len(own) > 1 for text in own)
        # Of equal ones, `max` takes the first: the recogniser's own choice.
        best = {
            row: max(own, key=lambda text: own[text] + remedy.weight * known.get(text, 0))
            for row, own in choices.items()
        }
        batch = batch.drop_columns(["answer", "alternatives", "model_version"])
        yield batch.append_column("answer", pa.array([best.get(row) for row in heard], pa.string()))


def _filtered(answer: str, alternatives: str | None, fillers: Fillers) -> dict[str, float]:
    """Alternatives that differ only in their fillers become one, with the best of their scores."""
    found: dict[str, float] = {}
    for text, score in json.loads(alternatives or "[]") or [(answer, 0)]:
        text = fillers.remove(text).strip()
        found[text] = max(score, found.get(text, score))
    return found


class _Naturalness:
    """The language model's scores. The run folder keeps them, so that a second report loads no model."""

    def __init__(self, run: str, repository: hub.Repository) -> None:
        self._repository = repository
        name = files.digest(["language model", repository.identity, _METHOD])[:16]
        self._path = files.join(run, function_results.FOLDER, f"{name}.parquet")
        self._known: dict[str, float] = {}
        with suppress(files.Missing, pa.ArrowException, OSError):  # absent or damaged: they are made again
            self._known = dict(parquet.to_rows(parquet.open_file(self._path).read(), ("text", "score")))

    @cached_property
    def _model(self) -> LanguageModel:
        return LanguageModel(self._repository)

    def of(self, texts: Iterable[str]) -> dict[str, float]:
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self._add(new)
        return self._known

    def _add(self, texts: Sequence[str]) -> None:
        self._known.update(zip(texts, self._model(texts).tolist(), strict=True))
        table = pa.table({"text": list(self._known), "score": list(self._known.values())})
        with suppress(OSError, InputError), files.create(self._path) as file:  # the folder may be read-only
            pq.write_table(table, file, compression="zstd", write_page_checksum=True)
