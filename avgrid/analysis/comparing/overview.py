"""One table of all tasks, data sets and models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from avgrid.analysis.comparing import pairing
from avgrid.analysis.comparing.sides import Side
from avgrid.analysis.comparing.stimuli import Matcher
from avgrid.analysis.lines import Line
from avgrid.analysis.results import analyse
from avgrid.analysis.scores import PROMPT, Scores
from avgrid.models.base import grouped
from avgrid.study.spec import NO_VIDEO
from avgrid.tasks.metrics import Metric

Matchers = Callable[[Side, Side], Matcher]


class _Block(NamedTuple):
    """The models of one folder, on one field and under one condition."""

    side: Side
    rows: list[Scores]


@dataclass(frozen=True)
class Entry:
    """A row of the table. Folders share one if they have the same cells and other models."""

    head: dict[str, str]
    metric: Metric
    values: dict[str, Line]  # by model: a line of overall.csv


def overview(sides: Sequence[Side], matchers: Matchers) -> list[Entry]:
    on_same_cells: list[list[_Block]] = []
    for side in sides:
        for rows in grouped(side.rows, lambda row, side=side: _asked(side, row)):  # type: ignore[misc]
            block = _Block(side, rows)
            others = (some for some in on_same_cells if all(each.side is not side for each in some))
            if known := next((some for some in others if _same_cells(block, some[0], matchers)), None):
                known.append(block)
            else:
                on_same_cells.append([block])
    entries = [entry for blocks in on_same_cells for entry in _entries(blocks, matchers)]
    by_task = grouped(entries, lambda entry: (entry.head["task"], entry.head["field"]))
    entries = [entry for some in by_task for entry in some]
    return [entry for some in grouped(entries, lambda entry: entry.head["modality"]) for entry in some]


def _asked(side: Side, row: Scores) -> tuple[str, ...]:
    conditions = (value for name, value in row.row.items() if name not in ("stage", "model"))
    return pairing.judge_of(row.row), side.primary(row).name, *conditions


def _same_cells(block: _Block, other: _Block, matchers: Matchers) -> bool:
    matcher, row, base = matchers(block.side, other.side), block.rows[0], other.rows[0]
    same_wording = row.row.get(PROMPT, "") == base.row.get(PROMPT, "")
    if not (same_wording and pairing.is_counterpart(matcher, row.row, base.row)):
        return False
    cells, base_cells = pairing.once(row), pairing.once(base)
    return len(cells.state) == len(base_cells.state) and bool((matcher.places(cells, base_cells) >= 0).all())


def _entries(blocks: list[_Block], matchers: Matchers) -> list[Entry]:
    """All on the last block's metric."""
    last, entries = blocks[-1], list[Entry]()
    metric = last.side.primary(last.rows[0])
    for side, rows in blocks:
        own = metric
        if side is not last.side:
            own = pairing.same_metric(matchers(last.side, side), last.rows[0], rows[0], metric)
        bare = [replace(row, metrics={own: row.metrics[own]}) for row in rows]
        of_everyone = side.analysis.model_copy(update={"compare": [], "control_for": [], "search": []})
        lines = analyse(bare, side.labels, of_everyone, 0).report.overall
        head = _head(side, rows[0], metric)
        values = {line["model"]: line | head | {"note": str(line["note"])} for line in lines}
        if not (entry := next((each for each in entries if not each.values.keys() & values.keys()), None)):
            entries.append(Entry(head, metric, values))
            continue
        entry.values.update(values)
        for name in ("run", "dataset"):
            if head[name] not in entry.head[name].split(", "):
                entry.head[name] += f", {head[name]}"
    return entries


def _head(side: Side, row: Scores, metric: Metric) -> dict[str, str]:
    tolerance = side.rules(row).get("tolerance")
    modality = "audio" if side.has_transcripts and row.row["video"] in ("", NO_VIDEO) else ""
    return {
        "modality": side.contents.modalities[row.row["video"]] if side.contents else modality,
        "task": side.source.task.type,
        "field": row.row["field"],
        "judge": pairing.judge_of(row.row),
        "dataset": side.source.study["name"] or side.label,
        "run": side.label,
        **{name: row.row.get(name, "") for name in ("noise", "video", PROMPT)},
        "metric": metric.name,
        "tolerance": f"{tolerance:g}" if tolerance is not None and metric.name == "accuracy" else "",
    }
