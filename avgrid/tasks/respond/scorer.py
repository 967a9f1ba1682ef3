"""What can be scored of a response without a judge: its length, and its similarity to the text control's."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from avgrid.tasks.metrics import Counts
from avgrid.tasks.replies import said
from avgrid.tasks.respond.metrics import CONTROL_SIMILARITY, LENGTH
from avgrid.tasks.respond.similarity import ToTextControl
from avgrid.tasks.scoring import (
    UNSCORED,
    ScoreColumn,
    Scored,
    ScoredStage,
    Scorer,
    ScoringOptions,
    with_empty,
)

FIELD = "response"


class ResponseScorer(Scorer):
    columns = (
        ScoreColumn("response_words", pa.int32(), "The length of a response."),
        ScoreColumn(
            "judge_score", pa.float64(), "The primary quality's rating, or mean outcome over its trials."
        ),
        ScoreColumn("judge_reply", pa.string(), "What a pointwise judge wrote. `answer` holds the response."),
        ScoreColumn(
            CONTROL_SIMILARITY.name, pa.float64(), "Cosine to the text control's response, if asked for."
        ),
    )

    def __init__(self, options: ScoringOptions) -> None:
        wanted = CONTROL_SIMILARITY.name in options.named_metrics
        self._similarity = ToTextControl(options.text_control) if wanted else None

    def score(self, stage: ScoredStage, cells: pa.Table) -> Iterator[Scored]:
        words = np.array([len(said.response(text or "").split()) for text in cells["answer"].to_pylist()])
        columns = {
            "response_words": pa.array(words, mask=np.isin(cells["status"].to_pylist(), UNSCORED)),
            "status": with_empty(cells["status"], pa.array(words == 0)),
        }
        metrics = {LENGTH: Counts(words, np.ones_like(words))}
        if self._similarity and (cosines := self._similarity(stage.name, cells)) is not None:
            known = np.isfinite(cosines)
            metrics[CONTROL_SIMILARITY] = Counts(np.where(known, cosines, 0), known.astype(int))
            columns[CONTROL_SIMILARITY.name] = pa.array(cosines, mask=~known)
        yield Scored(FIELD, metrics, columns)

    def warnings(self) -> list[str]:
        return self._similarity.warnings() if self._similarity else []
