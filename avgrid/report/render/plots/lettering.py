"""Fonts that have a figure's letters, and labels wrapped to a width. Sizes are in points."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font, LoadFlags

from avgrid.errors import printable

SIZE, LEADING = 7.5, 9.2
FAMILY = "DejaVu Sans"  # comes with matplotlib. It is wide, so a browser's stand-in fits too
_BOLDER = 1.16
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
_NOT_FOR_TEXT = re.compile("Last Resort|Color Emoji|^cm|^STIX")
_WORDS = re.compile("(?:− )?[^ ]+ *| +")
_PIECES = re.compile(r"[^ /_-]*[/_-]+ *|[^ /_-]+ *| +")


def plain(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(text))


class Lettering:
    def __init__(self, texts: Iterable[str]) -> None:
        letters = {letter for text in set(texts) for letter in plain(text)}
        found = {letter: _letter(letter) for letter in sorted(letters)}
        self.families = list(dict.fromkeys([FAMILY, *(family for family, _ in found.values() if family)]))
        self.lacking = "".join(letter for letter, (family, _) in found.items() if not family)


def width(text: str, bold: bool = False) -> float:
    """Of the widest line."""
    widest = max(sum(_letter(letter)[1] for letter in line) for line in text.split("\n"))
    return widest * SIZE * (_BOLDER if bold else 1)


def height(text: str) -> float:
    return LEADING * (text.count("\n") + 1) if text else 0


def longest_word(text: str) -> float:
    return max((width(piece.rstrip()) for piece in _PIECES.findall(plain(text))), default=0)


def wrapped(text: str, room: float, bold: bool = False) -> str:
    """All of the text. It is broken between a gap's two groups first, and in a word only if it must be."""

    def fits(line: str) -> bool:
        return width(line.rstrip(), bold) <= room

    def pieces(whole: str, ways: Sequence[Callable[[str], Iterable[str]]]) -> Iterator[str]:
        for piece in ways[0](whole):
            yield from [piece] if fits(piece) or len(ways) == 1 else pieces(piece, ways[1:])

    text, lines = plain(text), list[str]()
    for side in [text] if fits(text) else re.split("(?<= )(?=− )", text):
        lines.append("")
        for piece in pieces(side, (_WORDS.findall, _PIECES.findall, _clusters)):
            if lines[-1] and not fits(lines[-1] + piece):
                lines.append("")
            lines[-1] += piece
    return "\n".join(_in_order(line.rstrip()) for line in lines)


def _in_order(line: str) -> str:
    """Names in Arabic or Hebrew would change places around a minus, and so turn a gap round."""
    if not any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in line):
        return line
    return "\u200e" + re.sub(r" (?=[−×] |\(n\xa0)", "\u200e ", line)


def _clusters(word: str) -> Iterator[str]:
    """A letter stays with its marks, and with a letter that a virama or a joiner ties to it."""
    cluster = ""
    for letter in word:
        tied = cluster and (unicodedata.combining(cluster[-1]) == 9 or cluster[-1] == "\u200d")
        if cluster and not tied and letter != " " and unicodedata.category(letter) not in ("Mn", "Mc", "Cf"):
            yield cluster
            cluster = ""
        cluster += letter
    yield cluster


class _Face(NamedTuple):
    family: str
    path: str
    number: int = 0  # in a file of several


@cache
def _letter(letter: str) -> tuple[str, float]:
    """The first family that has it, and its width in ems."""
    if unicodedata.category(letter) == "Cf":
        return FAMILY, 0
    for face in _faces(unicodedata.name(letter, "?").split()[0].lower()):
        if ord(letter) in _letters_of(face):
            glyph = _font(face).load_char(ord(letter), LoadFlags.NO_HINTING)
            return face.family, glyph.linearHoriAdvance / 65536 / 100
    return "", 1.15


def _faces(script: str) -> Iterator[_Face]:
    """The likeliest first. TrueType outlines are those that every reader of PDF takes."""

    def rank(font: font_manager.FontEntry) -> tuple[object, ...]:
        name = font.name.lower()
        return not font.fname.lower().endswith(".ttf"), script not in name, "sans" not in name, name

    yield _Face(FAMILY, os.path.join(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
    for font in sorted(font_manager.fontManager.ttflist, key=rank):
        if font.style == "normal" and font.weight in (400, "normal") and not _NOT_FOR_TEXT.search(font.name):
            yield _Face(font.name, font.fname, font.index)


@cache
def _letters_of(face: _Face) -> frozenset[int]:
    try:
        return frozenset(_font(face).get_charmap())
    except (OSError, RuntimeError):  # it is damaged, gone, or holds only bitmaps
        return frozenset()


@lru_cache(8)
def _font(face: _Face) -> FT2Font:
    font = FT2Font(face.path, face_index=face.number)
    font.set_size(100, 72)
    return font
