"""Questions to a finished report: a run's, or one that `analyze` wrote."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral

from avgrid import files
from avgrid.analysis import summary
from avgrid.analysis.gate import PRIMARY, GateResult, decide
from avgrid.analysis.lines import Line
from avgrid.analysis.power import Power, Size, plan_power
from avgrid.analysis.summary import Summary, Where
from avgrid.analysis.wording import with_decimals
from avgrid.api.report import make_report
from avgrid.errors import InputError
from avgrid.files import Path
from avgrid.report.doubts import doubts
from avgrid.report.render.cells import pick
from avgrid.runs import answers
from avgrid.runs.folder import RunFolder

UNITS = (5, 10, 20, 50, 100, 200)


def current_report(run: Path) -> tuple[str, Summary, RunFolder | None]:
    """The report's folder, its summary and its run. A run's report is made again if the run has moved on."""
    path = files.absolute(run)
    if path.rstrip("/").endswith("/report") and files.exists(files.join(files.parent(path), "run.json")):
        path = files.parent(path)
    folder = RunFolder.open(path) if files.exists(files.join(path, "run.json")) else None
    out = files.join(path, "report") if folder else path
    found = summary.read(out)
    if folder and not (found and found.source == answers.fingerprint(folder)):
        make_report(path, quiet=True)
        found = summary.read(out)
    if not found and summary.is_finished(out):
        raise InputError(f"{path} is the report of an earlier avgrid. Make it again with `avgrid analyze`.")
    if not found:
        raise InputError(
            f"{path} holds no run and no finished report. Give the --out folder of `run` or `analyze`."
        )
    return out, found, folder


def gate(
    run: Path,
    *,
    max_gap: float | Mapping[str, float] | None = None,
    ceilings: Mapping[str, float] | None = None,
    floors: Mapping[str, float] | None = None,
    where: Where | None = None,
    skip_small_groups: bool = False,
) -> GateResult:
    """Whether the gaps and metrics are surely within limits, which are in the report's units."""
    gaps = {} if max_gap is None else max_gap if isinstance(max_gap, Mapping) else {PRIMARY: max_gap}
    if not (limits := [*gaps.values(), *(ceilings or {}).values(), *(floors or {}).values()]):
        raise InputError("there is nothing to check. Give --max-gap, --max or --min.")
    if not all(map(math.isfinite, limits)) or any(limit <= 0 for limit in gaps.values()):
        raise InputError("a limit must be a finite number, and that of a gap above 0.")
    out, whole, folder = current_report(run)
    narrowed = whole.narrowed(where or {})
    with with_decimals(whole.decimals):
        return decide(
            narrowed, gaps, ceilings or {}, floors or {}, doubts(out, narrowed, folder), skip_small_groups
        )


def power(
    run: Path,
    *,
    units: Sequence[Size] = UNITS,
    clips: Sequence[int] = (),
    power: float = 0.8,
    where: Where | None = None,
) -> Power:
    """From a pilot, the smallest gap that each size of study would find with the chance `power`.

    A size is that of every group, or a pair for two unequal ones.
    """
    sizes = [(size, size) if isinstance(size, Integral) else tuple(size) for size in units]  # type: ignore[arg-type]
    valid = all(len(pair) == 2 and min(pair) >= 2 for pair in sizes)
    if not 0.5 <= power <= 0.999 or not sizes or not valid or min(clips, default=1) < 1:
        raise InputError("give a power from 0.5 to 0.999, at least 2 units a group, and at least 1 clip.")
    whole = current_report(run)[1]
    return plan_power(whole, whole.narrowed(where or {}).spreads, sizes, clips, power)


def show(run: Path, *, where: Where | None = None, count: int = 10, export: Path | None = None) -> list[Line]:
    """The worst cells that fit `where`. Their stimuli are written to any `export`, and listed as `files`."""
    out, found, folder = current_report(run)
    cells = pick(files.join(out, "cells.parquet"), found, where or {}, count)
    if export is None:
        return cells
    if not folder:
        raise InputError("a table from elsewhere has no stimuli to export. Leave out --export.")
    from avgrid.api.export import export_stimuli

    paths = export_stimuli(folder, {cell["key"] for cell in cells if cell["key"]}, files.absolute(export))
    return [
        cell | {"files": [path for path in paths if cell["key"] and cell["key"] in path]} for cell in cells
    ]
