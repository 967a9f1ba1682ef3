"""What models put around a transcript: JSON, time stamps, speakers' labels, a lead-in and a sign-off."""

import re
from collections import Counter
from typing import Any

from rapidfuzz.distance import Indel, Levenshtein

from avgrid.tasks.replies.find_json import json_value, plain_key

# What any text that `unwrapped` changes holds, besides a bracket or an arrow.
TELLTALE = r"[:：\n`]| [\"'“‘]|(?i:here(?: is| are|['’]s) )"  # noqa: RUF001

_TEXT_KEYS = {"text", "transcript", "transcription", "transcribedtext", "subtitle", "answer", "prediction"}
_NO_TEXT_KEYS = {"error", "refusal", "reason", "reasoning", "thought", "language", "status", "detail"}
_CUT_OFF_ENDS = ('"}', "}", '"}]', "}]", "]")  # what the token limit may have taken

_CLOCK = r"\d{1,2}(?::\d\d){1,2}(?:[.,]\d{1,3})?"
_TIME = rf"(?:{_CLOCK}|\d{{1,5}}(?:\.\d{{1,3}})?s|\d{{1,5}}\.\d{{1,3}}|\d+m\d+s(?:\d+ms)?)"
_STAMP = re.compile(
    rf"\AWEBVTT\s+(?=[\d\s:.]+-->)|^(?:\d+\r?\n)?{_CLOCK} --> {_CLOCK}(?: \w+:\S+)*\s*"
    rf"|\[ ?(?:{_TIME} ?(?:-+>|[-–]) ?{_TIME}|{_CLOCK}) ?\]:? *"
    rf"|(?:^|(?<=\d) )\({_CLOCK}\) *|^(?=00?:\d\d){_CLOCK} ?[-–] ?{_CLOCK}:? *|^(?=00:\d\d){_CLOCK}:? +",
    re.MULTILINE,
)
_SPEAKER = re.compile(
    r"^\*{0,2}(?:\[(?:speaker[ _]?\w{1,2}|s\d{1,2})\]:?|speaker[ _]?(?:\d{1,2}|[A-F])\*{0,2}:)\*{0,2} *",
    re.I | re.M,
)

_SOUND = r"(?:the|this|your) (?:\w+ )?(?:audio|recording|clip|speech|video)(?: clip| file| recording)?"
_OF = (
    rf"(?: (?:of|for|from|in) (?:{_SOUND}|what (?:the speaker|was|is) sa(?:ys|id))"
    r"(?: (?:you )?provided)?){0,2}"
)
_WORDS = rf"(?:(?:speaker['’]s )?(?:exact|spoken) words(?: spoken)?|words spoken|spoken text){_OF}"
_WHO = r"the (?:speaker|person|man|woman|voice)"
_COURTESY = (
    r"(?:(?:sure(?: thing)?|okay|ok|certainly|of course|absolutely|alright|got it"
    r"|i can (?:help(?: you)? with|do) that)[,.!]\s{1,2}){0,2}"
)
_TEXT = rf"(?:\w+ )?(?:transcript(?:ion)?|transcribed (?:text|audio|speech)|subtitles?){_OF}(?: \(\w+\))?"
_LEAD_IN = re.compile(
    rf"(?:language: ?\w+\n+)?[#*]{{0,4}} ?{_COURTESY}"
    rf"(?:(?P<here>here)(?: is| are|['’]s) (?:the|a|an|your|my) "
    rf"(?:{_TEXT}|{_WORDS}|text(?= (?:of|from) ){_OF})"
    rf"|here(?: is|['’]s) what (?:the speaker sa(?:ys|id)|(?:is|was) said|i hear(?:d)?){_OF}"
    rf"|(?:the )?{_TEXT}(?: is| reads)?|the {_WORDS} (?:is|are|were)|here (?:it is|you go)(?=:)"
    rf"|the (?:\w+ )?content of {_SOUND} is"
    rf"|(?:in {_SOUND}, )?(?:{_WHO}{_OF}|{_SOUND}) (?:says|said|is saying|transcribes (?:to|as))"
    r"|(?:(?:voici|ecco|aqu[ií] (?:está|tienes)|hier ist) (?:la|a|die|das) )?"
    r"(?:transcription|transcripción|transcrição|trascrizione|transkript(?:ion)?) ?(?=:)"
    r"|这段(?:音频|语音)的?(?:原始|原文)?内容是"
    r"|(?:final )?answer)(?: as follows)?"
    r"(?:(?:\*{0,2}[:：]\*{0,2}|(?(here)[.!](?!\Z)|\*{0,2}(?=\n)))\s*(?:> )?|,? (?P<quoted>(?=[\"'“‘])))",  # noqa: RUF001
    re.IGNORECASE,
)
_SIGN_OFF = re.compile(
    r"(?:\n|(?<=[\"”]) )(?:let me know if|(?:i )?hope (?:this|that) helps|feel free to|is there anything else"
    r"|(?<=\n\n)[(*]{0,3}note\*{0,2}:)[^\n]*\Z",
    re.I,
)
_ENCLOSED = re.compile(r"<(\w{1,20})>([^<>]*)</\1>|`([^`]+)`")
_QUOTED = re.compile(r"\"([^\"]*)\"\.?|“([^“”]*)”\.?|'(.*)'\.?|‘(.*)’\.?", re.DOTALL)  # noqa: RUF001


