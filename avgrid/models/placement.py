"""Where and how a model runs. None of it is in the cells' keys."""

from pydantic import Field

from avgrid.settings import Settings


class Placement(Settings):
    batch_size: int | None = Field(None, ge=1)
    """Cells per call. By default 16 on a CPU and 64 on a GPU."""
    workers: int | None = Field(None, ge=1)
    """Copies of the model. By default they fill the GPUs; without a GPU there is one."""
