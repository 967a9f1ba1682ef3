"""A column of numbers, as programs and spreadsheets write them."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from avgrid.errors import InputError
from avgrid.tables.columns import Column
from avgrid.tables.labels import MISSING

_TRUTHS = {
    **dict.fromkeys(("true", "yes", "right", "correct", "pass"), 1.0),
    **dict.fromkeys(("false", "no", "wrong", "incorrect", "fail"), 0.0),
}
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_LARGEST = 1e30  # the statistics take third powers


class Numbers(NamedTuple):
    values: np.ndarray  # NaN for a blank
    in_percent: bool  # whether they were written with a percent sign. The values are then shares of 1
    has_commas: bool  # for decimals


def read_numbers(
    texts: pa.ChunkedArray, name: str, place: Callable[[np.ndarray], str], among_commas: bool = False
) -> Numbers:
    """True and false are 1 and 0. `place` names the first of some rows.

    `among_commas` says that the table's other numbers have decimal commas.
    """
    column = Column.of(texts)
    spelled = [text.lower().replace("−", "-") for text in column.values]
    signed = np.array([text.endswith("%") for text in spelled])
    bare = [text.removesuffix("%").rstrip() for text in spelled]

    def refuse(faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            rows = faulty[column.codes]
            text = column.values[column.codes[rows.argmax()]][:40]
            raise InputError(f"{place(rows)}: '{text}' in {name} {problem}")

    blank = np.array([not text or text in MISSING or text == "none" for text in spelled])
    values = np.array([_value(text) for text in bare])
    refuse(~blank & ~(np.abs(values) < _LARGEST), "is not a number. Correct it, or leave it blank.")
    if signed.any():
        refuse(~blank & ~signed, "has no % sign, and other rows have. Write all alike.")
    commas = np.array(["," in text for text in bare])
    # One value that cannot be thousands shows that the commas are decimal, unless others have a point.
    if any("." in text for text in bare) or all(_THOUSANDS.fullmatch(t) for t in bare if "," in t):
        refuse(commas, "has a comma that could mark decimals or thousands. Write it as 1234.5.")
    if among_commas and all(_THOUSANDS.fullmatch(t.replace(".", ",")) for t in bare if "." in t):
        points = np.array(["." in text for text in bare])
        refuse(points, "has a point that could mark decimals or thousands. Write it as 1234 or 1234,5.")
    return Numbers(
        (values / 100 if signed.any() else values)[column.codes], bool(signed.any()), bool(commas.any())
    )


def _value(text: str) -> float:
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else _TRUTHS.get(text, np.nan)
