"""The examples' sound and pictures, as the page holds them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from avgrid import files
from avgrid.errors import InputError

KEY_LETTERS = 12  # of a cell's key, in the page


class Part(NamedTuple):
    """One part of what a model was given."""

    kind: str  # audio, images, video or text
    caption: str
    contents: list[int]  # places in `Media.contents`. A video is followed by its poster


@dataclass
class Media:
    parts: dict[str, list[Part]] = field(default_factory=dict)  # by the cell's key
    left_out: dict[str, str] = field(default_factory=dict)  # why, of cells that lack them for more than room
    contents: list[str] = field(default_factory=list)  # data: URIs and prompts, which cells share
    note: str = ""  # what the page holds and what it lacks
    warnings: list[str] = field(default_factory=list)

    def for_the_page(self) -> dict[str, Any]:
        return {
            "parts": {key[:KEY_LETTERS]: parts for key, parts in self.parts.items()},
            "left_out": {key[:KEY_LETTERS]: why for key, why in self.left_out.items()},
            "contents": self.contents,
            "note": self.note,
        }


def are_held(page: str) -> bool:
    """Whether the page at this path was made with `--media`."""
    try:
        return b'<p id="media-note"' in files.read(page)
    except InputError:
        return False


MediaOf = Callable[[Sequence[str]], Media]  # from the keys of cells, those that matter most first
