"""A media file as the whole files that it is made of.

Decoders trust the first header. So they stop at the end of the first of several files that were joined, take
a streaming program's placeholder for a length, and accept a file that was cut, all without a word.
"""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from avgrid.errors import InputError
from avgrid.stimuli.media import mpeg_audio
from avgrid.stimuli.media.mpeg_audio import Damaged, after_tags, before_tags

Piece = tuple[bytes, int]  # a whole file, and where it ends among the others

# Each is too long to occur by chance, and starts with the literal under which it stands.
_OPENINGS = {
    b"RIFF": rb"RIFF....(WAVE|AVI )",
    b"RIFX": rb"RIFX....WAVE",
    b"RF64": rb"RF64....WAVE",
    b"riff": rb"riff\x2e\x91\xcf\x11",
    b"FORM": rb"FORM....AIF[FC]",
    b".snd": rb"\.snd\0\0......\0\0\0",
    b"caff": rb"caff\0\x01\0\0",
    b"NIST": rb"NIST_1A\n",
    b"fLaC": rb"fLaC[\0\x80]\0\0\x22",
    b"OggS": rb"OggS\0\x02\0{8}",
    b"\x1a\x45\xdf\xa3": rb"\x1a\x45\xdf\xa3.{1,40}\x42\x82.{1,8}(webm|matroska)",
    b"#!AMR": rb"#!AMR(-WB)?\n",
    b"FLV\x01": rb"FLV\x01.\0\0\0\x09",
    b"\x30\x26\xb2\x75": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
}
_OPENING = re.compile(b"|".join([*_OPENINGS.values(), rb"\0\0\0.ftyp"]), re.DOTALL)
_CHUNK = re.compile(rb"[\x20-\x7e]{4}")
_SLACK_BYTES = 64  # some programs count the header twice
_PACKETS = {188: 0, 192: 4}  # of MPEG-TS and of a camcorder's: their size, and the place of a G in each
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def split(data: bytes, name: str) -> list[bytes]:
    """Each with a header that gives its true length. An ordinary file is returned as it is."""
    found, at = list[bytes](), 0
    try:
        while at < len(data):
            if (start := after_tags(data, at)) < len(data) and mpeg_audio.starts(data, start):
                end = _next_file(data, start, tagged=False)
                found += mpeg_audio.split(data[at:end])
            else:
                reader = _READERS.get(data[start : start + 4], _other)
                piece, end = (_mp4 if data[start + 4 : start + 8] == b"ftyp" else reader)(data, start)
                found.append(piece)
            at = _next_file(data, max(end, at + 1), after_an_end=True)
    except Damaged as error:
        raise InputError(f"{name} {error}") from None
    except (struct.error, IndexError, ValueError):  # a header that the decoder will refuse
        found.append(data[at:])
    return found or [data]


def _next_file(data: bytes, at: int, *, tagged: bool = True, after_an_end: bool = False) -> int:
    """Where the next file starts, or the end. An MP3 without a tag shows only where another has ended."""
    if after_an_end and mpeg_audio.starts(data, after_tags(data, at)):
        return at
    first = len(data)
    marks = [*((opening, 0) for opening in _OPENINGS), (b"ftyp", 4)]
    if tagged:
        marks.append((b"ID3", 0))
    for literal, offset in marks:
        place = at + offset - 1
        while (place := data.find(literal, place + 1, first)) >= 0:
            is_tagged = literal == b"ID3" and (after := after_tags(data, place)) > place
            if _OPENING.match(data, place - offset) or (is_tagged and mpeg_audio.starts(data, after)):
                first = place - offset
    return first


def _cut(missing: int) -> Damaged:
    return Damaged(f"ends {missing:,} bytes early. Copy or download it again.")


def _unmeasured(data: bytes, at: int) -> Piece:
    """A kind of file that ends where the next begins."""
    end = _next_file(data, at + 1) if _OPENING.match(data, at) else len(data)
    return data[at : before_tags(data, at, end)], end


def _is_placeholder(size: int, present: int) -> bool:
    """A program that writes to a pipe declares a huge size, and mostly a round one."""
    is_round = any(min(size % unit, -size % unit) <= 128 for unit in (1 << 24, 10**8))
    return size >= 0x7F00_0000 or (size >= 10**8 - 128 and is_round) or size >= max(10**9, 100 * present)


class _Samples(NamedTuple):
    """Where an uncompressed file keeps its sound."""

    start: int
    field: int  # the place of its size
    form: str  # of that number, for `struct`
    extra: int = 0  # bytes of header that the number includes
    whole: tuple[int, str, int] | None = None  # the same three for the size of the file


