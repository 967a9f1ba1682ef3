"""report.json: a report's numbers and settings, for the commands that read a finished report."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from avgrid import files
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.scores import row_names
from avgrid.errors import InputError, describe, suggestion
from avgrid.study.analysis import Analysis
from avgrid.tables.records import as_text

NAME = "report.json"
FORMAT_VERSION = 2
Where = Mapping[str, str | Sequence[str]]  # a column, and the values that it may have


class MetricFacts(BaseModel):
    percent: bool
    higher_is_better: bool
    best: float  # a perfect score, before any scaling to percent; 0 if there is none
    has_best: bool = True
    has_direction: bool = True
    is_share_of_one: bool = False
    title: str = ""
    worst: float | None = None  # the other end of its scale, if it has one


class Basis(BaseModel):
    """What the numbers rest on. It is here so that it goes wherever the report is copied."""

    table: str | None = None  # of outside transcripts on a disk, as seen from the report's folder
    pilot: str | None = None
    served: dict[str, list[str]] = {}  # the model versions of each stage
    builds_on: dict[str, list[str]] = {}  # the stages whose answers each one reads


class Summary(BaseModel):
    format_version: int = FORMAT_VERSION
    source: str  # a hash of a run's plan and answers, or of an outside table
    basis: Basis = Basis()
    analysis: Analysis
    cuts: dict[str, list[float]] = {}  # of the numbers that had no bins, by their full names
    metrics: dict[str, MetricFacts]
    primary: list[tuple[str, str, str]]  # stage, field and metric
    decimals: int = 2  # with which its numbers are written
    findings: list[str]
    warnings: list[str]
    overall: list[Line]
    groups: list[Line]
    pairs: list[Line]
    spreads: list[Line]
    unlabelled: list[Line]  # each row and comparison in which no cell has a label

    @property
    def row_names(self) -> list[str]:
        return row_names(self.overall, self.analysis.within)

    def place(self, line: Line) -> tuple[str, ...]:
        return tuple(line[name] for name in self.row_names)

    def narrowed(self, where: Where) -> "Summary":
        """Only the rows, comparisons and groups that `where` names."""
        wanted = alternatives(where)
        check_where(wanted, [*self.row_names, "compare", "group"], [*self.overall, *self.groups])
        if "group" in wanted:
            wanted |= {"highest": wanted["group"], "lowest": wanted["group"]}

        def kept(lines: list[Line]) -> list[Line]:
            return [
                x for x in lines if all(name not in x or x[name] in some for name, some in wanted.items())
            ]

        if not kept(self.overall):
            raise InputError("--where: no row of the report has all of these values. Give fewer.")
        return self.model_copy(
            update={
                n: kept(getattr(self, n)) for n in ("overall", "groups", "pairs", "spreads", "unlabelled")
            }
        )


def summarise(results: Results, spreads: list[Line], source: str, basis: Basis | None = None) -> Summary:
    report = results.report
    return Summary(
        source=source,
        basis=basis or Basis(),
        analysis=results.analysis,
        cuts=results.labels.cuts,
        metrics={
            name: MetricFacts.model_validate(metric, from_attributes=True)
            for name, metric in results.metrics.items()
        },
        primary=[(*row, metric) for row, metric in results.primary.items()],
        decimals=results.decimals,
        findings=report.findings,
        warnings=report.warnings,
        overall=report.overall,
        groups=report.groups,
        pairs=report.pairs,
        spreads=spreads,
        unlabelled=[
            family.frame.scores.row | {"compare": comparison.name}
            for family in results.families
            for comparison in family.frame.layout.comparisons
            if not comparison.groups
        ],
    )


def check_where(wanted: Mapping[str, Sequence[str]], known: Sequence[str], lines: Sequence[Line]) -> None:
    for name, values in wanted.items():
        if name not in known:
            raise InputError(f"--where: the report has no column '{name}'. {suggestion(name, known)}")
        present = list(dict.fromkeys(line[name] for line in lines if line.get(name) is not None))
        for value in (value for value in values if value not in present):
            raise InputError(f"--where: no {name} is '{value}'. {suggestion(value, present)}")


def alternatives(where: Where) -> dict[str, list[str]]:
    return {
        name: [*map(_as_typed, values)] if _is_several(values) else [_as_typed(values)]
        for name, values in where.items()
    }


def _is_several(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str)


def _as_typed(value: object) -> str:
    """A number from Python is spelled as a table's would be."""
    return (
        value if isinstance(value, str) else as_text(value.item() if isinstance(value, np.generic) else value)
    )


def _content(folder: str) -> dict[str, Any] | None:
    """None if avgrid wrote no such file here."""
    try:
        content = json.loads(files.read(files.join(folder, NAME)))
    except (InputError, ValueError):
        return None
    if not (
        isinstance(content, dict) and isinstance(content.get("files"), list) and "format_version" in content
    ):
        return None
    return content if len(content) == 2 or "overall" in content else None


def listed_files(folder: str) -> list[str] | None:
    """The files that the folder's report, finished or not, says it has. None if there is no report."""
    content = _content(folder)
    return [name for name in content["files"] if isinstance(name, str)] if content else None


def is_finished(folder: str) -> bool:
    return "overall" in (_content(folder) or {})


def read(folder: str) -> Summary | None:
    """None if the report is missing or was cut short, or if an earlier format lacks what is now needed."""
    content = _content(folder)
    if not content or "overall" not in content or content["format_version"] in range(FORMAT_VERSION):
        return None
    if content["format_version"] != FORMAT_VERSION:
        raise InputError(f"{folder} was written by a later avgrid. Upgrade, or make the report again.")
    try:
        return Summary.model_validate(content)
    except ValidationError as error:
        raise InputError(
            f"{folder}/{NAME} is damaged ({describe(error)[:120]}). Delete it, and make the report again."
        ) from None


def unfinished(names: Iterable[str]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, "files": list(names)}).encode()


def finished(summary: Summary, names: Iterable[str]) -> bytes:
    return json.dumps(summary.model_dump(mode="json") | {"files": list(names)}).encode()
