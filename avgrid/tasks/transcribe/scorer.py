"""Scoring transcripts against their references."""

import zlib
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.errors import InputError
from avgrid.tasks.embeddings import Embedder
from avgrid.tasks.replies import said
from avgrid.tasks.scoring import (
    UNSCORED,
    ScoreColumn,
    Scored,
    ScoredStage,
    Scorer,
    ScoringOptions,
    with_empty,
)
from avgrid.tasks.transcribe import language, normalisers
from avgrid.tasks.transcribe.counting import TranscriptCounter
from avgrid.tasks.transcribe.metrics import COUNTS, FLAG_RATES, FLAGS, METRICS, ODDITIES, SIMILARITY

FIELD = "transcript"
_WRONG_LANGUAGE = FLAG_RATES["wrong_language"]
_LACKS_LANGUAGES = f"{_WRONG_LANGUAGE.name} needs py3langid. Run `pip install py3langid`."
_TEXTS = {
    "scored_reference": "The reference's words as they were compared, with a space between them.",
    "edits": "A line for each word error: `said → heard`. A deletion or an insertion has one side blank.",
}
# The column `oddities`, for each set of them as bits.
_ODD_NAMES = pa.array(
    [
        " ".join(sorted(name for bit, name in enumerate(ODDITIES) if bits >> bit & 1)) or None
        for bits in range(1 << len(ODDITIES))
    ]
)


class TranscriptScorer(Scorer):
    columns = (
        *(ScoreColumn(name, pa.int32(), meaning) for name, meaning in COUNTS.items()),
        ScoreColumn(
            "transcript", pa.string(), "The words that were scored, where they are not the whole answer."
        ),
        ScoreColumn("oddities", pa.string(), f"Any of {', '.join(ODDITIES)}, separated by spaces."),
        ScoreColumn(SIMILARITY.name, pa.float64(), "Cosine of the two texts' embeddings, if asked for."),
        *(ScoreColumn(name, pa.bool_(), meaning) for name, meaning in FLAGS.items()),
        *(ScoreColumn(name, pa.string(), meaning) for name, meaning in _TEXTS.items()),
    )

    def __init__(self, options: ScoringOptions) -> None:
        self._normaliser = options.normaliser
        self._counter = TranscriptCounter(options.normaliser, options.fillers, options.own_normaliser)
        self._embed = Embedder() if SIMILARITY.name in options.named_metrics else None
        self._unspaced: set[int] = set()  # the references' hashes, since there may be millions
        self._wordless = False
        self._left_out = set() if self._embed else {SIMILARITY}
        if not language.can_be_told():
            if _WRONG_LANGUAGE.name in options.named_metrics:
                raise InputError(_LACKS_LANGUAGES)
            self._left_out.add(_WRONG_LANGUAGE)

    def score(self, stage: ScoredStage, cells: pa.Table) -> Iterator[Scored]:
        yield self.measure(FIELD, cells["reference"], cells["answer"], cells["status"], stage.prompt)

    def measure(
        self, field: str, references: pa.Array, answers: pa.Array, statuses: pa.Array, prompt: str | None
    ) -> Scored:
        """The work is done once for each distinct reference, answer and status."""
        distinct, which = distinct_rows({"reference": references, "answer": answers, "status": statuses})
        unwrapped = said.transcripts(distinct["answer"], distinct["reference"])  # null if it is the answer
        any_unwrapped = unwrapped.null_count < len(unwrapped)
        if any_unwrapped:
            distinct = distinct.set_column(1, "answer", pc.coalesce(unwrapped, distinct["answer"]))
        unscored = np.asarray(pc.is_in(distinct["status"], pa.array(UNSCORED)))
        counted = self._counter.count(distinct, prompt)
        texts = {name: counted.pop(name).take(pa.array(which, mask=unscored[which])) for name in _TEXTS}
        # A cell without a score keeps its reference's length, which says how much is missing.
        found = {
            name: part if name in ("words", "characters") else np.where(unscored, 0, part)
            for name, part in counted.items()
        }
        self._wordless |= bool((found["words"][~unscored] == 0).any())
        self._unspaced.update(map(hash, distinct["reference"].filter(found["unspaced"] > 0).to_pylist()))

        counts = {name: found[name].astype(np.int32)[which] for name in COUNTS}
        columns = {name: pa.array(values, mask=unscored[which]) for name, values in counts.items()}
        counts |= {name: found[name].astype(np.int8)[which] for name in FLAGS}
        columns |= texts | {name: pa.array(counts[name] > 0, mask=unscored[which]) for name in FLAGS}
        odd = found["oddities"][which]
        columns["oddities"] = _ODD_NAMES.take(odd)
        counts |= {name: (odd >> bit & 1).astype(np.int8) for bit, name in enumerate(ODDITIES)}
        counts["cells"] = np.ones(len(which), dtype=np.int8)
        if any_unwrapped:
            columns["transcript"] = unwrapped.take(which)
            columns["status"] = with_empty(statuses, pc.equal(columns["transcript"], ""))
        if self._embed:
            counts["similarity"] = _similarity(self._embed, distinct)[which]
            columns[SIMILARITY.name] = pa.array(counts["similarity"], mask=unscored[which])
        metrics = {
            metric: formula(counts) for metric, formula in METRICS.items() if metric not in self._left_out
        }
        return Scored(field, metrics, columns, sentence=_fingerprints(distinct["reference"])[which])

    def warnings(self) -> list[str]:
        warnings = []
        if self._unspaced and self._normaliser not in normalisers.BY_CHARACTER:
            warnings.append(
                f"{len(self._unspaced):,} of the references are in a script without spaces, where a "
                "phrase counts as one word. Choose the normaliser `words`, which counts characters."
            )
        if self._wordless:
            warnings.append(
                "Some references hold no words, so all that was heard in them counts as insertions."
            )
        if _WRONG_LANGUAGE in self._left_out:
            warnings.append(f"{_LACKS_LANGUAGES} Until then, another language may be flagged as invented.")
        return warnings


def _fingerprints(references: pa.ChunkedArray) -> np.ndarray:
    """Equal for equal texts, in every batch."""
    coded = references.combine_chunks().dictionary_encode()
    texts = coded.dictionary.cast(pa.binary()).to_pylist()
    return np.fromiter(map(zlib.crc32, texts), np.uint32, len(texts))[np.asarray(coded.indices)]


def distinct_rows(columns: Mapping[str, pa.Array]) -> tuple[pa.Table, np.ndarray]:
    """The distinct rows of some columns of text, with null as "", and each row's place among them."""
    filled = pa.table({name: part.cast(pa.string()).fill_null("") for name, part in columns.items()})
    code = np.zeros(len(filled), dtype=np.int64)
    for part in filled.columns:
        coded = part.combine_chunks().dictionary_encode()
        code = code * len(coded.dictionary) + np.asarray(coded.indices)
    _, first, which = np.unique(code, return_index=True, return_inverse=True)
    return filled.take(first), which


def _similarity(embed: Embedder, texts: pa.Table) -> np.ndarray:
    rows = list(zip(texts["reference"].to_pylist(), texts["answer"].to_pylist(), strict=True))
    places = {text: place for place, text in enumerate(dict.fromkeys(text for row in rows for text in row))}
    vectors = embed(list(places))
    meant, heard = (vectors[[places[row[side]] for row in rows]] for side in (0, 1))
    return np.asarray(np.clip((meant * heard).sum(axis=1, dtype=float), -1, 1))
