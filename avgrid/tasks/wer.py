"""Word errors as fairseq and the first paper count them: 13a tokens, lower case, no punctuation."""

import unicodedata
from dataclasses import dataclass
from functools import lru_cache

import jiwer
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


@lru_cache(maxsize=1 << 16)  # most faces give one of a few transcripts
def word_errors(reference: str, hypothesis: str) -> WordErrors:
    said, heard = words(reference), words(hypothesis)
    aligned = jiwer.process_words(" ".join(said), " ".join(heard))
    return WordErrors(len(said), aligned.substitutions, aligned.deletions, aligned.insertions)
