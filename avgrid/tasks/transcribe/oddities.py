"""Answers that are something other than a transcript. A flag never changes a score.

The phrases are English. What the reference itself holds is no oddity: a speaker may say "I can't hear".
"""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.tasks.transcribe.metrics import ODDITIES
from avgrid.tasks.transcribe.vocabulary import Sequences

_WORD = re.compile(r"\w+(?:'\w+)*")
_REMARK = re.compile(
    r"\[[^\[\]]{1,300}\]|\([^()]{1,300}\)|<[^<>|]{1,60}>|(?<!\*)\*[^*\n]{1,40}\*(?!\*)|[♪♫]+"
)
_NOT_HEARD = re.compile(
    r"unintelligible|inaudible|indistinct|indiscernible|unclear|garbled|mumbl|^\W*\?+\W*$"
)
_SOUND = re.compile(
    r"[♪♫]|\b(?:sound|noise|music|laugh|chuckl|cough|applau|clap|sigh|breath|silence|static|chatter|voices"
    r"|background|bang|explosion|beep|click|throat|sneez|sniff|bark|ring|crowd|wind|muffled)"
)
_NOT_A_SOUND = re.compile(r"^\W*(?:[\d\W]*|speaker\b.{0,12}|sic)\W*$")  # time stamps and labels
_DECLINES = re.compile(
    r"\b(?:i|we)(?: am|'m| was)? (?:cannot|can't|can not|couldn't|could not|won't|unable to|not able to)"
    r" (?:\w+ ){0,3}?(?:transcri|hear|understand|make out|discern|process|provide|help with|assist|listen)"
    r"|\bno (?:\w+ ){0,2}?(?:speech|audio|spoken words)\b"
    r"|\b(?:audio|video|recording|speech|clip) (?:\w+ ){0,3}?"
    r"(?:unintelligible|inaudible|too noisy|appears to be in|does not contain|doesn't contain)"
    r"|\bplease (?:provide|upload|share) (?:\w+ ){0,2}?(?:audio|video|recording|file)"
    r"|\bplease confirm if you\b"
)
_MUSES = re.compile(
    r"\bthe user (?:wants|asks|asked|is asking|would like|has asked)\b|\bi (?:will|need to) transcribe\b"
)
_ECHO_WORDS = 5  # shorter runs of a prompt's words turn up by chance
_LOOP_TURNS = 6
_LONGEST_LOOP = 8
# What any remark or phrase above holds. Arrow's word classes know ASCII alone, so they are widened.
_TELLTALE = f"[[(<*♪♫]|{_DECLINES.pattern}|{_MUSES.pattern}".replace(r"\b", "").replace(r"\w", "[^ ]")


def may_be_odd(
    answers: pa.Array, statuses: pa.Array, said: np.ndarray, heard: Sequences, of_prompt: np.ndarray
) -> np.ndarray:
    """A quick look at many answers. `flags` finds nothing in those that it passes over.

    `said` counts each reference's `plain_words`. Those of the answers and the prompt are given as numbers.
    """

    def has_run(marks: np.ndarray, length: int) -> np.ndarray:
        before = np.concatenate([np.zeros(length, dtype=np.int32), np.cumsum(marks, dtype=np.int32)])
        return before[length:] - before[:-length] == length

    words = heard.values
    ends = has_run(np.isin(words, of_prompt), _ECHO_WORDS)
    for period in range(1, _LONGEST_LOOP + 1):
        ends |= has_run(words == np.roll(words, period), period * (_LOOP_TURNS - 1))
    plain = pc.replace_substring(pc.utf8_lower(answers), "’", "'")
    suspect = pc.or_(
        pc.match_substring_regex(plain, _TELLTALE), pc.is_in(statuses, pa.array(["refused", "truncated"]))
    )
    return np.asarray(suspect) | (heard.sums(ends) > 0) | _is_far_longer(heard.lengths, said)


