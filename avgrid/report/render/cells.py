"""Picking cells out of cells.parquet, and printing them with their errors aligned."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from avgrid import files
from avgrid.analysis.attributes import bins_of
from avgrid.analysis.lines import Line
from avgrid.analysis.sources.base import KEPT
from avgrid.analysis.summary import Summary, Where, alternatives
from avgrid.errors import InputError, printable, suggestion
from avgrid.report.render.examples import aligned, harm
from avgrid.study import measured
from avgrid.study.attributes import JOIN, full_name
from avgrid.tables.read import column_name
from avgrid.tasks.metrics import Counts
from avgrid.tasks.transcribe.metrics import FLAGS
from avgrid.terminal import say

_IDS = ("key", "face_id", "clip_id", "sample_id")  # under these names, a table's own column is meant
_YIELDING = (*FLAGS, "edits", "scored_reference")  # to a user's own column of the name
_MOST_COLUMNS = 110
_MOST_LETTERS = 24  # of a label; speakers' ids can be long hashes
_MOST_KEPT = 80  # letters of a value in a table's further columns
_MOST_SHOWN = 2_000  # characters of a text; a model that runs away can write millions
_MOST_ROWS = 20  # of an alignment


def pick(path: str, summary: Summary, where: Where, count: int) -> list[Line]:
    """The worst cells that fit `where`, each with `aligned` if it is a transcript."""
    with files.open_input(path) as file:
        table = pq.ParquetFile(file)
        attributes = _attributes(table.schema_arrow.names)
        bins = {full_name(name, attributes): cuts for name, cuts in summary.analysis.bins.items()}
        bins |= summary.cuts
        conditions = dict(_conditions(where, table.schema_arrow.names, bins))
        seen: dict[str, set[str]] = {name: set() for name in conditions}
        worst = None
        for batch in table.iter_batches():
            fits = np.ones(len(batch), dtype=bool)
            for name, wanted in conditions.items():
                column = batch[name].cast(pa.string()).fill_null("")
                values = pc.unique(column).to_pylist()
                labels = bins_of(values, bins[name]) if name in bins else {v: v for v in values}
                allowed = [value for value, label in labels.items() if _fits(name, value, label, wanted)]
                fits &= np.asarray(pc.is_in(column, pa.array(allowed, pa.string())))
                seen[name].update(list(labels.values())[:200] if len(seen[name]) < 200 else ())
                seen[name].update(wanted if allowed else ())
            some = pa.table(batch.filter(fits))
            some = some.append_column("harm", pa.array(_harm(some, summary)))
            worst = some if worst is None else pa.concat_tables([worst, some])
            worst = worst.take(np.argsort(-np.asarray(worst["harm"]), kind="stable")[:count])
    if worst is None or not len(worst):
        for name, wanted in conditions.items():
            if not seen[name] & set(wanted):
                raise InputError(
                    f"no cell has {name} '{wanted[0]}'. {suggestion(wanted[0], sorted(seen[name])[:30])}"
                )
        raise InputError("no cell has all of these values. Give fewer.")
    return [_with_alignment(cell, summary) for cell in worst.drop_columns("harm").to_pylist()]


def _fits(name: str, value: str, label: str, wanted: list[str]) -> bool:
    if name == "key":
        return value.startswith(tuple(wanted))
    return bool({value, label, *(value.split() if name in ("oddities", "edits") else ())} & set(wanted))


def _attributes(names: Iterable[str]) -> list[str]:
    return [name for name in names if "." in name and not name.startswith(KEPT)]


def _column(name: str, columns: list[str], binned: Collection[str]) -> str:
    """As a rule avgrid's own column, or else an attribute, or else one that was kept from a table."""
    kept, attributes = KEPT + column_name(name), _attributes(columns)
    if kept in columns and name in _IDS:
        return kept
    namesakes = [each for each in columns if each.partition(".")[2] == name]
    if name in columns and not any(name in _YIELDING or each in binned for each in namesakes):
        return name
    try:
        return full_name(name, attributes)
    except InputError as error:
        if kept in columns:
            return kept
        known = [*columns, *(each.partition(".")[2] for each in columns if "." in each)]
        unknown = f"no column is named '{name}'. {suggestion(name, known)}"
        raise InputError(f"--where: {error if name in known else unknown}") from None


