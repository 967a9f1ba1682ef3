"""Fillers among the words that `words` scores: tags and punctuation are not counted as words."""

from collections.abc import Sequence

from avgrid.tasks.transcribe.fillers import Fillers
from avgrid.tasks.transcribe.wer import ORDINARY_WORD
from avgrid.tasks.transcribe.words import letters, tags, written


class FillersAmongWords(Fillers):
    def __init__(self, fillers: Sequence[str]) -> None:
        super().__init__([letters.visible(filler) or filler for filler in fillers], written.BY_CHARACTER)

    def count_fillers(self, text: str) -> int:
        return super().count_fillers(text if ORDINARY_WORD.fullmatch(text) else _heard(text))

    def count(self, text: str) -> tuple[int, int]:
        found = self.count_fillers(text)
        return found, max(found, len(written.split(text)))

    def remove(self, text: str) -> str:
        text = super().remove(text)
        return super().remove(letters.visible(text)) if self.count_fillers(text) else text


def _heard(text: str) -> str:
    return letters.visible(tags.spoken(text))