def unwrapped(text: str, reference: str) -> str:
    """One layer of each kind is taken off."""
    if text.startswith(("{", "[")) and not reference.startswith(text[:2]):
        text = text if (found := _in_json(text)) is None else found.strip()
    if (enclosed := _ENCLOSED.fullmatch(text)) and not reference.startswith(text[0]):
        text = enclosed[enclosed.lastindex or 0].strip()
    if _STAMP.search(text) and not _STAMP.search(reference):
        text = _STAMP.sub("", text).strip()
    if (label := _SPEAKER.search(text)) and not _was_spoken(
        label[0], text, _SPEAKER.sub("", text), reference
    ):
        text = _SPEAKER.sub("", text)
    if (end := _SIGN_OFF.search(text)) and not _was_spoken(end[0], text, text[: end.start()], reference):
        text = text[: end.start()].strip()
    if (lead := _LEAD_IN.match(text)) and not _was_spoken(lead[0], text, text[lead.end() :], reference):
        if quoted := _QUOTED.fullmatch(text, lead.end()):
            return quoted[quoted.lastindex or 0].strip()
        if lead["quoted"] is None:
            return text[lead.end() :]
    return text


def _was_spoken(part: str, text: str, without: str, reference: str) -> bool:
    """Whether the reference holds half of the part's words or more, and the text fits it better with them."""
    said, own = _words(reference), _words(part)
    if _sounds_spoken(*("".join(_words(each)) for each in (part, text, without, reference))):
        return True
    if 2 * (Counter(own) & Counter(said)).total() < len(own):
        return False
    gain = Levenshtein.distance(said, _words(without)) - Levenshtein.distance(said, _words(text))
    return gain > 0 and 2 * gain >= len(own)


def _sounds_spoken(part: str, text: str, without: str, reference: str) -> bool:
    """By letters, so that those who are misheard do not lose their first or last words as well."""
    edge = reference[: len(part)] if text.startswith(part) else reference[-len(part) :]
    alike = Indel.normalized_similarity(part, edge) >= 2 / 3
    return alike and Indel.distance(reference, text) < Indel.distance(reference, without)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _in_json(text: str) -> str | None:
    mended = (json_value(text.rstrip(",\\") + end) for end in _CUT_OFF_ENDS)
    value = json_value(text) or next(filter(None, mended), None)
    if isinstance(value, list) and len(value) == 1:  # a batch of one
        value = value[0]
    return _text_in(value) if value else None


def _text_in(value: Any, depth: int = 0) -> str | None:
    """An object's one text, or the texts of a list of segments."""
    if isinstance(value, str):
        return _storable(value)
    if isinstance(value, list) and depth < 4:
        parts = [_text_in(part, depth + 1) if isinstance(part, dict) else None for part in value]
        return None if None in parts else " ".join(part.strip() for part in parts if part)
    if not isinstance(value, dict) or depth >= 4:
        return None
    named = {plain_key(name): part for name, part in value.items()}
    keys = named.keys() & _TEXT_KEYS or named.keys() & {"segments"} or named.keys() & {"content"}
    keys = keys or (named.keys() - _NO_TEXT_KEYS if len(named) == 1 else set())
    texts = {"" if named[key] is None else _text_in(named[key], depth + 1) for key in keys}
    return texts.pop() if len(texts) == 1 else None


def _storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which is no text."""
    return text.encode(errors="replace").decode()
