"""The metrics of transcripts."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.analysis.results import Results
from avgrid.analysis.scores import UNSCORED, Counts, Metric
from avgrid.report.parts import Section
from avgrid.report.scorer import Context, Scored, Scorer
from avgrid.report.sections.headlines import metric_table
from avgrid.runs import parquet
from avgrid.runs.folder import StageRecord
from avgrid.runs.parquet import column
from avgrid.tasks.embeddings import Embedder
from avgrid.tasks.replies import said
from avgrid.tasks.transcribe import normalisers, oddities
from avgrid.tasks.transcribe.counting import TranscriptCounter

FIELD = "transcript"
_RUNAWAY_WORDS, _RUNAWAY_CHARACTERS = 100, 550  # a loop that goes on until a token limit, or most of the way
WER = Metric("wer", "word error rate", can_run_away=True, runaway_length=_RUNAWAY_WORDS)
WER_PER_PERSON = replace(WER, name="wer_per_person", title="word error rate per person", per_person=True)
CER = replace(WER, name="cer", title="character error rate", runaway_length=_RUNAWAY_CHARACTERS)
CAPPED_WER = Metric("capped_wer", "capped word error rate", bounds=(0, 1))
WORD_ACCURACY = Metric(
    "word_accuracy",
    "word accuracy",
    higher_is_better=True,
    bounds=(-math.inf, 1),
    runaway_length=_RUNAWAY_WORDS,
)
SIMILARITY = Metric(
    "semantic_similarity", "semantic similarity", percent=False, higher_is_better=True, bounds=(-1, 1)
)
# Each metric's total and weight.
_RATES = {
    WER: ("errors", "words"),
    WER_PER_PERSON: ("errors", "words"),
    Metric("substitution_rate", "substitution rate"): ("substitutions", "words"),
    Metric("deletion_rate", "deletion rate"): ("deletions", "words"),
    replace(WER, name="insertion_rate", title="insertion rate"): ("insertions", "words"),
    CER: ("character_errors", "characters"),
    Metric("filler_rate", "filler rate", bounds=(0, 1), proportion=True): ("fillers", "answer_words"),
}
ODD_RATES = {
    name: Metric(f"{name}_rate", f"{name.replace('_', ' ')} rate", bounds=(0, 1), proportion=True)
    for name in oddities.ODDITIES
}
_COUNTS = {
    "errors": "Word errors. Like every count, null if the cell is not scored.",
    "words": "Words in the reference.",
    "substitutions": "Words heard as others.",
    "deletions": "Words left out.",
    "insertions": "Words added.",
    "character_errors": "Edits to characters, after the normaliser.",
    "characters": "Characters in the reference. Spaces count, except in scripts that use none.",
    "fillers": "Fillers in the answer, also under a normaliser that drops them.",
    "answer_words": "Words in the answer: as `words` counts them; under other normalisers, by spaces.",
}
# The column `oddities`, for each set of them as bits.
_ODD_NAMES = pa.array(
    [
        " ".join(sorted(name for bit, name in enumerate(oddities.ODDITIES) if bits >> bit & 1)) or None
        for bits in range(1 << len(oddities.ODDITIES))
    ]
)


class TranscriptScorer(Scorer):
    columns = (
        *(column(name, pa.int32(), meaning) for name, meaning in _COUNTS.items()),
        column("transcript", pa.string(), "The words that were scored, where they are not the whole answer."),
        column("oddities", pa.string(), f"Any of {', '.join(oddities.ODDITIES)}, separated by spaces."),
        column("semantic_similarity", pa.float64(), "Cosine of the two texts' embeddings, if asked for."),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._counter = TranscriptCounter(context.analysis.normaliser, context.analysis.fillers)
        self._embed = Embedder() if context.analysis.wants(SIMILARITY.name) else None
        self._unspaced: set[int] = set()  # the references' hashes, since there may be millions
        self._wordless = False

    @classmethod
    def takes(cls, stage: StageRecord, study: Mapping[str, Any]) -> bool:
        return stage.task == "transcribe"

    def score(self, stage: StageRecord, cells: pa.Table) -> Iterator[Scored]:
        yield self.measure(FIELD, cells["reference"], cells["answer"], cells["status"], stage.prompt)

    def measure(
        self, field: str, references: pa.Array, answers: pa.Array, statuses: pa.Array, prompt: str | None
    ) -> Scored:
        """The work is done once for each distinct reference, answer and status."""
        distinct, which = _distinct({"reference": references, "answer": answers, "status": statuses})
        words = said.transcripts(distinct["answer"], distinct["reference"])
        if marked := words.null_count < len(words):
            distinct = distinct.set_column(1, "answer", pc.coalesce(words, distinct["answer"]))
        unscored = np.asarray(pc.is_in(distinct["status"], pa.array(UNSCORED)))
        # A cell without a score keeps its reference's length, which says how much is missing.
        found = {
            name: part if name in ("words", "characters") else np.where(unscored, 0, part)
            for name, part in self._counter.count(distinct, prompt).items()
        }
        self._wordless |= bool((found["words"][~unscored] == 0).any())
        self._unspaced.update(map(hash, distinct["reference"].filter(found["unspaced"] > 0).to_pylist()))
        counts = {name: found[name].astype(np.int32)[which] for name in _COUNTS}
        ones, odd = np.ones(len(which), dtype=np.int8), found["oddities"][which]
        metrics = {
            metric: Counts(counts[total], counts[weight]) for metric, (total, weight) in _RATES.items()
        }
        metrics[CAPPED_WER] = Counts(np.minimum(counts["errors"], counts["words"]), counts["words"])
        metrics[WORD_ACCURACY] = Counts(counts["words"] - counts["errors"], counts["words"])
        columns = {name: pa.array(values, mask=unscored[which]) for name, values in counts.items()}
        columns["oddities"] = _ODD_NAMES.take(odd)
        if marked:
            columns["transcript"] = words.take(which)
            columns["status"] = with_empty(statuses, pc.equal(columns["transcript"], ""))
        if self._embed:
            similarity = _similarity(self._embed, parquet.to_rows(distinct, ["reference", "answer"]))[which]
            metrics[SIMILARITY] = Counts(similarity, ones)
            columns[SIMILARITY.name] = pa.array(similarity, mask=unscored[which])
        for bit, metric in enumerate(ODD_RATES.values()):
            metrics[metric] = Counts((odd >> bit & 1).astype(np.int8), ones)
        return Scored(field, metrics, columns, sentence=_fingerprints(distinct["reference"])[which])

    def sections(self, results: Results) -> Iterable[Section]:
        warnings = []
        if self._unspaced and self.context.analysis.normaliser not in normalisers.BY_CHARACTER:
            warnings.append(
                f"{len(self._unspaced):,} of the references are in a script without spaces, where a "
                "phrase counts as one word. Choose the normaliser `words`, which counts characters."
            )
        if self._wordless:
            warnings.append(
                "Some references hold no words, so all that was heard in them counts as insertions."
            )
        kinds = [*_RATES, CAPPED_WER, WORD_ACCURACY, *[SIMILARITY] * bool(self._embed)]
        brief = bool(self.context.analysis.metrics) and "face" not in results.labels.tables
        tables = [metric_table(results, "metrics", "Every measure of the transcripts", kinds, brief)]
        names = {metric.name for metric in ODD_RATES.values()}
        text = (
            "No answer was flagged as a refusal, a sound description, an echo of the prompt or runaway text."
        )
        if any(line["value"] for line in results.report.overall if line["metric"] in names):
            tables.append(
                metric_table(results, "oddities", "Odd answers (% of cells)", [*ODD_RATES.values()])
            )
            text = "Odd answers are flagged by English phrases and by length. They are scored like any other."
        return [Section("Transcripts", [text], tables=tables, warnings=warnings)]


def _fingerprints(references: pa.ChunkedArray) -> np.ndarray:
    """Equal for equal texts, in every batch."""
    coded = references.combine_chunks().dictionary_encode()
    texts = coded.dictionary.cast(pa.binary()).to_pylist()
    return np.fromiter(map(zlib.crc32, texts), np.uint32, len(texts))[np.asarray(coded.indices)]


def with_empty(statuses: pa.Array, blank: pa.Array) -> pa.Array:
    """An answer of nothing but reasoning or special tokens is empty."""
    return pc.if_else(pc.and_(pc.equal(statuses, "ok"), blank.fill_null(False)), "empty", statuses)


def _distinct(columns: Mapping[str, pa.Array]) -> tuple[pa.Table, np.ndarray]:
    """The distinct rows of some columns of text, with null as "", and each row's place among them."""
    filled = pa.table({name: part.cast(pa.string()).fill_null("") for name, part in columns.items()})
    code = np.zeros(len(filled), dtype=np.int64)
    for part in filled.columns:
        coded = part.combine_chunks().dictionary_encode()
        code = code * len(coded.dictionary) + np.asarray(coded.indices)
    _, first, which = np.unique(code, return_index=True, return_inverse=True)
    return filled.take(first), which


def _similarity(embed: Embedder, rows: list[tuple[str, ...]]) -> np.ndarray:
    places = {
        text: place for place, text in enumerate(dict.fromkeys(text for row in rows for text in row[:2]))
    }
    vectors = embed(list(places))
    meant, heard = (vectors[[places[row[side]] for row in rows]] for side in (0, 1))
    return np.asarray(np.clip((meant * heard).sum(axis=1, dtype=float), -1, 1))
