"""Scripts without spaces, and whether a transcript is written in the script of its reference."""

import re
import unicodedata
from collections import Counter

# Thai and Lao, Tibetan, Myanmar, Khmer, kana, and Han with its iteration marks.
UNSPACED = (
    "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u31f0-\u31ff"
    "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
)
_UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")
# Japanese mixes these three, and so may fairly be written with more of any.
_ONE_SCRIPT = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "KATAKANA-HIRAGANA": "CJK", "IDEOGRAPHIC": "CJK"}


def count_unspaced(text: str) -> int:
    return len(_UNSPACED_LETTER.findall(text))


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