def plain_words(text: str) -> list[str]:
    return _WORD.findall(_plain(text))


def _is_far_longer(spoken: Any, said: Any) -> Any:
    return spoken > 2 * said + 10


def flags(answer: str | None, reference: str | None, prompt: str | None, status: str) -> frozenset[str]:
    """Which of `ODDITIES` an answer shows. A failed cell shows none: it has no answer."""
    if status == "failed":
        return frozenset()
    found = _flags(answer or "", reference or "", prompt or "", status == "truncated")
    return found - {"partial_refusal"} | {"refusal"} if status == "refused" else found


@lru_cache(maxsize=1 << 16)  # most faces give one of a few transcripts
def _flags(answer: str, reference: str, prompt: str, truncated: bool) -> frozenset[str]:
    answer, reference = _plain(answer), _plain(reference)
    said, heard = _WORD.findall(reference), _WORD.findall(answer)
    remarks = [remark for remark in _REMARK.findall(answer) if not _holds(said, _WORD.findall(remark))]
    holes = [remark for remark in remarks if _NOT_HEARD.search(remark)]
    sounds = [remark for remark in remarks if remark not in holes and _describes_sound(remark)]
    spoken = _WORD.findall(_REMARK.sub(lambda found: " " if found[0] in holes + sounds else found[0], answer))

    # With most of the reference in it, an answer that complains is still a transcript.
    recalled = (Counter(said) & Counter(spoken)).total() > len(said) / 2
    declines = _says(_DECLINES, answer, said)
    refusal = (bool(holes or sounds) and not spoken) or (declines and not recalled)
    found = {
        "refusal": refusal,
        "partial_refusal": not refusal and (bool(holes) or declines),
        "sound_description": not refusal and bool(sounds),
        "prompt_echo": _says(_MUSES, answer, said) or _echoes(heard, prompt, said),
        "runaway": (truncated and bool(heard))
        or (not refusal and bool(said) and _is_far_longer(len(spoken), len(said)))
        or (_loops(heard) and not _loops(said)),
    }
    return frozenset(name for name in ODDITIES if found[name])


def _plain(text: str) -> str:
    return text.lower().replace("’", "'")


def _holds(words: list[str], part: list[str]) -> bool:
    return bool(part) and f" {' '.join(part)} " in f" {' '.join(words)} "


def _describes_sound(remark: str) -> bool:
    """Transcribers keep square brackets for remarks. Other brackets may hold speech."""
    return bool(_SOUND.search(remark)) or (remark[0] == "[" and not _NOT_A_SOUND.match(remark))


def _says(phrases: re.Pattern[str], answer: str, said: list[str]) -> bool:
    return any(" ".join(_WORD.findall(found)) not in " ".join(said) for found in phrases.findall(answer))


def _runs(words: list[str]) -> set[tuple[str, ...]]:
    return set(zip(*(words[start:] for start in range(_ECHO_WORDS)), strict=False))


@lru_cache(maxsize=1024)
def _instruction(prompt: str) -> set[tuple[str, ...]]:
    # A cascade's prompt quotes a transcript, which its answer should repeat.
    parts = re.split(r'".*"|“.*”|\{\w+\}', _plain(prompt), flags=re.DOTALL)
    return {run for part in parts for run in _runs(_WORD.findall(part))}


def _echoes(heard: list[str], prompt: str, said: list[str]) -> bool:
    return bool((_instruction(prompt) & _runs(heard)) - _runs(said))


def _loops(words: list[str]) -> bool:
    """Whether a phrase of up to eight words comes round `_LOOP_TURNS` times in a row."""
    for period in range(1, min(_LONGEST_LOOP, len(words) // _LOOP_TURNS) + 1):
        run = 0
        for word, earlier in zip(words[period:], words, strict=False):
            run = run + 1 if word == earlier else 0
            if run >= period * (_LOOP_TURNS - 1):
                return True
    return False
