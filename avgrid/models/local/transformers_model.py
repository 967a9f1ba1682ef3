"""`type: transformers`: any speech recogniser, or a chat model that takes text, images or audio."""

from collections.abc import Set
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, JsonValue, PrivateAttr

from avgrid import hub
from avgrid.errors import InputError, describe
from avgrid.models.base import Answerer, Input, Request
from avgrid.models.local import file_checks
from avgrid.models.local.model_parts import ADAPTER, vocabularies
from avgrid.models.local.pretrained import Adaptable
from avgrid.models.local.recognisers import catalogue, ctc, mms, processors
from avgrid.models.local.whisper import MOST_TOKENS, Whisper
from avgrid.models.pictures import pictures
from avgrid.tasks.prompts import Prompt

if TYPE_CHECKING:
    from avgrid.models.local.recognisers.request import TranscriptionRequest

_CHAT_TOKENS, _USUAL_AUDIO_S, _LONGEST_AUDIO_S = 224, 30, 3600
_GENERATION = "generation_config.json"
_ONLY_IN_A_CHAT = {"inputs", "system", "max_frames"}
_TAKEN = {
    "chat model": {*_ONLY_IN_A_CHAT, "max_tokens", "max_audio_s", "processor"},
    "CTC recogniser": {"language"},
    "transducer": {"language", "max_audio_s"},
    "generative recogniser": {"language", "max_tokens", "max_audio_s", "processor"},
    "Whisper": {"language", "max_tokens"},
}


