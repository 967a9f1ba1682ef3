"""Reading a `classify` task's fields from a reply. What is unclear becomes a null, never a guess."""

import json
import math
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from avgrid.tasks.classify.fields import AnyField, Boolean, Choice, Number, Transcript, Value, folded
from avgrid.tasks.replies import marks, said
from avgrid.tasks.replies.find_json import json_values

_VALUE_KEYS = ("prediction", "value", "answer", "label", "text", "result")
_REASONS = re.compile(marks.REASONS)
_JSON_REASONS = re.compile(  # also with bare quotes in them, or cut off
    rf'"({marks.REASONS})"\s*:\s*(?:\{{[^{{}}]*\}}|".*?(?:"(?=\s*(?:,?\s*"[^"\n]+"\s*:|,?\s*\}}))|\Z))',
    re.DOTALL,
)
_LINE_OF_REASONS = re.compile(rf"\W{{0,6}}{marks.REASONS}\**:")
_NUMBER = re.compile(r"(?<![\w.])-?\d{1,15}(?:\.\d+)?(?![\d]|['’]?s\b)")  # "30s" is no one number
_REFUSAL = re.compile(
    r"\b(can ?not|can['’]t|unable|not able|won['’]t|impossible|not possible"
    r"|sorry|not sure|no way|don['’]t know)\b",
    re.IGNORECASE,
)
_NEGATION = re.compile(r"(\bnot|n['’]t|\bnon|\bneither|\bnor)( an?| the)? $")
_YES_OR_NO = re.compile(  # not "No face is visible"
    r"""\W*(?:(?:the )?answer(?: is|:)\W*)?(yes|no)["'*]*\s*([,.!:;(\n]|$)""", re.IGNORECASE
)
_ONES = (
    "zero one two three four five six seven eight nine "
    "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_ONES.split())} | {
    f"{tens} {ones}".removesuffix(" zero"): 20 + 10 * t + n
    for t, tens in enumerate(_TENS.split())
    for n, ones in enumerate(_ONES.split()[:10])
}


class Prediction(NamedTuple):
    values: list[Value | None]  # one, or one for each part of a video. None is a null
    confidence: float | None = None
    score: float | None = None


def parse(reply: str, fields: Mapping[str, AnyField]) -> dict[str, Prediction]:
    found = _parse_text(said.statement(reply), fields)
    words = any(isinstance(field, Transcript) for field in fields.values())
    if (marked := said.conclusion(reply, anywhere=not words)) is not None:
        for name, own in _parse_text(marked, fields).items():
            # Among several fields, a box may hold the value of just one.
            if len(fields) == 1 or any(value is not None for value in own.values):
                extras = (b if a is None else a for a, b in zip(own[1:], found[name][1:], strict=True))
                found[name] = Prediction(own.values, *extras)
    for name, field in fields.items():
        if field.type == "language" and (heard := said.language(reply)):
            found[name] = Prediction([_value(heard, field)])
        elif isinstance(field, Transcript) and said.language(reply) and found[name].values == [None]:
            found[name] = Prediction([said.statement(reply) or None])
    return found


def _parse_text(text: str, fields: Mapping[str, AnyField]) -> dict[str, Prediction]:
    asked = set(map(folded, fields))
    text = _JSON_REASONS.sub(
        lambda found: found[0] if folded(found[1]) in asked else '"reasoning": null', text
    )
    documents = list(json_values(text))
    return {name: _parse_field(text, documents, name, fields) for name in fields}


def _parse_field(reply: str, documents: list[Any], name: str, fields: Mapping[str, AnyField]) -> Prediction:
    field, alone = fields[name], len(fields) == 1
    for document in reversed(documents):  # a model may quote the form before it fills it in
        if found := _under(document, folded(name)):
            return _prediction(found[0] if len(found) == 1 else found, field, document if alone else None)
    if (text := _after_name(reply, name, fields)) is not None:
        return _from_prose(text, field, reply if alone else "")
    if not alone:
        # "male, 30" can be read if no other field could take the same words.
        rivals = [
            other for other in fields.values() if type(other) is type(field) or isinstance(other, Transcript)
        ]
        unnamed = not documents and not any(_after_name(reply, other, fields) for other in fields)
        readable = (
            unnamed and len(rivals) == 1 and not isinstance(field, Transcript) and len(reply.split()) < 40
        )
        return _from_prose(reply, field, "") if readable else Prediction([None])
    if documents and not (isinstance(field, Transcript) and isinstance(documents[-1], list)):
        return _prediction(documents[-1], field, None)
    return _from_prose(reply, field, reply)


def _under(document: Any, name: str, depth: int = 0) -> list[Any]:
    """The values of a key, however deep. A list of objects, one for each frame, gives several."""
    if isinstance(document, dict):
        if own := [value for key, value in document.items() if folded(str(key)) == name]:
            return own[:1]
        document = [value for key, value in document.items() if not _REASONS.fullmatch(str(key))]
    if not isinstance(document, list) or depth > 4:
        return []
    return [value for part in document for value in _under(part, name, depth + 1)]


