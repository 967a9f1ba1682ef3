"""How like each response is to the one that the same model gave to the same words in writing."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from avgrid.tasks.embeddings import Embedder
from avgrid.tasks.replies import said
from avgrid.tasks.respond.metrics import CONTROL_SIMILARITY
from avgrid.tasks.scoring import UNSCORED

_PLACE = ("clip_id", "sample_id", "noise", "wording", "repeat")  # what a cell shares with its control's
_Place = tuple[object, ...]


class ToTextControl:
    def __init__(self, control_of: Callable[[str], Iterable[pa.Table] | None]) -> None:
        self._control_of = control_of
        self._controls: dict[str, dict[_Place, str | None] | None] = {}
        self._unmatched, self._wordless = Counter[str](), Counter[str]()

    @cached_property
    def _embed(self) -> Embedder:
        return Embedder()

    def __call__(self, stage: str, cells: pa.Table) -> np.ndarray | None:
        """Each cell's cosine, or NaN if it has none. None for a stage without a control."""
        if stage not in self._controls:
            batches = self._control_of(stage)
            found = (each for batch in batches or () for each in _responses(batch))
            self._controls[stage] = None if batches is None else dict(found)
        if (control := self._controls[stage]) is None:
            return None
        pairs = [(text, control.get(place)) for place, text in _responses(cells)]
        self._unmatched[stage] += sum(own is not None and other is None for own, other in pairs)
        self._wordless[stage] += sum(own is not None and other == "" for own, other in pairs)
        texts = list(dict.fromkeys(text for pair in pairs if all(pair) for text in pair if text))
        vectors = dict(zip(texts, self._embed(texts, whole=True) if texts else (), strict=True))

        def cosine(own: str | None, other: str | None) -> float:
            if own is None or not other:  # beside an empty control, only saying nothing would score
                return np.nan
            if own == other or not own:  # an embedding of nothing would mean nothing
                return float(own == other)
            return float(np.clip(np.dot(vectors[own], vectors[other]), -1, 1))

        return np.array([cosine(*pair) for pair in pairs])

    def warnings(self) -> list[str]:
        causes = {
            "has not answered their words. Run the study again.": self._unmatched,
            "gave an empty response to their words. If it was cut off, raise `max_tokens`.": self._wordless,
        }
        return [
            f"{stage}: {count:,} responses have no {CONTROL_SIMILARITY.name}, because the text control "
            + cause
            for cause, counts in causes.items()
            for stage, count in counts.items()
            if count
        ]


def _responses(cells: pa.Table) -> Iterator[tuple[_Place, str | None]]:
    """Without their reasoning. None where there is no answer."""
    places = zip(*(cells[name].to_pylist() for name in _PLACE if name in cells.column_names), strict=True)
    for place, status, text in zip(
        places, cells["status"].to_pylist(), cells["answer"].to_pylist(), strict=True
    ):
        yield place, None if status in UNSCORED else said.response(text or "").strip()
