"""Cutting a long line for a model that says a sentence or two at a time."""

import re
from collections.abc import Callable

# From the best place to the worst. Each is a space, and only the last may split 85 000 or Dr. Lee.
_NO_TITLE = r"(?<!\b[A-Z])(?<!\b[DMS][rst])(?<!\bMrs)"
_GAPS = [
    re.compile(pattern)
    for pattern in (
        rf"({_NO_TITLE}(?<!\.)\.|[!?])[\"'”’)»]* (?![a-z»])",
        r"([,;:!?…–—]|\.\.\.)[\"'”’)»]* (?!»)",
        r"(?<![\d.]) (?=\w)",
        r" ",
    )
]


def pieces(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Joined by spaces, they are the text. Each fits, unless it is one word."""
    if not fits(text):
        for gap in _GAPS:
            places = [found.end() for found in gap.finditer(text)]
            if places := [at for at in places if has_words(text[:at]) and has_words(text[at:])]:
                at = min(places, key=lambda at: abs(2 * at - len(text)))
                return [*pieces(text[: at - 1], fits), *pieces(text[at:], fits)]
    return [text]


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))
