"""The report's figures as files, and a warning for those that could not be drawn."""

from collections.abc import Iterable, Iterator

from avgrid.analysis.wording import listed
from avgrid.models.base import grouped
from avgrid.report.parts import Figure


def files_of(figures: Iterable[Figure]) -> Iterator[tuple[str, bytes]]:
    for figure in figures:
        if forms := figure.drawing.forms:
            yield f"plots/{figure.name}.svg", forms.svg
            yield f"plots/{figure.name}.pdf", forms.pdf


def failures(figures: Iterable[Figure]) -> Iterator[str]:
    for some in grouped((x for x in figures if x.drawing.failure), lambda figure: figure.drawing.failure):
        yield (
            f"Could not draw {listed(f'plots/{figure.name}' for figure in some)} "
            f"({some[0].drawing.failure}). The report's numbers are complete without the figures."
        )
