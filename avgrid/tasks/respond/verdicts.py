"""Reading a judge's verdicts from its reply. What is unclear is left unread, never guessed."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

from avgrid.tasks.replies import marks, said
from avgrid.tasks.replies.find_json import json_spans, json_value, plain_key

# A rating; or the winner's place, or TIE; or the places of the best and the worst.
Verdict = int | tuple[int, int]
TIE = -1
REASONING = "reasoning"

# A weak judge copies the response out, and a verdict that was planted there is not the judge's.
_ECHO = re.compile(r'(?<!\w )<response( id="\w")?>\n.*?(</response>|$)', re.DOTALL)
_CURLY = str.maketrans("“”", '""')
_TOLD = ("score", "rating", "winner", "verdict", "value", "choice")
_NAMES_A_QUALITY = ("quality", "name", "criterion", "dimension", "aspect")
_BULLET = r"^[ \t#|•+-]{0,12}(?:\d{1,2}[.)] +)?"
_REMARK = r"(?:\s*\Z|(?:\s+[-–]\s|\s*(?:[(—|]|//)|[.,;:!](?:\s|\Z)|\s+(?:because|since)\b)(?P<remark>.*))"
_RATING = re.compile(
    r"(?i)(?:(?:score|rating)[ :=]+)?(?P<n>[1-5])(?:\.0+)?"
    rf"(?:\s*\(?(?:/|out of|of)\s*5\)?| stars?| points?)?{_REMARK}"
)
_NUMBER = r"(?:(?:[1-5](?:\.\d)?|10)\b|(?:two|three|four|five|ten)\b(?![ -][a-z]))"
# Another rating that counts nothing or that is offered instead, or another scale.
_OTHER_RATING = re.compile(
    r"(?i)(?<![\d$])(?<!step )(?<!tip )(?<!point )(?:10|[0-5])(?![\d/%]|[ -]?[a-z])|\A\W*[1-5] (?!\w+s\b)"
    r"|\b(?:or|to|out of|maybe|perhaps|possibly|almost|nearly|between|actually|make (?:it|that))"
    rf"\s+(?:an? )?{_NUMBER}(?![ -](?:year|minute|step)| (?!points|stars)\w{{2,}}s\b)"
    r"|, [1-5] (?!\w{2,}s\b|of th)|\b(?:7|10|100|ten)[ -]point scale"
)
# A rating that closes the words on a quality.
_RATED_LAST = re.compile(
    r"(?i)(?:[.;] \(?(?:score|rating) ?[:=] ?(\d\S*?)\)?"
    r"| \((\d/5)\)|\A(?:low|medium|moderate|high) \((\d)\))\.?\Z"
)
_WINNER = re.compile(
    r"(?:(?i:winner)[ :=]+)?(?:(?P<tie>(?i:(?:it's |they |both )?(?:are |a )?(?:tied?|equal|draw)))"
    r"|(?i:response[ _])?(?P<letter>[A-Za-z]))"
    # `A: vague` and `A, while polite, is vague` describe a response, and name no winner.
    r"(?: wins| is (?:\w+ly )?better)?"
    r"(?![:,] (?!because|since|as |for |due |both|(?:it is |it's |which is )?(?:more|better))"
    rf"| \((?:less|weak|wors)){_REMARK}"
)
_OTHER_WINNER = re.compile(
    r"(?:\b(?:or|maybe|perhaps)\s|^\W*)(?:[Rr]esponse )?(?:[AB]|[Tt]ie)\W*$"
    r"|(?:[,;.)|<>]|\b(?:vs|versus|and))\s*(?:[Rr]esponse )?[AB]\s*[-–—(:=]"
    r"|\b[Aa]ctually,? (?:[Rr]esponse )?[AB]\b"
)
_PRAISED = re.compile(r"\b([AB]) (?:wins|is (?:\w+ly |far |much )?(?:better|stronger))\b")
_LETTER_FIRST = re.compile(rf"{_BULLET}(?:Response )?[AB]\s*[-–—(:]")
_LABELLED = re.compile(rf"(?im){_BULLET}(?:{'|'.join(_TOLD)}) ?[:=] ?(.*)")
_NEXT_PART = re.compile(
    rf"(?i)#+ (?!{'|'.join(_TOLD)}|best|worst)|{_BULLET}(?:overall|total|summary|conclusion)\b"
)
_END = re.compile(
    r"(?i)\b(best|worst)\b\"?(?: is)?[\s:=-]*\"?(?:response )?([a-z])\"?"
    r"(?![,/] ?[a-z]\b| \((?:or|tie))(?=\s*(?:[,;.(|/}—]|[-–] |\n|\Z|(?:and )?(?:worst|best)))"
)
_END_AFTER = re.compile(r"\b([A-Z]) (?:\(|is (?:the )?)((?i:best|worst))\b")


def parse(method: str, qualities: tuple[str, ...], reply: str, responses: int) -> dict[str, Verdict | None]:
    """None for a quality that has no clear verdict, or two that differ."""
    text = _own_words(reply)
    documents, verdicts = list(json_spans(text)), dict[str, Verdict | None]()
    for name in qualities:
        stated = [
            (end, value) for _, end, whole in documents for key, value in _pairs(whole) if _names(key, name)
        ]
        found = {_read(method, value, responses) for _, value in stated}
        # Before its JSON a judge reasons. After it, or without any, it may give verdicts in other forms.
        rest = text[stated[-1][0] :] if stated else text
        for value, is_verdict in _loose(rest, name, qualities, method):
            if (verdict := _read(method, value, responses)) is not None or (is_verdict and not stated):
                found.add(verdict)
        verdicts[name] = found.pop() if len(found) == 1 else None
    return verdicts


def place_of(value: Any, responses: int) -> int | None:
    """`B` or `Response B` as 1."""
    letter = re.fullmatch(r"(?i)(?:response\s+)?([a-z])", value.strip()) if isinstance(value, str) else None
    place = LETTERS.find(letter[1].upper()) if letter else -1
    return place if 0 <= place < responses else None


def _own_words(reply: str) -> str:
    text = said.without_reasoning(reply)
    wrapped = re.fullmatch(r"<response>(.*)</response>", text, re.DOTALL)
    if wrapped and text != reply.strip() and isinstance(json_value(wrapped[1].strip()), dict):
        return wrapped[1]  # some reasoning models put every answer between these tags
    return marks.BOXED.sub(r"\1\2", said.response(_ECHO.sub("", text)))


def _names(key: object, quality: str) -> bool:
    return plain_key(key) in (plain_key(quality), *(plain_key(quality) + told for told in _TOLD))


def _pairs(value: Any, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """An object's entries, and those of the objects in it, such as `scores`."""
    if isinstance(value, list) and depth < 3:
        yield from (pair for part in value for pair in _pairs(part, depth + 1))
    if isinstance(value, dict) and depth < 3:
        for key, part in value.items():
            yield (
                (part, value) if plain_key(key) in _NAMES_A_QUALITY and isinstance(part, str) else (key, part)
            )
            yield from _pairs(part, depth + 1) if not re.fullmatch(marks.REASONS, plain_key(key)) else ()


