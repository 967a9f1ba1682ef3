"""Whisper on vLLM, decoded as transformers decodes it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from avgrid.models.base import Answer, Request
from avgrid.models.vllm.engine import Call, Engine
from avgrid.stimuli.media.audio import RATE_HZ

_NEVER = -100.0  # the lowest bias that vLLM takes


class Transcriber:
    def __init__(
        self, engine: Engine, generation: Mapping[str, Any], language: str | None, max_tokens: int
    ) -> None:
        self.engine, self._generation, self._language = engine, generation, language
        self._start = generation["decoder_start_token_id"]
        tokens = generation.get("lang_to_id") or {}
        self._languages = {name.strip("<|>"): token for name, token in tokens.items()}
        self._sampling = {
            "max_tokens": max_tokens,
            # vLLM ignores Whisper's lists of tokens to suppress, and would write "[music]" and the like.
            "logit_bias": dict.fromkeys(generation.get("suppress_tokens") or (), _NEVER),
            "min_tokens": int(generation["eos_token_id"] in (generation.get("begin_suppress_tokens") or ())),
        }

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        detects = self._languages and not self._language
        detected: Sequence[str | None] = self._detect(requests) if detects else [None] * len(requests)
        calls = [
            _call(request, self._prompt(language or self._language), self._sampling)
            for request, language in zip(requests, detected, strict=True)
        ]
        return [
            dataclasses.replace(reply.answer, language=language)
            for reply, language in zip(self.engine.generate(calls), detected, strict=True)
        ]

    def _prompt(self, language: str | None) -> list[int]:
        task = []  # an English-only model takes neither a language nor a task
        if language in self._languages:
            task = [self._languages[language], self._generation["task_to_id"]["transcribe"]]
        return [self._start, *task, self._generation["no_timestamps_token_id"]]

    def _detect(self, requests: Sequence[Request]) -> list[str]:
        """A pass of its own: left to write its whole prompt, Whisper may choose to translate."""
        codes = {token: code for code, token in self._languages.items()}
        detection = {"max_tokens": 1, "allowed_token_ids": list(codes)}
        replies = self.engine.generate([_call(request, [self._start], detection) for request in requests])
        for reply in replies:
            if reply.answer.error:
                raise RuntimeError(reply.answer.error)
        return [codes[reply.tokens[0]] for reply in replies]


def _call(request: Request, tokens: list[int], sampling: dict[str, Any]) -> Call:
    sound = {"prompt": "", "multi_modal_data": {"audio": (np.array(request.audio), RATE_HZ)}}
    prompt = {"encoder_prompt": sound, "decoder_prompt": {"prompt_token_ids": tokens}}
    return Call(prompt, sampling | {"temperature": 0})
