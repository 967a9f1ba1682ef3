"""Questions to a finished report: a run's, or one that `analyze` wrote."""

import math
import os
from collections.abc import Mapping, Sequence
from numbers import Integral

from avgrid import files, owned
from avgrid.analysis.comparing.pairing import check_pairs, meetings
from avgrid.analysis.comparing.regression import Regression
from avgrid.analysis.comparing.sides import Side, finished_report, home_of, is_run, labels_of, score_alike
from avgrid.analysis.gate import PRIMARY, GateResult, decide, of_doubts
from avgrid.analysis.lines import Line
from avgrid.analysis.power import Power, Size, plan_power
from avgrid.analysis.summary import Summary, Where, is_finished, read
from avgrid.analysis.wording import with_decimals
from avgrid.api.report import make_report, telling_of_lost_media
from avgrid.errors import InputError, suggestion
from avgrid.files import Path
from avgrid.report.destination import altered
from avgrid.report.doubts import doubts, doubts_of_side
from avgrid.report.render import cell_scores
from avgrid.report.render.picking import pick
from avgrid.report.render.verdict import verdict_as_markdown
from avgrid.runs import answers
from avgrid.runs.folder import RunFolder

UNITS = (5, 10, 20, 50, 100, 200)


def current_report(run: Path, needed: Sequence[str] = ()) -> tuple[str, Summary, RunFolder | None]:
    """The report's folder, its summary and its run. A run's report is made again if the run has moved on.

    The `needed` files are those that the report was written with.
    """
    path = home_of(run)
    if not is_run(path):
        whole = finished_report(path)
        for name in altered(path, needed):
            raise InputError(
                f"{files.join(path, name)} is missing, or is not the one that this report was written with. "
                "Make the report again, with `avgrid analyze`."
            )
        return path, whole, None
    folder, out = RunFolder.open(path), files.join(path, "report")
    if not ((found := read(out)) and found.source == answers.fingerprint(folder)) or altered(out, needed):
        with telling_of_lost_media(out):
            make_report(path, quiet=True)
        found = finished_report(out)
    return out, found, folder


def gate(
    run: Path,
    *,
    max_gap: float | Mapping[str, float] | None = None,
    ceilings: Mapping[str, float] | None = None,
    floors: Mapping[str, float] | None = None,
    baseline: Path | None = None,
    max_regression: float | Mapping[str, float] | None = None,
    pairs: Mapping[str, str] | None = None,
    where: Where | None = None,
    skip_small_groups: bool = False,
    summary: Path | None = None,
) -> GateResult:
    """Whether the gaps, metrics and regressions are surely within limits, which are in the report's units.

    `baseline` is an earlier folder, or a model of `run`. `pairs` gives a model the name of its baseline.
    The verdict is added to the end of any `summary`, as Markdown.
    """
    gaps, regressions = _by_metric(max_gap), _by_metric(max_regression)
    ceilings, floors, where = ceilings or {}, floors or {}, where or {}
    if (baseline is None) == bool(regressions) or (pairs and not regressions):
        raise InputError("--baseline and --max-regression go together, and --pair needs both. Give them.")
    if not (limits := [*gaps.values(), *ceilings.values(), *floors.values(), *regressions.values()]):
        raise InputError("there is nothing to check. Give --max-gap, --max, --min or --max-regression.")
    if not all(map(math.isfinite, limits)) or any(limit <= 0 for limit in gaps.values()):
        raise InputError("a limit must be a finite number, and that of a gap above 0.")
    if any(limit < 0 for limit in regressions.values()):
        raise InputError(
            "--max-regression is how much worse a group may get. Give 0 or more, for any metric."
        )
    parts = []
    if baseline is not None:
        parts.append(_against(run, baseline, regressions, pairs or {}, where, skip_small_groups))
    if gaps or ceilings or floors:
        out, whole, folder = current_report(run)
        narrowed = whole.narrowed(where)
        with with_decimals(whole.decimals):
            parts.append(
                decide(narrowed, gaps, ceilings, floors, doubts(out, narrowed, folder), skip_small_groups)
            )
    checks = (check for part in parts for check in part.checks)
    verdict = GateResult.of(checks, max(part.decimals for part in parts), parts[0].notes)
    if summary is not None:
        _add_summary(summary, verdict)
    return verdict


