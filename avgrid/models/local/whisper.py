"""Any Whisper that transformers can load."""

import math
from collections.abc import Sequence, Set
from typing import Any, Literal

from pydantic import Field, PrivateAttr

from avgrid import hub
from avgrid.errors import InputError
from avgrid.models.base import Answer, Answerer, Input, Request, answer_by_group
from avgrid.models.local import file_checks, halves, whisper_prompt
from avgrid.models.local.pretrained import Adaptable
from avgrid.stimuli.media.audio import RATE_HZ

MOST_TOKENS = 440  # that its decoder has room for
_WINDOW = 30 * RATE_HZ
_TOKENS_A_SECOND = 6  # about twice what English takes
_DECODING = (
    *("is_multilingual", "lang_to_id", "task_to_id", "no_timestamps_token_id"),
    *("max_initial_timestamp_index", "suppress_tokens", "begin_suppress_tokens"),
)


class Whisper(Adaptable):
    type: Literal["whisper"] = "whisper"
    language: str | None = None
    """A code such as `en`. By default Whisper detects it, and may take an accent for another language."""
    beam_size: int = Field(1, ge=1)
    max_tokens: int = Field(224, ge=1, le=MOST_TOKENS)
    """The most tokens for each 30 s of audio."""

    _generation: dict[str, Any] = PrivateAttr()

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        identity = super().identify(pins)
        if (kind := self._parts.config().get("model_type")) != "whisper":
            raise InputError(f"{self.model} is a {kind} model, not a Whisper. Try `type: transformers`.")
        file_checks.check_weights(self._parts.weights, any_name=False)
        file_checks.check_companions(self._parts, merges=True, processor=True, template=False)
        settings, completed = whisper_prompt.generation(self._parts, self.language)
        self._generation = {name: settings[name] for name in _DECODING if completed and settings.get(name)}
        identity |= {"prompt": "completed"} if completed else {}
        return identity | self.model_dump(include={"language", "beam_size", "max_tokens"})

    def consumes(self) -> Set[Input]:
        return {"audio"}

    def load(self, device: str) -> Answerer:
        net, processor = self.network(device)
        return halves.on(device, net, lambda net: self.transcriber(net, processor))

    def network(self, device: str) -> tuple[Any, Any]:
        """The network and its processor."""
        import transformers

        net = self._weights(transformers.WhisperForConditionalGeneration, device)
        processor = self._fetch(transformers.WhisperProcessor)
        for name, value in self._generation.items():
            setattr(net.generation_config, name, value)
        start = processor.tokenizer.convert_tokens_to_ids("<|startoftranscript|>")
        if start != net.generation_config.decoder_start_token_id:
            raise InputError(
                f"{self.model} has the tokenizer of another model, or part of one. "
                "Copy all of its files from the Whisper that this was trained from."
            )
        return net, processor

    def transcriber(self, net: Any, processor: Any) -> Answerer:
        return _Transcriber(self, net, processor)


class _Transcriber:
    def __init__(self, settings: Whisper, net: Any, processor: Any) -> None:
        self._net, self._processor = net, processor
        self._end = processor.tokenizer.eos_token_id
        # Greedy or beam search only: the usual fallback to sampling would make answers random.
        self._options: dict[str, Any] = {
            "num_beams": settings.beam_size,
            "max_new_tokens": settings.max_tokens,
            "temperature": 0.0,
        }
        self._codes: dict[int, str] = {}  # by token, if the language is to be detected
        if getattr(net.generation_config, "is_multilingual", False):
            self._options |= {"language": settings.language, "task": "transcribe"}
            if not settings.language:
                self._codes = {n: token.strip("<|>") for token, n in net.generation_config.lang_to_id.items()}

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        import torch

        def answer(group: Sequence[Request]) -> list[Answer]:
            return [self._long(request) for request in group] if _is_long(group[0]) else self._short(group)

        with torch.inference_mode():
            return answer_by_group(requests, _is_long, answer)

    def _short(self, requests: Sequence[Request]) -> list[Answer]:
        import torch
        from transformers.modeling_outputs import BaseModelOutput

        # Given features, transformers would run the encoder twice: once more to detect the language.
        features = self._features(requests)["input_features"]
        parts = features.split(1 if features.is_cpu else len(features))  # a CPU is fastest within its cache
        heard = torch.cat([self._net.get_encoder()(part).last_hidden_state for part in parts])
        languages = self._detect(len(requests), encoder_outputs=BaseModelOutput(heard))
        found: dict[int, list[int]] = {}
        rows = list(range(len(requests)))
        for limit in self._limits(requests):
            output = self._generate(
                [languages[row] for row in rows],
                encoder_outputs=BaseModelOutput(heard[rows]),
                max_new_tokens=limit,
                return_timestamps=False,
                force_unique_generate_call=True,
                return_dict_in_generate=False,  # or each row's cache would be copied to the host and back
            )
            found.update(zip(rows, output.tolist(), strict=True))
            if not (rows := [row for row in rows if self._end not in found[row]]):
                break
        return [self._answer(found[row], self._end in found[row], languages[row]) for row in sorted(found)]

    def _limits(self, requests: Sequence[Request]) -> list[int]:
        """transformers holds finished rows until the last ends, so a runaway is left for a second pass.

        Greedy search then retraces its steps. Beam search might not, so it gets one pass.
        """
        longest_s = max(len(request.audio) for request in requests if request.audio is not None) / RATE_HZ
        usual, most = math.ceil(_TOKENS_A_SECOND * (longest_s + 2)), self._options["max_new_tokens"]
        one_pass = usual >= most or len(requests) == 1 or self._options["num_beams"] > 1
        return [most] if one_pass else [usual, most]

    def _long(self, request: Request) -> Answer:
        """Whisper's own sequential method: each window starts at the last timestamp of the one before."""
        features = self._features([request], truncation=False, padding="longest")
        languages = self._detect(1, input_features=features["input_features"])
        wanted = {"return_timestamps": True, "return_segments": True, "return_dict_in_generate": True}
        output = self._generate(languages, **features, **wanted)
        finished = all(self._end in segment["result"]["sequences"] for segment in output["segments"][0])
        return self._answer(output["sequences"][0].tolist(), finished, languages[0])

    def _features(self, requests: Sequence[Request], **extraction: Any) -> Any:
        features = self._processor.feature_extractor(
            [request.audio for request in requests],
            sampling_rate=RATE_HZ,
            return_tensors="pt",
            return_attention_mask=True,
            **extraction,
        )
        return features.to(self._net.device, self._net.dtype)

    def _detect(self, count: int, **sound: Any) -> list[str | None]:
        if not self._codes:
            return [None] * count
        return [self._codes[token] for token in self._net.detect_language(**sound).tolist()]

    def _generate(self, languages: list[str | None], **options: Any) -> Any:
        detected = {"language": [f"<|{code}|>" for code in languages]} if self._codes else {}
        return self._net.generate(**self._options | detected | options)

    def _answer(self, tokens: list[int], finished: bool, language: str | None) -> Answer:
        text = self._processor.tokenizer.decode(tokens, skip_special_tokens=True).strip()
        return Answer(text, "ok" if finished else "truncated", language=language)


def _is_long(request: Request) -> bool:
    return request.audio is not None and len(request.audio) > _WINDOW