class HubModel(Adaptable):
    type: Literal["transformers"] = "transformers"
    language: str | None = Field(None, min_length=1)
    """The language that is spoken, in the recogniser's own code: `en` for most, `eng` for MMS."""
    inputs: list[Literal["audio", "image", "frames"]] | None = None
    """What a chat model gets besides text. By default, the audio and image that it has encoders for."""
    system: Prompt | None = None
    """A system prompt."""
    max_tokens: int | None = Field(None, ge=1)
    """By default 224 for a chat model. A recogniser's limit grows with the clip."""
    max_frames: int = Field(8, ge=1)
    """With `frames`, this many evenly spaced frames are sent as images."""
    max_audio_s: float | None = Field(None, gt=0)
    """Longer clips are refused. By default 30, or what a transducer was built for."""
    processor: dict[str, JsonValue] = {}
    """Options for the model's processor, such as `do_image_splitting: false`."""
    trust_remote_code: bool = False
    """Allow the model's repository to run its own code."""

    _config: dict[str, Any] = PrivateAttr()
    _transcribing: bool = PrivateAttr(False)
    _kind: catalogue.Kind | None = PrivateAttr(None)  # None for a chat model
    _whisper: Whisper | None = PrivateAttr(None)
    _language_adapter: str | None = PrivateAttr(None)

    def transcribing(self) -> Self:
        model = self.model_copy()
        model._transcribing = True
        return model

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        identity = super().identify(pins)
        self._config = self._parts.config()
        if self._config.get("model_type") == "whisper":
            return self._identify_whisper(pins)
        file_checks.check_weights(self._parts.weights, any_name=self._has_code)
        self._kind = catalogue.kind_of(self.model, self._config, has_code=self._has_code)
        if self._kind and self._is_to_chat():
            self._kind = None
        if self._runs_here() and not self._has_code:
            catalogue.check_installed(self.model, self._config, recognises=bool(self._kind))
        return identity | (self._identify_recogniser(self._kind) if self._kind else self._identify_chat())

    def _given(self) -> set[str]:
        return set(self.model_dump(exclude_defaults=True))

    def _check_settings(self, kind: str) -> None:
        if unused := sorted((self._given() & set().union(*_TAKEN.values())) - _TAKEN[kind]):
            raise InputError(f"{self.model} runs as a {kind}, which has no use for `{unused[0]}`. Remove it.")

    def _is_to_chat(self) -> bool:
        """Of a recogniser. One that is a language model can also be asked in words."""
        if not (self._encoders() and catalogue.is_language_model(self._config)):
            return False
        is_asked = bool(self._given() & {*_ONLY_IN_A_CHAT, "prompt"})
        can_be_asked = file_checks.has_template(self._parts) or not self._parts.own.is_listed
        return can_be_asked and not self.language and (is_asked or not self._transcribing)

    def _identify_whisper(self, pins: hub.Pins) -> dict[str, Any]:
        """It has the keys of `type: whisper`, and so shares those answers."""
        self._check_settings("Whisper")
        if self._has_code:
            raise InputError(
                f"{self.model} runs as a Whisper, without its own code. Remove `trust_remote_code`."
            )
        if (self.max_tokens or 0) > MOST_TOKENS:
            raise InputError(
                f"a Whisper writes at most {MOST_TOKENS} tokens for each 30 s. Lower `max_tokens`."
            )
        shared = self._given() & Whisper.model_fields.keys()
        self._whisper = Whisper.model_construct(**{name: getattr(self, name) for name in shared})
        return self._whisper.identify(pins)

    def _identify_chat(self) -> dict[str, Any]:
        self._check_settings("chat model")
        if not self._has_code:
            file_checks.check_companions(
                self._parts, merges=True, processor=bool(self._encoders()), template=True
            )
        for wanted in self.inputs or ():
            if wanted.replace("frames", "image") not in self._encoders() and not self.trust_remote_code:
                raise InputError(f"{self.model} has no encoder for {wanted}. Remove it from `inputs`.")
        return {
            "system": self.system,
            "max_tokens": self.max_tokens or _CHAT_TOKENS,
            "processor": self.processor,
            "max_frames": self.max_frames if "frames" in self.consumes() else None,
        }

    def _identify_recogniser(self, kind: catalogue.Kind) -> dict[str, Any]:
        self._check_settings(kind.family)
        if not self._has_code:
            has_merges = catalogue.is_language_model(self._config)
            file_checks.check_companions(self._parts, merges=has_merges, processor=True, template=False)
        if self._config.get("has_lora_adapter") and self._parts.own.is_listed and not self._parts.has_adapter:
            raise InputError(  # Granite Speech would run without it, and say nothing of that
                f"{self.model} hears through an adapter, and lacks {ADAPTER}. Copy or download the whole "
                "model. If you merged the adapter, set `has_lora_adapter` to false in its config.json."
            )
        if kind.family == "CTC recogniser":
            self._language_adapter = adapter = mms.find_adapter(self._parts, self.language)
            if adapter:
                return {"language": self.language, "language adapter": adapter}
            return {"padding": "unread"} if ctc.pads(self._config.get("model_type")) else {}
        if (self.max_audio_s or 0) > _LONGEST_AUDIO_S:
            raise InputError(f"a recogniser gets at most {_LONGEST_AUDIO_S} s at once. Lower `max_audio_s`.")
        if kind.family == "transducer" and self._parts.own.is_listed and not self._parts.has(_GENERATION):
            raise InputError(f"{self.model} lacks {_GENERATION}. Copy or download the whole model.")
        # This imports torch, which takes seconds. A transducer needs no language, and cuts nothing.
        if (kind.family != "transducer" or self.language) and self._runs_here() and not self._has_code:
            self._request()
        return {"as": kind.family} | self.model_dump(include={"language", "max_tokens", "processor"})

    def _request(self) -> "TranscriptionRequest":
        """Raises unless the model can be asked to transcribe all of the longest clip that it may get."""
        import transformers

        from avgrid.models.local.recognisers.request import TranscriptionRequest

        assert self._kind
        name = catalogue.network_of(self._config)
        network = getattr(transformers, name) if name else None
        if "text" not in getattr(network, "output_modalities", ("text",)):
            raise InputError(f"{self.model} makes sound, and does not transcribe it. Give a recogniser.")
        generation = {}
        with suppress(InputError):  # it may have none, and the hub may not have said so
            generation = self._parts.holder(_GENERATION).json(_GENERATION)
        try:
            request = TranscriptionRequest(self.model, self._processor(), network, generation, self.language)
            if self._kind.family != "transducer":
                request.rehearse(self.max_audio_s or _USUAL_AUDIO_S)
            elif self.language:
                request.rehearse(1)
        except ImportError as error:
            raise catalogue.lacks_library(self.model, describe(error)) from error
        return request

    def _processor(self) -> Any:
        try:
            return processors.load(self._parts, partial(self._fetch, **self._trust(), **self.processor))
        except InputError:
            raise
        except ImportError as error:
            raise catalogue.lacks_library(self.model, describe(error)) from error
        except Exception as error:
            names = vocabularies(self._parts.holder("tokenizer.json"))
            if names and all(name.endswith(".model") for name in names) and not find_spec("sentencepiece"):
                raise catalogue.lacks_library(self.model, "sentencepiece") from error  # it blames tiktoken
            raise InputError(
                f"the processor of {self.model} cannot be loaded ({describe(error)[:300]}). "
                "Check its files, and any options under `processor`."
            ) from error

    def _encoders(self) -> set[Input]:
        config = self._config.get("thinker_config") or self._config
        sections: dict[Input, str] = {"audio": "audio_config", "image": "vision_config"}
        return {kind for kind, section in sections.items() if config.get(section) is not None}

    def consumes(self) -> Set[Input]:
        if self._kind or self._whisper:
            return {"audio"}
        return {"text", *(self._encoders() if self.inputs is None else self.inputs)}

    def accepts(self) -> Set[Input]:
        inputs = self.consumes()
        return inputs | {"frames"} if self.inputs is None and "image" in inputs else inputs

    def most_frames(self) -> int:
        return self.max_frames

    def images_seen(self, request: Request) -> list[np.ndarray]:
        return pictures(request, self.max_frames)

    def _is(self, family: catalogue.Family) -> bool:
        return bool(self._kind and self._kind.family == family)

    def longest_audio_s(self) -> float | None:
        if self._whisper or self._is("CTC recogniser"):
            return None
        if self._is("transducer") and not self.max_audio_s:
            encoder = self._config.get("encoder_config") or {}
            frames = (encoder.get("max_position_embeddings", 5000) - 2) * encoder.get("subsampling_factor", 8)
            return frames // 100
        return self.max_audio_s or _USUAL_AUDIO_S

    def default_batch_size(self, device: str) -> int | None:
        """A transducer picks clips of like length from what it is given."""
        return 32 if device == "cpu" and self._is("transducer") else super().default_batch_size(device)

    def load(self, device: str) -> Answerer:
        if self._whisper:
            return self._whisper.load(device)
        return self._load_recogniser(self._kind, device) if self._kind else self._load_chat(device)

    def _load_recogniser(self, kind: catalogue.Kind, device: str) -> Answerer:
        import transformers

        from avgrid.models.local.recognisers import generative, transducer

        weights = partial(self._weights, getattr(transformers, kind.loader), device, **self._trust())
        if kind.family == "CTC recogniser":
            processor, net = self._processor(), weights()
            if self.language and self._language_adapter:
                mms.apply(net, processor.tokenizer, self._parts, self.language, self._language_adapter)
            return ctc.Recogniser(net, processor)
        request = self._request()
        if kind.family == "transducer":
            return transducer.load(weights(), request, device)
        return generative.Generative(weights(), request, self.max_tokens)

    def _load_chat(self, device: str) -> Answerer:
        import transformers

        from avgrid.models.local.chat import Chat

        trust = self._trust()
        processor = self._fetch(transformers.AutoProcessor, **trust, **self.processor)
        if self._encoders() and "AutoModelForCausalLM" not in self._config.get("auto_map", {}):
            loader = transformers.AutoModelForMultimodalLM
        else:
            loader = transformers.AutoModelForCausalLM
        if not getattr(processor, "chat_template", None):
            raise InputError(f"{self.model} has no chat template. Give a chat model or a recogniser.")
        net = self._weights(loader, device, **trust)
        return Chat(net, processor, self.system, self.max_tokens or _CHAT_TOKENS, self.max_frames)