@lru_cache(maxsize=256)
def _forms(name: str, qualities: tuple[str, ...]) -> tuple[re.Pattern[str], ...]:
    def spelled(quality: str) -> str:
        return "[ _-]?".join(map(re.escape, re.findall(r"[^\W_]+", quality)))

    told = rf"(?:[ _](?:{'|'.join(_TOLD)}))?(?: ?\(1 ?(?:[-–]|to) ?5\))?"
    own, any_one = spelled(name) + told, f"(?:{'|'.join(map(spelled, qualities))}){told}"
    own, any_one = (rf"(?:{name}|\"{name}\"|'{name}'|`{name}`|__{name}__)" for name in (own, any_one))
    is_ = r"[ \t]{0,3}(?:[:=|：→]|-> |[-–—] |(?=\(\d(?:/5)?\)))"  # noqa: RUF001
    return tuple(
        re.compile(pattern, re.IGNORECASE | re.MULTILINE)
        for pattern in (
            # JSON with bare quotes or words, a comment, or the wrong commas or brackets.
            rf"(?:[{{,]\s{{0,20}}|(?<=[\"\d}}]) (?=\")|\n\s{{0,20}}(?=\")){own}"
            r"(?:(?<=[\"'])|(?=(?s:.{0,400})\}))\s?:\s?"
            r"<?(\"[^\"\n]{1,40}\"|'[^'\n]{1,40}'|\{[^{}]{1,200}\}|[\d.]+|[a-z]\b|tie)>?"
            r"(?=,?\s*(?:\}|//|```|\Z|[\"'][\w -]+(?:[\"']\s?:|[\"']?\Z))|,\s*(?:[\"']\Z|\w+:[^\n{}]*\}))",
            rf"<{own}>([^<>]{{1,200}})</",
            rf"{_BULLET}{own}(?:{is_}|[ \t]*$)((?>(?:.*\n?(?!{_BULLET}{any_one}(?:{is_}|[ \t]*$)))*).*)",
            rf"(?:(?<=[,;|])|(?<=\d[. ])|(?<=\b[AB][. ])|(?<=[:=] tie[. ]))\s?(?=(?:{any_one}|overall){is_})",
            r"^(?:[ \t#]{0,6}(?:\w+ )?(?:scores|ratings|verdicts?) ?[-:] )?"
            rf"({_BULLET.removeprefix('^')}{any_one}{is_}.*)",
        )
    )


