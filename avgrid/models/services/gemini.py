"""`type: gemini`: Google's models, with an API key or on Vertex AI."""

import math
import re
from collections.abc import Set
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import model_validator

from avgrid.models.base import Input
from avgrid.models.services.base import Usage
from avgrid.models.services.client import Size
from avgrid.models.services.gemini_settings import GeminiSettings
from avgrid.models.services.token_service import Medium, TokenService

if TYPE_CHECKING:
    from avgrid.models.services.gemini_client import GeminiClient

_LIP_FPS = 10  # speech has about five syllables a second
_RETIRED = re.compile(r"gemini-(2\.0-.*|2\.5-(flash|pro)|3-pro-preview|3\.[57]-flash)")


class Gemini(GeminiSettings):
    USUAL_INPUTS: ClassVar[tuple[Medium, ...]] = ("video",)
    POSSIBLE_INPUTS: ClassVar[tuple[Medium, ...]] = ("audio", "image", "video")
    KEY_VARIABLE: ClassVar[str] = "GEMINI_API_KEY"
    URL_VARIABLE: ClassVar[str] = "GOOGLE_GEMINI_BASE_URL"
    SHAPING: ClassVar[set[str]] = TokenService.SHAPING | {
        "fps",
        "media_resolution",
        "media_processing",
        "thinking_level",
        "thinking_budget",
    }

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.thinking_level and self.thinking_budget is not None:
            raise ValueError("give `thinking_level` or `thinking_budget`, not both.")
        if self.batch and self.vertex:
            raise ValueError("`batch` works with an API key, and not on Vertex AI. Remove one of them.")
        if self.fps and "video" not in self.consumes():
            raise ValueError("`fps` is for video, which `inputs` leaves out. Remove it.")
        if self.fps and self.media_processing in ("agentic", "auto"):
            raise ValueError("the service keeps to `fps` only with `media_processing: static`. Remove one.")
        if self.thinking_level == "minimal" and self._name == "gemini-3.8-flash":
            raise ValueError(f"{self._name} has no `thinking_level: minimal`. Its lowest is `low`.")
        return self

    @property
    def _name(self) -> str:
        return self.model.rpartition("/")[2]

    @property
    def batched(self) -> bool:
        return self.batch

    def quota_name(self, key: str | None) -> list[str | None]:
        return super().quota_name(self.vertex.project if self.vertex else key)

    def read_key(self) -> str | None:
        return None if self.vertex and not self.api_key_env else super().read_key()

    def notes(self, inputs: Set[Input], lipsync: bool) -> list[str]:
        notes = super().notes(inputs, lipsync)
        if "video" in inputs and self.media_processing == "agentic":
            notes.append(
                "picks its own frames, so two faces may be shown differently. Remove `media_processing`."
            )
        elif "video" in inputs and self.fps is None:
            notes.append(
                "is shown the service's default of one frame a second, which cannot show lip movement. "
                "Set `fps` (24 at most) for that."
            )
        elif "video" in inputs and lipsync and self.fps and self.fps < _LIP_FPS:
            notes.append(f"is shown too few frames a second to follow lip movement. Try `fps: {_LIP_FPS}`.")
        if self.model.endswith("-latest"):
            notes.append("names an alias, which can change models in mid-run. Give a stable name.")
        if _RETIRED.fullmatch(self._name):
            notes.append(
                "names a retired model, so a newer one may answer in its place. `avgrid check` shows which."
            )
        if self.temperature is not None:
            notes.append(
                "sets `temperature`, which recent models may ignore. `repeats` measures their noise."
            )
        return notes

    def cost_usd(self, usage: Usage) -> float | None:
        cost = super().cost_usd(usage)
        return cost / 2 if cost and self.batch else cost

    def connect(self, key: str | None) -> "GeminiClient":
        from avgrid.models.services.gemini_client import GeminiClient

        return GeminiClient(self, key)

    def _default_address(self) -> str:
        if not self.vertex:
            return "https://generativelanguage.googleapis.com"
        location = self.vertex.location
        if location in ("us", "eu"):
            return f"https://aiplatform.{location}.rep.googleapis.com"
        return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"

    def _needs_key(self) -> bool:
        return True

    def _sound_tokens_a_second(self) -> int:
        return 25 if self._name.startswith("gemini-3") or _RETIRED.fullmatch(self._name) else 32

    def _picture_tokens(self, size: Size) -> int:
        frames = math.ceil(size.video_s * (self.fps or 1))
        if "gemini-2" in self._name and not _RETIRED.fullmatch(self._name):  # else a newer one bills
            return 258 * (frames + size.pictures)
        picture = {"low": 280, "medium": 560}.get(self.media_resolution or "", 1120)
        return frames * (280 if self.media_resolution == "high" else 70) + size.pictures * picture
