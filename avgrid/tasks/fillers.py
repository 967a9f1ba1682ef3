"""Fillers such as "uh", found in the raw transcript, since some normalisers drop them."""

import re
from collections.abc import Iterable


class Fillers:
    def __init__(self, fillers: Iterable[str]) -> None:
        # Not within a word, as in "uh-huh" or "umbrella".
        word = rf"(?<!\w)(?<!\w['’-])(?:{'|'.join(map(re.escape, fillers))})(?!['’-]?\w)"
        self._word = re.compile(word, re.IGNORECASE)
        self._with_pause = re.compile(rf"{word}(?:\.\.\.|[,…])?", re.IGNORECASE)

    def count(self, text: str) -> tuple[int, int]:
        """The fillers, and all words, fillers among them."""
        found = len(self._word.findall(text))
        return found, max(found, len(text.split()))

    def remove(self, text: str) -> str:
        return " ".join(self._with_pause.sub(" ", text).split()) if self._word.search(text) else text
