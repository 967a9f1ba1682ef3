"""The language of a script. Left to detect it, Whisper may take an accent for another language."""

import re
from collections.abc import Iterable

from avgrid.errors import InputError
from avgrid.tasks.transcribe import normalisers
from avgrid.tasks.transcribe.words import english

CODES = {"french": "fr", "german": "de", "spanish": "es", "italian": "it", "portuguese": "pt", "dutch": "nl"}
_PERCENT = {
    "fr": "pour cent",
    "de": "Prozent",
    "es": "por ciento",
    "it": "per cento",
    "pt": "por cento",
    "nl": "procent",
}
_CONTRACTIONS = {
    r"\b(can't|cannot)": "can not",
    r"\bwon't": "will not",
    "n't": " not",
    "'m": " am",
    "'re": " are",
    "'ve": " have",
    "'ll": " will",
    "'d": " would",
    r"\b(it|that|what|where|who|how|there|here|he|she)'s": r"\1 is",
}
_FIGURE = re.compile(r"(\d{1,3}(?:[\s.]\d{3})+(?!\d)|\d+)(?:,(\d+))?")
_PLAINLY_ENGLISH = 0.05  # the share of its commonest words, which other languages have only by chance


def of_script(lines: Iterable[str], of_voices: Iterable[str | None]) -> str:
    """The lines decide first, since a French voice may be there to say English with an accent."""
    words = [word for line in lines for word in normalisers.multilingual(line)]
    others = set(filter(None, of_voices)) - {"en"}
    common = sum(english.shows([word]) for word in words)
    if not english.is_ruled_out(words) and (not others or common >= _PLAINLY_ENGLISH * len(words)):
        return "en"
    if len(others) == 1:
        return others.pop()
    raise InputError(
        "The prompts do not seem to be English, and the voices do not show their language. Name it, as in "
        "`check: {language: fr}`, and give a cloning engine the `model` of that language."
    )


def spelled(text: str, language: str) -> str:
    """Written out: contractions in English, whose numbers scoring reads itself, and figures elsewhere."""
    from num2words import num2words

    code = CODES.get(language.lower(), language.lower())

    def words(figure: re.Match[str]) -> str:
        whole = re.sub(r"\D", "", figure[1])
        try:
            return f" {num2words(float(f'{whole}.{figure[2]}') if figure[2] else int(whole), lang=code)} "
        except Exception:  # each language has its own errors for what it cannot spell
            return figure[0]

    if code in ("en", "english"):
        text = text.replace("’", "'")
        for short, long in _CONTRACTIONS.items():
            text = re.sub(rf"{short}\b", long, text, flags=re.IGNORECASE)
        return text
    return _FIGURE.sub(words, text).replace("%", f" {_PERCENT.get(code, '%')} ")
