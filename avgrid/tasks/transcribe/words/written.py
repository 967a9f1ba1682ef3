"""The words of one text, with the other ways in which they could have been written."""

import html
import re
from functools import lru_cache
from typing import NamedTuple

from avgrid.tasks.transcribe.wer import ORDINARY_WORD
from avgrid.tasks.transcribe.words import chinese, english, letters, tags
from avgrid.tasks.writing_systems import UNSPACED

UNKNOWN = "<unk>"
Words = tuple[str, ...]

# Also Tai Le and New Tai Lue, Tai Tham, Balinese, Bopomofo, Yi, Javanese and Tai Viet.
BY_CHARACTER = (
    f"{UNSPACED}\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\u3105-\u312f\ua000-\ua48f\ua980-\ua9ff\uaa60-\uaadf"
)
_SIGNS = letters.CURRENCIES + letters.SIGNS
_LETTER = rf"[^\s!-/:-@\[-`{{-~{_SIGNS}{BY_CHARACTER}{tags.ASIDE}]"  # or digit
_TOKEN = re.compile(
    rf"(?P<word>{_LETTER}+(?:(?:'|(?<=\d)[.:/](?=\d)){_LETTER}+)*)|[{BY_CHARACTER}]"
    rf"|[{_SIGNS.replace('$', '')}&]"
    r"|(?<=\d)[$%+=]|[+=](?=\d)|^[$%+=](?=\W?$)"  # elsewhere these are markup
    r"|(?<=\w)@(?=\w)|(?<=\b\w)\+|(?<=\b\w\+)\+"
)
_BY_CHARACTER = re.compile(f"[{BY_CHARACTER}]")
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"\d+(?:[.,:/']\d+)+")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:,\d\d)*(?:,\d{3})+|(?:'\d{3})+)(?:\.\d+)?")
_GROUPED_BY_DOTS = re.compile(r"[1-9]\d{0,2}(?:(?:\.\d{3}){2,}|(?:\.\d{3})+,\d+)")
_ONE_NUMBER = re.compile(r"\d+[,/]\d+|\d+(?:\.\d+)+|\d+(?::\d\d)+")
_AMOUNT = r"\d+(?:\.\d+)?"
_NUMBER_RULES = [
    (re.compile(rf"(?<![^\W{UNSPACED}])(?<![.!?%)°-])-(?=[{letters.CURRENCIES}]?\.?\d)"), "\u2212"),
    (re.compile(r"(?<![\w.,!?)\"'|])\.(?=\d)"), "0."),
    (re.compile(rf"(?<!\d)([{letters.CURRENCIES}%])({_AMOUNT}(?:-{_AMOUNT})?)"), r"\2\1"),  # as spoken
    (re.compile(r"(?<=\d)(?=[ap]\.?m\b)", re.IGNORECASE), "|"),
]
_RANGE = re.compile(rf"(?<=[\d%{letters.CURRENCIES}])-\d")
_ENTITY = re.compile(r"&(?:amp|quot|apos|nbsp|shy|[lr][sd]quo|#\d{2,5});")
_MINUS_AS_HYPHEN = re.compile(r"(?<=[^\W\d])\u2212(?=[^\W\d])")
_SEAM = re.compile("[\u200b\u200c]")  # without width. Persian's may also be typed as a space
_ALSO_WRITTEN = {
    "&": "and",
    "%": "percent, per cent",
    "+": "plus",
    "=": "equals, equal, is",
    "@": "at",
    "°": "degrees, degree",
    "\u2212": "minus, negative",
    "\u00d7": "times, by, x",
    "÷": "divided by",
    "$": "dollars, dollar",
    "£": "pounds, pound",
    "€": "euros, euro",
    "¥": "yen, yuan",
    "¢": "cents, cent",
    "₹": "rupees, rupee",
    "percent": "per cent",
    "cannot": "can not",
    "am": "a m",
    "pm": "p m",
    "alright": "all right",
    "etc": "et cetera, etcetera",
    "vs": "versus",
    "st": "saint, street",
    "km": "kilometres, kilometers, kilometre, kilometer",
    "cm": "centimetres, centimeters, centimetre, centimeter",
    "ml": "millilitres, milliliters, millilitre, milliliter",
    "kg": "kilograms, kilogram, kilos, kilo",
    "mg": "milligrams, milligram",
    "lb": "pounds, pound",
    "lbs": "pounds",
    "mph": "miles per hour, miles an hour",
}
# As in World War II and Henry VIII. One letter alone is too often something else.
_ROMAN = (
    "ii 2 two second, iii 3 three third, iv 4 four fourth, vi 6 six sixth, vii 7 seven seventh, "
    "viii 8 eight eighth, ix 9 nine ninth, xi 11 eleven eleventh, xii 12 twelve twelfth, "
    "xiii 13 thirteen thirteenth, xiv 14 fourteen fourteenth, xv 15 fifteen fifteenth, "
    "xvi 16 sixteen sixteenth, xvii 17 seventeen seventeenth, xviii 18 eighteen eighteenth, "
    "xix 19 nineteen nineteenth, xx 20 twenty twentieth"
)
_ALSO_WRITTEN |= {
    numeral: f"{figures}, {cardinal}, {ordinal}, the {ordinal}"
    for numeral, figures, cardinal, ordinal in map(str.split, _ROMAN.split(", "))
}
READINGS = {word: [tuple(way.split()) for way in ways.split(", ")] for word, ways in _ALSO_WRITTEN.items()}
_LONGEST_COMPOUND = 8
SHORTEST_TELEPHONE_NUMBER = 7


class Reading(NamedTuple):
    """`words[start:end]` may also be written as these words."""

    start: int
    end: int
    words: Words


class Written(NamedTuple):
    words: Words  # "" stands where something may have been said, and has that as a reading
    cased: Words
    readings: tuple[Reading, ...] = ()
    compounds: tuple[tuple[int, int], ...] = ()  # words with only punctuation between them, as in e-mail


def read(text: str, *, reference: bool = False) -> Written:
    whole = _joined([*map(piece, tags.marked(text).split(" "))])
    if not reference or UNKNOWN not in whole.words:
        return whole
    # In a reference it is a tag. In an answer it is a word that the model got wrong.
    unknown = [Reading(at, at + 1, (UNKNOWN,)) for at, word in enumerate(whole.words) if word == UNKNOWN]
    words = tuple("" if word == UNKNOWN else word for word in whole.words)
    return whole._replace(words=words, readings=(*whole.readings, *unknown))


def split(text: str) -> list[str]:
    return [word for each in tags.marked(text).split(" ") for word in split_piece(each)]


def split_piece(text: str) -> list[str]:
    if ordinary := ORDINARY_WORD.fullmatch(text):
        return [ordinary[1].lower()]
    return [word for word in piece(text).words if word]


@lru_cache(maxsize=1 << 16)
def piece(text: str) -> Written:
    """Of what stands between two spaces, once tags are marked."""
    if text[:1] == tags.ASIDE:
        words = tuple(word for part in text.split(tags.ASIDE) for word in split_piece(part))
        return Written(("",), ("",), (Reading(0, 1, words),) if words else ())
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), text) if "&" in text else text
    whole = _joined([*map(_unbroken, letters.plain(text).split())])
    if not text.isascii() and _SEAM.search(text):
        apart = tuple(word for part in _SEAM.split(text) for word in split_piece(part))
        if whole.words and apart != whole.words:
            return whole._replace(readings=(*whole.readings, Reading(0, len(whole.words), apart)))
    return whole


