"""Remedies, derived from stored transcripts. Each is scored as one more model, and asks none again."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from avgrid.analysis.sources import rescoring
from avgrid.runs import answers, parquet
from avgrid.runs.folder import RunFolder
from avgrid.runs.record import StageRecord
from avgrid.study.analysis import Analysis, Fallback, Rescore
from avgrid.study.spec import NO_VIDEO
from avgrid.tasks.replies import said
from avgrid.tasks.transcribe import normalisers

_PLACE = ("wording", "noise", "clip_id", "sample_id", "repeat", "video", "face_id")
_ANSWER = ("key", "status", "answer", "error")


def stages(folder: RunFolder, analysis: Analysis) -> list[StageRecord]:
    found = []
    for name, remedy in analysis.remedies.items():
        changes: dict[str, object] = {"name": name, "identity": remedy.model_dump(), "upstream": None}
        if isinstance(remedy, Rescore):
            identity = rescoring.language_model(folder, remedy).identity
            changes["identity"] = remedy.model_dump(exclude={"revision"}) | {"language_model": identity}
        if isinstance(remedy, Fallback):
            changes["wordings"] = folder.stage(remedy.model).wordings or folder.stage(remedy.to).wordings
        found.append(folder.stage(remedy.model).model_copy(update=changes))
    return found


def _in_each_wording(batches: Iterator[pa.Table], wordings: list[str]) -> Iterator[pa.Table]:
    """A recogniser that falls back to a model with wordings does so once for each."""
    for batch in batches:
        if not wordings or "wording" in batch.column_names:
            yield batch
        else:
            yield from (batch.append_column("wording", pa.repeat(name, len(batch))) for name in wordings)


def batches(folder: RunFolder, analysis: Analysis, name: str) -> Iterator[pa.Table]:
    remedy, fillers = (
        analysis.remedies[name],
        normalisers.fillers_of(analysis.normaliser_name(), analysis.fillers),
    )
    if isinstance(remedy, Rescore):
        yield from rescoring.batches(folder, remedy, fillers)
        return
    second: dict[tuple[object, ...], tuple[object, ...]] = {}
    for batch in answers.batches(folder, remedy.to) if isinstance(remedy, Fallback) else ():
        second.update(zip(parquet.to_rows(batch, _PLACE), parquet.to_rows(batch, _ANSWER), strict=True))
    tables = answers.input_tables(folder)
    kind = "sample" if "sample" in tables else "clip"
    told = list(folder.stage(remedy.to).wordings) if isinstance(remedy, Fallback) else []
    for batch in _in_each_wording(answers.batches(folder, remedy.model), told):
        batch = batch.drop_columns("model_version")  # the models' own stages answer for their versions
        items = pc.index_in(batch[f"{kind}_id"], tables[kind][f"{kind}_id"])
        words = said.transcripts(batch["answer"], tables[kind]["reference"].take(items))
        distinct = pc.unique(heard := pc.coalesce(words, batch["answer"]))
        which, texts = pc.index_in(heard, distinct), distinct.to_pylist()
        if not isinstance(remedy, Fallback):
            filtered = pa.array([text and fillers.remove(text) for text in texts], pa.string()).take(which)
            yield batch.drop_columns("answer").append_column("answer", filtered)
            continue
        dense = [100 * n > remedy.filler_rate * size for n, size in (fillers.count(t or "") for t in texts)]
        chosen = []
        for own, place, text in zip(
            parquet.to_rows(batch, _ANSWER), parquet.to_rows(batch, _PLACE), which.to_pylist(), strict=True
        ):
            # A second model that cannot see has one answer for all faces, and a recogniser for all wordings.
            place = place if told else (None, *place[1:])
            other = (second.get(place) or second.get((*place[:-2], NO_VIDEO, None))) if dense[text] else own
            chosen.append(other or (None, "pending", None, None))
        taken = parquet.from_rows(chosen, pa.schema([(column, pa.string()) for column in _ANSWER]))
        for column in _ANSWER:
            batch = batch.drop_columns(column).append_column(column, taken[column])
        yield batch
