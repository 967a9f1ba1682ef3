"""Ways to turn a transcript into the words that are compared."""

import importlib.util
import json
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from avgrid import files, hub
from avgrid.tasks.transcribe.fillers import Fillers
from avgrid.tasks.transcribe.vocabulary import Splitter
from avgrid.tasks.transcribe.wer import ORDINARY_WORD, words
from avgrid.tasks.transcribe.words import english, matching, tags, written
from avgrid.tasks.transcribe.words.fillers import FillersAmongWords
from avgrid.tasks.writing_systems import UNSPACED, count_unspaced

_TOKEN = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_LOOSE_APOSTROPHE = re.compile(r"(?<![^\s'])'+|'+(?![^\s'])")
_NO_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
BY_CHARACTER = ("words", "multilingual")  # in scripts without spaces
SPELLINGS_FROM = "openai/whisper-tiny"
SPELLINGS_COMMIT = "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"  # another would change scores
_SPELLINGS_DIGEST = "6663eaedbb574d1307515797dc5b3973"  # of that commit's list
_PLAIN_ENGLISH = re.compile(r'"?(?:[a-z0-9]+(?:[-,.:][a-z0-9]+|\'[a-z]+)*[,.!?;:]?"?)?')
_HESITATIONS = {"hmm", "mm", "mhm", "mmm", "uh", "um"}
# Whisper's rules that span two words, besides those for numbers: "1 st", and "he'd been".
_JOINING = {"st", "nd", "rd", "th", "s", "d", "been", "gone", "done", "got"}


class Reach(IntEnum):
    """How much of its text a normaliser must see to spell a word."""

    WORD = 0
    RUN = 1  # the run of such words that it stands in, as with "twenty one"
    TEXT = 2


class Normaliser(NamedTuple):
    """A text is split piece by piece, since pieces recur. That must equal `split` of the whole."""

    split: Splitter
    reach: Callable[[str], Reach] | None = None  # of what stands between two spaces. By default, itself


def multilingual(text: str) -> list[str]:
    """Vowel signs and accents stay with their words. Scripts without spaces give one token a character."""
    if ordinary := ORDINARY_WORD.fullmatch(text):
        return [ordinary[1].lower()]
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
def _installed_spellings() -> dict[str, str] | None:
    """The pinned list without the network, as long as the installed package has the same."""
    spellings = english.whisper_spellings() | {"mm": "hmm"}
    return spellings if files.digest(spellings) == _SPELLINGS_DIGEST else None


@cache
def _english() -> Normaliser:
    # Importing transformers can bring in torch, and this one file of it needs neither.
    package = importlib.util.find_spec("transformers")
    assert package and package.origin
    path = Path(package.origin).parent / "models" / "whisper" / "english_normalizer.py"
    spec = importlib.util.spec_from_file_location("whisper_english_normalizer", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    spellings = _installed_spellings() or json.loads(
        files.read(hub.find(SPELLINGS_FROM, SPELLINGS_COMMIT, {}).file("normalizer.json"))
    )
    normalise = module.EnglishTextNormalizer(spellings)
    joining = _JOINING | _HESITATIONS | normalise.standardize_numbers.words
    ruled = {"half", *joining, *spellings}
    ruled |= {*re.findall("[a-z]+", " ".join(normalise.replacers).replace(r"\b", " "))}

    @lru_cache(maxsize=1 << 14)  # `reach` asks first
    def split(text: str) -> list[str]:
        if (ordinary := ORDINARY_WORD.fullmatch(text)) and ordinary[1].lower() not in ruled:
            return [ordinary[1].lower()]
        try:
            return str(normalise(text.replace("\u2019", "'"))).split()
        except (ValueError, AssertionError):  # a runaway number, too long for Python to convert
            return words(text)

    def reach(word: str) -> Reach:
        if (ordinary := ORDINARY_WORD.fullmatch(word)) and ordinary[1].lower() not in ruled:
            return Reach.WORD
        lower = word.lower().replace("\u2019", "'")
        # Brackets, symbols and stray dots act at a distance, and so does a runaway number.
        if len(word) > 20 or not _PLAIN_ENGLISH.fullmatch(lower):
            return Reach.TEXT
        tokens = split(word)
        parts = set(re.findall("[a-z]+|[0-9]", " ".join([lower, *tokens])))
        # A hesitation is cut out, which can leave a stray apostrophe or dot.
        if "half" in parts or (parts & _HESITATIONS and re.search(r"'|\.\w", lower)):
            return Reach.TEXT
        return Reach.RUN if not tokens or parts & joining or any(map(str.isdigit, parts)) else Reach.WORD

    return Normaliser(split, reach)


def named(name: str) -> Normaliser:
    if name == "english":
        return _english()
    splits = {"words": written.split, "paper": words, "multilingual": multilingual, "ascii": ascii_plain}
    return Normaliser(splits[name])


def suited_to(references: Sequence[str]) -> list[str]:
    """The normalisers that are meant for such texts, and that need no network."""

    def hardly_any(test: Callable[[str], bool], share: float = 0.02) -> bool:
        return sum(map(test, references)) <= share * len(references)

    spaced = hardly_any(lambda text: 2 * count_unspaced(text) > len(text))
    latin = hardly_any(lambda text: 2 * len(text.encode("ascii", "ignore")) < len(text))
    in_english = (
        latin
        and hardly_any(lambda text: english.is_ruled_out(ascii_plain(text)), 0.1)  # names mislead it
        and not hardly_any(lambda text: english.shows(ascii_plain(text)))
    )
    suits = {"paper": spaced, "english": in_english and _installed_spellings(), "ascii": latin}
    return [name for name in ("words", "paper", "english", "multilingual", "ascii") if suits.get(name, True)]


def of_function(normalise: Callable[[str], str]) -> Normaliser:
    """A user's, whose rules may span any number of words."""
    return Normaliser(lambda text: normalise(text).split(), lambda word: Reach.TEXT)


def compared(name: str, reference: str, answer: str) -> tuple[list[str], list[str]]:
    """The words of each, as they are scored."""
    if name == "words":
        return matching.compared(reference, answer)
    return named(name).split(reference), named(name).split(answer)


def fillers_of(name: str, fillers: Sequence[str]) -> Fillers:
    return FillersAmongWords(fillers) if name == "words" else Fillers(fillers)


def without_tags(name: str, text: str) -> str:
    return tags.spoken(text) if name == "words" else text
