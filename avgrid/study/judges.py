"""The `judges` section of a study file."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from avgrid.models.base import Model
from avgrid.models.registry import AnyModel
from avgrid.settings import Name, Settings
from avgrid.tasks import judging
from avgrid.tasks.judging import METHODS, Method

Names = Annotated[list[Name], Field(min_length=1)]


class Judge(Settings):
    model: AnyModel
    """The settings of any model that reads text."""
    methods: list[Method] = Field(list(METHODS), min_length=1)
    """Each is a stage, `<judge>.<method>`."""
    rubric: dict[Name, Name] = Field(judging.RUBRIC, min_length=1)
    """Each quality and what it means. More of it counts as higher."""
    compare: Name | Names | None = None
    """The attribute whose groups meet in pairwise and best-worst trials. By default the analysis's first."""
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
            raise ValueError("a judge is one model, not a cascade.")
        if model.prompt is not None:
            raise ValueError("a judge's prompt is made from its `rubric`. Remove `prompt`.")
        return model

    @field_validator("rubric")
    @classmethod
    def _names_differ(cls, rubric: dict[str, str]) -> dict[str, str]:
        names = ["", judging.REASONING, *map(judging.plain, rubric)]
        if len(set(names)) < len(names):
            raise ValueError(
                f"the qualities need names that differ in their letters, other than '{judging.REASONING}'."
            )
        return rubric
