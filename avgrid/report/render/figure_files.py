"""The report's figures as files."""

from collections.abc import Iterable, Iterator

from avgrid.report.parts import Figure


def files_of(figures: Iterable[Figure]) -> Iterator[tuple[str, bytes]]:
    for figure in figures:
        if forms := figure.drawing.forms:
            yield f"plots/{figure.name}.svg", forms.svg
            yield f"plots/{figure.name}.pdf", forms.pdf