def is_unspaced(word: str) -> bool:
    return bool(_BY_CHARACTER.match(word))


def keys(words: Words, in_english: bool = True) -> set[str]:
    """Of a word or a compound. Two that share a key are one word."""
    word = "".join(words)
    found = {word, english.without_apostrophes(word)} if "'" in word else {word}
    if not word.isascii():
        found |= {*map(letters.respelled, found)}
    if in_english:
        found |= {*map(english.american, found)}
        if len(words) > 1 or "'" in word:
            found.add(english.without_apostrophes("".join(map(_american_with_ending, words))))
    return found


def _american_with_ending(word: str) -> str:
    stem, apostrophe, ending = word.partition("'")
    return english.american(stem) + apostrophe + ending


def _unbroken(text: str) -> Written:
    if _DIGIT.search(text):
        text = _NUMBER.sub(_one_notation, text)
        for pattern, replacement in _NUMBER_RULES:
            text = pattern.sub(replacement, text)
    if "\u2212" in text:
        text = _MINUS_AS_HYPHEN.sub("-", text)
    words, cased, readings, compounds = list[str](), list[str](), list[Reading](), list[tuple[int, int]]()
    first = 0  # of the words that could be joined to the next
    for found in _TOKEN.finditer(text):
        word = found[0]
        if found.lastgroup:
            word = letters.small(word) if word.strip(letters.UNKNOWN) else UNKNOWN
            if words and _RANGE.match(text, max(found.start() - 1, 0)):
                readings.append(Reading(len(words), len(words) + 1, ("to",)))
                words.append("")
                cased.append("")
            starts = range(max(first, len(words) + 1 - _LONGEST_COMPOUND), len(words))
            compounds += [(start, len(words) + 1) for start in starts if _may_join([*words[start:], word])]
        else:
            first = len(words) + 1
        at = len(words)
        if word in READINGS:
            readings += [Reading(at, at + 1, way) for way in READINGS[word]]
            if word in "$£€" and words[-1:] == ["1"]:
                readings.append(Reading(at - 1, at + 1, ("a", *READINGS[word][-1])))
        elif "'" in word:
            readings.append(Reading(at, at + 1, tuple(word.split("'"))))
        words.append(word)
        cased.append(found[0])
    if len(words) > 1 and not text.isascii():
        readings += [Reading(at, at + 1, (form,)) for at, form in chinese.by_context(words)]
    return Written(tuple(words), tuple(cased), tuple(readings), tuple(compounds))


def _may_join(words: list[str]) -> bool:
    """3-5 is not 35, but a telephone number is the same with hyphens or without."""
    return bool(words[0]) and (
        sum(word[:1].isdigit() for word in words) < 2
        or sum(map(str.isdigit, "".join(words))) >= SHORTEST_TELEPHONE_NUMBER
    )


def _one_notation(found: re.Match[str]) -> str:
    number = found[0]
    if _GROUPED.fullmatch(number):
        return number.replace(",", "").replace("'", "")
    if _GROUPED_BY_DOTS.fullmatch(number):
        return number.replace(".", "").replace(",", ".")
    return number.replace(",", ".") if _ONE_NUMBER.fullmatch(number) else re.sub("[,:/']", "|", number)


def _joined(parts: list[Written]) -> Written:
    if len(parts) == 1:
        return parts[0]
    words, cased, readings, compounds = list[str](), list[str](), list[Reading](), list[tuple[int, int]]()
    for part in parts:
        if part.readings or part.compounds:
            at = len(words)
            readings += [Reading(at + start, at + end, way) for start, end, way in part.readings]
            compounds += [(at + start, at + end) for start, end in part.compounds]
        words += part.words
        cased += part.cased
    return Written(tuple(words), tuple(cased), tuple(readings), tuple(compounds))
