"""A transducer, such as Parakeet's TDT and RNN-T, decoded greedily."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from avgrid.models.base import Answer, Request
from avgrid.models.local.recognisers.request import TranscriptionRequest

# Every layer of these encoders masks the padding, so a clip's neighbours change nothing but the rounding.
_MASKING = ("parakeet_encoder",)
# Of a batch: the most frames of 10 ms, padding included, and the largest share that is padding.
_LIMITS = {"cpu": (6_000, 0.08), "cuda": (200_000, 0.5)}


class Transducer:
    def __init__(self, net: Any, request: TranscriptionRequest) -> None:
        self._net, self._request = net, request
        settings = net.generation_config
        settings.max_length = settings.max_new_tokens = None  # the limit then follows the clip's length
        ends = settings.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])
        # With fewer bits, the rounding would change words.
        self._batches = net.encoder.config.model_type in _MASKING and net.dtype == torch.float32
        self._frames: list[int] = []  # that the encoder has made of each clip in hand
        net.encoder.register_forward_hook(self._count_frames)

    def _count_frames(self, encoder: Any, inputs: Any, output: Any) -> None:
        self._frames = output.attention_mask.sum(dim=-1).tolist()

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        clips = [self._request.inputs(request.audio) for request in requests if request.audio is not None]
        answers: dict[int, Answer] = {}
        with torch.no_grad():
            for places in self._alike([clip["input_features"].shape[1] for clip in clips]):
                answers.update(zip(places, self._transcribe([clips[n] for n in places]), strict=True))
        return [answers[place] for place in range(len(requests))]

    def _alike(self, lengths: list[int]) -> Iterator[list[int]]:
        """The places of clips that are near in length, the longest first."""
        most, padding = _LIMITS[self._net.device.type] if self._batches else (0, 0)
        group: list[int] = []
        for place in sorted(range(len(lengths)), key=lambda place: -lengths[place]):
            if group:
                padded = lengths[group[0]] * (len(group) + 1)
                if padded > most or sum(lengths[n] for n in (*group, place)) < (1 - padding) * padded:
                    yield group
                    group = []
            group.append(place)
        if group:
            yield group

    def _transcribe(self, clips: list[Any]) -> list[Answer]:
        inputs = clips[0]
        if len(clips) > 1:
            inputs = type(inputs)(
                {name: pad_sequence([clip[name][0] for clip in clips], batch_first=True) for name in inputs}
            )
        net = self._net
        output = net.generate(**inputs.to(net.device, net.dtype), do_sample=False, num_beams=1)
        answers = []
        rows = zip(clips, self._frames, output.sequences.tolist(), output.durations.tolist(), strict=True)
        for clip, frames, tokens, durations in rows:
            # A row goes on until the whole batch has ended.
            steps = enumerate(zip(tokens, accumulate(durations), strict=True))
            end = next(
                (n + 1 for n, (token, at) in steps if n and (at >= frames or token in self._ends)), None
            )
            if len(clips) > 1 and (end is None or end > net.config.max_symbols_per_step * frames):
                answers += self._transcribe([clip])  # it is stuck, and its limit must be its own
            else:
                said = [token for token in tokens[1:end] if token != net.config.blank_token_id]
                answers.append(Answer(self._request.transcript([said]), "ok" if end else "truncated"))
        return answers
