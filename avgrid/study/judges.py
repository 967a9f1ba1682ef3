"""The `judges` section of a study file."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from avgrid.errors import suggestion
from avgrid.models.base import Model
from avgrid.models.registry import AnyModel
from avgrid.settings import Name, Settings
from avgrid.tasks.metrics import Metric
from avgrid.tasks.replies.find_json import plain_key
from avgrid.tasks.respond import judging
from avgrid.tasks.respond.judging import METHODS, Method
from avgrid.tasks.respond.metrics import of_verdicts
from avgrid.tasks.respond.verdicts import REASONING

Names = Annotated[list[Name], Field(min_length=1)]


class Judge(Settings):
    model: AnyModel
    """The settings of any model that reads text."""
    methods: list[Method] = Field(list(METHODS), min_length=1)
    """Each is a stage, `<judge>.<method>`."""
    rubric: dict[Name, Name] = Field(judging.RUBRIC, min_length=1)
    """Each quality and what it means. More of it counts as higher."""
    primary: Name | None = None
    """The quality on which findings rest. By default the rubric's first. Changing it calls nothing."""
    compare: Name | Names | None = None
    """The entry of `analysis.compare` whose groups meet in trials. By default the first."""
    matched: list[Name] | None = None
    """Attributes that a trial's responses share. By default the analysis's others, gender and hesitation."""
    only: dict[Name, Name | Names] = {}
    """Judge only the responses whose attributes have these values."""
    constrained: bool = False
    """Force verdicts into their JSON schema, for a model that can."""

    @field_validator("model")
    @classmethod
    def _is_plain(cls, model: Any) -> Any:
        if not isinstance(model, Model):
            raise ValueError(f"a judge is one model, not a {model.type}.")
        if model.prompt is not None:
            raise ValueError("a judge's prompt is made from its `rubric`. Remove `prompt`.")
        return model

    @field_validator("rubric")
    @classmethod
    def _names_differ(cls, rubric: dict[str, str]) -> dict[str, str]:
        names = ["", REASONING, *map(plain_key, rubric)]
        if len(set(names)) < len(names):
            raise ValueError(
                f"the qualities need names that differ in their letters, other than '{REASONING}'."
            )
        return rubric

    @model_validator(mode="after")
    def _primary_is_a_quality(self) -> Self:
        if self.primary and self.primary not in self.rubric:
            raise ValueError(f"the rubric has no '{self.primary}'. {suggestion(self.primary, self.rubric)}")
        return self

    def metrics(self) -> list[Metric]:
        return [of_verdicts(method, quality) for method in self.methods for quality in self.rubric]
