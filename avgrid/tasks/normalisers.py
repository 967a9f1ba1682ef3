"""Ways to turn a transcript into the words that are compared."""

import importlib.util
import json
import re
import string
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path

from avgrid import files, hub
from avgrid.tasks.wer import words

Splitter = Callable[[str], list[str]]

# Thai and Lao, Tibetan, Myanmar, Khmer, kana, and Han with its iteration marks.
_UNSPACED = (
    "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u31f0-\u31ff"
    "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
)
UNSPACED = re.compile(f"[{_UNSPACED}]")
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_LOOSE_APOSTROPHE = re.compile(r"(?<![^\s'])'+|'+(?![^\s'])")
_NO_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
SPELLINGS_FROM = "openai/whisper-tiny"


def multilingual(text: str) -> list[str]:
    """Vowel signs and accents stay with their words. Scripts without spaces give one token a character."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")  # Turkish İ
    return _TOKEN.findall(_LOOSE_APOSTROPHE.sub(" ", "".join(map(_letter, folded))))


@cache
def _letter(character: str) -> str:
    if character in "'\u2019\u02bc":
        return "'"
    category = unicodedata.category(character)
    if category[0] in "PS" or character == "\u200b":
        return " "
    return "" if category == "Cf" else character


def ascii_plain(text: str) -> list[str]:
    return text.lower().translate(_NO_ASCII_PUNCTUATION).split()


@cache
def _english() -> Splitter:
    # Importing transformers can bring in torch, and this one file of it needs neither.
    package = importlib.util.find_spec("transformers")
    assert package and package.origin
    path = Path(package.origin).parent / "models" / "whisper" / "english_normalizer.py"
    spec = importlib.util.spec_from_file_location("whisper_english_normalizer", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    spellings = json.loads(files.read(hub.find(SPELLINGS_FROM, None, {}).file("normalizer.json")))
    normalise = module.EnglishTextNormalizer(spellings)

    def split(text: str) -> list[str]:
        try:
            return str(normalise(text.replace("\u2019", "'"))).split()
        except (ValueError, AssertionError):  # a runaway number, too long for Python to convert
            return words(text)

    return split


def splitter(name: str) -> Splitter:
    if name == "english":
        return _english()
    named: dict[str, Splitter] = {"paper": words, "multilingual": multilingual, "ascii": ascii_plain}
    return named[name]
