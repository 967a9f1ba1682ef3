"""A CTC recogniser from transformers, decoded greedily."""

from collections.abc import Sequence
from typing import Any

from avgrid.models.base import Answer, Request
from avgrid.models.local.recognisers import processors
from avgrid.stimuli.media import audio

_SILENT = ("<s>", "</s>", "<pad>", "[PAD]", "<blank>", "<ctc_blank>", "<blk>")


def pads(model_type: str | None) -> bool:
    """Parakeet pads even a clip that is alone. What it writes for that frame was never trained."""
    return model_type == "parakeet_ctc"


class Recogniser:
    def __init__(self, net: Any, processor: Any) -> None:
        self._net, self._processor = net.requires_grad_(False), processor
        self._tokenizer = tokenizer = processor.tokenizer
        self._rate_hz = processors.rate_hz(processor)
        silent = {*_SILENT, tokenizer.bos_token, tokenizer.eos_token} - {
            getattr(tokenizer, "word_delimiter_token", None)
        }
        vocabulary = tokenizer.get_vocab()
        self._blanks = {vocabulary[token] for token in silent if token in vocabulary}

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        # One at a time: wav2vec2's group norm takes padding for signal, so neighbours would change a result.
        return [self._transcribe(request) for request in requests]

    def _transcribe(self, request: Request) -> Answer:
        assert request.audio is not None
        sound = audio.at_rate(request.audio, self._rate_hz)
        features = self._processor(audio=sound, sampling_rate=self._rate_hz, return_tensors="pt")
        net, inputs = self._net, features.to(self._net.device, self._net.dtype)
        rows = net.generate(**inputs) if pads(net.config.model_type) else net(**inputs).logits.argmax(dim=-1)
        # As the tokenizer's own blank. To skip them would merge the two letters of "noon" that one parts.
        pad = self._tokenizer.pad_token_id
        return Answer(
            self._tokenizer.decode([pad if n in self._blanks else n for n in rows[0].tolist()]).strip()
        )
