"""The measured attributes that a table from elsewhere allows: its references' words, and any durations."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from avgrid.study import measured
from avgrid.study.groups import numbers_of
from avgrid.tables.columns import Column

NAMES = ("words", "duration_s", "words_per_s")
_DURATION = re.compile(
    r"(?:(?:audio|clip|sample|utt|utterance|segment)[._]?)?(?:duration|dur|(?<=audio_)length)"
    r"[\W_]*(?:in_)?(?:(?P<s>s|secs?|seconds)|(?P<ms>ms|msecs?|millis(?:econds)?))?\W*"
)
# Words a second, by the duration's unit. A count of samples, read as milliseconds, gives less.
_SPOKEN_PACE = {1: (0.1, 20), 1000: (0.5, 20)}


def of_rows(texts: Mapping[str, pa.ChunkedArray], reference: str) -> dict[str, Column]:
    """Those that the table has no column for."""
    found = {}
    if reference in texts:
        coded = (chunk.dictionary_encode() for chunk in texts[reference].chunks)
        found["words"] = np.concatenate([measured.count_words(x.dictionary)[x.indices] for x in coded])
    words = found.get("words")
    if "words" in texts and np.isfinite(given := _numbers(texts["words"])).mean() > 0.5:
        words = given
    if (duration := next(_durations(texts, words), None)) is not None:
        found |= {"duration_s": duration} | ({} if words is None else {"words_per_s": words / duration})
    return {
        name: Column.of(pa.chunked_array([measured.as_texts(name, numbers)]))
        for name, numbers in found.items()
        if name not in texts
    }


def _numbers(texts: pa.ChunkedArray) -> np.ndarray:
    return numbers_of(Column.of(texts))


def _durations(texts: Mapping[str, pa.ChunkedArray], words: np.ndarray | None) -> Iterator[np.ndarray]:
    """In seconds. Where a column's name states no unit, the pace of speech must bear one out."""
    given = [
        (_numbers(texts[found[0]]), [1] if found["s"] else [1000] if found["ms"] else [1, 1000])
        for found in filter(None, map(_DURATION.fullmatch, sorted(texts, key=lambda x: x != "duration_s")))
    ]
    if {"start_s", "end_s"} <= texts.keys():  # a `duration` beside them may be the whole recording's
        spans = _numbers(texts["end_s"]) - _numbers(texts["start_s"])
        given.insert(len(given) if "duration_s" in texts or np.isnan(spans).any() else 0, (spans, [1]))
    for numbers, units in given:
        for unit in units if (known := np.isfinite(numbers) & (numbers > 0)).any() else ():
            seconds = np.where(known, numbers / unit, np.nan)
            pace = np.nan if words is None else np.median(np.nan_to_num(words / seconds)[known])
            if len(units) == 1 or _SPOKEN_PACE[unit][0] <= pace <= _SPOKEN_PACE[unit][1]:
                yield seconds
