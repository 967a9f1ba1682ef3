"""A recogniser that writes token by token: an encoder with a decoder, or a language model that hears."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from avgrid.models.base import Answer, Request
from avgrid.models.local.recognisers.request import TranscriptionRequest, seeded
from avgrid.stimuli.media.audio import RATE_HZ

# Enough for fast speech that is spelled letter by letter, and for the times and speakers around it.
_TOKENS_A_SECOND, _SPARE_TOKENS = 25, 96
_POSITIONS = ("max_target_positions", "max_text_positions", "max_position_embeddings")


class Generative:
    def __init__(self, net: Any, request: TranscriptionRequest, max_tokens: int | None) -> None:
        self._net, self._request, self._max_tokens = net, request, max_tokens
        settings = net.generation_config
        # A saved limit is often 20 or 200 tokens, and a forced end would hide that it was reached.
        settings.max_length = settings.max_new_tokens = settings.forced_eos_token_id = None
        ends = settings.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])
        self._dtype = getattr(net, "codec_model", net).dtype  # Kyutai keeps its codec in float32
        self._positions = _decoder_positions(net.config)

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        # One at a time: many encoders take padding for signal, so neighbours would change a result.
        return [self._transcribe(request.audio) for request in requests]

    def _transcribe(self, sound: np.ndarray | None) -> Answer:
        assert sound is not None
        net, limit = self._net, self._max_tokens
        limit = limit or math.ceil(_TOKENS_A_SECOND * len(sound) / RATE_HZ) + _SPARE_TOKENS
        with torch.no_grad(), seeded(net.device):
            inputs = self._request.inputs(sound)
            chunks, stop = inputs.pop("audio_chunk_index", None), _Limit(limit, self._positions)
            output = net.generate(
                **inputs.to(net.device, self._dtype),
                **self._request.generation,
                do_sample=False,
                num_beams=1,
                num_return_sequences=1,
                max_new_tokens=limit,
                stopping_criteria=transformers.StoppingCriteriaList([stop]),
            )
        rows = getattr(output, "sequences", output).tolist()
        replies = [row[stop.prompt_tokens :] for row in rows]
        # A streaming model writes no last token: it stops with the sound.
        cut = stop.reached and not all(self._ends.intersection(reply) for reply in replies)
        # A decoder's prompt is of special tokens, from which a processor may read the language.
        text = self._request.transcript(rows if net.config.is_encoder_decoder else replies, chunks)
        language = self._request.detected_language(replies[0])
        return Answer(text, "truncated" if cut else "ok", language=language)


class _Limit(transformers.StoppingCriteria):
    """Also finds the prompt's length, since `generate` may add to the one that it was given."""

    def __init__(self, tokens: int, positions: float) -> None:
        self._tokens, self._positions = tokens, positions
        self.prompt_tokens = self._written = 0
        self.reached = False

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        self._written += 1
        self.prompt_tokens = input_ids.shape[1] - self._written
        self.reached = self._written >= self._tokens or input_ids.shape[1] >= self._positions
        return torch.full((len(input_ids),), self.reached, device=input_ids.device)


def _decoder_positions(config: Any) -> float:
    """A decoder with a table of positions would fail beyond its end."""
    if not config.is_encoder_decoder:
        return math.inf
    decoder = getattr(config, "decoder", None) or getattr(config, "decoder_config", None) or config
    return next((size for name in _POSITIONS if (size := getattr(decoder, name, None))), math.inf)
