"""The ways in which English reads digits aloud. 1905 has several, and each is right."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import combinations, groupby, product
from typing import Any

from avgrid.tasks.transcribe.words import english
from avgrid.tasks.transcribe.words.written import READINGS, SHORTEST_TELEPHONE_NUMBER, Reading, Words

FIGURE, SPELLED, CURRENCY = 1, 2, 3

_UNITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_ZEROS = ("zero", "oh", "o", "nought")
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SHORT_SCALES = {"k": "thousand", "m": "million", "bn": "billion", "b": "billion"}  # after money
_NUMBER_WORD = re.compile(
    r"(?:zero|nought|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|hundred|thousand"
    r"|(?:m|b|tr)illion|(?:thir|four|fif|six|seven|eigh|nine)teen)(?:th)?(?:e?s)?"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)t(?:y|ies|ieths?)"
    r"|(?:first|second|third|fifth|eighth|ninth|twelfth|quarter)s?|half|halves|oh"
)
_MONTH = re.compile(
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_CHANGE = {
    "$": ("cents", "cent"),
    "€": ("cents", "cent"),
    "£": ("pence", "p", "penny"),
    "₹": ("paise",),
    "¥": (),
}
_DIGIT = re.compile("[0-9]")
_PARTS = re.compile(r"[0-9]+(?:[.:][0-9]+)*|[^0-9.:/']+")
_SPACED = re.compile(r"[1-9][0-9]{0,2}(?: [0-9]{3})+")
_SUFFIXES: dict[str, list[Words]] = {**READINGS, "p": [("pence",)], "k": [("thousand",)]}
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_WORDS_ELSEWHERE = {("ten",), ("one",), ("o",), ("oh",)}
_LONGEST = 40  # characters. More is a runaway, which no one reads aloud
_MOST_DIGITS = 15
_MOST_WORDS = 16
_MOST_WAYS = 400


@lru_cache(maxsize=1 << 16)
def kind(word: str) -> int:
    """Whether a word is, or belongs to, a number in figures or in words."""
    if not word.isalpha():
        return FIGURE if _DIGIT.search(word) else CURRENCY * (word in _CHANGE)
    return SPELLED if _NUMBER_WORD.fullmatch(word) else 0


def may_differ_in_form(said: Any, heard: Any, edits: Any, figures: Any, currencies: Any) -> Any:
    """By counts of two texts' numeric words. Not if one text merely lacks some of the other's."""
    replaced = (edits > abs(said - heard)) | ((edits > 0) & (currencies > 0))
    return replaced & (figures > 0) & (said > 0) & (heard > 0)


def readings(words: Sequence[str], in_english: bool) -> Iterator[Reading]:
    """Of each number that is written in figures. Some readings are in figures too."""
    for at, word in enumerate(words):
        if word.isalpha() or len(word) > _LONGEST or not _DIGIT.search(word):
            continue
        found = [Reading(at, at + 1, way) for way in _ways(word)]
        # 1.000 is a thousand in much of the world.
        if _GROUPED.fullmatch(word) and (not in_english or (word[-1] == "0" and not english.shows(words))):
            found += [Reading(at, at + 1, way) for way in _ways(word.replace(".", ""))]
        found += _in_context(words, at)
        yield from (each for each in found if in_english or each.words not in _WORDS_ELSEWHERE)
    yield from _in_groups(words)


def values(words: Sequence[str]) -> Iterator[Reading]:
    """In figures, each stretch of words that is a whole number or a year."""
    for start, word in enumerate(words):
        for end in (
            range(start + 1, min(start + _MOST_WORDS, len(words)) + 1) if kind(word) == SPELLED else ()
        ):
            if words[end - 1] == "and":
                continue
            if kind(words[end - 1]) != SPELLED or words[end - 1].endswith("s"):  # "hundreds" is not 100
                break
            if value := _value(tuple(words[start:end])):
                yield Reading(start, end, (value,))


@lru_cache(maxsize=4096)
def _value(words: Words) -> str | None:
    from text_to_num import text2num

    try:
        return str(text2num(" ".join(words), "en"))
    except ValueError:
        halves = [_value(part) or "" for part in (words[:1], words[1:])] if 1 < len(words) < 4 else []
        return "".join(halves) if [*map(len, halves)] == [2, 2] else None


def _then(*parts: Iterable[Words]) -> list[Words]:
    return [sum(ways, ()) for ways in product(*parts)]


def _either(*ways: str) -> list[Words]:
    return [tuple(way.split()) for way in ways]


@lru_cache(maxsize=1 << 14)
def _ways(word: str) -> list[Words]:
    """The word itself comes first."""
    return list(dict.fromkeys([(word,), *_other_ways(word)]))[:_MOST_WAYS]


def _other_ways(word: str) -> list[Words]:
    if re.fullmatch("[0-9]+", word):
        return _whole(word)
    if found := re.fullmatch("([0-9]+)(?:st|nd|rd|th)", word):
        return _spelled(found[1], "ordinal")
    if found := re.fullmatch("([0-9]+)'?s", word):
        spelled_out = [way for way in _whole(found[1]) if way[-1].isalpha()]
        return [(*way[:-1], last) for way in spelled_out for last in (_plural(way[-1]), f"{way[-1]}'s")]
    if found := re.fullmatch(r"([0-9]+)\.([0-9]+)", word):
        return _decimal(found[1], found[2]) + [way for way in _time(found[1], found[2]) if way[0].isalpha()]
    if found := re.fullmatch("([0-9]+):([0-9]+)", word):
        in_figures = _either(word.replace(":", " "), word.replace(":", "."), word.replace(":", ""))
        return in_figures + _time(found[1], found[2])
    if found := re.fullmatch("([0-9]+)/([0-9]+)", word):
        return _fraction(found[1], found[2])
    if re.fullmatch(r"[0-9]+(?:[.:][0-9]+)+", word):
        parts = re.split("[.:]", word)
        between = ("point", "dot") if "." in word else ("",)
        spelled = [" ".join(_whole(part)[0]) for part in parts]
        return _either(*(f" {each} ".join(spelled) for each in between))
    parts = _PARTS.findall(word)  # as in mp3
    if not 1 < len(parts) <= 4:
        return []
    ways = _then(*(_ways(part)[:6] if _DIGIT.match(part) else _letters(part) for part in parts))
    return ways + (_scaled(parts[0], "thousand") if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?k", word) else [])


def _letters(part: str) -> list[Words]:
    return list(dict.fromkeys([(part,), tuple(part), *_SUFFIXES.get(part, ())]))


def _plural(word: str) -> str:
    return f"{word[:-1]}ies" if word.endswith("y") else f"{word}es" if word.endswith("x") else f"{word}s"


@lru_cache(maxsize=1 << 12)
def _spelled(digits: str, to: str = "cardinal") -> list[Words]:
    from num2words import num2words

    if len(digits) > _MOST_DIGITS:
        return []
    british = tuple(re.findall("[a-z]+", num2words(int(digits), to=to)))
    last = max((at for at, word in enumerate(british) if word == "and"), default=0)
    ways = [
        british,
        *(tuple(w for at, w in enumerate(british) if w != "and" or at == kept) for kept in (last, -1)),
    ]
    if len(british) > 1 and british[0] == "one":
        ways += _then(_either("a", ""), [way[1:] for way in ways])
    return list(dict.fromkeys(ways))


def _one_by_one(digits: str) -> list[Words]:
    ways = []
    for zero in _ZEROS if "0" in digits else _ZEROS[:1]:
        names = [zero if digit == "0" else _UNITS[int(digit)] for digit in digits]
        runs = [list(run) for _, run in groupby(names)]
        short = ({2: ["double", run[0]], 3: ["triple", run[0]]}.get(len(run), run) for run in runs)
        ways += [tuple(names), tuple(word for run in short for word in run)]
    return ways


def _two_digits(digits: str) -> list[Words]:
    """The end of a year, or the minutes of a time."""
    return _one_by_one(digits) if digits[0] == "0" else _spelled(digits)


def _whole(digits: str) -> list[Words]:
    if digits[0] == "0":
        short = digits.lstrip("0")
        return _one_by_one(digits) + ([(short,), *_spelled(short)] if short and len(digits) == 2 else [])
    ways, head, tail = [*_spelled(digits)], digits[:-2], digits[-2:]
    if len(digits) in (3, 4):
        if tail != "00":
            ways += _then(_spelled(head), _two_digits(tail))
        if len(head) == 2 and head[1] != "0":
            rest = [()] if tail == "00" else _then(_either("", "and"), _spelled(tail))
            ways += _then(_spelled(head), _either("hundred"), rest)
    if len(digits) > 2:  # "one two" is not 12
        ways += [*_one_by_one(digits), tuple(digits)]
    if 3 < len(digits) <= _MOST_DIGITS:
        ways.append(tuple(f"{int(digits):,}".split(",")))
        scale = next(name for name, power in _SCALES.items() if power == (len(digits) - 1) // 3 * 3)
        short = f"{Decimal(digits).scaleb(-_SCALES[scale]).normalize():f}"
        if len(short.partition(".")[2]) < 3:
            ways += _then(_ways(short), _either(scale))
        ways += [("half", "a", name) for name, power in _SCALES.items() if 2 * int(digits) == 10**power]
    return ways


def _decimal(whole: str, part: str) -> list[Words]:
    before = _either(*_ZEROS, "") if whole == "0" else _spelled(whole)
    ways = _then(before, _either("point"), _one_by_one(part) + (_two_digits(part) if len(part) == 2 else []))
    ways.append((whole, "point", part))
    if part == "5" and whole == "0":
        ways += _either("half", "a half", "1/2")
    elif part == "5":
        ways += [*_then([*before, (whole,)], _either("and a half")), (whole, "1/2")]
    return ways


def _time(hour: str, minutes: str) -> list[Words]:
    if len(hour) > 2 or len(minutes) != 2 or int(hour) > 24 or int(minutes) > 59:
        return []
    hours = _whole(hour) + _spelled(str(int(hour) % 12 or 12))
    if minutes == "00":
        return _then([(hour,), *hours], _either("", "o'clock", "oclock", "o clock")) + _then(
            _whole(hour), _either("hundred") if int(hour) > 12 or hour[0] == "0" else []
        )
    ways = [(f"{int(hour)}:{minutes}",), *_then(hours, _two_digits(minutes))]
    past = int(minutes) <= 30
    count = int(minutes) if past else 60 - int(minutes)
    amount = {15: _either("quarter", "a quarter"), 30: _either("half")}.get(count, _spelled(str(count)))
    named = _spelled(str((int(hour) + (not past)) % 12 or 12))
    return ways + _then(amount, _either("past", "after") if past else _either("to"), named)


def _fraction(above: str, below: str) -> list[Words]:
    ways = [(above, below), *_then(_spelled(above), _either("", "over", "out of"), _spelled(below))]
    names = (
        _either("half") if below == "2" else _spelled(below, "ordinal") + _either("quarter") * (below == "4")
    )
    if above == "1":
        return ways + _then(_either("one", "a", "an"), names) + _either("half") * (below == "2")
    return ways + _then(_spelled(above), [(*name[:-1], f"{name[-1]}s") for name in names])


def _in_context(words: Sequence[str], at: int) -> Iterator[Reading]:
    word, before = words[at], words[at - 1] if at else ""
    after, next_but_one = [*words[at + 1 : at + 3], "", ""][:2]
    if (day := re.fullmatch("0?([1-9][0-9]?)(?:st|nd|rd|th)?", word)) and int(day[1]) <= 31:
        days = [(day[1],), *_spelled(day[1], "ordinal")]
        if _MONTH.fullmatch(before):
            yield from (Reading(at, at + 1, way) for way in _then(_either("", "the"), days))
        if _MONTH.fullmatch(after):
            yield from (
                Reading(at, at + 1, way) for way in _then(_either("", "the"), days, _either("", "of"))
            )
    if "/" in word and before.isdigit():
        yield from (Reading(at, at + 1, ("and", *way)) for way in _ways(word))
    if not (amount := re.fullmatch(r"([0-9]+)(?:\.([0-9]+))?", word)):
        return
    if after in _SCALES:
        yield from (Reading(at, at + 2, way) for way in _scaled(word, after))
    if before in _CHANGE:  # with a space after the sign
        yield from (Reading(at - 1, at + 1, way) for way in _money(amount[1], amount[2], before))
    if after in _CHANGE:
        yield from (Reading(at, at + 2, way) for way in _money(amount[1], amount[2], after))
        if (scale := _SHORT_SCALES.get(next_but_one, next_but_one)) in _SCALES:
            sums = _then(_ways(word), _either(scale)) + _scaled(word, scale)
            yield from (Reading(at, at + 3, way) for way in _then(sums, [(after,), *READINGS[after]]))


def _in_groups(words: Sequence[str]) -> Iterator[Reading]:
    """Figures with spaces among them: 10 000, or a telephone number. "" stands for a hyphen."""
    for grouped, run in groupby(range(len(words)), lambda at: words[at].isdigit() or not words[at]):
        places = [at for at in run if words[at]] if grouped else []
        for first, last in combinations(places, 2) if len(places) <= _MOST_DIGITS else ():
            digits = "".join(groups := words[first : last + 1])
            if _SPACED.fullmatch(" ".join(groups)) and len(digits) <= _MOST_DIGITS:
                yield from (Reading(first, last + 1, way) for way in _ways(digits))
            elif SHORTEST_TELEPHONE_NUMBER <= len(digits) <= _MOST_DIGITS and digits.isascii():
                yield from (Reading(first, last + 1, way) for way in [(digits,), *_one_by_one(digits)])


def _scaled(amount: str, scale: str) -> list[Words]:
    value = Decimal(amount).scaleb(_SCALES[scale])
    return _ways(str(int(value))) if value == int(value) and value < 10**_MOST_DIGITS else []


def _money(whole: str, part: str | None, sign: str) -> list[Words]:
    names = [(sign,), *READINGS[sign]]
    if part and len(part) != 2:
        return _then(_ways(f"{whole}.{part}"), names)
    units = _then(_ways(whole) + _either("a") * (whole == "1"), names)
    if part in (None, "00"):
        return units
    assert part
    change, coins = [(str(int(part)),), *_spelled(part)], _either(*_CHANGE[sign])
    if whole == "0":
        return _then(change, coins + _either("¢") * (sign == "$"))
    ways = _then(units, _either("", "and"), change, coins) + _then(units, change + _two_digits(part))
    return [(f"{whole}.{part}", sign), *ways, *_then(_spelled(whole), _two_digits(part))]
