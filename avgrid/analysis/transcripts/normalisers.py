"""Gaps tested again under the other normalisers: the lines of normalisers.csv."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from avgrid.analysis.estimates import pairs
from avgrid.analysis.estimates.family import Family
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.scores import Scores
from avgrid.analysis.transcripts.errors import scored_positions
from avgrid.models.base import grouped
from avgrid.runs import parquet
from avgrid.stats.shuffles import KeptOrders, draws_for
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.transcribe import normalisers
from avgrid.tasks.transcribe.counting import TranscriptCounter
from avgrid.tasks.transcribe.metrics import CER, FLAG_RATES, OF_WORD_ERRORS
from avgrid.tasks.transcribe.scorer import distinct_rows

_PAIR = ("compare", "metric", "highest", "lowest")
_TEST = ("gap", "low", "high", "p_adjusted")
COLUMNS = (*_PAIR, "normaliser", *_TEST, "significant")
DEPENDENT = (*OF_WORD_ERRORS, CER.name, FLAG_RATES["unusable"].name)  # the metrics that a normaliser shapes
FEW_CELLS = 20_000  # with more, only rows with a significant gap are scored again
_SAMPLE = 500  # references, by which a row's script and language are judged
_Key = tuple[tuple[str, ...], str, str, str]  # a row, a comparison, and two of its groups in either order


def lines(results: Results, path: str, seed: int) -> list[Line]:
    """For each comparison's widest pair, and each that is significant under any normaliser.

    Each has its line of pairs.csv under `pair`, since the names of a row may be those of COLUMNS.
    """
    report, own = results.report, results.analysis.normaliser_name()
    tested = [x for x in results.main(report.pairs) if x["p_value"] is not None and x["metric"] in DEPENDENT]
    places = {results.place(line) for line in tested}
    if sum(len(row.state) for row in results.rows if results.place(row.row) in places) > FEW_CELLS:
        places = {results.place(line) for line in tested if results.significant(line)}
    chosen = [family for family in results.families if results.place(family.frame.scores.row) in places]
    others: dict[str, dict[_Key, Line | None]] = {}
    for alike in grouped(chosen, lambda family: family.metric):
        for name, found in _tested_again(results, grouped(alike, lambda f: id(f.frame.scores)), path, seed):
            others.setdefault(name, {}).update(found)

    widest, found_lines = {_key(results, line) for line in results.main(report.gaps)}, []
    for line in tested:
        key = _key(results, line)
        under = {own: line} | {name: some[key] or line for name, some in others.items() if key in some}
        if len(under) > 1 and (key in widest or any(map(results.significant, under.values()))):
            head = {"pair": line} | {name: line[name] for name in _PAIR}
            found_lines += [
                head
                | {"normaliser": name, **{column: test[column] for column in _TEST}}
                | {"significant": results.significant(test)}
                for name, test in under.items()
            ]
    return found_lines


def _key(results: Results, line: Line) -> _Key:
    return results.place(line), line["compare"], line["highest"], line["lowest"]


def _tested_again(
    results: Results, by_row: list[list[Family]], path: str, seed: int
) -> Iterator[tuple[str, dict[_Key, Line | None]]]:
    """Each family's tests under each normaliser: None where it scores every cell as the report does."""
    report, metric, rows = results.report, by_row[0][0].metric, [some[0].frame.scores for some in by_row]
    own, kept = results.analysis.normaliser_name(), KeptOrders(seed)
    suited = [[name for name in names if name != own] for names in _suited(path, rows)]
    for places in grouped(range(len(rows)), lambda at: tuple(suited[at])):
        names = suited[places[0]]
        for at, counts in zip(places, _scored(path, [rows[at] for at in places], names, metric), strict=True):
            for family in by_row[at]:
                first = Counts(*(part[rows[at].scored] for part in rows[at].metrics[metric]))
                known: list[tuple[Counts, np.ndarray | None]] = [(first, None)]
                for name, new in zip(names, counts, strict=True):
                    same = [tests for old, tests in known if all(map(np.array_equal, old, new))]
                    if not same:
                        known.append((new, _tests(family.rescored(new), family, report.families, kept)))
                    yield name, dict(_keyed(results, family, same[0] if same else known[-1][1]))


def _suited(path: str, rows: Sequence[Scores]) -> list[list[str]]:
    samples = []
    for row in rows:  # by the texts' hashes where there are any, so that the order of cells does not matter
        firsts = (
            np.arange(len(row.state))
            if row.sentence is None
            else np.unique(row.sentence, return_index=True)[1]
        )
        samples.append(np.sort(row.position[firsts[:: -(-len(firsts) // _SAMPLE)]]))
    texts: list[list[str]] = [[] for _ in rows]
    for batch, bounds in parquet.rows_at(path, samples, ["reference"]):
        for own, start, end in zip(texts, bounds, bounds[1:], strict=False):
            own += batch["reference"][start:end].drop_null().to_pylist()
    return list(map(normalisers.suited_to, texts))


def _scored(
    path: str, rows: Sequence[Scores], names: Sequence[str], metric: Metric
) -> Iterator[list[Counts]]:
    """Each row's scored cells under each normaliser."""
    counter, parts = TranscriptCounter("words", ["uh"]), [list[np.ndarray]() for _ in rows]
    columns = ("reference", "transcript", "prediction", "answer")
    for batch, bounds in parquet.rows_at(path, scored_positions(rows), columns):
        given = batch["prediction" if "prediction" in batch.column_names else "answer"]
        texts = {"reference": batch["reference"], "answer": pc.coalesce(batch["transcript"], given)}
        distinct, which = distinct_rows(texts)
        counts = np.array(counter.under(names, distinct, metric))
        counts = counts.astype(np.min_scalar_type(-1 - int(np.abs(counts).max())))
        for own, start, end in zip(parts, bounds, bounds[1:], strict=False):
            own.append(counts[..., which[start:end]])
    while parts:
        yield [Counts(*each) for each in np.concatenate(parts.pop(0), axis=2)]


def _tests(family: Family, before: Family, families: int, kept: KeptOrders) -> np.ndarray:
    """Pairs × _TEST."""
    families += int(family.tested.any()) - int(before.tested.any())
    p, interval = pairs.tests(family, families, draws_for(families, family.analysis.alpha), kept)
    return np.column_stack([family.fit.gaps.value, *interval, p])


def _keyed(results: Results, family: Family, tests: np.ndarray | None) -> Iterator[tuple[_Key, Line | None]]:
    """Each pair that the report tested, with its groups in the report's order."""
    frame, place = family.frame, results.place(family.frame.scores.row)
    for at in np.flatnonzero(family.tested):
        turned, test = family.fit.gaps.value[at] < 0, None
        (comparison, high), (_, low) = (
            frame.groups[each] for each in frame.pairs[at][:: -1 if turned else 1]
        )
        if tests is not None:
            numbers = -tests[at, [0, 2, 1]] if turned else tests[at, :3]
            test = dict(
                zip(_TEST, [*map(family.metric.shown, numbers), pairs.known(tests[at, 3])], strict=True)
            )
        yield (place, comparison.name, comparison.groups[high], comparison.groups[low]), test
