"""Each cell's part in every metric, for `avgrid show --metric`. cells.parquet has only the primary's."""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from avgrid import files
from avgrid.analysis.results import Results
from avgrid.analysis.scores import Scores
from avgrid.errors import InputError
from avgrid.study.attributes import JOIN, full_name
from avgrid.tasks.metrics import Counts

NAME = "cell_scores.npz"


class CellScores(NamedTuple):
    """Of one metric."""

    position: np.ndarray  # the rising rows of cells.parquet that have it
    counts: Counts
    left_out: list[
        tuple[list[str], np.ndarray]
    ]  # each comparison's columns, and the rows in none of its groups


def write(folder: str, results: Results, rows: Sequence[Scores]) -> None:
    """One array at a time, since ten million cells have two dozen metrics."""
    with (
        files.create(files.join(folder, NAME)) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in _arrays(results, rows):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _arrays(results: Results, rows: Sequence[Scores]) -> Iterator[tuple[str, np.ndarray]]:
    by_name = [{metric.name: counts for metric, counts in row.metrics.items()} for row in rows]
    left_out = defaultdict(list)
    for frame in (family.frame for family in results.families):
        for comparison in frame.layout.comparisons:
            if comparison.name not in results.analysis.within:
                left_out[comparison.name].append(frame.scores.position[comparison.group < 0])
    attributes = results.labels.attributes
    compared = [[full_name(name, attributes) for name in joined.split(JOIN)] for joined in left_out]
    yield "names", np.array(json.dumps({"metrics": list(results.metrics), "compared": compared}))
    yield "sizes", np.array([len(row.position) for row in rows], dtype=int)
    if rows:
        yield "position", np.concatenate([row.position for row in rows])
    for number, name in enumerate(results.metrics):
        yield f"rows{number}", np.array([name in own for own in by_name])
        yield f"totals{number}", np.concatenate([own[name].totals for own in by_name if name in own])
        yield f"weights{number}", np.concatenate([own[name].weights for own in by_name if name in own])
    for number, positions in enumerate(left_out.values()):
        yield f"left_out{number}", np.concatenate(positions)


def read(folder: str, metric: str) -> CellScores:
    try:
        with np.load(io.BytesIO(files.read(files.join(folder, NAME)))) as stored:
            names = json.loads(str(stored["names"]))
            number = names["metrics"].index(metric)
            position = stored["position"][np.repeat(stored[f"rows{number}"], stored["sizes"])]
            order = np.argsort(position, kind="stable")
            return CellScores(
                position[order],
                Counts(stored[f"totals{number}"][order], stored[f"weights{number}"][order]),
                [(columns, stored[f"left_out{n}"]) for n, columns in enumerate(names["compared"])],
            )
    except (InputError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise InputError(
            f"--metric needs {files.join(folder, NAME)}, which is missing or damaged. "
            "Make the report again, with `avgrid report` or `avgrid analyze`."
        ) from None
