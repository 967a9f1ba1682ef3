"""mWhisper-Flamingo as a model of a study."""

from collections.abc import Collection, Hashable, Sequence, Set
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, PrivateAttr
from tokenizers import Tokenizer

from avgrid import files, hub
from avgrid.errors import InputError
from avgrid.models.base import Answer, Answerer, Input, Model, Request, answer_by_group
from avgrid.nets.tuning import Tuning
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

    def _token_limit(self, request: Request) -> int:
        return self.max_tokens

    def load(self, device: str) -> Answerer:
        import torch

        from avgrid.nets.flamingo import WhisperFlamingo

        net = checkpoints.load(self._checkpoint, WhisperFlamingo.from_state)
        if not net.sizes.video_layers and not self.audio_only:
            raise InputError(
                f"{self.checkpoint} has no video encoder. Set `audio_only: true`, or give another file."
            )
        return _Transcriber(self, net.tuned().to(device, getattr(torch, self.precision)), self._tokenizer())


class _Transcriber:
    """Runs the audio encoder once for each sound, and the lip encoder once for each picture."""

    def __init__(self, settings: Flamingo, net: "WhisperFlamingo", tokenizer: Tokenizer) -> None:
        from avgrid.nets.streams import Streams

        self._settings, self._net, self._tokenizer = settings, net, tokenizer
        self._language = tokenizer.token_to_id(f"<|{settings.language}|>") or 0
        self._streams = Streams(net.decoder.ln.weight.device)
        self._heard: dict[str | None, Memory] = {}

    def check_tuning(self, tuning: Tuning, frames_left: float) -> None:
        """On made-up sounds and lips, in pairs that end at different steps, so that graphs are replaced."""
        import torch

        from avgrid.nets.decoding import Pair, decode

        net, streams, rng = self._net, self._streams, np.random.default_rng(0)
        streams.tuning = tuning
        crops = (
            [] if self._settings.audio_only else list(rng.integers(0, 256, (3, 7, 96, 96), dtype=np.uint8))
        )
        mel = torch.from_numpy(rng.uniform(-1, 1, (2, 80, 50)).astype(np.float32))
        pairs = [Pair(number % 2, number % 3, limit) for number, limit in enumerate((3, 11, 3, 4, 3))]

        @torch.inference_mode()
        def transcripts() -> list[np.ndarray]:
            audio, video = net.hear(mel), self._watch(crops)
            found = decode(net, audio, video, pairs, self._language, self._settings.beam_size, streams)
            return [np.array([*best.tokens, best.log_probability]) for best in found]

        if crops and streams.device.type == "cuda":
            tuning.check("copies", lambda: [streams.upload(crops).cpu().numpy()])
        tuning.check("graphs", transcripts, tolerance=0.01)
        if crops:
            net.encoder.video_model.check_tuning(tuning, frames_left)

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        import torch

        # The next batch of a block has other faces and the same sounds.
        if not any(request.audio_key in self._heard for request in requests):
            self._heard.clear()
        with torch.inference_mode():  # as in the check, or compiled kernels would not be used
            return answer_by_group(requests, _shape, self._of_one_shape)

    def _of_one_shape(self, requests: Sequence[Request]) -> list[Answer]:
        """All sounds and pictures are decoded together, since each step reads all the decoder's weights."""
        from avgrid.nets.decoding import FIRST_TIMESTAMP, Pair, decode

        sounds = {request.audio_key: request for request in requests}
        pictures = {request.picture_key: request.mouth for request in requests}
        sound_at, picture_at = ({key: n for n, key in enumerate(keys)} for keys in (sounds, pictures))
        pairs = [
            Pair(sound_at[r.audio_key], picture_at[r.picture_key], self._settings._token_limit(r))
            for r in requests
        ]
        audio = self._hear(sounds.values())
        video = self._watch([crops for crops in pictures.values() if crops is not None])
        found = decode(
            self._net, audio, video, pairs, self._language, self._settings.beam_size, self._streams
        )
        answers = []
        for best in found:
            tokens = [token for token in best.tokens if token < FIRST_TIMESTAMP]
            text = self._tokenizer.decode(tokens, skip_special_tokens=False).strip()
            answers.append(Answer(text, "ok" if best.finished else "truncated"))
        return answers

    def _hear(self, requests: Collection[Request]) -> "Memory":
        import torch

        from avgrid.nets.mel import whisper_mel

        for request in requests:
            if request.audio is not None and request.audio_key not in self._heard:
                mel = torch.from_numpy(whisper_mel(request.audio))
                self._heard[request.audio_key] = self._net.hear(mel[None])
        layers = zip(*(self._heard[request.audio_key] for request in requests), strict=True)
        return [(torch.cat([k for k, _ in layer]), torch.cat([v for _, v in layer])) for layer in layers]

    def _watch(self, videos: Sequence[np.ndarray]) -> "Memory | None":
        if not videos:
            return None
        if _is_still(videos[0]):
            return self._net.watch([video[:1] for video in videos], len(videos[0]), self._streams)
        return self._net.watch(videos, streams=self._streams)


def _is_still(crops: np.ndarray) -> bool:
    return crops.strides[0] == 0  # one frame, broadcast


def _shape(request: Request) -> Hashable:
    """Padding would change the answers, so only cells of equal lengths share a batch."""
    assert request.audio is not None
    return len(request.audio), request.mouth is not None and (len(request.mouth), _is_still(request.mouth))
