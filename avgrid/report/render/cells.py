"""Lines of cells.parquet, with their errors aligned and as `avgrid show` prints them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from avgrid.analysis.lines import Line
from avgrid.analysis.own_metrics import NORMALISED
from avgrid.analysis.sources.base import KEPT
from avgrid.errors import printable
from avgrid.study import measured
from avgrid.tasks.scoring import OWN_NORMALISER
from avgrid.tasks.transcribe import normalisers, wer
from avgrid.tasks.transcribe.metrics import FLAGS
from avgrid.terminal import say

Aligned = list[str | tuple[str, str]]  # runs of words heard rightly, and (said, heard) for each error

_NAMING = ("stage", "model", "noise", "video", "prompt", "field", "face_id", "clip_id", "sample_id")
_MOST_COLUMNS = 110
_MOST_LETTERS = 48  # of a label; speakers' ids can be long hashes
_MOST_KEPT = 80  # letters of a value in a table's further columns
_MOST_SHOWN = 2_000  # characters of a text; a model that runs away can write millions
_MOST_ROWS = 20  # of an alignment


def aligned(cell: Line, normaliser: str) -> Aligned:
    """Of a line of cells.parquet."""
    if normaliser == OWN_NORMALISER:
        said, heard = (cell[column.name].split() for column in NORMALISED)
    else:
        said, heard = normalisers.compared(normaliser, cell["reference"] or "", scored_text(cell))
    parts: Aligned = []
    for same, run in groupby(wer.align(said, heard), lambda pair: pair[0] == pair[1]):
        pairs = list(run)
        parts += [" ".join(word for word, _ in pairs)] if same else pairs
    return parts


def scored_text(cell: Line) -> str:
    """The words of a line of cells.parquet that were compared with its reference."""
    names = ("transcript", "prediction" if "prediction" in cell else "answer")
    return next((cell[name] for name in names if cell.get(name) is not None), "")


def attributes_among(columns: Iterable[str]) -> list[str]:
    return [name for name in columns if "." in name and not name.startswith(KEPT)]


def _header(cell: Line) -> Iterator[str]:
    """What names the cell, in the form that `--where` takes, and then its scores."""
    for name in _NAMING:
        if cell.get(name) and not (name == "stage" and cell["stage"] == cell["model"]):
            yield f"{name}={cell[name]}"
    short = {name: name.partition(".")[2] for name in attributes_among(cell)}
    uses = Counter([*short.values(), *cell])
    for name, bare in short.items():
        if (label := cell[name]) and bare not in measured.NAMES:
            label = label[:_MOST_LETTERS] + "…" if len(label) > _MOST_LETTERS else label
            yield f"{bare if uses[bare] == 1 else name}={label}"
    if cell["status"] != "ok":
        yield f"status={cell['status']}"
    if cell.get("oddities"):
        yield f"oddities={cell['oddities']}"
    yield from (f"{name}=true" for name in FLAGS if cell.get(name))
    if cell["key"]:
        yield f"key={cell['key'][:12]}"
    if "aligned" in cell:
        yield f"errors: {cell['errors']} in {cell['words']} words"
    if cell.get("score") is not None:
        yield f"score: {cell['score']:g}"
    if cell.get("metric_value") is not None:
        yield f"{cell['metric']}: {cell['metric_value']:.4g}"
    elif cell.get("judge_score") is not None:
        yield f"judge's score: {cell['judge_score']:.4g}"


def print_cells(console: Console, cells: list[Line]) -> None:
    first_at_random = next((cell for cell in cells if cell.get("chosen") == "random"), None)
    if any("order" in cell for cell in cells):
        say(
            console,
            "Nothing says which end of this score is good. The lowest come first, and may not be the worst.",
        )
        console.print()
    for cell in cells:
        if cell is first_at_random:
            say(console, "A random few of the rest:")
            console.print()
        console.print(Text(printable(" · ".join(_header(cell))), "bold"), soft_wrap=True)
        for name in ("reference", "answer", "transcript", "error"):
            if cell.get(name) is not None:
                say(console, f"  {'scored:' if name == 'transcript' else name + ':':<11}{_cut(cell[name])}")
        if cell.get("judge_reply") is not None:
            say(console, f"  {'judge:':<11}{_cut(cell['judge_reply'])}")
        shown = {cell.get(name) for name in [*_NAMING, *attributes_among(cell)]}
        kept = [
            f"{name.removeprefix(KEPT)}={value[:_MOST_KEPT]}"
            for name, value in cell.items()
            if name.startswith(KEPT) and value and value not in shown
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
