"""The entries of `analysis.control_for`: which column each names, and whether it is a number or a label."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from avgrid.tables.read import column_name

# What the sentence that was said may be called, unless an attribute has the name.
SENTENCE = ("text", "sentence", "reference")


class Named(NamedTuple):
    name: str
    kind: Literal["label", "number"] | None  # None goes by the values

    @classmethod
    def parse(cls, entry: str) -> "Named":
        name, _, kind = (part.strip() for part in entry.rpartition(":"))
        if name and kind.lower() in ("label", "number"):
            return cls(name, "label" if kind.lower() == "label" else "number")
        return cls(entry.strip(), None)

    @property
    def column(self) -> str:
        return column_name(self.name)

    def is_sentence(self, known: Collection[str]) -> bool:
        """`known` holds the attributes' full names."""
        taken = any(self.column in (full, full.partition(".")[2]) for full in known)
        return not taken and self.column.removeprefix("clip.").removeprefix("sample.") in SENTENCE
