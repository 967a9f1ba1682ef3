"""Errors, fillers and oddities of many transcripts at once."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.transcribe import flags, normalisers, oddities, wer
from avgrid.tasks.transcribe.metrics import CER, KINDS, METRICS, OF_WORD_ERRORS, is_unusable
from avgrid.tasks.transcribe.normalisers import Normaliser, Reach
from avgrid.tasks.transcribe.vocabulary import Sequences, Vocabulary
from avgrid.tasks.transcribe.words.bulk import Reader
from avgrid.tasks.writing_systems import count_unspaced

_CHUNK_BYTES = 3 << 20  # of text. It bounds the memory, and the distinct words that `wer.edits` is given
_MOST_WORDS = 500_000  # that are remembered
_LONGEST_PHRASE = (
    50  # words. Runs of more can be a runaway number, for which the whole text is read otherwise
)


class _LookedUp(NamedTuple):
    """Its sequences are of `tokens`: first the references, and then the answers."""

    texts: pa.Table
    counts: dict[str, np.ndarray]
    tokens: pa.Array
    normalised: Sequences
    plain: Sequences  # in the words that oddities are judged by
    of_prompt: np.ndarray


class TranscriptCounter:
    def __init__(
        self, normaliser: str, fillers: Sequence[str], own: Callable[[str], str] | None = None
    ) -> None:
        self._normaliser = normalisers.of_function(own) if own else normalisers.named(normaliser)
        self._fillers = normalisers.fillers_of(normaliser, fillers)
        self._respells = normaliser == "words"
        self._forget()

    def _forget(self) -> None:
        self._words = Vocabulary()  # as they are written
        self._phrases = Vocabulary()  # what a normaliser that looks beyond a word is given
        self._tokens = Vocabulary()  # what is compared
        self._reader = Reader(self._words, self._tokens)

    def count(self, texts: pa.Table, prompt: str | None) -> dict[str, Any]:
        """For each row of `reference`, `answer` and `status`. Bit i of `oddities` stands for ODDITIES[i].

        `edits` and `scored_reference` are Arrow's text, and the rest numpy's numbers.
        """
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            # This thread looks up words. The others compare, in calls that let go of Python's lock.
            comparing = [
                pool.submit(_compare, self._look_up(chunk, prompt), prompt) for chunk in _chunks(texts)
            ]
        parts = [future.result() for future in comparing]
        counts = {
            name: (np.concatenate if isinstance(first, np.ndarray) else pa.concat_arrays)(
                [part[name] for part in parts]
            )
            for name, first in parts[0].items()
        }
        return counts | flags.of(texts, counts)

    def under(self, names: Sequence[str], texts: pa.Table, metric: Metric) -> list[Counts]:
        """One metric of each `reference` and `answer` under other normalisers, and no more than it needs."""
        found: list[list[Counts]] = [[] for _ in names]
        for chunk in _chunks(texts):
            whole, both = self._cut(chunk)
            for name, parts in zip(names, found, strict=True):
                if name == "words":
                    normalised, counts = self._read_in_pairs(whole, both)
                    unspaced = counts["unspaced"]
                else:
                    normalised = self._normalised(both, normalisers.named(name))
                    unspaced = self._unspaced(whole, both) if metric == CER else np.zeros(0)
                parts.append(_measure(metric, normalised, self._tokens.words, unspaced))
        return [Counts(*map(np.concatenate, zip(*parts, strict=True))) for parts in found]

    def _cut(self, texts: pa.Table) -> tuple[pa.Array, Sequences]:
        if max(len(each.words) for each in (self._words, self._phrases, self._tokens)) > _MOST_WORDS:
            self._forget()
        whole = pa.concat_arrays([*texts["reference"].chunks, *texts["answer"].chunks])
        return whole, self._words.cut(whole)

    def _look_up(self, texts: pa.Table, prompt: str | None) -> _LookedUp:
        whole, both = self._cut(texts)
        normalised, counts = (self._read_in_pairs if self._respells else self._read_apart)(whole, both)
        counts["answer_words"] = np.maximum(counts["fillers"], counts["answer_words"])
        plain = both.replaced(self._words.split(oddities.plain_words, self._tokens))
        of_prompt = self._tokens.number(pa.array(oddities.plain_words(prompt or ""), pa.string()))
        return _LookedUp(texts, counts, self._tokens.words, normalised, plain, of_prompt)

    def _read_in_pairs(self, texts: pa.Array, both: Sequences) -> tuple[Sequences, dict[str, np.ndarray]]:
        both = self._reader.without_tags(texts, both)
        alone = self._reader.split(both)
        said, heard = alone.halves()
        counts = {
            "fillers": self._count_fillers(texts, both),
            "answer_words": heard.lengths,
            "unspaced": self._reader.unspaced(said),
        }
        return self._reader.respelled(texts, both, alone), counts

    def _read_apart(self, texts: pa.Array, both: Sequences) -> tuple[Sequences, dict[str, np.ndarray]]:
        answers = both.halves()[1]
        return self._normalised(both, self._normaliser), {
            "fillers": self._count_fillers(texts, both),
            "answer_words": answers.sums(self._words.measured(_count_words)[answers.values]),
            "unspaced": self._unspaced(texts, both),
        }

    def _unspaced(self, texts: pa.Array, both: Sequences) -> np.ndarray:
        references = both.halves()[0]
        unspaced = references.sums(self._words.measured(count_unspaced)[references.values])
        return 2 * unspaced > np.asarray(pc.utf8_length(texts[: len(texts) // 2]))

    def _count_fillers(self, texts: pa.Array, both: Sequences) -> np.ndarray:
        if not self._fillers.are_single_words:
            return np.fromiter(map(self._fillers.count_fillers, texts[len(texts) // 2 :].to_pylist()), int)
        answers = both.halves()[1]
        return answers.sums(self._words.measured(self._fillers.count_fillers)[answers.values])

    def _normalised(self, texts: Sequences, normaliser: Normaliser) -> Sequences:
        split, reach_of = normaliser
        if reach_of is None:
            return texts.replaced(self._words.split(split, self._tokens))
        # A phrase is a word that stands alone, a run of words that may belong together, or a whole text.
        reach = self._words.measured(reach_of)[texts.values]
        whole = (texts.sums(reach == Reach.TEXT) > 0) | (texts.sums(reach == Reach.RUN) > _LONGEST_PHRASE)
        joins = (reach == Reach.RUN) | np.repeat(whole, texts.lengths)
        starts = np.append(~(joins & np.roll(joins, 1)), True)
        starts[texts.bounds] = True
        phrases = Sequences(texts.values, np.flatnonzero(starts))
        # Most phrases are one word, and each distinct one of those is looked up once.
        first, longer = texts.values[phrases.bounds[:-1]], np.flatnonzero(phrases.lengths > 1)
        alone = np.bincount(first[phrases.lengths == 1], minlength=len(self._words.words)) > 0
        distinct = [self._words.words.filter(alone), phrases.take(longer).joined(self._words.words)]
        found = self._phrases.number(pa.concat_arrays(distinct))
        numbers = found[(np.cumsum(alone) - 1)[first]]
        numbers[longer] = found[len(distinct[0]) :]
        of_texts = Sequences(numbers, np.searchsorted(phrases.bounds, texts.bounds))
        return of_texts.replaced(self._phrases.split(split, self._tokens))


def _measure(metric: Metric, normalised: Sequences, tokens: pa.Array, unspaced: np.ndarray) -> Counts:
    said, heard = normalised.halves()
    if metric == CER:
        return METRICS[metric](_character_edits(said, heard, tokens, unspaced))
    counts = {"words": said.lengths, "cells": np.ones_like(said.lengths)}
    if OF_WORD_ERRORS.get(metric.name, KINDS) == KINDS:
        counts["errors"] = wer.distances(said, heard)
    else:
        counts |= wer.edits(said, heard).counts()
    return METRICS[metric](counts | {"unusable": is_unusable(counts).astype(int)})


def _character_edits(
    said: Sequences, heard: Sequences, tokens: pa.Array, unspaced: np.ndarray
) -> dict[str, np.ndarray]:
    between = pc.if_else(pa.array(unspaced), "", " ")
    return wer.character_edits(said.joined(tokens, between), heard.joined(tokens, between))


def _compare(chunk: _LookedUp, prompt: str | None) -> dict[str, Any]:
    said, heard = chunk.normalised.halves()
    edits = wer.edits(said, heard)
    counts: dict[str, Any] = {
        **chunk.counts,
        **edits.counts(),
        **_character_edits(said, heard, chunk.tokens, chunk.counts["unspaced"]),
        "words": said.lengths,
        "longest_addition": edits.longest_addition(said, chunk.tokens),
        "edits": edits.written(chunk.tokens),
        "scored_reference": said.joined(chunk.tokens),
    }

    texts, (said, heard) = chunk.texts, chunk.plain.halves()
    suspect = oddities.may_be_odd(texts["answer"], texts["status"], said.lengths, heard, chunk.of_prompt)
    counts["oddities"] = np.zeros(len(texts), dtype=np.int32)
    for row, found in zip(np.flatnonzero(suspect), texts.filter(suspect).to_pylist(), strict=True):
        odd = oddities.flags(found["answer"], found["reference"], prompt, found["status"])
        counts["oddities"][row] = sum(1 << oddities.ODDITIES.index(name) for name in odd)
    return counts


def _count_words(text: str) -> int:
    return len(text.split())


def _chunks(texts: pa.Table) -> Iterator[pa.Table]:
    sizes = sum(np.asarray(pc.binary_length(texts[name])) for name in ("reference", "answer"))
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _CHUNK_BYTES)) + 1
    return (texts.slice(start, end - start) for start, end in pairwise([0, *cuts.tolist(), len(texts)]))
