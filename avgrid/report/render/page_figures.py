"""How much of each figure the page has room for. Its files hold the rest."""

from collections.abc import Sequence
from itertools import accumulate

from avgrid.report.parts import Figure

_MOST_BYTES = 3_000_000  # of all figures together, with what the panel needs for their marks
_MARK_BYTES = 400  # about what the panel needs to know of a mark


def tiles_of(figures: Sequence[Figure]) -> dict[str, list[str]]:
    """By the figures' names. The small ones are whole, and the largest share the room that is left."""
    tiles = {figure.name: forms.tiles for figure in figures if (forms := figure.drawing.forms)}
    sizes = {name: [*accumulate(map(_size, some), initial=0)] for name, some in tiles.items()}
    room = _MOST_BYTES
    for done, name in enumerate(sorted(tiles, key=lambda name: sizes[name][-1])):
        count = sum(size <= room / (len(tiles) - done) for size in sizes[name][1:])
        tiles[name], room = tiles[name][:count], room - sizes[name][count]
    return tiles


def _size(tile: str) -> int:
    return len(tile.encode()) + _MARK_BYTES * tile.count(" data-show=")