def _after_name(reply: str, name: str, fields: Mapping[str, AnyField]) -> str | None:
    """The value in `Age: 30`, or in JSON too broken to read."""

    def key(name: str) -> str:
        return r"(?<!\w)" + r"[\s_-]+".join(map(re.escape, folded(name).split())) + r"""["'*]*\s*[:=]"""

    inner = rf"""(?:\{{\s*["'](?:{"|".join(_VALUE_KEYS)})["']\s*:\s*)?"""
    if not (named := list(islice(re.finditer(rf"{key(name)}[\s*]*{inner}", reply, re.IGNORECASE), 20))):
        return None
    # The first that is not on a line of reasoning.
    found = min(
        named, key=lambda at: bool(_LINE_OF_REASONS.match(reply, reply.rfind("\n", 0, at.start()) + 1))
    )
    rest = reply[found.end() :]
    if quoted := re.match(r'"((?:[^"\\]|\\.)*)("|$)', rest, re.DOTALL):
        if not quoted[2] and not isinstance(fields[name], Transcript):
            return ""  # cut off: "India" may have been "Indiana"
        try:
            return str(json.loads(f'"{quoted[1]}"', strict=False))
        except ValueError:
            return quoted[1]
    ends = "|".join(["\n", "}", *map(key, [*fields, "confidence", "score"])])
    return re.split(ends, rest, maxsplit=1, flags=re.IGNORECASE)[0].strip(" ,'\"")


def _prediction(given: Any, field: AnyField, parent: Any) -> Prediction:
    beside = given if isinstance(given, dict) else parent if isinstance(parent, dict) else {}
    extras = {folded(str(key)): value for key, value in beside.items()}
    value = _unwrapped(given)
    parts = value if isinstance(value, list) else [value]
    values = [_value(_unwrapped(part), field) for part in parts] or [None]
    if field.segments == 1 and len(set(values)) > 1:  # several answers to one question are none
        values = [None]
    return Prediction(values, _number(extras.get("confidence")), _number(extras.get("score")))


def _unwrapped(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    named = {
        key: value
        for name, value in given.items()
        if (key := folded(str(name))) not in ("confidence", "score") and not _REASONS.fullmatch(key)
    }
    known = [named[key] for key in _VALUE_KEYS if key in named]
    return known[0] if known else next(iter(named.values())) if len(named) == 1 else None


def _from_prose(text: str, field: AnyField, whole: str) -> Prediction:
    if isinstance(field, Transcript):
        return Prediction([text or None])
    extras = {}
    for name in ("confidence", "score"):
        pattern = re.compile(rf"\b{name}\W{{0,4}}(?:(?:of|is) )?(\d+(?:\.\d+)?)", re.IGNORECASE)
        extras[name] = float(found[1]) if (found := pattern.search(whole)) else None
        text = pattern.sub("", text)
    if isinstance(field, Boolean) and extras["score"] is None and len(numbers := _NUMBER.findall(text)) == 1:
        extras["score"] = float(numbers[0]) if 0 <= float(numbers[0]) <= 1 else None
    parts = (
        re.split(r"[,;|\n]|\bthen\b", text) if field.segments > 1 and not _REFUSAL.search(text) else [text]
    )
    values = [_value(part, field) for part in parts if part.strip()]
    return Prediction(values if values and None not in values else [_value(text, field)], **extras)


def _value(given: Any, field: AnyField) -> Value | None:
    if given is None or isinstance(given, dict | list):
        return None
    text = str(given).strip().removesuffix(".0") if isinstance(given, float) else str(given).strip()
    if isinstance(field, Transcript):
        return text or None
    if (exact := field.true_value(text.strip(" .!\"'`*"))) is not None and not text.startswith("."):
        return exact
    if _REFUSAL.search(text):
        return None
    if isinstance(field, Number):
        return _number(text)
    if isinstance(field, Boolean):
        opening = _YES_OR_NO.match(text)
        word = _mentioned(text, {"true": "true", "false": "false"}) or (opening and opening[1])
        return field.true_value(word) if word else None
    return _mentioned(text, _long_spellings(field))


def _long_spellings(field: Choice) -> dict[str, str]:
    """Short aliases, such as the codes `it` and `no`, are also words. They count only as a whole reply."""
    return {
        word: label
        for word, label in field.spellings.items()
        if len(word) > 2 or (word == folded(label) and not word.isalpha())
    }


def _mentioned(text: str, spellings: Mapping[str, str]) -> str | None:
    """The one label that the text names. Whole words only, longest first: `female` holds no `male`."""
    if not spellings:
        return None
    text = folded(text)
    pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    mentions = re.finditer(rf"(?<!\w)(?:{pattern})(?!\w)", text)
    labels = {
        spellings[m[0]] for m in mentions if not _NEGATION.search(text[max(0, m.start() - 16) : m.start()])
    }
    return labels.pop() if len(labels) == 1 else None


def _number(given: Any) -> float | None:
    """The one number in a value. A range or a list is none."""
    if isinstance(given, bool) or not isinstance(given, int | float | str):
        return None
    if isinstance(given, float):
        return given if math.isfinite(given) else None
    text = str(given)
    if len(numbers := set(_NUMBER.findall(re.sub(r"(?<=\d)\s*[-–]\s*(?=\d)", " to ", text)))) == 1:
        return float(numbers.pop())
    word = re.sub(r"( years?)?( old)?\.?$", "", folded(text))
    return float(_WORDS[word]) if word in _WORDS else None
