"""Bounds, well above real use, past which a study is refused before memory is spent on it."""

import os

from pydantic import Field

from avgrid.errors import InputError
from avgrid.settings import Settings

# A study file cannot set the bounds under which it is read, so these come from the environment.
_OF_STUDY_FILES = {"AVGRID_MAX_STUDY_BYTES": 1 << 20, "AVGRID_MAX_STUDY_DEPTH": 32}


class Limits(Settings):
    cells: int = Field(100_000_000, ge=1)
    """In all stages together."""
    clip_s: float = Field(3600, gt=0)
    """The longest recording, or part of one, in seconds."""
    pixels: int = Field(120_000_000, ge=1, le=175_000_000)  # Pillow opens nothing larger
    """In one photograph or video frame."""

    def check_cells(self, cells: int) -> None:
        if cells > self.cells:
            raise InputError(
                f"the study has {cells:,} cells, and the limit is {self.cells:,}. "
                "Make it smaller, or raise `limits.cells`."
            )


def study_file_limit(variable: str) -> int:
    given = os.environ.get(variable, "").strip() or str(_OF_STUDY_FILES[variable])
    if not given.isdecimal():
        raise InputError(f"{variable} is '{given}'. Set it to a whole number.")
    return int(given)
