"""Transition clips, from a table of videos' labelled segments."""

from collections.abc import Sequence
from itertools import pairwise

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.files import Path
from avgrid.models.base import grouped
from avgrid.tables import write
from avgrid.tables.labels import label_key
from avgrid.tables.read import Row, column_name, open_table
from avgrid.tables.spans import TIMES, seconds
from avgrid.tasks.classify.fields import SEGMENT_BREAK

_ADJACENT_S = 0.1  # labels given by frame leave a frame or two between segments


def make_transitions(
    segments: Path, out: Path, *, labels: Sequence[str], longest_s: float | None = None
) -> int:
    """Write a samples table of two adjacent, equally long parts whose labels differ. Return its rows' number.

    Each part is as long as the shorter segment, or `longest_s`. Each of `labels` becomes `first|second`.
    """
    out, labels = files.absolute(out), [column_name(label) for label in labels]
    table = open_table(files.absolute(segments), ["video", *labels])
    if files.resolved(out) == files.resolved(table.path):
        raise InputError(f"{out} holds the segments. Give another file for the samples.")
    write.check_kind(out)
    problems, spans = Problems(), {}
    for row in table.rows:
        with problems.at(table.place(row)):
            start, end = (seconds(row, names) for names in TIMES)
            if start is None or end is None or end <= start:
                raise InputError("a segment needs a start_s and a later end_s. Correct them.")
            spans[row.number] = (table.file(row, "video"), start, end)
    problems.raise_any()

    def changes(first: Row, second: Row) -> bool:
        both = [(label_key(first.values[label]), label_key(second.values[label])) for label in labels]
        return all(a and b for a, b in both) and any(a != b for a, b in both)

    own = {"sample_id", "video", *(name for names in TIMES for name in names)}
    samples = []
    for rows in grouped(table.rows, lambda row: spans[row.number][0]):
        for first, second in pairwise(sorted(rows, key=lambda row: spans[row.number])):
            (path, start, left), (_, right, end) = spans[first.number], spans[second.number]
            if abs(right - left) > _ADJACENT_S or not changes(first, second):
                continue
            middle = (left + right) / 2
            half = min(middle - start, end - middle, longest_s or end)
            sample = {
                "sample_id": f"{first.values['video']}@{middle:.2f}",
                "video": path,
                "start_s": f"{middle - half:.3f}",
                "end_s": f"{middle + half:.3f}",
            }
            sample |= {name: value for name, value in first.values.items() if name not in own}
            samples.append(sample | {n: first.values[n] + SEGMENT_BREAK + second.values[n] for n in labels})
    if not samples:
        raise InputError(
            f"{table.path} has no adjacent segments whose labels differ. Check the times and --label."
        )
    write.write_table(out, list(samples[0]), samples)
    return len(samples)
