"""What the first screen says, and the findings that follow it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from avgrid.report.parts import Figure


class Significant(str):
    """A finding that passed its test. No view of a report may fold it away or leave it out."""


class Caveat(str):
    """A remark that casts doubt on a gap."""


class Point(NamedTuple):
    label: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Opening:
    answer: str  # one sentence: who is served worse, or why the study cannot say
    numbers: str = ""  # the two values behind it
    points: Sequence[Point] = ()
    figures: Sequence[Figure] = ()
    also: str = ""  # what the answer leaves out
    about: str = ""
    significant: Sequence[str] = ()
    other_findings: Sequence[str] = ()
    terms: Sequence[Point] = ()  # those that the findings and warnings use
