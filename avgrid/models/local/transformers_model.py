"""`type: transformers`: a chat model that takes text, images or audio, or a CTC recogniser."""

from collections.abc import Set
from typing import Any, Literal

from pydantic import Field, JsonValue, PrivateAttr

from avgrid import hub
from avgrid.errors import InputError
from avgrid.models.base import Answerer, Input
from avgrid.models.local import ctc, file_checks
from avgrid.models.local.pretrained import Adaptable
from avgrid.tasks.prompts import Prompt

_CHAT_ONLY = {"inputs", "system", "max_tokens", "max_frames", "max_audio_s", "processor"}


class HubModel(Adaptable):
    type: Literal["transformers"] = "transformers"
    inputs: list[Literal["audio", "image", "frames"]] | None = None
    """What a chat model gets besides text. By default, the audio and image that it has encoders for."""
    system: Prompt | None = None
    """A system prompt."""
    max_tokens: int = Field(224, ge=1)
    max_frames: int = Field(8, ge=1)
    """With `frames`, this many evenly spaced frames are sent as images."""
    max_audio_s: float = Field(30, gt=0)
    """Longer clips are refused, because most audio chat models cut them without a word."""
    processor: dict[str, JsonValue] = {}
    """Options for the model's processor, such as `do_image_splitting: false`."""
    trust_remote_code: bool = False
    """Allow the model's repository to run its own code."""

    _config: dict[str, Any] = PrivateAttr()

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        identity = super().identify(pins)
        self._config = self._parts.config()
        if self._config.get("model_type") == "whisper":
            raise InputError(f"{self.model} is a Whisper. Set `type: whisper`.")
        file_checks.check_weights(self._parts.weights, any_name=self._has_code)
        if not self._has_code:
            chats, senses = not self._is_ctc(), self._is_ctc() or bool(self._encoders())
            file_checks.check_companions(self._parts, merges=chats, processor=senses, template=chats)
        if self._is_ctc():
            if unused := sorted(_CHAT_ONLY & self.model_dump(exclude_defaults=True).keys()):
                raise InputError(
                    f"{self.model} is a CTC recogniser, which has no use for `{unused[0]}`. Remove it."
                )
            ctc.check_one_language(self._parts)
            return identity
        for wanted in self.inputs or ():
            if wanted.replace("frames", "image") not in self._encoders() and not self.trust_remote_code:
                raise InputError(f"{self.model} has no encoder for {wanted}. Remove it from `inputs`.")
        frames = self.max_frames if "frames" in self.consumes() else None
        chat = {"system": self.system, "max_tokens": self.max_tokens, "processor": self.processor}
        return identity | chat | {"max_frames": frames}

    def _is_ctc(self) -> bool:
        return any(name.endswith("ForCTC") for name in self._config.get("architectures") or ())

    def _encoders(self) -> set[Input]:
        config = self._config.get("thinker_config") or self._config
        sections: dict[Input, str] = {"audio": "audio_config", "image": "vision_config"}
        return {kind for kind, section in sections.items() if config.get(section) is not None}

    def consumes(self) -> Set[Input]:
        if self._is_ctc():
            return {"audio"}
        return {"text", *(self._encoders() if self.inputs is None else self.inputs)}

    def accepts(self) -> Set[Input]:
        inputs = self.consumes()
        return inputs | {"frames"} if self.inputs is None and "image" in inputs else inputs

    def most_frames(self) -> int:
        return self.max_frames

    def longest_audio_s(self) -> float | None:
        return None if self._is_ctc() else self.max_audio_s

    def load(self, device: str) -> Answerer:
        import transformers

        from avgrid.models.local.chat import Chat

        trust = self._trust()
        if self._is_ctc():
            if ctc.names_a_language_model(self._parts):
                extractor = self._fetch(transformers.AutoFeatureExtractor, **trust)
                tokenizer = self._fetch(transformers.AutoTokenizer, **trust)
            else:
                processor = self._fetch(transformers.AutoProcessor, **trust)
                extractor, tokenizer = lambda sound, **how: processor(audio=sound, **how), processor.tokenizer
            return ctc.Recogniser(
                self._weights(transformers.AutoModelForCTC, device, **trust), extractor, tokenizer
            )
        processor = self._fetch(transformers.AutoProcessor, **trust, **self.processor)
        if self._encoders() and "AutoModelForCausalLM" not in self._config.get("auto_map", {}):
            loader = transformers.AutoModelForMultimodalLM
        else:
            loader = transformers.AutoModelForCausalLM
        if not getattr(processor, "chat_template", None):
            raise InputError(f"{self.model} has no chat template. Give a chat model or a CTC recogniser.")
        net = self._weights(loader, device, **trust)
        return Chat(net, processor, self.system, self.max_tokens, self.max_frames)
