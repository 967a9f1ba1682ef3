"""One form for each letter, whatever its encoding, its case or its optional marks."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

CURRENCIES = "$£€¥¢₹₩₽₺₪฿₫₴₦₱"
SIGNS = "\u2212\u00d7÷°"  # minus, times
UNKNOWN = "\ufffd"  # stands for a word, or for part of one, that could not be written

_APOSTROPHES = "`\u00b4\u2018\u2019\u201b\u2032\u02b9\u02bb\u02bc\uff40"
_RAISED_AFTER_A_DIGIT = re.compile(r"(?<=\d)(?=[²³¹⁰-⁹¼-¾⅐-⅞])")  # or 1½ would become 11/2
# Vowel points and cantillation of Hebrew; vowels, Koranic signs and tatweel of Arabic; vowels of Syriac.
_OPTIONAL_MARK = re.compile(
    "[\u0591-\u05c7\u0610-\u061a\u0640-\u0670\u06d6-\u06ed\u0730-\u074a\u08ca-\u08ff]"
)
_SAME = {
    **dict.fromkeys("\u055a\u055b\u055c\u055e\u055f", ""),  # Armenian writes these within a word
    **dict.fromkeys("\u06e5\u06e6", ""),  # Koranic vowels
    **dict.fromkeys("\u2014\u2015", "|"),  # dashes that are never a minus
    "\u02bc": "'",
    "\u3007": "零",
    "\u0451": "\u0435",  # Russian mostly leaves the dots off its yo
    "\u0401": "\u0415",
    "\u05f3": "'",  # geresh
    "\u05f4": '"',
    "\u0671": "\u0627",  # alef wasla
    "\u06a9": "\u0643",  # kaf, from a Persian keyboard
    "\u066a": "%",
    "\u066b": ".",
    "\u066c": ",",
    "\u2044": "/",
    **dict(zip("șțȘȚ", "şţŞŢ", strict=True)),
}
# Hebrew's mark of an abbreviation, and the stress of a Cyrillic vowel.
_WITHIN_A_WORD = re.compile('(?<=[\u05d0-\u05ea])"(?=[\u05d0-\u05ea])|(?<=[\u0400-\u04ff])\u0301')
_RAISED_DOT = re.compile("(?<=[lL])·(?=[lL])")  # Catalan
_PASHTO = re.compile("[ټډړږښګڼېۍځڅ]")  # in which the two forms of yeh are two letters
# Malayalam's chillus and Bengali's khanda ta, as they were encoded before they had code points.
_JOINED = dict(
    zip(
        "\u0d23\u0d28\u0d30\u0d32\u0d33\u0d15\u09a4",
        "\u0d7a\u0d7b\u0d7c\u0d7d\u0d7e\u0d7f\u09ce",
        strict=True,
    )
)
_WITH_JOINER = re.compile(f"([{''.join(_JOINED)}])[\u0d4d\u09cd]\u200d")
# Thai and Lao that look the same: a tone mark typed before the vowel it stands on or within sara am, and
# sara ae typed as two of sara e.
_THAI_OR_LAO = re.compile("[\u0e00-\u0eff]")
_MISORDERED = re.compile(
    "([\u0e48-\u0e4c\u0ec8-\u0ecb])([\u0e31\u0e34-\u0e37\u0eb1\u0eb4-\u0eb7\u0ebb])"
    "|([\u0e4d\u0ecd])([\u0e48-\u0e4b\u0ec8-\u0ecb])(?=[\u0e32\u0eb2])"
)
# Vietnamese puts the tone of a final oa, oe or uy on either vowel.
_EARLY_TONE = re.compile("[òóỏõọ][ae]$|[ùúủũụ]y$")
# What a capital may stand for: Turkish I has no dot, and Greek in capitals has no accents.
_CAPITALS = "Iiı Ααά Εεέ Ηηή Ιιίϊΐ Οοό Υυύϋΰ Ωωώ Ϊϊΐ Ϋϋΰ"  # noqa: RUF001
_SMALL = {each[0]: each[1:] for each in _CAPITALS.split()}
_BARE = str.maketrans("ıάέήίϊΐόύϋΰώ", "iαεηιιιουυυω")  # noqa: RUF001


class _Table(dict[int, str]):
    """For `str.translate`. Each character is looked at when it is first met."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        self[code] = self._rule(chr(code))
        return self[code]


@cache
def _is_ignorable() -> Callable[[str], object]:
    import regex

    return regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Me}]").match


def _visible(character: str) -> str:
    category = unicodedata.category(character)
    if character in _APOSTROPHES:
        return "'"
    if character.isspace():
        return character
    if category == "Cc" or (not character.isascii() and _is_ignorable()(character)):
        return ""
    return "|" if category == "Sk" or character in "™℠" else character  # these would turn into letters


def _plain(character: str) -> str:
    category = unicodedata.category(character)
    if character in _SAME:
        return _SAME[character]
    if character.isascii() or character in CURRENCIES + SIGNS + UNKNOWN:
        return character
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if category in ("Mn", "Lm") and _OPTIONAL_MARK.match(character):
        return ""
    return "-" if category == "Pd" else "|" if category[0] in "PS" else character


_VISIBLE, _PLAIN = _Table(_visible), _Table(_plain)


def visible(text: str) -> str:
    """In NFKC, without invisible characters, and with one kind of apostrophe."""
    if text.isascii():
        return text.translate(_VISIBLE)
    if "\u200d" in text:
        text = _WITH_JOINER.sub(lambda found: _JOINED[found[1]], text)
    return unicodedata.normalize("NFKC", _RAISED_AFTER_A_DIGIT.sub(" ", text.translate(_VISIBLE)))


def plain(text: str) -> str:
    """`visible`, without optional marks. Digits are ASCII, and so is punctuation. Case is kept."""
    text = visible(text)
    if text.isascii():
        return text
    text = _WITHIN_A_WORD.sub("", _RAISED_DOT.sub("", text).translate(_PLAIN))
    if _THAI_OR_LAO.search(text):
        text = _MISORDERED.sub(r"\2\1\4\3", text).replace("\u0e40\u0e40", "\u0e41")
        text = text.replace("\u0ec0\u0ec0", "\u0ec1")
    return text.replace("\u06cc", "\u064a") if "\u06cc" in text and not _PASHTO.search(text) else text


def small(word: str) -> str:
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", word.casefold().replace("i\u0307", "i"))


def respelled(word: str) -> str:
    """One spelling of cœur and coeur, or of hòa and hoà. It is only ever compared."""
    if found := _EARLY_TONE.search(word):
        first, tone, second = list(unicodedata.normalize("NFD", found[0]))
        word = word[:-2] + unicodedata.normalize("NFC", first + second + tone)
    return word.replace("œ", "oe")


def bare(word: str) -> str:
    """Without what capitals may fail to show."""
    return word if word.isascii() else word.translate(_BARE)


def is_greek_in_capitals(word: str) -> bool:
    return "\u0386" <= word[0] <= "\u03ab" and word.isupper()


def may_stand_for(cased: str, word: str) -> bool:
    """Whether `word` is `cased` in small letters, by the rules of any language."""
    greek = is_greek_in_capitals(cased)
    choices = [
        choice
        for letter in cased
        for choice in ([_SMALL[letter]] if letter in _SMALL and (greek or letter == "I") else small(letter))
    ]
    return len(choices) == len(word) and all(map(str.__contains__, choices, word))
