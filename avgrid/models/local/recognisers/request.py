"""Asking a recogniser for a transcript, in the way that its processor provides, and reading its reply."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

import numpy as np
import torch

from avgrid.errors import InputError, describe
from avgrid.models.local.recognisers import processors
from avgrid.stimuli.media.audio import RATE_HZ, at_rate

# Granite Speech's processor has no request of its own. These are the words that it was trained on.
_INSTRUCTION = "can you transcribe the speech into a written format?"
_TODAY = date(2025, 4, 9)  # a chat template may tell the model the date, which must not change an answer
_NOW = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_DETECTED = (None, "auto")


@contextmanager
def seeded(device: torch.device) -> Iterator[None]:
    """Some feature extractors and encoders add noise. Every clip gets the same."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        yield


class TranscriptionRequest:
    """All of a recogniser but its weights. `network` is its class, and `generation` its saved settings."""

    def __init__(
        self, name: str, processor: Any, network: Any, generation: dict[str, Any], language: str | None
    ) -> None:
        self._name, self._processor, self._language = name, processor, language
        self._rate_hz = processors.rate_hz(processor)
        self._own = getattr(processor, "apply_transcription_request", None)
        self._takes = inspect.signature(self._own or processor.__call__).parameters
        self._options: dict[str, Any] = {}  # for the processor
        self.generation: dict[str, Any] = {}  # for `generate`
        self._tell_language(network, generation)

    def _tell_language(self, network: Any, generation: dict[str, Any]) -> None:
        """A model that writes the language that it is told to would otherwise translate into its default."""
        if argument := next((name for name in ("language", "source_language") if name in self._takes), None):
            if self._language or self._takes[argument].default not in _DETECTED:
                self._options[argument] = self._known(self._of_its_module("LANGUAGES"))
        elif "tgt_lang" in _parameters(getattr(network, "generate", None)):
            self.generation["tgt_lang"] = self._known(generation.get("text_decoder_lang_to_code_id"))
        elif tokens := getattr(self._processor.tokenizer, "lang_code_to_id", None):
            self.generation["forced_bos_token_id"] = tokens[self._known(tokens)]
        elif self._language:
            raise InputError(f"{self._name} cannot be told a language. Remove `language`.")

    def _known(self, codes: Collection[str] | None) -> str:
        """Without `codes`, the processor is left to refuse a language that it lacks."""
        choices = f" Choose from: {', '.join(sorted(codes))}." if codes else ""
        if not self._language:
            raise InputError(
                f"{self._name} does not detect the language, and may translate into another. "
                f"Set `language` to the one that is spoken.{choices}"
            )
        if codes and self._language not in codes:
            raise InputError(f"{self._name} has no language '{self._language}'.{choices}")
        return self._language

    def _of_its_module(self, name: str) -> Any:
        return getattr(sys.modules[type(self._processor).__module__], name, None)

    def inputs(self, sound: np.ndarray) -> Any:
        """What `generate` takes for one clip."""
        sound, processor = at_rate(sound, self._rate_hz).copy(), self._processor  # some write to it
        if self._own:
            offered = {"model_id": self._name, "sampling_rate": self._rate_hz, "format": "WAV"}
            needed = {name: value for name, value in offered.items() if name in self._takes}
            return self._own(audio=sound, return_tensors="pt", **needed, **self._options)
        if "text" in self._takes and self._takes["text"].default is inspect.Parameter.empty:
            template = processor.tokenizer.get_chat_template(processor.chat_template)
            text = processor.tokenizer.apply_chat_template(
                [{"role": "user", "content": processor.audio_token + _INSTRUCTION}],
                chat_template=_NOW.sub(lambda call: repr(_TODAY.strftime(call[2])), template),
                tokenize=False,
                add_generation_prompt=True,
            )
            return processor(text=text, audio=sound, return_tensors="pt")
        return processor(audio=sound, sampling_rate=self._rate_hz, return_tensors="pt", **self._options)

    def rehearse(self, seconds: float) -> None:
        """Make the inputs for a sound of this length. They must depend on its end."""
        sound = np.random.default_rng(0).uniform(-0.5, 0.5, max(RATE_HZ, round(seconds * RATE_HZ)))
        other, end = sound.copy(), RATE_HZ // 10
        other[-end:] = sound[-end:][::-1]  # of the same mean and variance, by which some extractors scale
        made = []
        for samples in (sound, other):
            try:
                with seeded(torch.device("cpu")):
                    inputs = self.inputs(samples.astype(np.float32))
            except ImportError:
                raise
            except Exception as error:
                remedy = "Check `language`." if self._language else "Check that it has all of its files."
                raise InputError(
                    f"{self._name} cannot be asked for a transcript ({describe(error)}). {remedy}"
                ) from error
            made.append([value for value in inputs.values() if isinstance(value, torch.Tensor)])
        if all(a.shape == b.shape and torch.allclose(a, b, atol=1e-3) for a, b in zip(*made, strict=True)):
            raise InputError(f"{self._name} would cut a clip of {seconds:g} s short. Lower `max_audio_s`.")

    def transcript(self, rows: list[list[int]], chunks: Any = None) -> str:
        """A processor that has split a long clip into `chunks` gets a row of tokens for each."""
        processor, options = self._processor, dict[str, Any](skip_special_tokens=True)
        takes = _parameters(processor.decode)
        if "group_tokens" in _parameters(getattr(processor.tokenizer, "_decode", None)):
            options["group_tokens"] = False  # only CTC repeats a token without meaning it twice
        if chunks is not None:
            options |= {"audio_chunk_index": chunks} | (self._options if "language" in takes else {})
        if "return_format" in takes:
            options["return_format"] = "transcription_only"  # without times, speakers and the language
        [text] = processor.decode(rows, **options)
        if "strip_prefix" in takes:  # "The spoken content of the audio is", but also any last full stop
            [bare] = processor.decode(rows, strip_prefix=True, **options)
            text = text if text.strip().startswith(bare) else bare
        elif "return_format" not in takes and hasattr(processor, "extract_speaker_dict"):
            text = " ".join(turn["Content"] for turn in processor.extract_speaker_dict(text))
        return text.strip()

    def detected_language(self, row: list[int]) -> str | None:
        """Qwen3-ASR names it before the transcript."""
        if self._language or not hasattr(self._processor, "parse_output"):
            return None
        named = self._processor.decode(row, return_format="parsed")["language"]
        names = self._of_its_module("LANGUAGE_CODE_TO_NAME") or {}
        return next((code for code, name in names.items() if name == named), None)


def _parameters(function: Callable[..., Any] | None) -> Collection[str]:
    return inspect.signature(function).parameters if function else ()
