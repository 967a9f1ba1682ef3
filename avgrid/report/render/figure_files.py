"""The report's figures as files."""

from collections.abc import Iterable, Iterator

from avgrid.report.parts import Figure


def files_of(figures: Iterable[Figure]) -> Iterator[tuple[str, bytes]]:
    for figure in figures:
        yield f"plots/{figure.name}.svg", figure.svg.encode(errors="replace")
