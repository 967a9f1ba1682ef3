"""Whether failures are a few cells' own, or mean that a stage should stop."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from avgrid.models.services.charges import Bill
from avgrid.models.services.client import Kind

IN_A_ROW = 20  # refusals, spread over the clips: then the settings are at fault, and not the cells
_OUTAGE_ROUNDS = 5  # so that bad luck at a slow pace is no outage
_OUTAGE_CLIPS = 3
_LONGEST_PAUSE_S = 900


class Spread(NamedTuple):
    """Of the cells that a stage begins with."""

    items: int = 1
    videos: frozenset[str] = frozenset()
    cells: float = math.inf
    answered: bool = False  # whether the stage has answers from earlier runs


class Setback(NamedTuple):
    """A call without an answer."""

    kind: Kind
    text: str
    delay_s: float | None = None
    took_s: float = 0
    bill: Bill | None = None  # None if it was free
    key: str = ""
    item: str = ""
    video: str = ""


class Stop(NamedTuple):
    reason: str
    bad_input: bool = False


class Health:
    def __init__(self, outage_s: float) -> None:
        self._outage_s, self.spread = outage_s, Spread()
        self.answered = False  # in this run
        self.set_aside: dict[str, str] = {}  # the items that are not asked about any more, and why
        self._excused: set[str] = set()
        self._failing_since = self._failed_at = -math.inf
        # Since the last answer:
        self._refused, self._refused_videos = Counter[str](), set[str]()
        self._failing = set[str]()
        self._rounds = self._unread = 0

    def excuse(self, keys: Iterable[str]) -> None:
        """These cells have failed before, while others were answered."""
        self._excused.update(keys)

    def answer(self) -> None:
        self.answered, self._rounds, self._unread = True, 0, 0
        for since in (self._refused, self._refused_videos, self._failing):
            since.clear()

    def setback(self, setback: Setback, now: float) -> Stop | None:
        kind, text = setback.kind, setback.text
        if kind == "denied":
            return Stop(turned_down(text), bad_input=not self.answered)
        if kind == "exhausted":
            return Stop(f"{text}. Run again when it is renewed.")
        if (delay_s := setback.delay_s or 0) > _LONGEST_PAUSE_S:
            return Stop(f"the service asks for a wait of {delay_s / 60:,.0f} minutes ({text}).")
        if kind in ("rejected", "forbidden"):
            return self._refusal(setback)
        if setback.item in self.set_aside:
            return None
        if kind != "throttled":
            self._failing.add(setback.item)
        if kind == "unreadable":
            self._unread += 1
            reason = f"{IN_A_ROW} replies in a row were paid for and could not be read ({text})."
            return self._unless_local(reason, text) if self._unread >= IN_A_ROW else None
        if not self._is_outage(now - setback.took_s, now):
            return None
        reason = f"the service has given no answer for {self._outage_s:g} s ({text})."
        return Stop(reason) if kind == "throttled" else self._unless_local(reason, text)

    def _is_outage(self, began: float, now: float) -> bool:
        if began < self._failed_at:  # calls that were in flight together are one round
            return False
        self._rounds, self._failed_at = self._rounds + 1, now
        if self._rounds == 1:
            self._failing_since = began
        return self._rounds >= _OUTAGE_ROUNDS and now - self._failing_since >= self._outage_s

    def _unless_local(self, reason: str, text: str) -> Stop | None:
        """A clip's many faces are asked in turn, so one clip that always fails looks like an outage."""
        if len(self._failing) >= min(_OUTAGE_CLIPS, self.spread.items):
            return Stop(reason)
        self.set_aside |= dict.fromkeys(self._failing - self.set_aside.keys(), text)
        self._rounds, self._unread = min(self._rounds, 1), 0
        return None

    def _refusal(self, setback: Setback) -> Stop | None:
        if setback.key in self._excused or (setback.kind == "rejected" and self.answered):
            return None
        self._refused[setback.item] += 1
        self._refused_videos.add(setback.video)
        spread, untried = self.spread, not (self.answered or self.spread.answered)
        each = math.ceil(IN_A_ROW / max(1, spread.items))
        many = sum(min(count, each) for count in self._refused.values()) >= IN_A_ROW
        many &= self.answered or self._refused_videos >= spread.videos
        if setback.kind == "rejected":
            reason = f"the service rejected every call ({setback.text}). Check the model's settings."
            return Stop(reason) if many else None
        if many or (untried and self._refused.total() >= spread.cells):
            return Stop(turned_down(setback.text), bad_input=untried)
        return None


def turned_down(text: str) -> str:
    return f"the service turned the call down ({text}). Check the key, `model` and `base_url`."
