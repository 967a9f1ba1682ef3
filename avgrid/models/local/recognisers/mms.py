"""A CTC recogniser in the layout of MMS, which has an adapter and a vocabulary for each language."""

import os
import re
from typing import Any

from avgrid.errors import InputError, describe
from avgrid.models.local import file_checks
from avgrid.models.local.model_parts import Parts

_ADAPTER = re.compile(r"adapter\.(.+)\.(safetensors|bin)")
_MOST_LISTED = 20


def find_adapter(model: Parts, language: str | None) -> str | None:
    """The file for the language. Without one, the model would hear every voice as its default language."""
    origin, weights = model.own.origin, model.weights
    is_there = model.has("vocab.json") or (not weights.is_listed and model.config().get("adapter_attn_dim"))
    vocabulary = model.holder("vocab.json").json("vocab.json") if is_there else {}
    spelled = {name for name, value in vocabulary.items() if isinstance(value, dict)}
    adapted = {found[1] for name in weights.names if (found := _ADAPTER.fullmatch(name))}
    known = spelled & adapted if weights.is_listed else spelled
    if not language:
        if (count := max(len(spelled), len(adapted))) > 1:
            raise InputError(
                f"{origin} has adapters for {count} languages. Set `language` to the one that is spoken. "
                + _choices(known or spelled or adapted, "")
            )
        return None
    if not (spelled or adapted):
        raise InputError(f"{origin} cannot be told a language. Remove `language`.")
    name = f"adapter.{language}.safetensors"
    if language not in known:
        if language in spelled | adapted:
            lacking = name if language in spelled else f"a vocabulary for '{language}' in vocab.json"
            raise InputError(f"{origin} lacks {lacking}. Copy or download the whole model.")
        raise InputError(f"{origin} has no language '{language}'. {_choices(spelled | adapted, language)}")
    if model.has_adapter:
        raise InputError(
            f"{origin} holds a peft adapter, which the adapter for '{language}' would partly undo. "
            "Merge both into the model, and save it with that language's vocabulary alone."
        )
    name = name if weights.has(name) or not weights.is_listed else f"adapter.{language}.bin"
    file_checks.check_some(weights, [name])
    return name


def _choices(codes: set[str], given: str) -> str:
    """The nearest by its spelling is another language, so none is suggested but for a script or a dialect."""
    if scripts := sorted(code for code in codes if code.partition("-")[0] == given.lower()):
        return f"Choose from: {', '.join(scripts)}."
    if len(codes) > _MOST_LISTED:
        return "Give one of the codes in its vocab.json, which are of ISO 639-3, such as eng or deu."
    return f"Choose from: {', '.join(sorted(codes))}."


def apply(net: Any, tokenizer: Any, model: Parts, language: str, adapter: str) -> None:
    # transformers would look for the file in the hub's latest commit.
    net.config.name_or_path = os.path.dirname(model.weights.file(adapter))
    try:
        net.load_adapter(language, use_safetensors=adapter.endswith(".safetensors"))
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{adapter} does not fit {model.own.origin} ({describe(error)[:300]}). Give the model's own."
        ) from error
    model.weights.check()
    tokenizer.set_target_lang(language)
