"""The `analysis` section of a study file. None of it is in the cells' keys."""

from collections.abc import Collection
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from avgrid.errors import suggestion
from avgrid.settings import Name, Settings
from avgrid.tasks.registry import METRIC_NAMES, check_metric_name

Normaliser = Literal["words", "paper", "english", "multilingual", "ascii"]
DEFAULT_NORMALISER: Normaliser = "words"
# Known here, so that a slip is caught before the run and not after it.
MetricName = Annotated[str, AfterValidator(check_metric_name), Field(examples=METRIC_NAMES)]


class FillerFilter(Settings):
    """A model's transcripts with the fillers taken out."""

    type: Literal["filler_filter"]
    model: Name


class Fallback(Settings):
    """A model's transcripts, or a second model's where the first is dense with fillers."""

    type: Literal["fallback"]
    model: Name
    to: Name
    filler_rate: float = Field(5, ge=0, lt=100)
    """The second model's transcript is taken where more than this percentage of words are fillers."""


class Analysis(Settings):
    compare: list[Name | Annotated[list[Name], Field(min_length=1)]] = []
    """Attributes whose groups are compared. A list within the list is an intersection."""
    within: list[Name] = []
    """Attributes whose values each get a row of their own."""
    bins: dict[Name, Annotated[list[float], Field(min_length=1)]] = {}
    """Where to cut a numeric attribute into groups. A value at a cut goes to the group above it."""
    alpha: float = Field(0.05, ge=0.0001, le=0.5)
    min_units: int = Field(5, ge=2)
    """Smaller groups are described but not tested."""
    useful_gap: float | None = Field(None, gt=0)
    """The least gap that matters, in the primary metric's points. By default a twentieth of its scale."""
    primary_metric: MetricName | None = None
    """The metric on which findings rest. By default the task's own: `wer` for transcripts."""
    metrics: list[MetricName] = []
    """Further metrics to test, as exploratory. `semantic_similarity` is computed only if named."""
    normaliser: Normaliser = DEFAULT_NORMALISER
    """How transcripts become words before they are compared. A run folder keeps the default it began with."""
    fillers: list[Name] = Field(["uh", "um"], min_length=1)
    remedies: dict[Name, Annotated[FillerFilter | Fallback, Field(discriminator="type")]] = {}
    """Changes to a model's stored transcripts, each reported as one more model."""

    @field_validator("bins")
    @classmethod
    def _cuts_rise(cls, bins: dict[str, list[float]]) -> dict[str, list[float]]:
        for name, cuts in bins.items():
            if any(low >= high for low, high in pairwise(cuts)):
                raise ValueError(f"the cuts of '{name}' must rise. Sort them, and give each once.")
        return bins

    def comparisons(self) -> list[tuple[str, ...]]:
        return list(
            dict.fromkeys((entry,) if isinstance(entry, str) else tuple(entry) for entry in self.compare)
        )

    def named_metrics(self) -> list[str]:
        return [self.primary_metric, *self.metrics] if self.primary_metric else self.metrics

    def wants(self, metric: str) -> bool:
        return metric in self.named_metrics()

    def check_remedies(self, models: Collection[str]) -> None:
        """For a validator of the whole study."""
        for name, remedy in self.remedies.items():
            if name in models:
                raise ValueError(f"analysis.remedies.{name} has the name of a model. Rename one.")
            for model in (remedy.model, remedy.to) if isinstance(remedy, Fallback) else (remedy.model,):
                if model not in models:
                    raise ValueError(
                        f"analysis.remedies.{name}: no model is named '{model}'. {suggestion(model, models)}"
                    )