def _conditions(where: Where, columns: list[str], binned: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    for joined, values in alternatives(where).items():
        names = joined.split(JOIN)
        parts = [value.split(JOIN, len(names) - 1) for value in values]
        if any(len(part) != len(names) for part in parts) or (len(names) > 1 and len(values) > 1):
            raise InputError(f"--where: give one group of {joined}, with its values joined by '{JOIN}'.")
        for place, name in enumerate(names):
            yield _column(name, columns, binned), [part[place] for part in parts]


def _harm(cells: pa.Table, summary: Summary) -> np.ndarray:
    """Cells that were not scored come last."""
    totals, weights = (np.asarray(cells[name].fill_null(np.nan)) for name in ("total", "weight"))
    found = np.full(len(cells), -np.inf)
    for stage, field, name in summary.primary:
        own = np.asarray(
            pc.and_(pc.equal(cells["stage"], stage), pc.equal(cells["field"], field)), dtype=bool
        )
        own = own & np.isfinite(totals)
        found[own] = harm(summary.metrics[name], Counts(totals[own], weights[own]))
    return found


def _with_alignment(cell: Line, summary: Summary) -> Line:
    if cell.get("errors") is None:
        return cell
    return cell | {"aligned": aligned(cell, summary.analysis.normaliser_name())}


def print_cells(console: Console, cells: list[Line]) -> None:
    for cell in cells:
        own = [name for name in _attributes(cell) if name.partition(".")[2] not in measured.NAMES]
        labels = [cell[name][:_MOST_LETTERS] for name in own if cell[name]]
        names = ("model", "noise", "video", "prompt", "field", "face_id", "clip_id", "sample_id")
        facts = [cell.get(name) for name in names]
        facts += [*labels, cell["status"] != "ok" and cell["status"], cell.get("oddities")]
        facts += [name for name in FLAGS if cell.get(name)]
        facts += [f"errors: {cell['errors']} in {cell['words']} words"] if "aligned" in cell else []
        facts += [f"score: {cell['score']:g}"] if cell.get("score") is not None else []
        facts += [cell["key"] and f"key {cell['key'][:12]}"]
        console.print(Text(printable(" · ".join(filter(None, facts))), "bold"), soft_wrap=True)
        for name in ("reference", "answer", "transcript", "error"):
            if cell.get(name) is not None:
                say(console, f"  {'scored:' if name == 'transcript' else name + ':':<11}{_cut(cell[name])}")
        kept = [
            f"{name.removeprefix(KEPT)}={value[:_MOST_KEPT]}"
            for name, value in cell.items()
            if name.startswith(KEPT) and value and value[:_MOST_LETTERS] not in facts and value not in facts
        ]
        if kept:
            say(console, f"  {'also:':<11}{_cut(' · '.join(kept))}")
        parts = cell.get("aligned", []) if cell.get("errors") else []
        rows = _rows(parts, max(20, min(console.width, _MOST_COLUMNS) - 13))
        for lines in islice(rows, _MOST_ROWS):
            for head, line in zip(("said:", "heard:", ""), lines, strict=True):
                say(console, f"  {head:<11}{line}".rstrip())
        if next(rows, None):
            say(console, "  … --json gives the rest.")
        console.print()


def _cut(text: str) -> str:
    more = len(text) - _MOST_SHOWN
    return f"{text[:_MOST_SHOWN]}… ({more:,} more characters; --json gives them)" if more > 0 else text


def _rows(parts: list[str | tuple[str, str]], width: int) -> Iterator[list[str]]:
    """Words said, words heard, and S, D or I under each error, in runs that fit the width."""
    lines = ["", "", ""]
    for part in parts:
        for said, heard in [(word, word) for word in part.split()] if isinstance(part, str) else [part]:
            mark = "" if said == heard else "I" if not said else "D" if not heard else "S"
            said, heard = (printable(word[:width] + "…" * (len(word) > width)) for word in (said, heard))
            size = max(cell_len(said), cell_len(heard))
            if lines[0] and cell_len(lines[0]) + size > width:
                yield lines
                lines = ["", "", ""]
            column = (said or "*" * size, heard or "*" * size, mark)
            lines = [line + w + " " * (size - cell_len(w) + 1) for line, w in zip(lines, column, strict=True)]
    if lines[0]:
        yield lines