def _sized(data: bytes, at: int, samples: _Samples, order: str | None = None) -> Piece:
    """`order` is that of the sizes of the chunks that may follow the sound."""
    start, field, form, extra, whole = samples
    size, present = struct.unpack_from(form, data, field)[0] - extra, len(data) - start
    if size <= 0 or (size > present and _is_placeholder(size, present)):
        end = before_tags(data, start, _next_file(data, start))
        if order and (notes := data.rfind(b"LIST", max(start, end - 4096), end)) >= 0:
            end = notes if _after_chunks(data, notes, order) in (end, end + 1) else end
        piece = bytearray(data[at:end])
        struct.pack_into(form, piece, field - at, end - start + extra)
        if whole:
            struct.pack_into(whole[1], piece, whole[0] - at, len(piece) + whole[2])
        return bytes(piece), end
    if size > present + _SLACK_BYTES:
        raise _cut(size - present)
    end = min(start + size, len(data))
    if order:
        end = max(_after_chunks(data, end + pad, order) for pad in {0, size % 2})
        rest = data[end : before_tags(data, end - 1, _next_file(data, end, after_an_end=True))]
        if len(rest := rest[after_tags(rest, 0) :].strip(b"\0")) > 16 * _SLACK_BYTES:
            raise Damaged(
                f"holds {len(rest):,} bytes after the end that its header gives, which may be sound. "
                "Export it again, with `ffmpeg -ignore_length 1` if the end is missing."
            )
    return data[at:end], end


def _chunks(data: bytes, at: int, order: str) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk's name, and the start and size of its content."""
    while at + 8 <= len(data) and _CHUNK.match(data, at) and not _OPENING.match(data, at):
        (size,) = struct.unpack_from(f"{order}I", data, at + 4)
        yield data[at : at + 4], at + 8, size
        at += 8 + size
        at += size % 2 and data[at : at + 1] in (b"\0", b" ")  # not every program pads


def _after_chunks(data: bytes, at: int, order: str) -> int:
    for _, start, size in _chunks(data, at, order):
        if start + size > len(data):
            break
        at = start + size
    return min(at, len(data))


def _riff(data: bytes, at: int) -> Piece:
    order = ">" if data.startswith(b"RIFX", at) else "<"
    if data.startswith(b"AVI ", at + 8):
        end = at
        while data.startswith(b"RIFF", end) and (end == at or data.startswith(b"AVIX", end + 8)):
            (size,) = struct.unpack_from("<I", data, end + 4)
            if not size or _is_placeholder(size, len(data)):
                return _unmeasured(data, at)
            if (end := end + 8 + size) > len(data) + _SLACK_BYTES:
                raise _cut(end - len(data))
        return data[at:end], end
    for name, start, _ in _chunks(data, at + 12, order):
        if name == b"data" and data.startswith(b"ds64", at + 12):
            return _sized(data, at, _Samples(start, at + 28, "<Q", 0, (at + 20, "<Q", -8)), order)
        if name == b"data":
            form = f"{order}I"
            return _sized(data, at, _Samples(start, start - 4, form, 0, (at + 4, form, -8)), order)
    return _unmeasured(data, at)


def _aiff(data: bytes, at: int) -> Piece:
    for name, start, _ in _chunks(data, at + 12, ">"):
        if name == b"SSND":
            return _sized(data, at, _Samples(start + 8, start - 4, ">I", 8, (at + 4, ">I", -8)), ">")
    return _unmeasured(data, at)


def _wave64(data: bytes, at: int) -> Piece:
    chunk = data.index(b"data\xf3\xac\xd3\x11", at)
    return _sized(data, at, _Samples(chunk + 24, chunk + 16, "<Q", 24, (at + 16, "<Q", 0)))


def _sun(data: bytes, at: int) -> Piece:
    return _sized(data, at, _Samples(at + struct.unpack_from(">I", data, at + 4)[0], at + 8, ">I"))


def _caf(data: bytes, at: int) -> Piece:
    chunk = at + 8
    while not data.startswith(b"data", chunk):
        chunk += 12 + struct.unpack_from(">Q", data, chunk + 4)[0]
    piece, end = _sized(data, at, _Samples(chunk + 16, chunk + 4, ">Q", 4))
    last = _next_file(data, end)  # a table of packets may follow
    return piece + data[end:last], last


def _sphere(data: bytes, at: int) -> Piece:
    start = at + int(data[at + 8 : at + 16])
    size, header = 1, data[at:start]
    for name in (b"sample_count", b"channel_count", b"sample_n_bytes"):
        size *= int(found[1]) if (found := re.search(name + rb" -i (\d+)", header)) else 0
    if b"embedded" not in header and start + size > len(data) + _SLACK_BYTES:  # or else it is compressed
        raise _cut(start + size - len(data))
    return _unmeasured(data, at)


def _flac(data: bytes, at: int) -> Piece:
    block, last = at + 4, False
    while not last:
        last, block = data[block] >= 0x80, block + 4 + int.from_bytes(data[block + 1 : block + 4], "big")
    end = _next_file(data, block)
    return data[at:end], end


