"""Fillers such as "uh", found in the raw transcript, since some normalisers drop them."""

import re
from collections.abc import Sequence


class Fillers:
    def __init__(self, fillers: Sequence[str], unspaced: str = "") -> None:
        """Each character of the class `unspaced` is a word of its own."""
        self.are_single_words = not any(" " in filler for filler in fillers)
        # Not within a word, as in "uh-huh" or "umbrella".
        letter = rf"[^\W{unspaced}]"
        word = rf"(?<!{letter})(?<!{letter}['’-])(?:{'|'.join(map(re.escape, fillers))})(?!['’-]?{letter})"
        self._word = re.compile(word, re.IGNORECASE)
        self._with_pause = re.compile(rf"{word}(?:\.\.\.|[,…])?", re.IGNORECASE)

    def count_fillers(self, text: str) -> int:
        return len(self._word.findall(text))

    def count(self, text: str) -> tuple[int, int]:
        """The fillers, and all words, fillers among them."""
        found = self.count_fillers(text)
        return found, max(found, len(text.split()))

    def remove(self, text: str) -> str:
        return " ".join(self._with_pause.sub(" ", text).split()) if self._word.search(text) else text
