"""The tokens that tell a Whisper its language and task. Older fine-tunes do not list them."""

import re
from typing import Any, NamedTuple

from avgrid.errors import InputError
from avgrid.models.local.model_parts import Parts

_FILE = "generation_config.json"
_MULTILINGUAL_START = 50258  # an English-only vocabulary has this token one place earlier
_LANGUAGE = re.compile(r"<\|[a-z]{2,3}\|>")
_FROM_THE_CONFIG = ("decoder_start_token_id", "eos_token_id", "suppress_tokens", "begin_suppress_tokens")


class Generation(NamedTuple):
    settings: dict[str, Any]  # as a whole generation_config.json has them
    completed: frozenset[str]  # those that the model's own file lacks, or that transformers would not read


def generation(model: Parts, language: str | None) -> Generation:
    """Raises if the language cannot be forced."""
    holder, config = model.holder(_FILE), model.config()
    given = holder.json(_FILE) if holder.has(_FILE) or not holder.is_listed else {}
    settings = {name: config[name] for name in _FROM_THE_CONFIG if name in config} | given
    multilingual = (
        given.get("is_multilingual") or settings.get("decoder_start_token_id") == _MULTILINGUAL_START
    )
    needed = {
        "no_timestamps_token_id",
        *(("is_multilingual", "lang_to_id", "task_to_id") if multilingual else ()),
    }
    if lacking := {name for name in needed if not given.get(name)}:
        found = _from_the_tokenizer(model)
        if unknown := sorted(name for name in lacking if not found[name]):
            raise InputError(
                f"{model.own.origin} does not say how to prompt it: neither its tokenizer nor {_FILE} has "
                f"{unknown[0]}. Copy those files from the Whisper that it was trained from."
            )
        settings = {"max_initial_timestamp_index": 50} | settings | {name: found[name] for name in lacking}
    if not multilingual:
        settings["lang_to_id"] = None
    known = [token.strip("<|>") for token in settings["lang_to_id"] or ["en"]]
    if language and language not in known:
        plain = re.split("[-_]", language.lower())[0]  # by its spelling, `deu` is nearest to Basque
        remedy = f"Did you mean '{plain}'?" if plain in known else f"Choose from: {', '.join(sorted(known))}."
        raise InputError(f"{model.own.origin} has no language '{language}'. {remedy}")
    return Generation(settings, frozenset(needed if given.get("_from_model_config") else lacking))


def _from_the_tokenizer(model: Parts) -> dict[str, Any]:
    added = model.json("tokenizer_config.json").get("added_tokens_decoder") or {}
    ids = model.json("added_tokens.json") | {token["content"]: int(n) for n, token in added.items()}
    ids |= {token["content"]: token["id"] for token in model.json("tokenizer.json").get("added_tokens") or ()}
    tasks = {task: ids[token] for task in ("transcribe", "translate") if (token := f"<|{task}|>") in ids}
    return {
        "is_multilingual": True,
        "lang_to_id": {token: n for token, n in ids.items() if _LANGUAGE.fullmatch(token)},
        "task_to_id": tasks if "transcribe" in tasks else None,
        "no_timestamps_token_id": ids.get("<|notimestamps|>"),
    }
