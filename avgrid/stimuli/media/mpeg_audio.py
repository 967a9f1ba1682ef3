"""MP3 and raw AAC files: a run of frames, with tags before, between and after them."""

import re
from typing import NamedTuple

_ID3 = re.compile(rb"ID3[\x02-\x04]\0.[\0-\x7f]{4}", re.DOTALL)
_PADDING = re.compile(rb"\0+(?=\xff|ID3)")
_SYNC = re.compile(rb"\xff[\xe2-\xff]|ID3|TAG|APETAGEX")
_RATES_HZ = (44_100, 48_000, 32_000)  # of MPEG-1. MPEG-2 halves them, and 2.5 halves them again
# By whether it is MPEG-1, and the layer.
_KILOBITS = {
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    **dict.fromkeys(((False, 2), (False, 3)), (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)),
}
_PADDING_BYTES = 4096
_MOST_MISSING_S = 0.1  # encoders differ in whether they count their first and last frames


class Damaged(Exception):
    """Its text follows the file's name."""


class _Frame(NamedTuple):
    size: int
    form: tuple[int, ...]  # the same throughout one recording
    seconds: float = 0


def after_tags(data: bytes, at: int) -> int:
    """Where any ID3 and APE tags, and the padding before a frame, end."""
    while True:
        if _ID3.match(data, at):
            size = sum(byte << 7 * (3 - place) for place, byte in enumerate(data[at + 6 : at + 10]))
            at += size + (20 if data[at + 5] & 0x10 else 10)
            at = padding.end() if (padding := _PADDING.match(data, at)) else at
        elif data.startswith(b"TAG", at):
            at += 128
        elif data.startswith(b"APETAGEX", at) and at + 32 <= len(data):
            at += 32 + (int.from_bytes(data[at + 12 : at + 16], "little") if data[at + 23] & 0x20 else 0)
        else:
            return at


def before_tags(data: bytes, start: int, end: int) -> int:
    """Where the APE, Lyrics3 and ID3v1 tags that close `data[start:end]` begin."""
    while end - 32 > start:
        if data.startswith(b"APETAGEX", end - 32):
            size = int.from_bytes(data[end - 20 : end - 16], "little") + (32 if data[end - 9] & 0x80 else 0)
        elif data.startswith(b"LYRICS200", end - 9) and data[end - 15 : end - 9].isdigit():
            size = int(data[end - 15 : end - 9]) + 15
        else:
            size = 128 if data.startswith(b"TAG", max(start, end - 128)) else 0
        if not 0 < size < end - start:
            break
        end -= size
    return end


def _frame(data: bytes, at: int) -> _Frame | None:
    if len(header := data[at : at + 6]) < 6 or header[0] != 0xFF or header[1] < 0xE0:
        return None
    if header[1] & 0xF6 == 0xF0:  # AAC
        size = (header[3] & 3) << 11 | header[4] << 3 | header[5] >> 5
        return _Frame(size, (header[2] & 0xFD, header[3] >> 6)) if size > 6 else None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    speed, rate = header[2] >> 4, header[2] >> 2 & 3
    if version == 1 or layer not in (2, 3) or not 0 < speed < 15 or rate == 3:
        return None
    rate_hz = _RATES_HZ[rate] >> {3: 0, 2: 1, 0: 2}[version]
    samples = 576 if layer == 3 and version != 3 else 1152
    size = samples * 125 * _KILOBITS[version == 3, layer][speed - 1] // rate_hz + (header[2] >> 1 & 1)
    return _Frame(size, (layer, rate_hz, header[3] >= 0xC0), samples / rate_hz)


def starts(data: bytes, at: int) -> bool:
    """Whether three frames of one form follow each other, which other bytes seldom seem to do."""
    forms = set()
    for _ in range(3):
        if not (frame := _frame(data, at)):
            return False
        forms.add(frame.form)
        at += frame.size
    return len(forms) == 1


def _declared_frames(frame: bytes) -> int | None:
    """An encoder's opening frame holds no sound, but a count. 0 if it was streaming; None for any other."""
    if frame.startswith(b"VBRI", 36):
        return int.from_bytes(frame[50:54], "big")
    for at in (13, 21, 36):
        if frame.startswith((b"Xing", b"Info"), at):
            return int.from_bytes(frame[at + 8 : at + 12], "big") if frame[at + 7] & 1 else 0
    return None


def split(data: bytes) -> list[bytes]:
    """The recordings among the frames. Tags within and after one are dropped: they stop the decoder."""
    data = data[: before_tags(data, 0, len(data))]
    runs: list[list[tuple[int, int]]] = []  # of each recording, the spans of frames that follow each other
    at, declared, count, last, tagged = 0, 0, 0, _Frame(0, ()), False

    def check_count() -> None:
        if (missing_s := (declared - count) * last.seconds) > _MOST_MISSING_S:
            raise Damaged(f"ends {missing_s:.1f} s early. Copy or download it again.")

    while at < len(data):
        frame = _frame(data, at)
        in_step = frame and runs and runs[-1][-1][1] == at and frame.form == last.form
        if not (frame and (in_step or starts(data, at))):
            after = after_tags(data, at)
            tagged |= after > at
            at = after if after > at else sync.start() if (sync := _SYNC.search(data, at + 1)) else len(data)
            continue
        opening = _declared_frames(data[at : at + min(frame.size, 54)]) if frame.seconds else None
        if opening is not None or frame.form != last.form or (tagged and 0 < declared <= count):
            check_count()
            runs.append([(at, at)])
            declared, count = opening or 0, 0
        elif tagged:
            runs[-1].append((at, at))
        at, count, last, tagged = at + frame.size, count + 1, frame, False
        runs[-1][-1] = runs[-1][-1][0], at
    check_count()
    if at > len(data) and runs[-1][-1][1] > len(data) and not declared:
        raise Damaged("ends in the middle of a frame. Copy it again or, if nothing is missing, export it.")
    if len(runs) == len(runs[0]) == 1:
        end = runs[0][0][1]  # more than padding may be damaged sound, which the decoder will refuse
        is_padding = len(data) - after_tags(data, end) <= _PADDING_BYTES and not data.startswith(b"\xff", end)
        return [data[:end] if is_padding else data]
    return [b"".join(data[start:end] for start, end in spans) for spans in runs]
