"""mWhisper-Flamingo as a model of a study."""

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, PrivateAttr
from tokenizers import Tokenizer

from avgrid import files, hub
from avgrid.errors import InputError
from avgrid.models.base import Answer, Answerer, Input, Model, Request, answer_by_group, grouped
from avgrid.settings import File, Precision
from avgrid.stimuli import checkpoints

if TYPE_CHECKING:
    from avgrid.nets.flamingo import Memory, WhisperFlamingo

_END = 50257


class Flamingo(Model):
    type: Literal["whisper_flamingo"] = "whisper_flamingo"
    checkpoint: File
    """A released or self-trained checkpoint. Its size is read from its tensors."""
    audio_only: bool = False
    """Skip the gated layers in every cell. Needed for a checkpoint without a video encoder."""
    language: str = "en"
    beam_size: int = Field(1, ge=1, le=64)
    max_tokens: int = Field(224, ge=1, le=440)
    precision: Precision = "float32"
    tokenizer: hub.NameOrFolder = "openai/whisper-tiny"
    """A multilingual Whisper before large-v3, for its vocabulary, which the checkpoint lacks."""

    _checkpoint: files.Source = PrivateAttr()
    _vocabulary: hub.Repository = PrivateAttr()

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        self._checkpoint = checkpoints.inspect(self.checkpoint)
        self._vocabulary = hub.find(self.tokenizer, None, pins)
        self._tokenizer()
        decoding = self.model_dump(include={"type", "language", "beam_size", "max_tokens", "precision"})
        return decoding | {"checkpoint": self._checkpoint.sha256}

    def _tokenizer(self) -> Tokenizer:
        text = files.read(self._vocabulary.file("tokenizer.json")).decode()
        tokenizer = Tokenizer.from_str(text)
        # The English-only and large-v3 vocabularies number their tokens differently.
        if [tokenizer.token_to_id(token) for token in ("<|endoftext|>", "<|notimestamps|>")] != [_END, 50363]:
            raise InputError(
                f"{self.tokenizer} has another vocabulary. Give openai/whisper-tiny, or a copy of it."
            )
        if not 50259 <= (tokenizer.token_to_id(f"<|{self.language}|>") or 0) < 50358:
            raise InputError(f"Whisper has no language '{self.language}'. Give a code such as en or de.")
        return tokenizer

    def consumes(self) -> Set[Input]:
        return {"audio"} if self.audio_only else {"audio", "mouth"}

    def longest_audio_s(self) -> float:
        return 30

    def load(self, device: str) -> Answerer:
        import torch

        from avgrid.nets.flamingo import WhisperFlamingo

        net = checkpoints.load(self._checkpoint, WhisperFlamingo.from_state)
        if not net.sizes.video_layers and not self.audio_only:
            raise InputError(
                f"{self.checkpoint} has no video encoder. Set `audio_only: true`, or give another file."
            )
        return _Transcriber(self, net.to(device, getattr(torch, self.precision)), self._tokenizer())


class _Transcriber:
    """Runs the audio encoder once for each sound, and the lip encoder once for each picture."""

    def __init__(self, settings: Flamingo, net: "WhisperFlamingo", tokenizer: Tokenizer) -> None:
        self._settings, self._net, self._tokenizer = settings, net, tokenizer
        self._heard: dict[str | None, Memory] = {}

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        # The next batch of a block has other faces and the same sounds.
        if not any(request.audio_key in self._heard for request in requests):
            self._heard.clear()
        return answer_by_group(
            requests, lambda r: None if r.mouth is None else len(r.mouth), self._of_one_length
        )

    def _of_one_length(self, requests: Sequence[Request]) -> list[Answer]:
        import torch

        if requests[0].mouth is None:
            return [self._decode(request, None)[0] for request in requests]
        pictures = [same[0] for same in grouped(requests, lambda request: request.picture_key)]
        rows = {request.picture_key: row for row, request in enumerate(pictures)}
        watched = self._net.watch(torch.from_numpy(np.stack([np.asarray(p.mouth) for p in pictures])))

        def of_one_sound(group: Sequence[Request]) -> list[Answer]:
            wanted = [rows[request.picture_key] for request in group]
            whole = wanted == list(range(len(rows)))
            return self._decode(group[0], watched if whole else [(k[wanted], v[wanted]) for k, v in watched])

        return answer_by_group(requests, lambda request: request.audio_key, of_one_sound)

    def _decode(self, request: Request, video: "Memory | None") -> list[Answer]:
        import torch

        from avgrid.nets.decoding import FIRST_TIMESTAMP, decode
        from avgrid.nets.mel import whisper_mel

        assert request.audio is not None
        if request.audio_key not in self._heard:
            self._heard[request.audio_key] = self._net.hear(
                torch.from_numpy(whisper_mel(request.audio))[None]
            )
        language = self._tokenizer.token_to_id(f"<|{self._settings.language}|>")
        assert language is not None
        audio, settings = self._heard[request.audio_key], self._settings
        answers = []
        for best in decode(self._net, audio, video, language, settings.beam_size, settings.max_tokens):
            tokens = [token for token in best.tokens if token < FIRST_TIMESTAMP]
            text = self._tokenizer.decode(tokens, skip_special_tokens=False).strip()
            answers.append(Answer(text, "ok" if best.finished else "truncated"))
        return answers
