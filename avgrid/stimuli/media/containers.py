"""Opening users' media with FFmpeg, which is given the one file and nothing else."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from avgrid import files
from avgrid.errors import InputError

# A playlist could otherwise make the decoder open other files or addresses. Either option stops that.
_OPTIONS = {
    "protocol_whitelist": "none",
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,gif,mxf,dv,"
    "mp3,aac,ac3,eac3,amr,flac,wav,w64,aiff,caf,au,wv,nistsphere",
}


@contextmanager
def open_container(source: bytes | str) -> Iterator[Any]:
    """A file's bytes, or its path or URI."""
    import av

    with (
        io.BytesIO(source) if isinstance(source, bytes) else files.open_input(source) as file,
        av.open(file, "r", container_options=_OPTIONS, metadata_errors="ignore") as container,
    ):
        yield container


def picture_stream(container: Any) -> Any:
    """The video, if any. An album's cover is none."""
    import av

    cover = av.stream.Disposition.attached_pic
    return next((stream for stream in container.streams.video if not stream.disposition & cover), None)


def origin_s(container: Any) -> float:
    """The timestamp that a player shows as 0:00. Picture and sound count from it, and so stay in step."""
    return float(container.start_time or 0) / 1e6


def check_span(name: str, start_s: float | None, end_s: float | None) -> None:
    if not 0 <= (start_s or 0) < (float("inf") if end_s is None else end_s):
        raise InputError(f"{name}: start_s must be 0 or more, and end_s must come after it. Correct them.")


def check_reached(name: str, duration_s: float, start_s: float | None, end_s: float | None) -> None:
    """Times are rounded, and one track often ends a little before the other."""
    if (start_s and start_s >= duration_s) or (end_s and end_s > duration_s + 0.5):
        column, value = ("start_s", start_s) if start_s and start_s >= duration_s else ("end_s", end_s)
        raise InputError(f"{name} lasts {duration_s:.2f} s, but {column} is {value:g}. Give it in seconds.")


def check_length(name: str, duration_s: float, longest_s: float | None) -> None:
    if longest_s is not None and duration_s > longest_s:
        raise InputError(
            f"{name} lasts over {longest_s:g} s, which is the limit. Cut it, or raise `limits.clip_s`."
        )