def _ogg(data: bytes, at: int) -> Piece:
    """One link of a chain. A stream that was stopped, and so has no closing page, is whole."""
    page, begun = at, False
    expected: dict[int, int | None] = {}  # each stream's next page; a broadcast skips some after its headers
    while data.startswith(b"OggS", page):
        body = page + 27 + (data[page + 26] if page + 27 <= len(data) else 0)
        if (end := body + sum(data[page + 27 : body])) > len(data):
            raise Damaged("ends in the middle of a page. Copy or download it again.")
        flags, position, stream, number, checksum = struct.unpack_from("<BqIII", data, page + 5)
        if flags & 2 and begun:
            break
        intact = _ogg_checksum(data[page : page + 22] + bytes(4) + data[page + 26 : end]) == checksum
        if not intact or expected.get(stream) not in (None, number):
            raise Damaged("has a damaged or missing page. Copy or download it again.")
        expected[stream] = number + 1 if position > 0 or expected.get(stream) else None
        page, begun = end, not flags & 2
    if not data.startswith(b"OggS", page) and data.find(b"OggS\0", page, _next_file(data, page)) >= 0:
        raise Damaged("has a damaged or missing page. Copy or download it again.")
    return data[at:page], page


def _ogg_checksum(page: bytes) -> int:
    """Ogg's CRC is zlib's with the bits in the other order, and without its inversions."""
    mirrored = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return int(f"{mirrored:032b}"[::-1], 2)


def _mp4(data: bytes, at: int) -> Piece:
    box = at
    while box + 8 <= len(data) and _CHUNK.match(data, box + 4):
        size, name = struct.unpack_from(">I4s", data, box)
        if name == b"ftyp" and box > at:
            break
        size = struct.unpack_from(">Q", data, box + 8)[0] if size == 1 else size or len(data) - box
        if box + size > len(data) and name in (b"mdat", b"moof", b"moov"):
            raise _cut(box + size - len(data))
        if size < 8 or box + size > len(data):  # a telephone's own notes
            break
        box += size
    end = _next_file(data, max(box, at + 1), after_an_end=True)
    return data[at:end], end


def _matroska(data: bytes, at: int) -> Piece:
    """A browser's recording gives no sizes to its outer elements, so those are entered."""
    element = at
    while element + 12 <= len(data) and data[element] >= 0x10:
        if element > at and _OPENING.match(data, element):
            break
        field = element + 9 - data[element].bit_length()
        width = 9 - data[field].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(data[field : field + width], "big") & unknown
        is_segment = data.startswith(b"\x18\x53\x80\x67", element)
        if (element := field + width + (0 if size == unknown else size)) > len(data):
            raise _cut(element - len(data))
        if is_segment and 0 < size < unknown:
            break
    end = _next_file(data, max(element, at + 1), after_an_end=True)
    return data[at:end], end


def _flv(data: bytes, at: int) -> Piece:
    tag = at + 13
    while tag + 4 <= len(data) and data[tag] in (8, 9, 18):  # sound, picture, notes
        if (tag := tag + 15 + int.from_bytes(data[tag + 1 : tag + 4], "big")) > len(data) + 4:
            raise _cut(tag - len(data))
    end = _next_file(data, tag)
    return data[at:end], end


def _asf(data: bytes, at: int) -> Piece:
    """WMA and WMV. A broadcast's size means nothing."""
    size, flags = struct.unpack_from("<Q40xI", data, data.index(_ASF_PROPERTIES, at) + 40)
    if not flags & 1 and at + size > len(data) + _SLACK_BYTES:
        raise _cut(at + size - len(data))
    return _unmeasured(data, at)


def _program_stream(data: bytes, at: int) -> Piece:
    """MPEG-1 and MPEG-2, as on a DVD."""
    packet = at
    while data.startswith(b"\0\0\x01", packet) and packet + 14 <= len(data) and data[packet + 3] >= 0xBA:
        if data[packet + 3] == 0xBA:
            packet += 14 + (data[packet + 13] & 7) if data[packet + 4] & 0x40 else 12
        else:
            packet += 6 + int.from_bytes(data[packet + 4 : packet + 6], "big")
    if packet > len(data):
        raise _cut(packet - len(data))
    return _unmeasured(data, at)


def _other(data: bytes, at: int) -> Piece:
    for size, place in _PACKETS.items():
        rest = (len(data) - at - place) % size
        is_transport_stream = data[at + place : at + 4 * size : size] == b"GGGG"
        if is_transport_stream and 0 < rest < size - place and data[-rest] == data[at + place]:
            raise Damaged(
                "ends in the middle of a packet. Copy it again or, if nothing is missing, export it."
            )
    return _unmeasured(data, at)


_READERS: dict[bytes, Callable[[bytes, int], Piece]] = {
    **dict.fromkeys((b"RIFF", b"RIFX", b"RF64"), _riff),
    b"riff": _wave64,
    b"FORM": _aiff,
    b".snd": _sun,
    b"caff": _caf,
    b"NIST": _sphere,
    b"fLaC": _flac,
    b"OggS": _ogg,
    b"FLV\x01": _flv,
    b"\x30\x26\xb2\x75": _asf,
    b"\0\0\x01\xba": _program_stream,
    b"\x1a\x45\xdf\xa3": _matroska,
}
