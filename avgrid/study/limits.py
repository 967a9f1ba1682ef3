"""Bounds, well above real use, past which a study is refused before memory is spent on it."""

from pydantic import Field

from avgrid.errors import InputError
from avgrid.settings import Settings


class Limits(Settings):
    cells: int = Field(100_000_000, ge=1)

    def check_cells(self, cells: int) -> None:
        if cells > self.cells:
            raise InputError(f"the study has {cells:,} cells. Make it smaller, or raise `limits.cells`.")
