"""The metrics of transcripts, each made from the counts of a cell."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from avgrid.tasks.metrics import Counts, Metric, share

# A cell's counts, which are also columns of cells.parquet.
COUNTS = {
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
ODDITIES = ("refusal", "partial_refusal", "sound_description", "prompt_echo", "runaway")
# Also columns of cells.parquet.
FLAGS = {
    "unusable": "Whether the cell's word error rate is over 50%.",
    "invented": "Whether the transcript holds text that nothing in the reference accounts for.",
    "wrong_language": "Whether it is in another script or language than the reference.",
}
KINDS = ("substitution", "deletion", "insertion")
# A formula is given COUNTS, a 0 or 1 for each of ODDITIES and FLAGS, `cells` (all 1), and `similarity` if it
# is wanted.
Formula = Callable[[Mapping[str, np.ndarray]], Counts]
_RUNAWAY_WORDS, _RUNAWAY_CHARACTERS = 100, 550  # a loop that goes on until a token limit, or most of the way


def _ratio(total: str, weight: str) -> Formula:
    return lambda counts: Counts(counts[total], counts[weight])


def is_unusable(counts: Mapping[str, np.ndarray]) -> np.ndarray:
    return 2 * counts["errors"] > counts["words"]


WER = Metric("wer", "word error rate", can_run_away=True, runaway_length=_RUNAWAY_WORDS)
WER_PER_PERSON = replace(WER, name="wer_per_person", title="word error rate per person", per_person=True)
CER = replace(WER, name="cer", title="character error rate", runaway_length=_RUNAWAY_CHARACTERS)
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
ODD_RATES = {name: share(f"{name}_rate", f"{name.replace('_', ' ')} rate") for name in ODDITIES}
FLAG_RATES = {
    "unusable": share("unusable_rate", "share of unusable transcripts"),
    "invented": share("invented_rate", "share of transcripts with invented text"),
    "wrong_language": share("wrong_language_rate", "share of transcripts in the wrong language"),
}
# The metrics that add up over word errors, with the kinds that each counts.
OF_WORD_ERRORS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("wer", "wer_per_person", "capped_wer", "word_accuracy"), KINDS),
    **{f"{kind}_rate": (kind,) for kind in KINDS},
}

METRICS: dict[Metric, Formula] = {
    WER: _ratio("errors", "words"),
    WER_PER_PERSON: _ratio("errors", "words"),
    Metric("substitution_rate", "substitution rate"): _ratio("substitutions", "words"),
    Metric("deletion_rate", "deletion rate"): _ratio("deletions", "words"),
    replace(WER, name="insertion_rate", title="insertion rate"): _ratio("insertions", "words"),
    CER: _ratio("character_errors", "characters"),
    share("filler_rate", "filler rate"): _ratio("fillers", "answer_words"),
    Metric("capped_wer", "capped word error rate", bounds=(0, 1)): lambda counts: Counts(
        np.minimum(counts["errors"], counts["words"]), counts["words"]
    ),
    WORD_ACCURACY: lambda counts: Counts(counts["words"] - counts["errors"], counts["words"]),
    SIMILARITY: _ratio("similarity", "cells"),
    **{metric: _ratio(name, "cells") for name, metric in (ODD_RATES | FLAG_RATES).items()},
}
