"""A model's own noise, from cells that were asked more than once."""

import numpy as np

from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results, primary_of
from avgrid.analysis.scores import Scores
from avgrid.analysis.wording import varying
from avgrid.report.parts import Data, Section, Table
from avgrid.tasks.metrics import Metric

COLUMNS = ("metric", "cells", "unstable", "cell_sd", "value_sd")


def _noise(row: Scores, metric: Metric) -> Line:
    _, cell, asked = np.unique(row.stimulus()[row.scored], return_inverse=True, return_counts=True)
    totals, weights = (part[row.scored].astype(float) for part in row.metrics[metric])
    mean_weight = np.bincount(cell, weights, len(asked)) / asked
    again = (asked > 1) & (mean_weight > 0)
    line = row.row | dict.fromkeys(COLUMNS) | {"metric": metric.name, "cells": int(again.sum())}
    if not again.any():
        return line
    residuals = totals - weights * totals.sum() / weights.sum()
    residuals -= (np.bincount(cell, residuals) / asked)[cell]
    variance = np.bincount(cell, residuals**2)[again] / (asked[again] - 1)
    variance[variance < 1e-18] = 0
    spread = np.sqrt(variance.mean()) / mean_weight[again].mean()
    return line | {
        "unstable": 100 * float((variance > 0).mean()),
        "cell_sd": metric.shown(spread),
        "value_sd": metric.shown(spread / np.sqrt((mean_weight > 0).sum())),
    }


def section(results: Results) -> Section:
    title = "The models' own noise"
    lines = [_noise(row, primary_of(row.metrics, results.analysis)) for row in results.rows if row.repeated]
    if not lines:
        return Section(title)
    names = [*varying(lines, results.row_names), "metric"]
    rows = [[line[name] for name in (*names, *COLUMNS[1:])] for line in lines]
    heads = ["repeated cells", "whose score changed (%)", "SD of a cell", "SD of the row"]
    notes = [
        "The last column is how far the row's value would move if each cell were asked once more. "
        "In every other table a cell's repeats are averaged, and count as one cell."
    ]
    return Section(
        title,
        tables=[Table("repeats", "The same cell, asked again", names, heads, rows, notes, in_terminal=True)],
        data=[Data("repeats", [*results.row_names, *COLUMNS], lines)],
    )
