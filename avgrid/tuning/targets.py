"""The tokens that a recogniser is taught to give for a clip's text."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from avgrid.errors import InputError, Problems
from avgrid.models.local.tunable import Tunable
from avgrid.stimuli.items import Item
from avgrid.tasks.transcribe.words import tags

_APOSTROPHES = str.maketrans("\u2019\u02bc", "''")
_SPOKEN_MARKS = "%&@#/"  # punctuation to Unicode, but words to a speaker
_MOST_NAMED = 20


def encode(model: Tunable, clips: Mapping[str, Item]) -> dict[str, list[int]]:
    """Raise `InputError` with the rows that cannot be taught."""
    tokenizer = model.processor().tokenizer
    of_text = _for_whisper(model, tokenizer) if model.is_whisper else _for_ctc(tokenizer)
    found, problems = {}, Problems()
    for name, clip in clips.items():
        with problems.at(clip.place):
            text = " ".join(unicodedata.normalize("NFC", tags.spoken(clip.text)).split())
            if not any(character.isalnum() for character in text):
                raise InputError("text holds no words. Give the words that are spoken, or leave the row out.")
            found[name] = of_text(text.translate(_APOSTROPHES))
    if problems[_MOST_NAMED:]:
        problems[_MOST_NAMED:] = [f"{len(problems) - _MOST_NAMED:,} more rows have such a text."]
    problems.raise_any()
    return found


def as_a_sentence(text: str, language: str | None) -> str:
    """Whisper would spend its training on learning to write capitals, letter by letter."""
    if not all(letter.isupper() for letter in text if letter.isalpha()) or not text.isupper():
        return text
    second = 1 + next(place for place, character in enumerate(text) if character.isalnum())
    rest = text[second:].replace("I", "\u0131") if language in ("tr", "az") else text[second:]
    text = text[:second] + rest.replace("İ", "i").lower()
    if language in ("en", None):
        text = re.sub(r"\bi\b", "I", text)
    return f"{text}." if text[-1].isalnum() else text


def _for_whisper(model: Tunable, tokenizer: Any) -> Callable[[str], list[int]]:
    most = model.config().get("max_target_positions", 448) - len(model.prompt())

    def of_text(text: str) -> list[int]:
        # Whisper was taught to start with a space.
        written = f" {as_a_sentence(text, model.language)}"
        tokens = tokenizer.encode(written, add_special_tokens=False, split_special_tokens=True)
        if len(tokens) > most:
            raise InputError(f"text has {len(tokens)} tokens, and this Whisper takes {most}. Split the clip.")
        return [*tokens, tokenizer.eos_token_id]

    return of_text


def _for_ctc(tokenizer: Any) -> Callable[[str], list[int]]:
    if tokenizer.pad_token_id is None:
        raise InputError("the model's tokenizer has no pad token, which is CTC's blank. Give another model.")
    unwritable = {tokenizer.unk_token_id, tokenizer.pad_token_id}
    delimiter = getattr(tokenizer, "word_delimiter_token", None)

    def has(text: str) -> bool:
        tokens = tokenizer.encode(text, add_special_tokens=False)
        return bool(tokens) and unwritable.isdisjoint(tokens) and text != delimiter

    @cache
    def spelled(character: str) -> str | None:
        """In the vocabulary's letter case. Punctuation that it lacks is left out."""
        if character == " ":
            return character
        for form in (character, character.upper(), character.lower()):
            if has(form):
                return form
        if unicodedata.category(character)[0] == "P" and character not in _SPOKEN_MARKS:
            return "" if character == "'" else " "
        return None

    def of_text(text: str) -> list[int]:
        if lacking := dict.fromkeys(character for character in text if spelled(character) is None):
            raise InputError(
                f"text has {', '.join(map(repr, lacking))}, which the model's vocabulary lacks. "
                "Write it as it is spoken, in the model's letters, or leave the row out."
            )
        words = "".join(spelled(character) or "" for character in text).split()
        return list(tokenizer.encode(" ".join(words), add_special_tokens=False))

    return of_text
