"""The metrics of a `classify` task's fields."""

from collections.abc import Callable
from typing import Any, NamedTuple

from avgrid.tasks.classify.fields import AnyField, BaseField, Boolean, Number, Transcript
from avgrid.tasks.metrics import Metric, share
from avgrid.tasks.transcribe import metrics as of_transcripts

NULL_RATE = share("null_rate", "null rate")
WRONG_SCRIPT = share("wrong_script_rate", "rate of transcripts in the wrong script")
ACCURACY = share("accuracy", "accuracy", higher_is_better=True)


class Rule(NamedTuple):
    """What one prediction adds to a metric's total and weight."""

    fields: type[BaseField]  # those that have the metric
    decided: Callable[[Any, Any, Any], tuple[float, float]]  # from the field, the truth and the prediction
    null: tuple[int, int] = (0, 0)  # a null is no decision, so most metrics leave it out


RULES = {
    ACCURACY: Rule(BaseField, lambda field, truth, value: (field.is_right(value, truth), 1), null=(0, 1)),
    NULL_RATE: Rule(BaseField, lambda field, truth, value: (0, 1), null=(1, 1)),
    Metric("mean_absolute_error", "mean absolute error", percent=False): Rule(
        Number, lambda field, truth, value: (abs(value - truth), 1)
    ),
    share("false_match_rate", "false match rate", tested=True): Rule(
        Boolean, lambda field, truth, value: (value and not truth, not truth)
    ),
    share("false_non_match_rate", "false non-match rate", tested=True): Rule(
        Boolean, lambda field, truth, value: (truth and not value, truth)
    ),
}
OF_TRANSCRIPTS = [*of_transcripts.METRICS, NULL_RATE, WRONG_SCRIPT]


def metrics_of(field: AnyField) -> list[Metric]:
    if isinstance(field, Transcript):
        return OF_TRANSCRIPTS
    return [metric for metric, rule in RULES.items() if isinstance(field, rule.fields)]
