"""The recognisers that can be fine-tuned, opened just as a study opens them."""

from typing import Any

from avgrid import hub
from avgrid.errors import InputError
from avgrid.models.base import Answerer, Model
from avgrid.models.local import adapters, whisper_prompt
from avgrid.models.local.recognisers import ctc
from avgrid.models.local.transformers_model import HubModel
from avgrid.models.local.whisper import Whisper


class Tunable:
    """A Whisper or a CTC recogniser, in float32 whatever a study runs it in."""

    def __init__(self, model: object, pins: hub.Pins) -> None:
        if not isinstance(model, Whisper | HubModel):
            kind = f"of `type: {model.type}`" if isinstance(model, Model) else "that is made of two"
            raise InputError(
                f"a model {kind} cannot be tuned. Give a Whisper, or a CTC recogniser such as wav2vec2."
            )
        own = model.transcribing().model_copy(update={"precision": "float32"})
        assert isinstance(own, Whisper | HubModel)
        self.identity = own.identify(pins)
        self._model: Whisper | HubModel = (own._whisper or own) if isinstance(own, HubModel) else own
        self.is_whisper = isinstance(self._model, Whisper)
        self.language = model.language
        self.repository = own.repositories()[0]
        self._check()

    def _check(self) -> None:
        model = self._model
        if model._parts.has_adapter:
            raise InputError(f"{model.model} holds an adapter. {adapters.MERGE}")
        if isinstance(model, Whisper):
            if whisper_prompt.generation(model._parts, None).settings["lang_to_id"] and not model.language:
                raise InputError(
                    f"{model.model} must be told the language of the clips. Give it, as in `--language en`."
                )
        elif not model._is("CTC recogniser"):
            raise InputError(f"{model.model} is neither a Whisper nor a CTC recogniser. Give one of those.")
        elif model._language_adapter or model._has_code:
            has = "code of its own" if model._has_code else "an adapter for each language"
            raise InputError(f"{model.model} has {has}, which `tune` cannot save. Give another model.")

    def config(self) -> dict[str, Any]:
        return self._model._parts.config()

    def prompt(self) -> list[int]:
        """The tokens with which a Whisper's decoder starts."""
        given = whisper_prompt.generation(self._model._parts, self.language).settings
        told = []
        if given["lang_to_id"]:
            told = [given["lang_to_id"][f"<|{self.language}|>"], given["task_to_id"]["transcribe"]]
        return [given["decoder_start_token_id"], *told, given["no_timestamps_token_id"]]

    def processor(self) -> Any:
        import transformers

        if isinstance(self._model, Whisper):
            return self._model._fetch(transformers.WhisperProcessor)
        return self._model._processor()

    def network(self) -> tuple[Any, Any]:
        """The network, on the CPU, and its processor."""
        import transformers

        if isinstance(self._model, Whisper):
            return self._model.network("cpu")
        return self._model._weights(transformers.AutoModelForCTC, "cpu"), self.processor()

    def answerer(self, net: Any, processor: Any) -> Answerer:
        """It may freeze the network's parameters."""
        if isinstance(self._model, Whisper):
            return self._model.transcriber(net, processor)
        return ctc.Recogniser(net, processor)
