"""Word errors as fairseq and the first paper count them: 13a tokens, lower case, no punctuation."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rapidfuzz.distance import Levenshtein
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

_tokenise = Tokenizer13a()


@dataclass(frozen=True)
class WordErrors:
    """Counts, not a rate: add them up, and divide last."""

    words: int
    substitutions: int
    deletions: int
    insertions: int

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions


def words(text: str) -> list[str]:
    """Tokens made wholly of punctuation are dropped. Nothing is stripped from within a token."""
    tokens = _tokenise(text).split()
    return [token.lower() for token in tokens if not all(unicodedata.category(c)[0] == "P" for c in token)]


def word_errors(reference: str, hypothesis: str) -> WordErrors:
    return count_errors(words(reference), words(hypothesis))


def count_errors(said: Sequence[str], heard: Sequence[str]) -> WordErrors:
    edits = [edit[0] for edit in Levenshtein.editops(*_numbered(said, heard)).as_list()]
    return WordErrors(len(said), edits.count("replace"), edits.count("delete"), edits.count("insert"))


def character_errors(said: Sequence[str], heard: Sequence[str], between: str = " ") -> tuple[int, int]:
    """The edits, and the reference's characters. `between` joins the words."""
    reference = between.join(said)
    return Levenshtein.distance(reference, between.join(heard)), len(reference)


def align(said: Sequence[str], heard: Sequence[str]) -> list[tuple[str, str]]:
    """Each word beside the one heard for it. A deletion or insertion has "" on its other side."""
    pairs: list[tuple[str, str]] = []
    for _, start, end, first, last in Levenshtein.opcodes(*_numbered(said, heard)).as_list():
        pairs += zip_longest(said[start:end], heard[first:last], fillvalue="")
    return pairs


def _numbered(*texts: Sequence[str]) -> list[list[int]]:
    numbers: dict[str, int] = {}
    return [[numbers.setdefault(word, len(numbers)) for word in text] for text in texts]
