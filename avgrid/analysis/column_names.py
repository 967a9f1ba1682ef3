"""An attribute under `within` becomes a column of each table, and must not take the place of another."""

from collections.abc import Collection

from avgrid.analysis import results, widening
from avgrid.analysis.lines import BALANCE
from avgrid.analysis.scores import PROMPT, ROW
from avgrid.analysis.search import whole
from avgrid.analysis.sources.base import AnswerSource
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import full_name

_TAKEN = {
    *ROW,
    *(name for names in results.COLUMNS.values() for name in names),
    *widening.COLUMNS,
    # Those of contrasts, repeats and the tasks' own tables.
    *("accuracy", "groups", "mean", "top", "truth", "prediction", "count", "share", "clips", "noun", "pairs"),
    *("difference", "unstable", "spread", "paired", "rough"),
}


def told_apart(source: AnswerSource, more: Collection[str] = ()) -> Analysis:
    """Its analysis, with any name under `within` that a table has too written in full, as `clip.cost`."""
    analysis, taken = source.analysis, {*_TAKEN, *more}
    if source.worded:
        taken.add(PROMPT)
    if analysis.control_for:
        taken.update(BALANCE)
    if analysis.search:
        taken.update(whole.COLUMNS)
    known = source.labels.attributes
    within = [full_name(name, known) if name in taken else name for name in analysis.within]
    return analysis.model_copy(update={"within": within})
