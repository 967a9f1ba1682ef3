"""What can be scored of a response without a judge: its length."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from avgrid.tasks.metrics import Counts
from avgrid.tasks.replies import said
from avgrid.tasks.respond.metrics import LENGTH
from avgrid.tasks.scoring import UNSCORED, ScoreColumn, Scored, ScoredStage, Scorer, with_empty

FIELD = "response"


class ResponseScorer(Scorer):
    columns = (
        ScoreColumn("response_words", pa.int32(), "The length of a response."),
        ScoreColumn(
            "judge_score", pa.float64(), "The primary quality's rating, or mean outcome over its trials."
        ),
        ScoreColumn("judge_reply", pa.string(), "What a pointwise judge wrote. `answer` holds the response."),
    )

    def score(self, stage: ScoredStage, cells: pa.Table) -> Iterator[Scored]:
        words = np.array([len(said.response(text or "").split()) for text in cells["answer"].to_pylist()])
        columns = {
            "response_words": pa.array(words, mask=np.isin(cells["status"].to_pylist(), UNSCORED)),
            "status": with_empty(cells["status"], pa.array(words == 0)),
        }
        yield Scored(FIELD, {LENGTH: Counts(words, np.ones_like(words))}, columns)