def _by_metric(limits: float | Mapping[str, float] | None) -> Mapping[str, float]:
    limits = {} if limits is None else limits if isinstance(limits, Mapping) else {PRIMARY: limits}
    try:
        return {metric: float(limit) for metric, limit in limits.items()}
    except (TypeError, ValueError):
        raise InputError("a limit is a number, or a mapping from metrics to numbers.") from None


def _against(
    run: Path,
    baseline: Path,
    limits: Mapping[str, float],
    pairs: Mapping[str, str],
    where: Where,
    skip_small_groups: bool,
) -> GateResult:
    name = os.fspath(baseline)
    if not name:
        raise InputError("--baseline is blank. Give an earlier run's folder, or a model of this one.")
    paths = [home_of(baseline), home_of(run)]
    labels = labels_of(paths)
    side = Side(paths[1], labels[1])
    stages = [stage.name for stage in side.source.stages if not stage.judging]
    is_folder = is_run(paths[0]) or is_finished(paths[0])
    if isinstance(baseline, str) and name in stages:
        if is_folder or pairs:
            raise InputError(
                f"--baseline {name} names a model, and {'a folder too' if is_folder else 'needs no --pair'}. "
                f"Write ./{name} for a folder. For models of one run, give it as its own baseline, with "
                f"--pair MODEL={name}."
            )
        helpers = {f"{model}.{part}" for model in stages for part in ("first", "text")}
        base, pairs = side, {model: name for model in stages if model not in (name, *helpers)}
        if not pairs:
            raise InputError(f"{name} is the only model of {side.label}. Give an earlier run as --baseline.")
    elif not files.exists(paths[0]):
        raise InputError(
            f"--baseline: '{name}' is no folder, and no model of the run. {suggestion(name, stages)}"
        )
    elif paths[0] == paths[1] and not pairs:
        raise InputError(
            f"--baseline {name} is the run itself. Give an earlier run's folder, or a model of this one."
        )
    else:
        base = side if paths[0] == paths[1] else Side(paths[0], labels[0])
    notes = score_alike(list(dict.fromkeys([base, side])), limits)
    check_pairs(pairs, stages, [stage.name for stage in base.source.stages])
    found = Regression(side, base, meetings(side, base, pairs), limits, where, skip_small_groups)
    own, theirs = ({row.row["stage"] for row in rows} for rows in (found.rows, found.base_rows))
    checks = of_doubts(doubts_of_side(side, own | theirs if base is side else own, is_baseline=False))
    if base is not side:
        checks += of_doubts(doubts_of_side(base, theirs, is_baseline=True), "the baseline")
    return GateResult.of([*found.checks, *checks], found.decimals, [*found.notes, *notes])


def _add_summary(path: Path, verdict: GateResult) -> None:
    if not os.fspath(path) or files.suffix(files.absolute(path)) not in ("", ".md", ".markdown", ".txt"):
        raise InputError(
            f"--summary adds Markdown to a file, and '{path}' is none. Give a name that ends in .md."
        )
    owned.append(files.absolute(path), verdict_as_markdown(verdict).encode(errors="replace"))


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


def show(
    run: Path,
    *,
    where: Where | None = None,
    count: int = 10,
    metric: str | None = None,
    random: int = 0,
    varied: bool = False,
    export: Path | None = None,
) -> list[Line]:
    """The `count` worst cells that fit `where`, and then `random` of the rest, which are the same each time.

    With `metric`, only cells that count towards it are taken, and it ranks them. `varied` passes over a cell
    with the clip and score of an earlier one. Stimuli are written to any `export`, and listed as `files`.
    """
    if min(count, random) < 0 or count + random < 1:
        raise InputError("--count and --random take 0 or more, and one of them at least 1.")
    # One names the rows of the other by their places.
    out, found, folder = current_report(run, [] if metric is None else [cell_scores.NAME, "cells.parquet"])
    cells = pick(out, found, where or {}, count, metric=metric, random=random, varied=varied)
    if export is None:
        return cells
    if not folder:
        raise InputError("a table from elsewhere has no stimuli to export. Leave out --export.")
    from avgrid.api.export import export_stimuli

    paths = export_stimuli(folder, {cell["key"] for cell in cells if cell["key"]}, files.absolute(export))
    return [
        cell | {"files": [path for path in paths if cell["key"] and cell["key"] in path]} for cell in cells
    ]
