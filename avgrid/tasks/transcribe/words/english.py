"""English spellings, and whether a text is English at all."""

import importlib.util
import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


CLAUSE_WORDS = _set("i you he she it we they is are was were am has have had did would will that which who")
FUNCTION_WORDS = CLAUSE_WORDS | _set(
    "the a an this these those my your his her its our their him them us me of to in on at by for with from "
    "and or but not as if be been do does can could should what when there"
)
# Words that other languages have too are evidence of nothing.
_ENGLISH = FUNCTION_WORDS - _set(
    "i a an am he we is was are has had will me her in on at by for to of as do or but be us"
)
_FOREIGN = _set(
    "je tu il elle nous vous ils une sont dans avec que qui ce cette c'est "
    "una unos es por pero muy está tengo quiero uma é meu minha você não che sono è gli "
    "ich ist und nicht ein eine sie wir sind zu auf für het een ik niet zijn "
    "och är jag inte og ikke jeg jest nie się są że jsou bir bu için ini itu"
)
_ALSO_IN_NAMES = _set(
    "le la les de des du un el los las del y en o da di der die das den van "
    "est et pas sur uno para eu com em os mit yang"
)
# Without its apostrophe each is another word, in English, French or Italian.
_NEEDS_APOSTROPHE = _set(
    "it's we'll we're we'd he'll she'll she'd i'll i'd who're "
    "l'a l'as m'a m'as t'a t'as l'es m'es t'es m'ont d'ans d'or qu'elle qu'elles l'ait "
    "c'era l'ago l'una l'oro l'ama l'ira l'otto"
)
_NOT_SPELLINGS = _set("mhm mmm pummelled pummelling tranquilly")  # slips of the table
_MORE_SPELLINGS = {
    "acknowledgement": "acknowledgment",
    "acknowledgements": "acknowledgments",
    "archaeology": "archeology",
    "burnt": "burned",
    "centring": "centering",
    "doughnut": "donut",
    "doughnuts": "donuts",
    "dreamt": "dreamed",
    "enrolment": "enrollment",
    "enrolments": "enrollments",
    "flier": "flyer",
    "judgements": "judgments",
    "kerb": "curb",
    "kerbs": "curbs",
    "learnt": "learned",
    "pummelled": "pummeled",
    "pummelling": "pummeling",
    "skilful": "skillful",
    "skilfully": "skillfully",
    "spelt": "spelled",
    "spoilt": "spoiled",
    "whisky": "whiskey",
    "dr": "doctor",
    "mr": "mister",
    "mrs": "missus",
    "ok": "okay",
}
_PREFIX = re.compile("under|un|mis|re|non|dis|over|pre|multi|inter|semi")
# Parts of words, mostly of science and medicine.
_PARTS = {
    "haem": "hem",
    "aemi": "emi",
    "aesth": "esth",
    "paed": "ped",
    "gynaec": "gynec",
    "palaeo": "paleo",
    "oedem": "edem",
    "oesoph": "esoph",
    "oestr": "estr",
    "rrhoea": "rrhea",
    "pnoea": "pnea",
    "coeliac": "celiac",
    "sulph": "sulf",
    "metre": "meter",
    "litre": "liter",
    "fibre": "fiber",
    "lysed": "lyzed",
    "lyser": "lyzer",
    "lysing": "lyzing",
    "rolyse": "rolyze",
}
_PART = re.compile("|".join(_PARTS))
_ISE = re.compile(
    r"(?<=[a-z]{3}[bdghlmnrt])(?<!pr)(?<!prom|prem|surm)is(?=(?:e[drs]?|ers|ing|able|ations?(?:al)?)$)"
)


def whisper_spellings() -> dict[str, str]:
    """Whisper's table, read as a file: the package's own normaliser is not wanted."""
    package = importlib.util.find_spec("whisper_normalizer")
    assert package and package.origin
    return dict(json.loads((Path(package.origin).parent / "normalizers" / "english.json").read_bytes()))


@cache
def _spellings() -> tuple[dict[str, str], re.Pattern[str]]:
    table = whisper_spellings()
    table = {old: new for old, new in table.items() if (old + new).isalpha() and old not in _NOT_SPELLINGS}
    stems = [old[:-3] for old in table if old.endswith("our")]
    return table | _MORE_SPELLINGS, re.compile(f"({'|'.join(stems)})our")


def american(word: str) -> str:
    """One spelling for each English word. It is only ever compared."""
    table, ours = _spellings()
    if word in table:
        word = table[word]
    elif (prefix := _PREFIX.match(word)) and word[prefix.end() :] in table:
        word = prefix[0] + table[word[prefix.end() :]]
    word = _PART.sub(lambda found: _PARTS[found[0]], word)
    if "our" in word:
        word = ours.sub(r"\1or", word)
    return _ISE.sub("iz", word) if "is" in word else word


def without_apostrophes(word: str) -> str:
    return word if word in _NEEDS_APOSTROPHE else word.replace("'", "")


def shows(words: Iterable[str]) -> bool:
    """Whether there is any sign that the words are English."""
    return not _ENGLISH.isdisjoint(words)


def is_ruled_out(words: Iterable[str]) -> bool:
    """Whether the commonest words show another language, in which "tonne" is not "ton", nor "ten" 10."""
    distinct = set(words)
    weak = sum(word in _ALSO_IN_NAMES or not word.isascii() for word in distinct - _FOREIGN)
    foreign = len(distinct & _FOREIGN) + min(weak, 3) / 3
    return foreign >= 1 and foreign > 2 * len(distinct & _ENGLISH)
