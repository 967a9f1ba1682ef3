"""Runs side by side."""

import os
from collections.abc import Mapping, Sequence
from typing import get_args

from avgrid import files, owned
from avgrid.analysis import summary
from avgrid.analysis.comparing.comparison import compare_sides
from avgrid.analysis.comparing.sides import Side, home_of, is_run, labels_of, score_alike
from avgrid.errors import InputError, suggestion
from avgrid.files import Path
from avgrid.report import comparison
from avgrid.report.comparison import Comparison
from avgrid.report.doubts import doubts_of_side
from avgrid.study.analysis import Normaliser


def compare(
    runs: Path | Sequence[Path],
    out: Path,
    *,
    pairs: Mapping[str, str] | None = None,
    normaliser: str | None = None,
    quiet: bool = False,
) -> Comparison:
    """Set runs or `analyze` folders side by side, the oldest first, and write the tables and a page to `out`.

    `pairs` gives a model the name of its baseline, where the two differ.
    """
    paths = [home_of(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not paths:
        raise InputError("there is nothing to compare. Give the --out folders of `run` or `analyze`.")
    built_in = {name: name for name in get_args(Normaliser)}
    if normaliser is not None and normaliser.lower() not in built_in:
        raise InputError(f"--normaliser: '{normaliser}' is unknown. {suggestion(normaliser, built_in)}")
    folder = _destination(files.absolute(out))
    sides = [Side(path, label) for path, label in zip(paths, labels_of(paths), strict=True)]
    warnings = score_alike(sides, normaliser=built_in.get((normaliser or "").lower()))
    for side in sides:
        stages = {row.row["stage"] for row in side.rows}
        doubts = doubts_of_side(side, stages, is_baseline=side is not sides[-1])
        warnings += [": ".join(filter(None, [side.label, row, f"{reason}."])) for row, reason in doubts]
    title = ", ".join(side.label for side in sides)
    return comparison.write(compare_sides(sides, pairs or {}), title, warnings, folder, quiet)


def _destination(out: str) -> owned.Folder:
    if files.exists(out) and not files.is_folder(out):
        raise InputError(f"{out} is a file. Give a folder for the comparison.")
    if is_run(home_of(out)) or summary.listed_files(out) is not None:
        raise InputError(f"{out} holds a run or its report. Give another folder for the comparison.")
    folder = owned.Folder(out)
    folder.check(name for name in comparison.FILES if "/" not in name)
    return folder
