"""The keys of `type: gemini` in a study file."""

from typing import Literal

from pydantic import Field

from avgrid.models.services.token_service import TokenService
from avgrid.settings import Name, Settings


class Vertex(Settings):
    project: Name
    location: str = Field("global", pattern=r"^[a-z0-9-]+$")


class GeminiSettings(TokenService):
    type: Literal["gemini"] = "gemini"
    vertex: Vertex | None = None
    """Use Vertex AI, with each node's application default credentials unless `api_key_env` is given."""
    max_tokens: int = Field(8192, ge=1)
    """Of a reply, thinking included."""
    fps: float | None = Field(None, gt=0, le=24)
    """Frames a second that the service takes from a video. Its default is one."""
    media_resolution: Literal["low", "medium", "high"] | None = None
    media_processing: Literal["static", "agentic", "auto"] | None = None
    thinking_level: Literal["minimal", "low", "medium", "high"] | None = None
    thinking_budget: int | None = Field(None, ge=-1)
    """The control that models before Gemini 3 have."""
    max_inline_mb: float = Field(95, ge=0)
    """Media larger than this, in base64, go through the Files API. The service takes 100 MB in a call."""
    batch: bool = False
    """Use the Batch API: half the price, and answers within about a day."""
    batch_size: int | None = Field(None, ge=1)
    """Cells in a batch job. By default 2,000."""
    batch_jobs: int = Field(16, ge=1, le=100)
    """Batch jobs on the service at once."""
    batch_tokens: int = Field(3_000_000, ge=1)
    """Input tokens that batch jobs may have enqueued at once. The default is the lowest tier's."""
    poll_s: float = Field(30, gt=0)
    """Between looks at the batch jobs."""
