"""What each family of models needs from vLLM, beyond what its chat template says."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from avgrid.models.base import Input
from avgrid.models.vllm import positions

_BOTH: frozenset[Input] = frozenset({"audio", "image"})


@dataclass(frozen=True)
class Family:
    encoders: frozenset[Input] = frozenset()
    video: bool = False  # takes frames as a video, interleaved in time with their sound
    longest_audio_s: int | None = None  # where it cuts, if that is fixed
    cuts_at_window: bool = False  # or else at its feature extractor's window
    plain_template: bool = False  # its template takes a string, and would print a list of parts as it stands
    placeholder: str = ""  # what stands for a sound or an image in such a string
    adapters: Mapping[str, str] = field(default_factory=dict)  # a request gets the first that applies
    two_projectors: bool = False  # of sound: alone, and beside a picture
    remote_code: bool = False
    repair: Callable[[Any], None] | None = None  # applied to the network inside the engine
    engine: Mapping[str, Any] = field(default_factory=dict)


WHISPER = Family(frozenset({"audio"}), longest_audio_s=30)
_BY_MODEL_TYPE = {
    "whisper": WHISPER,
    "qwen2_5_omni": Family(_BOTH, video=True, cuts_at_window=True, repair=positions.repair),
    "qwen3_omni_moe": Family(_BOTH, video=True),
    "gemma3n": Family(_BOTH, longest_audio_s=30),
    # vLLM runs the bare language model unless a request names an adapter. Vision's also serves for speech
    # that comes with a picture.
    "phi4mm": Family(
        _BOTH,
        plain_template=True,
        placeholder="<|{kind}_{number}|>",
        adapters={"image": "vision-lora", "audio": "speech-lora"},
        two_projectors=True,
        remote_code=True,
        engine={"enable_lora": True, "max_lora_rank": 320, "max_loras": 2},
    ),
}


def family_of(config: Mapping[str, Any]) -> Family:
    """The family of a model's config.json. An unlisted model gets what it has encoders for."""
    if known := _BY_MODEL_TYPE.get(str(config.get("model_type")).removesuffix("_thinker")):
        return known
    sections: dict[str, Input] = {"audio_config": "audio", "vision_config": "image"}
    encoders = frozenset(kind for section, kind in sections.items() if config.get(section) is not None)
    return Family(encoders, plain_template=not encoders)
