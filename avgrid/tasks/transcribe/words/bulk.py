"""`matching.compared` of many pairs. Only those in which something may be respelled are looked at alone."""

import numpy as np
import pyarrow as pa

from avgrid.tasks.transcribe import wer
from avgrid.tasks.transcribe.vocabulary import Sequences, Vocabulary
from avgrid.tasks.transcribe.words import chinese, english, letters, matching, numbers, tags, written

_HAS_ALIASES, _GREEK_CAPITALS, _MAY_OPEN = 1, 2, 4
_NUMERIC, _HAN, _KANA, _UNSPACED, _UNKNOWN = 3, 4, 8, 16, 32  # the first holds `numbers.kind`


class Reader:
    """`pieces` are what stands between spaces, and `tokens` the words that are compared."""

    def __init__(self, pieces: Vocabulary, tokens: Vocabulary) -> None:
        self._pieces, self._tokens = pieces, tokens
        self._irregular = Vocabulary()

    def without_tags(self, texts: pa.Array, cut: Sequences) -> Sequences:
        opens = self._pieces.measured(_kind_of_piece) & _MAY_OPEN > 0
        if not opens.any() or not (tagged := cut.sums(opens[cut.values]) > 0).any():
            return cut
        marked = pa.array(map(tags.marked, texts.filter(tagged).to_pylist()), pa.string())
        return cut.with_lists(np.flatnonzero(tagged), self._pieces.cut(marked))

    def split(self, cut: Sequences) -> Sequences:
        """The references and then the answers, each on its own."""
        words = cut.replaced(self._pieces.split(written.split_piece, self._tokens))
        kinds = self._tokens.measured(_kind_of_word)[words.values]
        present = np.bitwise_or.reduce(kinds)
        if present & _UNKNOWN:
            kept = (kinds & _UNKNOWN) == 0
            kept[words.bounds[len(words.bounds) // 2] :] = True
            words, kinds = words.where(kept), kinds[kept]
        if present & _HAN:
            rows = len(words.lengths) // 2
            applies = chinese.applies(words.sums(kinds & _KANA > 0)[:rows], words.lengths[:rows])
            simple = self._tokens.split(_simplified, self._tokens).values[words.values]
            words = words._replace(
                values=np.where(np.repeat(np.tile(applies, 2), words.lengths), simple, words.values)
            )
        return words

    def unspaced(self, references: Sequences) -> np.ndarray:
        kinds = self._tokens.measured(_kind_of_word)[references.values]
        return 2 * references.sums(kinds & _UNSPACED > 0) > references.lengths

    def respelled(self, texts: pa.Array, cut: Sequences, words: Sequences) -> Sequences:
        rows = np.union1d(self._with_other_numbers(words), self._with_other_spellings(cut, words))
        answers = rows + len(texts) // 2
        pairs = zip(texts.take(rows).to_pylist(), texts.take(answers).to_pylist(), strict=True)
        heard = pa.array([matching.compared(*pair)[1] for pair in pairs], pa.list_(pa.string()))
        return words.with_lists(answers, self._tokens.numbered(heard)) if len(rows) else words

    def _with_other_numbers(self, words: Sequences) -> np.ndarray:
        kinds = self._tokens.measured(_kind_of_word)[words.values] & _NUMERIC
        found, kinds = words.where(kinds > 0), kinds[kinds > 0]
        rows = np.flatnonzero(found.lengths.reshape(2, -1).all(axis=0))
        figures, currencies = (
            found.sums(kinds == kind).reshape(2, -1).sum(axis=0)[rows]
            for kind in (numbers.FIGURE, numbers.CURRENCY)
        )
        said, heard = (side.take(rows) for side in found.halves())
        edits = wer.distances(said, heard) if len(rows) else rows
        return np.asarray(
            rows[numbers.may_differ_in_form(said.lengths, heard.lengths, edits, figures, currencies)]
        )

    def _with_other_spellings(self, cut: Sequences, words: Sequences) -> np.ndarray:
        """Rows in which one side has an alias that is a word of the other, or an alias of another word."""
        rows, kinds = len(cut.lengths) // 2, self._pieces.measured(_kind_of_piece)[cut.values]
        at = np.flatnonzero(kinds)
        texts = np.searchsorted(cut.bounds, at, "right") - 1
        pieces = self._irregular.number(self._pieces.words.take(cut.values[at]))
        keys, parts, spellings = (
            self._irregular.split(each, self._tokens).take(pieces) for each in (_keys, _parts, _spelling)
        )
        size = len(self._tokens.words)
        aliases = np.concatenate([keys.values, parts.values])
        owners = np.concatenate([np.repeat(texts, keys.lengths), np.repeat(texts, parts.lengths)])
        is_alias = np.zeros(size, dtype=bool)
        is_alias[aliases] = True
        held = words.where(is_alias[words.values])
        opposite = (np.repeat(np.arange(2 * rows), held.lengths) + rows) % (2 * rows)
        met = owners[np.isin(owners * size + aliases, opposite * size + held.values)]

        codes = np.repeat(texts % rows, keys.lengths) * size + keys.values
        order = np.argsort(codes)
        codes, spelled = codes[order], np.repeat(spellings.values, keys.lengths)[order]
        shared = codes[1:][(codes[1:] == codes[:-1]) & (spelled[1:] != spelled[:-1])] // size
        return np.concatenate([met, shared, texts[kinds[at] & _GREEK_CAPITALS > 0]]) % rows


def _kind_of_word(word: str) -> int:
    if word.isascii():
        return _UNKNOWN if word == written.UNKNOWN else numbers.kind(word)
    unspaced = _UNSPACED * written.is_unspaced(word)
    return numbers.kind(word) | unspaced | _HAN * chinese.is_han(word) | _KANA * chinese.is_kana(word)


def _simplified(word: str) -> list[str]:
    return [chinese.simplified(word)]


def _kind_of_piece(text: str) -> int:
    if ordinary := wer.ORDINARY_WORD.fullmatch(text):
        word = ordinary[1].lower()
        return word in written.READINGS or english.american(word) != word
    cased = written.piece(text).cased
    greek = any(map(letters.is_greek_in_capitals, filter(None, cased)))
    opens = bool(tags.MAY_OPEN.search(text))
    return _GREEK_CAPITALS * greek | _HAS_ALIASES * bool(_keys(text) or _parts(text)) | _MAY_OPEN * opens


def _keys(text: str) -> list[str]:
    """Those that are not simply the word that they are keys of."""
    piece, found = written.piece(text), list[str]()
    singles = [(word,) for word in piece.words if word and not written.is_unspaced(word)]
    for words in [*singles, *(piece.words[start:end] for start, end in piece.compounds)]:
        keys = written.keys(words)
        found += {*keys, *(key.replace("\u0131", "i") for key in keys)} - {words[0]}
    return found


def _parts(text: str) -> list[str]:
    """Words of which the other side must have one, for a reading to be of use."""
    piece = written.piece(text)
    found = [written.UNKNOWN] if written.UNKNOWN in piece.words else []
    for start, _, words in piece.readings:
        found += words[-1:] if piece.words[start] and not numbers.kind(piece.words[start]) else words
    return [*found, *map(chinese.simplified, found)]


def _spelling(text: str) -> list[str]:
    return [" ".join(written.piece(text).words)]
