"""A hybrid's transcripts: its first model's, with the second's words in place of the doubtful segments."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from avgrid.models.base import Segment
from avgrid.runs import parquet
from avgrid.study.cells.segments import read_segments, starts
from avgrid.study.spec import NO_VIDEO
from avgrid.tasks.replies import said
from avgrid.tasks.scoring import UNSCORED
from avgrid.tasks.writing_systems import count_unspaced

_PLACE = ("clip_id", "sample_id", "noise", "repeat")
_ANSWER = ("status", "answer", "error", "model_version")
_Answer = tuple[str, str | None, str | None, str | None]


class _Patch(NamedTuple):
    start: int
    end: int | None
    status: str
    answer: str | None
    error: str | None
    model_version: str | None


def stitched(
    first: Iterable[pa.Table], second: Iterable[pa.Table], references: Mapping[str, str]
) -> Iterator[pa.Table]:
    """The first model's cells, whose keys lead to the whole clips, with the hybrid's answers."""
    patches: dict[tuple[object, ...], list[_Patch]] = defaultdict(list)
    for batch in second:
        for place, patch in zip(*(parquet.to_rows(batch, n) for n in (_PLACE, _Patch._fields)), strict=True):
            patches[place].append(_Patch(*patch))
    for batch in first:
        batch = batch.filter(pa.array([video == NO_VIDEO for video in batch["video"].to_pylist()]))
        heard = parquet.to_rows(batch, ("status", "answer", "error", "segments"))
        answers: list[_Answer] = []
        for place, (status, text, error, segments) in zip(parquet.to_rows(batch, _PLACE), heard, strict=True):
            if status in UNSCORED or place not in patches:
                answers.append((status, text, error, None))
            else:
                reference = references[place[0] or place[1]] or ""
                answers.append(_patched(status, read_segments(segments, text), patches[place], reference))
        new = parquet.from_rows(answers, pa.schema([(name, pa.string()) for name in _ANSWER]))
        for name in _ANSWER:
            batch = batch.drop_columns(name).append_column(name, new[name])
        if len(batch):
            yield batch


def _patched(status: str, segments: Sequence[Segment], patches: Sequence[_Patch], reference: str) -> _Answer:
    """What the second model does is scored, even if it refuses. Without its answer there is no transcript."""
    if missing := next((patch for patch in patches if patch.status in UNSCORED), None):
        return missing.status, None, missing.error, None

    def patch_over(placed: tuple[int, Segment]) -> _Patch | None:
        return next(
            (p for p in patches if p.start <= placed[0] and (p.end is None or placed[0] < p.end)), None
        )

    text = ""
    for patch, placed in groupby(zip(starts(segments), segments, strict=True), patch_over):
        own = "".join(segment.text for _, segment in placed)
        if words := (said.transcript(patch.answer or "", reference) if patch else own).strip():
            text += words if not text or _join_unspaced(text, words) else f" {words}"
    statuses = [patch.status for patch in patches]
    if patches[-1].end is not None:  # the end is the first model's, and that is where it would be cut off
        statuses.append(status)
    odd = next((each for each in statuses if each not in ("ok", "empty")), None)
    return odd or ("ok" if text else "empty"), text, None, patches[0].model_version


def _join_unspaced(before: str, after: str) -> bool:
    """Whether the letters on both sides of a seam are of a script without spaces."""
    edges = (next(filter(str.isalnum, side), "") for side in (reversed(before), after))
    return count_unspaced("".join(edges)) == 2
