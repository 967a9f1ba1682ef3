"""Loading what turns a recogniser's sound into tensors, and its tokens into text."""

from collections.abc import Callable
from typing import Any

from avgrid.models.local.model_parts import PROCESSORS, Parts


def load(model: Parts, fetch: Callable[[Any], Any]) -> Any:
    """`fetch` loads the model's files with one of transformers' auto classes."""
    import transformers

    if not _names_a_language_model(model):
        found = fetch(transformers.AutoProcessor)
        if hasattr(found, "tokenizer"):  # or the files name no processor, and this is one half of one
            return found
    return _Pair(fetch(transformers.AutoFeatureExtractor), fetch(transformers.AutoTokenizer))


def _names_a_language_model(model: Parts) -> bool:
    """Its processor would need kenlm, for a beam search that is never run."""
    names = (*PROCESSORS, "tokenizer_config.json", "config.json")
    return any(str(model.json(name).get("processor_class")).endswith("WithLM") for name in names)


def rate_hz(processor: Any) -> int:
    return (getattr(processor, "feature_extractor", None) or processor.audio_processor).sampling_rate


class _Pair:
    def __init__(self, feature_extractor: Any, tokenizer: Any) -> None:
        self.feature_extractor, self.tokenizer, self.decode = feature_extractor, tokenizer, tokenizer.decode

    def __call__(self, audio: Any, **options: Any) -> Any:
        return self.feature_extractor(audio, **options)
