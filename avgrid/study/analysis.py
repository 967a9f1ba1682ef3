"""The `analysis` section of a study file. None of it is in the cells' keys."""

from collections.abc import Collection
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from avgrid.errors import suggestion
from avgrid.hub import NameOrFolder
from avgrid.settings import NAME_OR_SETTINGS, Name, Settings
from avgrid.study.functions import OwnFunction, OwnMetric, OwnNormaliser
from avgrid.tasks.registry import METRIC_NAMES, check_metric_name
from avgrid.tasks.scoring import OWN_NORMALISER

Normaliser = Literal["words", "paper", "english", "multilingual", "ascii"]
DEFAULT_NORMALISER: Normaliser = "words"


def _name_of(metric: str | OwnMetric) -> str:
    return metric if isinstance(metric, str) else metric.name


def _is_a_name(given: Any) -> bool:
    return isinstance(given, str) and ":" not in given and not given.endswith(".py")


def _parse_normaliser(given: Any, info: ValidationInfo) -> Normaliser | OwnNormaliser:
    if _is_a_name(given):
        return TypeAdapter[Normaliser](Normaliser).validate_python(given)
    return OwnNormaliser.parse(given, info)


def _parse_metric(given: Any, info: ValidationInfo) -> str | OwnMetric:
    """Names are checked here, so that a slip is caught before the run and not after it."""
    if _is_a_name(given):
        own = [each.name for each in (info.data or {}).get("metrics", ()) if isinstance(each, OwnMetric)]
        return given if given in own else check_metric_name(given)
    if (metric := OwnMetric.parse(given, info)).name in METRIC_NAMES:
        raise ValueError(
            f"avgrid has a metric '{metric.name}'. Write {{function: …, name: my_{metric.name}}}."
        )
    return metric


_FunctionInFile = Annotated[str, Field(pattern=r"\.py:\w+$")]
_AnyNormaliser = Annotated[
    Normaliser | OwnNormaliser,
    PlainValidator(_parse_normaliser, json_schema_input_type=Normaliser | _FunctionInFile | dict[str, Any]),
    NAME_OR_SETTINGS,
]
_AnyMetric = Annotated[
    str | OwnMetric,
    PlainValidator(_parse_metric, json_schema_input_type=str | dict[str, Any]),
    NAME_OR_SETTINGS,
    Field(examples=METRIC_NAMES),
]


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


class Rescore(Settings):
    """Of a model's alternatives, less their fillers, the one that it and a language model like best."""

    type: Literal["rescore"]
    model: Name
    language_model: NameOrFolder
    """A causal language model: a name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    """Its branch, tag or commit. A run folder keeps to the commit that it first saw."""
    weight: float = Field(0.1, ge=0)
    """Of the language model's score, beside the recogniser's. With 0 this is the filler filter."""


class Analysis(Settings):
    compare: list[Name | Annotated[list[Name], Field(min_length=1)]] = []
    """Attributes whose groups are compared. A list within the list is an intersection."""
    within: list[Name] = []
    """Attributes whose values each get a row of their own."""
    control_for: list[Name] = []
    """Attributes that each gap is also given net of. `NAME:label` and `NAME:number` say how to take one."""
    search: list[Name] = []
    """Attributes whose combinations, up to three deep, are searched for subgroups that are served worse."""
    bins: dict[Name, Annotated[list[float], Field(min_length=1)]] = {}
    """Where to cut a numeric attribute into groups. A value at a cut goes to the group above it."""
    alpha: float = Field(0.05, ge=0.0001, le=0.5)
    min_units: int = Field(5, ge=2)
    """Smaller groups are described but not tested."""
    useful_gap: float | None = Field(None, gt=0)
    """The least gap that matters, in the primary metric's points. By default a twentieth of its scale."""
    metrics: list[_AnyMetric] = []
    """Further metrics to test, as exploratory. `semantic_similarity` is computed only if named."""
    primary_metric: _AnyMetric | None = None
    """The metric on which findings rest. By default the task's own: `wer` for transcripts."""
    normaliser: _AnyNormaliser = DEFAULT_NORMALISER
    """How transcripts become words before they are compared. A run folder keeps the default it began with."""
    fillers: list[Name] = Field(["uh", "um"], min_length=1)
    remedies: dict[Name, Annotated[FillerFilter | Fallback | Rescore, Field(discriminator="type")]] = {}
    """Changes to a model's stored transcripts, each reported as one more model."""

    @field_validator("control_for", "search", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [name.strip() for name in given.split(",")] if isinstance(given, str) else given or []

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

    def grouping(self) -> list[str]:
        """The attributes whose values make groups or rows."""
        return [*(name for names in self.comparisons() for name in names), *self.within]

    @model_validator(mode="after")
    def _own_metrics_differ(self) -> Self:
        names = [metric.name for metric in self.own_metrics()]
        for name in (name for name in names if names.count(name) > 1):
            raise ValueError(f"two metrics are named '{name}'. Give one another `name`.")
        return self

    def named_metrics(self) -> list[str]:
        return [_name_of(each) for each in (self.primary_metric, *self.metrics) if each]

    def primary_name(self) -> str | None:
        return _name_of(self.primary_metric) if self.primary_metric else None

    def own_metrics(self) -> list[OwnMetric]:
        own = [each for each in self.metrics if isinstance(each, OwnMetric)]
        first = self.primary_metric
        if not isinstance(first, OwnMetric):
            return own
        # A file that is named twice is loaded twice.
        twins = [
            each for each in own if each == first or (":" in first.function and vars(each) == vars(first))
        ]
        return own if twins else [first, *own]

    def own_functions(self) -> list[OwnFunction]:
        return [each for each in (self.normaliser, *self.own_metrics()) if not isinstance(each, str)]

    def normaliser_name(self) -> str:
        return self.normaliser if isinstance(self.normaliser, str) else OWN_NORMALISER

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
