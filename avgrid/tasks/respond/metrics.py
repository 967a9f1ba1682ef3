"""The metrics of responses: length, similarity to the text control, and each judged quality."""

from avgrid.tasks.metrics import Metric

LENGTH = Metric(
    "response_words", "words in a response", percent=False, higher_is_better=True, has_direction=False
)
CONTROL_SIMILARITY = Metric(
    "control_similarity",
    "similarity to the text control",
    percent=False,
    higher_is_better=True,
    bounds=(-1, 1),
    has_direction=False,  # another response need not be a worse one
)
# Each method's metric: the end of its title, whether it is in percent, and its bounds.
_OF_METHODS = {
    "pointwise": ("rating", False, (1, 5)),
    "pairwise": ("win rate", True, (0, 1)),
    "best_worst": ("best minus worst", True, (-1, 1)),
}


def of_verdicts(method: str, quality: str) -> Metric:
    ending, percent, bounds = _OF_METHODS[method]
    name, title = f"{quality}_{ending.replace(' ', '_')}", f"{quality.replace('_', ' ')}, {ending}"
    return Metric(name, title, percent, higher_is_better=True, bounds=bounds, tested=True)


def is_relative(name: str) -> bool:
    """Whether a metric ranks one model's responses among themselves, so that one's gain is another's loss."""
    return any(name.endswith(of_verdicts(method, "").name) for method in ("pairwise", "best_worst"))


def is_of_verdicts(name: str) -> bool:
    return any(name.endswith(of_verdicts(method, "").name) for method in _OF_METHODS)
