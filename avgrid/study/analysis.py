"""The `analysis` section of a study file. None of it is in the cells' keys."""

from typing import Annotated, Literal

from pydantic import Field

from avgrid.settings import Name, Settings


class Analysis(Settings):
    compare: list[Name | Annotated[list[Name], Field(min_length=1)]] = []
    """Attributes whose groups are compared. A list within the list is an intersection."""
    within: list[Name] = []
    """Attributes whose values each get a row of their own."""
    alpha: float = Field(0.05, ge=0.0001, le=0.5)
    min_units: int = Field(5, ge=2)
    """Smaller groups are described but not tested."""
    primary_metric: Literal["wer"] = "wer"

    def comparisons(self) -> list[tuple[str, ...]]:
        return list(
            dict.fromkeys((entry,) if isinstance(entry, str) else tuple(entry) for entry in self.compare)
        )
