"""Casual Conversations v2's labelled segments. Their layout is inferred, so several are accepted."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from avgrid.datasets import annotations
from avgrid.datasets.dataset import name_of, some, stem
from avgrid.errors import InputError
from avgrid.tables.records import as_text

Segment = tuple[float, float, str]  # start and end in seconds, and the label

TRACKS = {
    "action": ("action", "actions", "activity", "activities"),
    "visibility": ("visibility", "appearance", "appearances"),
}
# Keys that count frames or milliseconds are not among these, and so are never taken for seconds.
_STARTS = ("start", "start_s", "start_sec", "start_time", "start_timestamp")
_ENDS = tuple(key.replace("start", "end") for key in _STARTS)
_TIME = re.compile(r"(\d+:){0,2}\d+(\.\d+)?")


def read_segments(path: str, track: str) -> dict[str, list[Segment]]:
    """Each video's segments in order, by the stem of its name. Touching ones with one label become one."""
    records, found = annotations.load(path, "video_name"), defaultdict(list)
    for record in records:
        if video := stem(name_of(annotations.value(record, "video_name"))).casefold():
            for first, last, label in _labelled(record, TRACKS[track], False):
                found[video].append((_seconds(first, path, video), _seconds(last, path, video), label))
    if not found:
        raise InputError(
            f"{path} has no objects with video_name, start_time, end_time and {track}. Its keys are: "
            f"{some(dict.fromkeys(_keys(records)), 30)}. Rename them, with the times in seconds."
        )
    joined: dict[str, list[Segment]] = defaultdict(list)
    for video, segments in found.items():
        for start, end, label in sorted(segments):
            own = joined[video]
            if own and own[-1][2] == label and start <= own[-1][1]:
                own[-1] = own[-1][0], max(end, own[-1][1]), label
            elif end > start:
                own.append((start, end, label))
    return joined


def _labelled(node: Any, names: tuple[str, ...], within: bool) -> Iterator[tuple[str, str, str]]:
    """Objects at any depth that have two times and a label. `within`: a key above named the track."""
    if isinstance(node, list):
        for item in node:
            yield from _labelled(item, names, within)
    elif isinstance(node, dict):
        label_keys = (*names, "label", "value", "type") if within else names
        start, end, label = (
            next((as_text(node[key]) for key in keys if isinstance(node.get(key), str | int | float)), "")
            for keys in (_STARTS, _ENDS, label_keys)
        )
        if start and end and label:
            yield start, end, label
        for key, inner in node.items():
            others = [other for other in TRACKS.values() if other != names and key in other]
            yield from _labelled(inner, names, key in names or (within and not others))


def _keys(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        yield from node
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _keys(inner)


def _seconds(text: str, path: str, video: str) -> float:
    if not _TIME.fullmatch(text):
        raise InputError(f"{path}: {video} has the time '{text}'. Write seconds, or hours:minutes:seconds.")
    return float(sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":")))))
