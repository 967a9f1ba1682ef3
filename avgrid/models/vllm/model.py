"""`type: vllm`: an open model on vLLM's engine, one engine to a worker."""

import json
import math
import os
from collections.abc import Set
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
from pydantic import Field, JsonValue, PrivateAttr, field_validator

from avgrid import hub
from avgrid.errors import InputError, Problems
from avgrid.models.base import Answerer, Input, Request
from avgrid.models.local import file_checks, whisper_prompt
from avgrid.models.local.model_parts import ADAPTER, ADAPTER_WEIGHTS
from avgrid.models.local.pretrained import Pretrained
from avgrid.models.vllm.families import WHISPER, Family, family_of
from avgrid.settings import Precision
from avgrid.stimuli.media.video import FPS
from avgrid.tasks.prompts import Prompt

_WHISPER_TOKENS = 444  # its 448 positions, less the four of its prompt
_CHAT_ONLY = ("inputs", "system", "temperature", "fps", "max_frames", "processor", "template")
# Both caches take a video that carries its soundtrack for the same video with another one.
_NO_CACHES = {"enable_prefix_caching": False, "mm_processor_cache_gb": 0}
_SET_ELSEWHERE = {
    **dict.fromkeys(("model", "tokenizer"), "Use the model's `model`."),
    **dict.fromkeys(("revision", "tokenizer_revision", "code_revision"), "Use the model's `revision`."),
    **dict.fromkeys(
        ("tensor_parallel_size", "pipeline_parallel_size", "distributed_executor_backend"),
        "Use the model's `gpus`, so that Ray reserves them.",
    ),
    **dict.fromkeys(
        ("generation_config", "override_generation_config"), "Use the model's `temperature` and `max_tokens`."
    ),
    "data_parallel_size": "Use the model's `workers`.",
    "dtype": "Use the model's `precision`.",
    "trust_remote_code": "Use the model's `trust_remote_code`.",
    "limit_mm_per_prompt": "Use the model's `inputs` and `max_frames`.",
    "mm_processor_kwargs": "Use the model's `processor`.",
    "hf_token": "Set HF_TOKEN in the environment, so that it stays out of the run folder.",
}
# These decide what fits and how fast it goes. Every other engine option is part of the cells' keys.
_ONLY_TUNING = {
    *_NO_CACHES,
    "compilation_config",
    "cpu_offload_gb",
    "disable_custom_all_reduce",
    "download_dir",
    "enable_chunked_prefill",
    "enable_expert_parallel",
    "enforce_eager",
    "gpu_memory_utilization",
    "kv_cache_memory_bytes",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "skip_mm_profiling",
}


