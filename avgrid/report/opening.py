"""What the first screen says."""

from collections.abc import Sequence
from dataclasses import dataclass

from avgrid.report.parts import Figure


@dataclass(frozen=True)
class Opening:
    figures: Sequence[Figure] = ()
