"""Which encoding a user's text file is in."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from avgrid.errors import InputError

_CHUNK_BYTES = 1 << 20
_MARKS = {  # UTF-32's mark starts with UTF-16's
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_BINARY = {
    b"PK\x03\x04": "a workbook or a ZIP archive",
    b"PAR1\x15": "a parquet file",
    b"\xd0\xcf\x11\xe0": "an old Office file",
    b"\x1f\x8b": "compressed",
    b"{\\rtf": "rich text",
}
_UTF8_LETTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
# Western languages have an accent here and there. Other alphabets turn into long runs of them.
_NOT_WESTERN = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\xc0-\xff]{4}|[\x80-\xff]{6}")


def detect_encoding(file: BinaryIO, path: str, notes: list[str]) -> str:
    """An encoding in which the whole file decodes. The one that is a guess gets a note."""
    file.seek(0)
    head = file.read(4096)
    for start, kind in _BINARY.items():
        if head.startswith(start):
            raise InputError(f"{path} is {kind}, not plain text. Save it as text, in UTF-8.")
    encoding = next((name for name, marks in _MARKS.items() if head.startswith(marks)), "utf-8-sig")
    if encoding == "utf-8-sig" and head.count(0) > len(head) / 8:  # UTF-16 without its mark
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    if (line := _first_bad_line(file, encoding)) is None:
        return encoding
    if encoding != "utf-8-sig" or not _is_western(file):
        raise InputError(
            f"{path}, line {line}: the text is not UTF-8, UTF-16 or Windows-1252, or it mixes encodings "
            "or holds a NUL. Save the file as UTF-8."
        )
    notes.append(
        f"{path} is not UTF-8, and was read as Windows-1252. "
        f"If it is in another encoding, line {line} and others are misread: save it as UTF-8."
    )
    return "cp1252"


def decode_text(data: bytes, path: str) -> str:
    return data.decode(detect_encoding(io.BytesIO(data), path, []))


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk


def _first_bad_line(file: BinaryIO, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for chunk in _chunks(file):
            text = decoder.decode(chunk)
            if "\0" in text:
                return line + text.count("\n", 0, text.index("\0"))
            line += text.count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object.count(b"\n", 0, error.start)
    return None


def _is_western(file: BinaryIO) -> bool:
    """Whether Windows-1252 explains the file better than UTF-8 with a fault in it."""
    high = in_utf8 = 0
    for chunk in _chunks(file):
        if b"\0" in chunk or chunk.startswith(codecs.BOM_UTF8) or _NOT_WESTERN.search(chunk):
            return False
        high += len(chunk.translate(None, bytes(range(128))))
        in_utf8 += sum(map(len, _UTF8_LETTER.findall(chunk)))
    return in_utf8 <= high / 10
