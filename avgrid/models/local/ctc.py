"""A CTC recogniser from transformers, decoded greedily."""

import re
from collections.abc import Sequence
from typing import Any

from avgrid.errors import InputError
from avgrid.models.base import Answer, Request
from avgrid.models.local.model_parts import PROCESSORS, Parts
from avgrid.stimuli.media.audio import RATE_HZ

_SILENT = ("<s>", "</s>", "<pad>", "[PAD]", "<blank>", "<ctc_blank>", "<blk>")
_LANGUAGE_ADAPTER = re.compile(r"adapter\.(.+)\.(safetensors|bin)")


def check_one_language(model: Parts) -> None:
    """MMS has a vocabulary and an adapter for each language, and would hear every voice as its default."""
    vocabularies = [name for name, value in model.json("vocab.json").items() if isinstance(value, dict)]
    adapters = {found[1] for name in model.weights.names if (found := _LANGUAGE_ADAPTER.fullmatch(name))}
    if (count := max(len(vocabularies), len(adapters))) > 1:
        raise InputError(
            f"{model.own.origin} has adapters for {count} languages, and avgrid cannot choose one. Load it "
            "in transformers with `target_lang`, and save it with that language's vocabulary alone."
        )


def names_a_language_model(model: Parts) -> bool:
    """Its processor would need kenlm, for a beam search that is never run."""
    names = (*PROCESSORS, "tokenizer_config.json", "config.json")
    return any(str(model.json(name).get("processor_class")).endswith("WithLM") for name in names)


class Recogniser:
    def __init__(self, net: Any, extractor: Any, tokenizer: Any) -> None:
        self._net, self._extractor, self._tokenizer = net.requires_grad_(False), extractor, tokenizer
        silent = {*_SILENT, tokenizer.bos_token, tokenizer.eos_token} - {
            getattr(tokenizer, "word_delimiter_token", None)
        }
        vocabulary = tokenizer.get_vocab()
        self._blanks = {vocabulary[token] for token in silent if token in vocabulary}

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        # One at a time: wav2vec2's group norm takes padding for signal, so neighbours would change a result.
        return [self._transcribe(request) for request in requests]

    def _transcribe(self, request: Request) -> Answer:
        features = self._extractor(request.audio, sampling_rate=RATE_HZ, return_tensors="pt")
        best = self._net(**features.to(self._net.device, self._net.dtype)).logits[0].argmax(dim=-1).tolist()
        # As the tokenizer's own blank. To skip them would merge the two letters of "noon" that one parts.
        pad = self._tokenizer.pad_token_id
        return Answer(self._tokenizer.decode([pad if n in self._blanks else n for n in best]).strip())
