"""Any Whisper that transformers can load."""

import dataclasses
import math
from collections.abc import Sequence, Set
from functools import partial
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from avgrid import hub
from avgrid.errors import InputError
from avgrid.models.base import Alternative, Answer, Answerer, Detail, Input, Request, Segment, answer_by_group
from avgrid.models.local import file_checks, halves, whisper_beams, whisper_prompt, whisper_segments
from avgrid.models.local.pretrained import Adaptable
from avgrid.stimuli.media.audio import RATE_HZ

MOST_TOKENS = 440  # that its decoder has room for
_WINDOW = 30 * RATE_HZ
_TOKENS_A_SECOND = 6  # about twice what English takes
_SHORTEST_REST_S = 0.2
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
    timestamps: bool = False
    """Also say when each segment was spoken, as a hybrid needs. That can change the words."""
    alternatives: bool = False
    """Keep every beam's transcript, as rescoring needs. Clips may then last 30 s at most."""

    _generation: dict[str, Any] = PrivateAttr()

    @model_validator(mode="after")
    def _can_give_alternatives(self) -> Self:
        if self.alternatives and self.beam_size < 2:
            raise ValueError("`alternatives` are the beams' transcripts. Add `beam_size: 5`, or remove it.")
        if self.alternatives and self.timestamps:
            raise ValueError("a Whisper gives `alternatives` or `timestamps`. List it once for each.")
        return self

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        identity = super().identify(pins)
        if (kind := self._parts.config().get("model_type")) != "whisper":
            raise InputError(f"{self.model} is a {kind} model, not a Whisper. Try `type: transformers`.")
        file_checks.check_weights(self._parts.weights, any_name=False)
        file_checks.check_companions(self._parts, merges=True, processor=True, template=False)
        settings, completed = whisper_prompt.generation(self._parts, self.language)
        self._generation = {name: settings[name] for name in _DECODING if completed and settings.get(name)}
        identity |= {"prompt": "completed"} if completed else {}
        identity |= dict.fromkeys(sorted(self.gives()), True)
        return identity | self.model_dump(include={"language", "beam_size", "max_tokens"})

    def consumes(self) -> Set[Input]:
        return {"audio"}

    def gives(self) -> Set[Detail]:
        return {"segments"} if self.timestamps else {"alternatives"} if self.alternatives else set()

    def longest_audio_s(self) -> float | None:
        return _WINDOW / RATE_HZ if self.alternatives else None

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
        self._net, self._processor, self._gives = net, processor, settings.gives()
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
        if "alternatives" in self._gives:
            return self._with_alternatives(heard, languages)
        found: dict[int, list[int]] = {}
        rows = list(range(len(requests)))
        for limit in self._limits(requests):
            output = self._generate(
                [languages[row] for row in rows],
                encoder_outputs=BaseModelOutput(heard[rows]),
                max_new_tokens=limit,
                return_timestamps="segments" in self._gives,
                force_unique_generate_call=True,
                return_dict_in_generate=False,  # or each row's cache would be copied to the host and back
            )
            found.update(zip(rows, output.tolist(), strict=True))
            if not (rows := [row for row in rows if self._end not in found[row]]):
                break
        answers = [self._answer(found[row], self._end in found[row], languages[row]) for row in sorted(found)]
        if "segments" in self._gives:
            return [self._timed(answers[row], found[row], requests[row]) for row in sorted(found)]
        return answers

    def _timed(self, answer: Answer, tokens: list[int], request: Request) -> Answer:
        """Whisper may stop at the start of a segment, and leave the rest for another window."""
        assert request.audio is not None
        length_s = len(request.audio) / RATE_HZ
        segments, rest_s = whisper_segments.read(tokens, self._processor.tokenizer, self._zero, length_s)
        if (
            answer.status != "truncated"
            and rest_s
            and _SHORTEST_REST_S <= rest_s <= length_s - _SHORTEST_REST_S
        ):
            (rest,) = self._short([Request(audio=request.audio[round(rest_s * RATE_HZ) :])])
            segments += (Segment(a + rest_s, b + rest_s, text) for a, b, text in rest.segments or ())
            answer = dataclasses.replace(rest, language=answer.language)
        text, status = "".join(each.text for each in segments).strip(), answer.status
        return Answer(
            text, "ok" if status == "empty" else status, language=answer.language, segments=segments
        )

    @property
    def _zero(self) -> int:
        """The token of the first timestamp."""
        return int(self._net.generation_config.no_timestamps_token_id) + 1

    def _with_alternatives(self, heard: Any, languages: list[str | None]) -> list[Answer]:
        answers = []
        for beams, language in zip(
            whisper_beams.search(self._net, heard, languages, self._options), languages, strict=True
        ):
            own = [self._answer(beam.tokens, self._end in beam.tokens, language) for beam in beams]
            found = [
                Alternative(each.text, beam.score)
                for each, beam in zip(own, beams, strict=True)
                if each is own[0] or each.status != "truncated"  # it would pass for a whole transcript
            ]
            answers.append(dataclasses.replace(own[0], alternatives=found))
        return answers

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
        answer = self._answer(output["sequences"][0].tolist(), finished, languages[0])
        if "segments" not in self._gives:
            return answer
        decode = partial(self._processor.tokenizer.decode, skip_special_tokens=True)
        segments = [
            Segment(float(each["start"]), float(each["end"]), decode(each["tokens"].tolist()))
            for each in output["segments"][0]
        ]
        return dataclasses.replace(answer, segments=segments)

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
