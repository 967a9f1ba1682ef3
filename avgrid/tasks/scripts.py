"""Whether a transcript is written in the script of its reference."""

import unicodedata
from collections import Counter

# Japanese mixes these three, and so may fairly be written with more of any.
_ONE_SCRIPT = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "KATAKANA-HIRAGANA": "CJK", "IDEOGRAPHIC": "CJK"}


def main_script(text: str) -> str | None:
    """The script of most of the letters, by the first word of their Unicode names."""
    names = (
        unicodedata.name(c, "").partition(" ")[0] for c in unicodedata.normalize("NFKC", text) if c.isalpha()
    )
    counts = Counter(_ONE_SCRIPT.get(name, name) for name in names)
    return counts.most_common(1)[0][0] if counts else None


def in_wrong_script(reference: str, transcript: str) -> bool:
    said, written = main_script(reference), main_script(transcript)
    return bool(said and written and said != written)