def _loose(text: str, name: str, qualities: tuple[str, ...], method: str) -> Iterator[tuple[Any, bool]]:
    """What is said of a quality outside readable JSON, and whether it is meant as a verdict."""
    broken, tagged, heading, between, line = _forms(name, qualities)
    for found in broken.finditer(text.translate(_CURLY)):
        value = json_value(found[1]) if method == "best_worst" else found[1].strip("\"'")
        yield value or re.sub("[<>']", "", found[1]), True
    yield from ((found[1].strip(), True) for found in tagged.finditer(text))
    for start, end, _ in reversed(list(json_spans(text))):
        whole = start == 0 or text[start - 1] == "\n"
        text = text[:start] + text[end:] if whole else text
    # `helpfulness: 4, respect: 5` as two lines.
    text = line.sub(lambda found: between.sub("\n", found[1]), re.sub(r"\*|\[\[|\]\]", "", text))
    for found in heading.finditer(text):
        first, *below = (each.strip(" \t,|\"'`[]") for each in found[1].split("\n"))
        below = list(takewhile(lambda each: not _NEXT_PART.match(each), below))
        if method == "best_worst":
            ends = (each for each in below if re.match(rf"(?i){_BULLET}(best|worst)\b", each))
            yield "\n".join([first, *ends]), False
            continue
        following = next(filter(None, below), "")
        if _LETTER_FIRST.match(first) and _LETTER_FIRST.match(following):
            first = ""  # each response in turn
        elif re.match(r"1\. ", first) and re.match(r"2\. ", following):
            first = ""  # a list
        elif method == "pointwise" and not first[:1].isdigit() and (last := _RATED_LAST.search(first)):
            first = last[last.lastindex or 0]
        first = re.sub(r"\A\((\d(?:/5)?|[AB]|tie)\)|\A(\d/5)(?= [A-Z])", r"\1\2 —", first)
        yield first, first[:1].isdigit()
        # A lone `Score: 4` below the last of several qualities may be for them all.
        for_all = len(qualities) > 1 and found.end() == len(text) and len(_LABELLED.findall(text)) == 1
        told = None if for_all else next(filter(None, map(_LABELLED.match, below)), None)
        if _read(method, first, 2) is None and told:
            yield told[1], True
        elif not first and re.fullmatch(r"[\w /]+", following):
            yield following, False


def _read(method: str, value: Any, responses: int) -> Verdict | None:
    if method == "best_worst":
        return _ends(value, responses)
    if isinstance(value, dict):
        told = [v for key, v in value.items() if plain_key(key) in _TOLD]
        value = told[0] if len(told) == 1 else None
    text = " ".join(str(value).split())
    if method == "pairwise":
        if not (won := _WINNER.fullmatch(text)) or _OTHER_WINNER.search(won["remark"] or ""):
            return None
        if set(_PRAISED.findall(text)) - {(won["letter"] or "").upper()}:
            return None
        return TIE if won["tie"] else place_of(won["letter"], 2)
    rating = _RATING.fullmatch(text)
    return int(rating["n"]) if rating and not _OTHER_RATING.search(rating["remark"] or "") else None


def _ends(value: Any, responses: int) -> Verdict | None:
    if isinstance(value, str):
        pairs = _END.findall(value) or [pair[::-1] for pair in _END_AFTER.findall(value)]
    else:
        named = value.items() if isinstance(value, dict) else ()
        pairs = [(key, re.sub(r" \((?!or\b|tie)[^()]*\)\Z", "", str(letter))) for key, letter in named]
    best, worst = (
        {place_of(letter, responses) for key, letter in pairs if plain_key(key) == end}
        for end in ("best", "worst")
    )
    if len(best) != 1 or len(worst) != 1:
        return None
    first, last = best.pop(), worst.pop()
    return None if first is None or last is None or first == last else (first, last)
