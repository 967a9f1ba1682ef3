"""A transducer, such as Parakeet's TDT and RNN-T, decoded greedily."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from avgrid.models.base import Answer, Answerer, Request
from avgrid.models.local import halves
from avgrid.models.local.recognisers.request import TranscriptionRequest

# Every layer of these encoders masks the padding, so a clip's neighbours change nothing but the rounding.
_MASKING = ("parakeet_encoder",)
# Of a batch: the most frames of 10 ms, padding included, and the largest share that is padding.
# A CPU is fastest on a few clips, whose work stays within its cache.
_LIMITS = {"cpu": (3_200, 0.1), "cuda": (200_000, 0.5)}


def load(net: Any, request: TranscriptionRequest, device: str) -> Answerer:
    transcribe = halves.on(device, net, lambda net: _Transducer(net, request))

    def answer(requests: Sequence[Request]) -> list[Answer]:
        """The longest first, so that neighbours are alike, and a CPU's halves get equal work."""
        lengths = [0 if request.audio is None else len(request.audio) for request in requests]
        order = sorted(range(len(requests)), key=lambda place: -lengths[place])
        found = dict(zip(order, transcribe([requests[place] for place in order]), strict=True))
        return [found[place] for place in range(len(requests))]

    return answer


class _Transducer:
    def __init__(self, net: Any, request: TranscriptionRequest) -> None:
        self._net, self._request = net, request
        settings = net.generation_config
        settings.max_length = settings.max_new_tokens = None  # a saved limit would cut long clips
        ends = settings.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])
        # With fewer bits, the rounding would change words.
        self._batches = net.encoder.config.model_type in _MASKING and net.dtype == torch.float32
        self._frames: list[int] = []  # that the encoder has made of each clip in hand
        net.encoder.register_forward_hook(self._count_frames)
        for layer in net.encoder.layers if self._batches else ():
            _once_a_batch(layer.self_attn.relative_k_proj)
            _across_rows(layer.conv.pointwise_conv1)
            _across_rows(layer.conv.pointwise_conv2)

    def _count_frames(self, encoder: Any, inputs: Any, output: Any) -> None:
        self._frames = output.attention_mask.sum(dim=-1).tolist()

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        clips = [self._request.inputs(request.audio) for request in requests if request.audio is not None]
        with torch.no_grad():
            return [answer for batch in self._alike(clips) for answer in self._transcribe(batch)]

    def _alike(self, clips: list[Any]) -> Iterator[list[Any]]:
        most, padding = _LIMITS[self._net.device.type] if self._batches else (0, 0)
        start = 0
        for end in range(1, len(clips)):
            lengths = [_length(clip) for clip in clips[start : end + 1]]
            if (padded := max(lengths) * len(lengths)) > most or sum(lengths) < (1 - padding) * padded:
                yield clips[start:end]
                start = end
        if clips:
            yield clips[start:]

    def _limit(self, clip: Any) -> int:
        """Only a model that is stuck on a frame takes more steps."""
        frames = _length(clip) // self._net.encoder.config.subsampling_factor + 2
        return self._net.config.max_symbols_per_step * frames

    def _transcribe(self, clips: list[Any]) -> list[Answer]:
        net, inputs = self._net, clips[0]
        if len(clips) > 1:
            inputs = type(inputs)(
                {name: pad_sequence([clip[name][0] for clip in clips], batch_first=True) for name in inputs}
            )
        limits = list(map(self._limit, clips))
        output = net.generate(
            **inputs.to(net.device, net.dtype), do_sample=False, num_beams=1, max_new_tokens=max(limits)
        )
        tokens, durations = output.sequences[:, 1:].tolist(), output.durations[:, 1:].tolist()
        return list(map(self._answer, tokens, durations, self._frames, limits))

    def _answer(self, tokens: list[int], durations: list[int], frames: int, limit: int) -> Answer:
        """A row goes on until its whole batch has ended, so it is cut where it would have ended alone."""
        steps = enumerate(zip(tokens[:limit], accumulate(durations), strict=False), 1)
        end = next((n for n, (token, frame) in steps if frame >= frames or token in self._ends), None)
        said = [token for token in tokens[: end or limit] if token != self._net.config.blank_token_id]
        return Answer(self._request.transcript([said]), "ok" if end else "truncated")


def _length(clip: Any) -> int:
    return clip["input_features"].shape[1]


def _once_a_batch(projection: torch.nn.Module) -> None:
    """Every row has the same positions, and to project each row's is a twelfth of the encoder's work."""
    project = projection.forward
    projection.forward = lambda positions: project(positions[:1]).expand(len(positions), -1, -1)


def _across_rows(pointwise: Any) -> None:
    """As a convolution, its weights are read again for each row of a batch."""
    is_plain = type(pointwise) is torch.nn.Conv1d  # and not an adapter around one
    if is_plain:
        weight, bias = pointwise.weight.squeeze(-1), pointwise.bias
        pointwise.forward = lambda states: F.linear(states.mT.contiguous(), weight, bias).mT
