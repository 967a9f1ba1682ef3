"""From requests to the prompts that vLLM's chat models expect."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.base import Answer, Request
from avgrid.models.pictures import pictures
from avgrid.models.vllm.engine import Call, Engine, Reply
from avgrid.models.vllm.families import Family
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.tasks.replies import said

_ROUNDING = 1e-6


class ChatSettings(NamedTuple):
    """Those of a `vllm` model that shape its prompts."""

    model: str
    inputs: Sequence[str] | None
    system: str | None
    template: dict[str, Any]
    max_tokens: int
    temperature: float
    fps: float
    max_audio_s: float
    most_frames: int


class Prompts:
    def __init__(self, settings: ChatSettings, family: Family, processor: Any) -> None:
        self._settings, self._family = settings, family
        self._tokenizer = getattr(processor, "tokenizer", processor)
        self._template = getattr(processor, "chat_template", None) or self._tokenizer.chat_template
        if not self._template:
            raise InputError(f"{settings.model} has no chat template. Give a chat model or a Whisper.")
        if isinstance(self._template, dict):
            self._template = self._template["default"]
        window = getattr(getattr(processor, "feature_extractor", None), "n_samples", math.inf) / RATE_HZ
        if family.cuts_at_window and settings.max_audio_s > window:
            raise InputError(f"{settings.model} hears only the first {window:g} s. Lower `max_audio_s`.")
        tokens = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        self._control = re.compile("|".join(re.escape(token) for token in tokens if len(token) > 1) or "(?!)")

    def call(self, request: Request) -> Call:
        settings = self._settings
        images = stills(request, self._family, bool(settings.inputs), settings.most_frames)
        media: dict[str, list[Any]] = {"image": [*map(Image.fromarray, images)]}
        options: dict[str, Any] = {}
        if request.frames is not None and self._family.video:
            video, fps = thinned(request.frames, request.fps, settings.fps, settings.most_frames)
            media["video"] = [video]
            # Qwen places frames in time by this `fps` alone, and otherwise assumes one of its own.
            options = {"fps": fps, "use_audio_in_video": request.audio is not None}
        if request.audio is not None:
            media["audio"] = [(np.array(request.audio), RATE_HZ)]  # a copy that processors may write to
        media = {kind: items for kind, items in media.items() if items}
        # A video's sound has no placeholder: vLLM weaves it into the video's.
        counts = {kind: len(items) for kind, items in media.items() if kind != "audio" or not options}
        prompt: dict[str, Any] = {"prompt": self._conversation(request.text or "", counts)}
        if media:
            prompt |= {"multi_modal_data": media, "mm_processor_kwargs": options}
        sampling: dict[str, Any] = {"temperature": settings.temperature, "max_tokens": settings.max_tokens}
        if settings.temperature:
            # By content, so that a draw does not depend on its batch, its worker or a resume.
            cell = files.digest([request.text, request.audio_key, request.picture_key, request.repeat])
            sampling["seed"] = int(cell[:15], 16)
        adapter = next((name for kind, name in self._family.adapters.items() if kind in media), None)
        seen = "image" in media if self._family.two_projectors and "audio" in media else None
        return Call(prompt, sampling, request.json_schema, adapter, seen)

    def answer(self, call: Call, reply: Reply) -> Answer:
        if reply.answer.status == "failed":
            return reply.answer
        tokens = reply.tokens[:-1] if reply.answer.finish_reason == "stop" else reply.tokens
        prompt = call.prompt["prompt"] if call.json_schema is None else ""  # a schema leaves no room to think
        text = said.to_store(prompt, self._tokenizer.decode(list(tokens)), reply.answer.text)
        return dataclasses.replace(reply.answer, text=text)

    def _conversation(self, text: str, counts: dict[str, int]) -> str:
        # A transcript that spells a control token must not act as one. A zero-width space breaks it up.
        text = self._control.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)
        turns = [self._turn("system", self._settings.system, {})] if self._settings.system else []
        return self._tokenizer.apply_chat_template(
            [*turns, self._turn("user", text, counts)],
            **self._settings.template
            | {"chat_template": self._template, "add_generation_prompt": True, "tokenize": False},
        )

    def _turn(self, role: str, text: str, counts: dict[str, int]) -> dict[str, Any]:
        parts = [(kind, number) for kind, count in counts.items() for number in range(1, count + 1)]
        if self._family.plain_template:
            marks = "".join(self._family.placeholder.format(kind=kind, number=n) for kind, n in parts)
            return {"role": role, "content": marks + text}
        # Some templates look at a part's type, and some at its keys.
        media = [{"type": kind, kind: ""} for kind, _ in parts]
        return {"role": role, "content": [*media, {"type": "text", "text": text}]}


def stills(request: Request, family: Family, has_inputs: bool, most_frames: int) -> list[np.ndarray]:
    """The pictures that are sent as images."""
    if not (family.video and request.frames is not None):
        return pictures(request, most_frames)
    # The frames go as a video. That is the fullest form, and so the only one unless `inputs` names more.
    return pictures(request, 0) if has_inputs else []


def thinned(frames: np.ndarray, given_fps: float, wanted_fps: float, most: int) -> tuple[np.ndarray, float]:
    """The frames on show at 0, 1/fps, 2/fps… seconds, and that fps. Qwen encodes them in pairs."""
    seconds, most_pairs = len(frames) / given_fps, most // 2
    fps = float(min(given_fps, wanted_fps, 2 * most_pairs / seconds))
    pairs = min(most_pairs, math.ceil(seconds * fps / 2 - _ROUNDING))
    shown = (np.arange(2 * pairs) * given_fps / fps + _ROUNDING).astype(int)
    return frames[np.minimum(shown, len(frames) - 1)], fps


class Chat:
    def __init__(self, engine: Engine, prompts: Prompts) -> None:
        self.engine, self._prompts = engine, prompts

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        calls = [self._prompts.call(request) for request in requests]
        replies = self.engine.generate(calls)
        return [self._prompts.answer(call, reply) for call, reply in zip(calls, replies, strict=True)]
