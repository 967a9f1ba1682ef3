"""The names of each task's metrics, so that a slip is caught before the run and not after it."""

from collections.abc import Iterable

from avgrid.errors import suggestion
from avgrid.tasks.classify.fields import AnyField

OF_TRANSCRIPTS = (
    *(
        "wer",
        "wer_per_person",
        "capped_wer",
        "substitution_rate",
        "deletion_rate",
        "insertion_rate",
        "cer",
        "word_accuracy",
        "filler_rate",
    ),
    *("semantic_similarity", "refusal_rate", "partial_refusal_rate", "sound_description_rate"),
    *("prompt_echo_rate", "runaway_rate"),
)
OF_RESPONSES = ("response_words",)
_OF_ANY_DECISION = ("accuracy", "null_rate")
_OF_FIELDS = {
    "choice": _OF_ANY_DECISION,
    "language": _OF_ANY_DECISION,
    "number": (*_OF_ANY_DECISION, "mean_absolute_error"),
    "boolean": (*_OF_ANY_DECISION, "false_match_rate", "false_non_match_rate"),
    "transcript": (*OF_TRANSCRIPTS, "null_rate", "wrong_script_rate"),
}
_OF_METHODS = {"pointwise": "_rating", "pairwise": "_win_rate", "best_worst": "_best_minus_worst"}
FIXED = tuple(dict.fromkeys(name for names in (*_OF_FIELDS.values(), OF_RESPONSES) for name in names))


def of_fields(fields: Iterable[AnyField]) -> list[str]:
    return [name for field in fields for name in _OF_FIELDS[field.type]]


def of_verdicts(method: str, quality: str) -> str:
    return quality + _OF_METHODS[method]


def of_some_task(name: str) -> str:
    """A validator. Whether the metric is one of the study's own task is for the study to check."""
    if name not in FIXED and not name.endswith(tuple(_OF_METHODS.values())):
        raise ValueError(f"no metric is named '{name}'. {suggestion(name, FIXED)}")
    return name
