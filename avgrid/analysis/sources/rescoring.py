"""Choosing among a recogniser's alternatives, rid of their fillers, with the help of a language model."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
_WORD = re.compile(r"[^\W_]+")
_STRAY_STOP = re.compile(r"\A(?:[.?!]+ )+| (?=[.?!](?: |\Z))")  # where a filler ended a sentence


def language_model(folder: RunFolder, remedy: Rescore) -> hub.Repository:
    """At the commit that the run is pinned to."""
    return hub.find(remedy.language_model, remedy.revision, dict(folder.record.pins))


def batches(folder: RunFolder, remedy: Rescore, fillers: Fillers) -> Iterator[pa.Table]:
    naturalness = _Naturalness(folder.path, language_model(folder, remedy))
    for batch in answers.batches(folder, remedy.model, ["alternatives"]):
        heard = parquet.to_rows(batch, ("answer", "alternatives", "status"))
        choices = {
            row: _filtered(row[0], row[1], fillers) for row in dict.fromkeys(heard) if row[0] is not None
        }
        readings = {text: _readings(text) for own in choices.values() if len(own) > 1 for text in own}
        known = naturalness.of(reading for own in readings.values() for reading in own)
        natural = {text: min(known[reading] for reading in own) for text, own in readings.items()}
        chosen = {row: _best(own, natural, remedy.weight, row[2]) for row, own in choices.items()}
        found = [chosen.get(row, (None, row[2])) for row in heard]
        new = parquet.from_rows(found, pa.schema([("answer", pa.string()), ("status", pa.string())]))
        batch = batch.drop_columns(["answer", "status", "alternatives", "model_version"])
        yield batch.append_column("answer", new["answer"]).append_column("status", new["status"])


def _filtered(answer: str, alternatives: str | None, fillers: Fillers) -> dict[str, float]:
    """The recogniser's own answer first. Those that differ only in fillers become one, with their best score.

    A language model's score for a text without words means nothing, so such a text is neither left nor taken.
    """
    given = json.loads(alternatives or "[]")
    own = fillers.remove(answer).strip()
    found = {own: max((score for _, score in given), default=0.0)}
    for text, score in given if _WORD.search(own) else ():
        if _WORD.search(text := fillers.remove(text).strip()):
            found[text] = max(score, found.get(text, score))
    return found


def _readings(text: str) -> list[str]:
    """A text scores no higher than it would with each repeated phrase said once.

    A language model finds the second time round very likely, and would choose a recogniser's loops.
    """
    text = _STRAY_STOP.sub("", text)
    words, kept = text.split(), list[str]()
    plain: list[str] = []
    for word in words:
        kept.append(word)
        plain.append("".join(_WORD.findall(word)).casefold())
        periods = range(1, len(plain) // 2 + 1)
        if period := next((n for n in periods if plain[-1] == plain[-1 - n] and _ends_twice(plain, n)), 0):
            del kept[-period:], plain[-period:]
    return [text] if kept == words else [text, " ".join(kept)]


def _ends_twice(words: Sequence[str], period: int) -> bool:
    return words[-period:] == words[-2 * period : -period]


def _best(
    own: Mapping[str, float], natural: Mapping[str, float], weight: float, status: str
) -> tuple[str, str]:
    """The text and its status. Of equal ones, `max` takes the first: the recogniser's own choice."""
    best = max(own, key=lambda text: own[text] + weight * natural.get(text, 0))
    return best, status if best == next(iter(own)) else "ok"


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