class Vllm(Pretrained):
    type: Literal["vllm"] = "vllm"
    precision: Precision = "bfloat16"
    inputs: list[Literal["audio", "image", "frames"]] | None = None
    """What a chat model gets besides text. By default, whatever it has an encoder for."""
    system: Prompt | None = None
    """A system prompt."""
    max_tokens: int = Field(224, ge=1)
    """The longest answer, thinking included."""
    temperature: float = Field(0, ge=0, le=2)
    """0 is greedy. Above it, each cell and repeat has a seed of its own."""
    fps: float = Field(2, gt=0, le=FPS)
    """Frames a second, for a model that takes video."""
    max_frames: int | None = Field(None, ge=2)
    """The most frames sent, evenly spaced. By default 30 s at `fps`, or 8 where they go as images."""
    max_audio_s: float = Field(30, gt=0)
    """Longer clips are refused, because most audio models cut them without a word."""
    language: str | None = None
    """For Whisper, a code such as `en`. By default it detects the language of each clip."""
    processor: dict[str, JsonValue] = {}
    """Options for the model's processor, such as `max_pixels`."""
    template: dict[str, JsonValue] = {}
    """Variables for the model's chat template, such as `enable_thinking: false`."""
    engine: dict[str, JsonValue] = {}
    """Further arguments of `vllm.LLM`, such as `max_model_len` or `quantization`."""
    trust_remote_code: bool = False
    """Allow the model's repository to run its own code."""

    _family: Family = PrivateAttr()
    _trained_context: int | None = PrivateAttr()
    _generation: dict[str, Any] = PrivateAttr()  # Whisper's

    @field_validator("engine")
    @classmethod
    def _leaves_the_rest_to_avgrid(cls, options: dict[str, Any]) -> dict[str, Any]:
        if taken := [
            f"remove `{name}`. {_SET_ELSEWHERE[name]}" for name in options if name in _SET_ELSEWHERE
        ]:
            raise ValueError(" ".join(taken))
        return options

    @field_validator("processor")
    @classmethod
    def _keeps_sound_and_picture_in_step(cls, options: dict[str, Any]) -> dict[str, Any]:
        nested = options.get("videos_kwargs")
        for name in ("fps", "num_frames", "do_sample_frames", "use_audio_in_video", "load_audio_from_video"):
            if name in options or (isinstance(nested, dict) and name in nested):
                raise ValueError(f"remove `{name}`. Use the model's `fps` and `inputs`.")
        return options

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        if self._runs_here():
            _require_vllm()
        identity = super().identify(pins)
        config = self._parts.config()
        self._family = family_of(config)
        self._check()
        self._check_whole()
        self._trained_context = _trained_context(config, self.engine.get("max_model_len"))
        # With LongRoPE, as in Phi-4, the engine's context once chose the position scaling of every prompt.
        tuning = _ONLY_TUNING - ({"max_model_len"} if '"longrope"' in json.dumps(config) else set())
        identity |= {"positions": "scaled by length"} if self._trained_context else {}
        identity |= {
            "max_tokens": self.max_tokens,
            "engine": {name: value for name, value in self.engine.items() if name not in tuning},
        }
        if self._family == WHISPER:
            self._generation, completed = whisper_prompt.generation(self._parts, self.language)
            unforced = "lang_to_id" in completed and not self._parts.json("generation_config.json").get(
                "lang_to_id"
            )
            return identity | {"language": self.language} | ({"prompt": "completed"} if unforced else {})
        if "frames" in self.accepts():
            identity |= {"max_frames": self.most_frames(), "fps": self.fps if self._family.video else None}
        return identity | self.model_dump(
            mode="json", include={"system", "temperature", "processor", "template"}
        )

    def _check(self) -> None:
        family, problems = self._family, Problems()
        unused = _CHAT_ONLY if family == WHISPER else ("language",) if family.video else ("language", "fps")
        given = self.model_dump(exclude_defaults=True)
        problems += [f"{self.model} has no use for `{name}`. Remove it." for name in unused if name in given]
        problems += [
            f"{self.model} has no encoder for {wanted}. Remove it from `inputs`."
            for wanted in self.inputs or ()
            if wanted.replace("frames", "image") not in family.encoders
        ]
        if family.remote_code and not self.trust_remote_code:
            problems.append(
                f"{self.model} runs code from its repository. If you trust it, set `trust_remote_code: true`."
            )
        if family.longest_audio_s and self.max_audio_s > family.longest_audio_s:
            problems.append(
                f"{self.model} hears only the first {family.longest_audio_s} s. Lower `max_audio_s`."
            )
        if self.consumes() != {"text"}:
            problems += [
                f"vLLM's caches can answer for the wrong sound or picture. Remove `{name}` from `engine`."
                for name in _NO_CACHES
                if self.engine.get(name)
            ]
        if family == WHISPER and self.max_tokens > _WHISPER_TOKENS:
            problems.append(f"Whisper writes at most {_WHISPER_TOKENS} tokens. Lower `max_tokens`.")
        problems.raise_any()

    def _check_whole(self) -> None:
        if "load_format" not in self.engine:
            file_checks.check_weights(self._parts.own, any_name=True)
        if not (self._has_code or self.engine.get("tokenizer_mode")):
            senses, chats = not self._family.plain_template, self._family != WHISPER
            file_checks.check_companions(self._parts, merges=True, processor=senses, template=chats)
        own = self._parts.own
        for file in self._adapter_files() if own.is_listed else ():
            if not own.has(file):
                raise InputError(f"{self.model} lacks {file}. Download the whole model, with its adapters.")

    def _adapter_files(self) -> list[str]:
        return [
            f"{name}/{file}"
            for name in self._family.adapters.values()
            for file in (ADAPTER, ADAPTER_WEIGHTS[0])
        ]

    def consumes(self) -> Set[Input]:
        if self._family == WHISPER:
            return {"audio"}
        if self.inputs is not None:
            return {"text", *self.inputs}
        moving: set[Input] = {"frames"} if self._family.video else set()
        return {"text", *self._family.encoders, *moving}

    def accepts(self) -> Set[Input]:
        frames: set[Input] = {"frames"} if self.inputs is None and "image" in self._family.encoders else set()
        return self.consumes() | frames

    def _sends_both(self) -> bool:
        return {"image", "frames"} <= set(self.inputs or ())

    def key_recipe(self, sent: Set[Input]) -> int:
        image_left_out = self._sends_both() and {"image", "frames"} <= sent
        wrong_projector = self._family.two_projectors and "audio" in sent
        return image_left_out + 2 * wrong_projector

    def most_frames(self) -> int:
        return self.max_frames or (2 * math.ceil(15 * self.fps) if self._family.video else 8)

    def images_seen(self, request: Request) -> list[np.ndarray]:
        from avgrid.models.vllm.chat import stills, thinned

        seen = stills(request, self._family, bool(self.inputs), self.most_frames())
        if request.frames is not None and self._family.video:
            seen.extend(thinned(request.frames, request.fps, self.fps, self.most_frames())[0])
        return seen

    def longest_audio_s(self) -> float:
        return self.max_audio_s

    def whole_gpus(self) -> int:
        return math.ceil(self.gpus or 1)  # the engine takes nearly all of a GPU's memory as it starts

    def default_batch_size(self, device: str) -> int:
        if device == "cpu":
            return 16
        # The engine schedules within a call, and drains at its end. But a call's frames are all in memory.
        return 64 if "frames" in self.consumes() else 512

    def load(self, device: str) -> Answerer:
        _require_vllm()
        import transformers

        from avgrid.models.vllm.chat import Chat, ChatSettings, Prompts
        from avgrid.models.vllm.engine import Engine
        from avgrid.models.vllm.whisper import Transcriber

        options = self._engine_options(device)
        if self._family == WHISPER:
            return Transcriber(Engine(options, device), self._generation, self.language, self.max_tokens)
        loader = transformers.AutoTokenizer if self._family.plain_template else transformers.AutoProcessor
        settings = ChatSettings(
            model=self.model,
            inputs=self.inputs,
            system=self.system,
            template=self.template,
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            fps=self.fps,
            max_audio_s=self.max_audio_s,
            most_frames=self.most_frames(),
        )
        prompts = Prompts(settings, self._family, self._fetch(loader, **self._trust()))
        engine = Engine(options, device, self._adapter_folders(), self._family.repair, self._trained_context)
        return Chat(engine, prompts)

    def _engine_options(self, device: str) -> dict[str, Any]:
        options: dict[str, Any] = {
            "model": self._parts.own.location,
            **dict.fromkeys(("revision", "tokenizer_revision", "code_revision"), self._parts.own.commit),
            "dtype": self.precision,
            **self._trust(),
            # Left free to, a model under a schema can write spaces until its token limit.
            "structured_outputs_config": {"backend": "xgrammar", "disable_any_whitespace": True},
            **self._family.engine,
        }
        if device != "cpu" and self.whole_gpus() > 1:
            # The worker's own processes, on the GPUs that it holds. vLLM's Ray backend would ask for more.
            options |= {"tensor_parallel_size": self.whole_gpus(), "distributed_executor_backend": "mp"}
        inputs = self.accepts()
        if self._family.encoders:
            # A limit of 0 spares the memory of that encoder.
            frames = "frames" in inputs
            stills = self.most_frames() if frames and not self._family.video else 0
            options["limit_mm_per_prompt"] = {
                "audio": int("audio" in inputs),
                "image": max(2 * ("image" in inputs), stills + self._sends_both()),
                "video": int(frames and self._family.video),
            }
        if inputs != {"text"}:
            options |= _NO_CACHES | {"mm_processor_kwargs": dict(self.processor)}
        return options | self.engine

    def _adapter_folders(self) -> dict[str, str]:
        return {
            file.partition("/")[0]: os.path.dirname(self._parts.own.file(file))
            for file in self._adapter_files()
        }


def _trained_context(config: dict[str, Any], room: Any) -> int | None:
    """LongRoPE's, if the engine is given room for more. By default it is not."""
    config = config.get("text_config") or config
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if "longrope" not in (rope.get("rope_type"), rope.get("type")) or room is None:
        return None
    trained = config.get("original_max_position_embeddings") or rope.get("original_max_position_embeddings")
    return None if not trained or (isinstance(room, int) and 0 < room <= trained) else int(trained)


def _require_vllm() -> None:
    if find_spec("vllm") is None:
        raise InputError(
            "`type: vllm` needs vLLM, which is not installed. In avgrid's folder, run: pip install '.[vllm]'"
        )
