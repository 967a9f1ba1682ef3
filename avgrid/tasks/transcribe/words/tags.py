"""Telling a transcriber's tags, such as [noise], from spoken words in brackets."""

import re

from avgrid.tasks.transcribe.words import english, letters
from avgrid.tasks.writing_systems import count_unspaced

ASIDE = "\ufdd0"  # before each word of a tag that may have been spoken. No text holds this noncharacter
MAY_OPEN = re.compile(r"[\[({<*⁇【〔［（｛＜＊]|\+\+|&=|!SIL")  # noqa: RUF001

_NARROW = str.maketrans("［］（）｛｝＜＞＊", "[](){}<>*")  # noqa: RUF001
_UNKNOWN = re.compile(r"<\|?(?:unk|oov)\|?>|\[(?:unk|oov)\]|[<\[]unknown[>\]]", re.IGNORECASE)
_LOST_PIECE = re.compile(r"(?<!\S)⁇(?!\S)")  # SentencePiece's unknown token
# The noises of Sphinx, CHAT and Kaldi.
_UNBRACKETED = re.compile(r"(?<!\S)(?:\+\+[A-Za-z_]+\+\+|&=[a-z:_]+|!SIL)(?![\w+])")
_SAID_LAUGHING = re.compile(r"laughter-([a-z']+)", re.IGNORECASE)  # Switchboard's
_SPEAKS_A_LANGUAGE = re.compile(r"speak(?:s|ing) (?:in )?(?:\w+(?:ish|ese|ian|an|ic)|french|dutch|hindi)")
_BRACKETED = re.compile(
    r"\[[^\[\]]{1,80}\]|\{[^{}]{1,80}\}|【[^【】]{1,40}】|〔[^〔〕]{1,40}〕|<(?!\s)[^<>]{1,80}(?<!\s)>"  # noqa: RUF001
    r"|\([^()]{1,80}\)|(?<!\*)\*(?!\s)[^*\n]{1,40}(?<!\s)\*(?!\*)"
)
_MARKED = re.compile(f"(?<![^ ]){ASIDE}[^ ]*")
_WORD = re.compile(r"[^\W\d_]+")
_FILLER = re.compile(r"u+[hm]+|e+rm?|[ae]h+|h?m+|mhm")
_EVENT = re.compile(
    r"(?:laugh|chuckl|giggl|cough|sigh|sneez|sniff|sniffl|gasp|groan|grunt|yawn|sob|sobb|inhal|exhal|breath"
    r"|paus|clap|clapp|cheer|beep|click|mumbl|murmur|whisper|stutter|smack|lipsmack|chatter|bark|ring|hum|humm"
    r"|scream|whistl|knock|rustl|slam|slamm|creak|buzz|honk|chirp|rumbl|squeak)(?:e?s?|ing)"
    r"|laughter|applause|noises?|music|silence|sil|static|throat|crying|singing|crosstalk|overlap(?:ping)?"
    r"|inaudible|unintelligible|indistinct|indiscernible|unclear|garbled|foreign|hesitation|blank|sic|spn|nsn"
    r"|ph|phonetic|pp[bclo]|sounds?|footsteps"
    r"|risas?|risos|rires?|risate|lacht|lachen|gelächter|gelach|applaus[io]?|aplausos|applaudissements"
    r"|musik|musique|m[uú]sica|muziek|ruido|bruit|rumore|смех|музыка|аплодисменты|шум|موسيقى|ضحك|تصفيق"
    r"|笑|笑い|笑[声聲]|音[乐樂楽]|掌[声聲]|拍手|噪音|咳嗽|웃음|음악|박수"
)
# What else may stand in a tag in parentheses, as in (soft music playing).
_DESCRIBES = re.compile(
    r"\w+ly|background|audience|crowd|people|all|both|man|woman|baby|dog|phone|door|bell|wind|lips?|tongue|in"
    r"|long|short|brief|deep|heavy|loud|soft|gentle|upbeat|dramatic|nervous|vocalized|audio|speech|language"
    r"|and|his|her|birds?|dogs|children|piano|guitar|instrumental|tense|sad|suspenseful|ominous|eerie"
    r"|clears?|clearing|plays|playing|continues|fades|speaks|speaking|talking"
)


def marked(text: str) -> str:
    """Without its tags. One that may be speech becomes a single piece of asides."""
    if not MAY_OPEN.search(text):
        return text
    if not text.isascii():
        text = _LOST_PIECE.sub(letters.UNKNOWN, text).translate(_NARROW)
    return _BRACKETED.sub(_replacement, _UNBRACKETED.sub(_unbracketed, text))


def spoken(text: str) -> str:
    """Without any tag."""
    return _MARKED.sub("", marked(text))


def _unbracketed(found: re.Match[str]) -> str:
    word = found[0].strip("+&=")
    return word if _FILLER.fullmatch(word.lower()) else " "


def _replacement(found: re.Match[str]) -> str:
    return _as_tag(found) or found[0][0] + _BRACKETED.sub(_replacement, found[0][1:-1]) + found[0][-1]


def _as_tag(found: re.Match[str]) -> str | None:
    kind, inner = found[0][0], letters.visible(found[0][1:-1])
    if _UNKNOWN.fullmatch(kind + inner + found[0][-1]):
        return letters.UNKNOWN
    if _BRACKETED.search(inner):
        return None
    words = _WORD.findall(letters.small(letters.plain(inner)))
    events = [word for word in words if _EVENT.fullmatch(word)]
    aside = f" {ASIDE}{ASIDE.join(inner.split())} "
    if (laughing := _SAID_LAUGHING.fullmatch(inner)) and len(events) == 1:
        return f" {laughing[1]} "
    if _SPEAKS_A_LANGUAGE.fullmatch(" ".join(words)) or words == ["no", "audio"]:
        return aside
    if kind in "(*":  # these mostly hold speech
        is_tag = events and all(word in events or _DESCRIBES.fullmatch(word) for word in words)
        return aside if is_tag and len(words) <= 5 and words[0] not in ("and", "his", "her") else None
    if words and all(map(_FILLER.fullmatch, words)):
        return None
    if kind == "<" and (" " not in inner or "=" in inner):
        return " "
    if events and not english.CLAUSE_WORDS.intersection(words):
        return aside if english.FUNCTION_WORDS.intersection(words) else " "
    around = found.string[found.start() - 1 : found.start()] + found.string[found.end() : found.end() + 1]
    in_a_word = any(letter.isalpha() and not count_unspaced(letter) for letter in around)  # as in [T]he
    size = max(len(inner.split()), count_unspaced(inner) // 2)
    if in_a_word or (words and size > 3) or english.FUNCTION_WORDS.intersection(words):
        return None
    return aside
