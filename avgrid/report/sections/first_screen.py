"""Chooses what the first screen says."""

from collections.abc import Sequence

from avgrid.analysis.results import Results
from avgrid.report.opening import Opening
from avgrid.report.parts import Section


def opening_of(results: Results, sections: Sequence[Section]) -> Opening:
    return Opening()
