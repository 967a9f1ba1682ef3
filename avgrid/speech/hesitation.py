"""A hesitant wording of a prompt. Words are only added, so it asks just what the fluent one asks."""

import hashlib
import random
from collections.abc import Sequence

FILLERS = ("um", "uh", "like", "you know")
_KINDS = ("filler", "repeat", "restart")


def hesitate(text: str, seed: int, per_100_words: float, fillers: Sequence[str] = FILLERS) -> str:
    """Add fillers, repeats and restarts in turn, at least one. The result follows from the seed and text."""
    # Only `random()` is promised to stay the same across versions of Python, and speech is paid for.
    draw = random.Random(hashlib.sha256(f"{seed}:{text}".encode()).digest()).random
    words = text.split()
    places = sorted(range(len(words)), key=lambda _: draw())
    chosen: list[int] = []
    for place in places:
        if all(abs(place - other) > 2 for other in chosen):
            chosen.append(place)
    spoken = list(words)
    for turn, place in enumerate(chosen[: max(1, round(len(words) * per_100_words / 100))]):
        kind, phrase = _KINDS[turn % len(_KINDS)], words[place : place + 2]
        # A number said twice would change the question, and a word before a pause is not stumbled on.
        whole = [word.replace("'", "").replace("’", "").isalpha() for word in phrase]
        if kind == "restart" and len(phrase) == 2 and all(whole):
            added = f"{' '.join(phrase)}..."
        elif kind != "filler" and whole[0]:
            added = f"{phrase[0]},"
        else:
            added = f"{fillers[int(draw() * len(fillers))]},"
            if place == 0 or words[place - 1][-1] in ".?!":
                added = f"{added[:-1].capitalize()}..."
            elif words[place - 1][-1].isalnum():
                spoken[place - 1] += ","
        spoken[place] = f"{added} {words[place]}"
    return " ".join(spoken)
