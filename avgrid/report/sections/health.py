"""Whether the answers can be taken at face value: their statuses, and the versions that gave them."""

from collections.abc import Iterator

from scipy import special

from avgrid.analysis.cells import Scoring
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.scores import STATES
from avgrid.analysis.wording import listed, row_name, varying
from avgrid.models.base import grouped
from avgrid.report.parts import Linked, Section, Table
from avgrid.tasks.scoring import UNSCORED


def _served_warnings(scoring: Scoring) -> Iterator[str]:
    models = scoring.source.study.get("models") or {}
    identities = {stage.name: stage.identity for stage in scoring.source.stages}
    for stage, counts in scoring.versions.items():
        # An identity that the study declares is no name that a service knows.
        asked = (models.get(stage, {}) if identities[stage].get("declared") else identities[stage]).get(
            "model"
        )
        served = listed(f"{name} ({n:,})" for name, n in counts.most_common())
        versions = {bare_version(name) for name in counts}
        if len(versions) > 1:
            yield f"{stage}: the answers come from mixed model versions: {served}."
        if isinstance(asked, str) and versions != {bare_version(asked)}:
            yield f"{stage}: the study asked for {asked}, and the service says it served {served}."
    for stage, count in scoring.cut_to_nothing.items():
        if count:
            yield (
                f"{stage}: the token limit left {count:,} answers with no text at all, which count as "
                "empty. Raise the limit, or lower the thinking budget."
            )


def bare_version(model: str) -> str:
    return model.rpartition("models/")[2]


def _unscored(line: Line) -> int:
    return sum(line[state] for state in UNSCORED)


def is_uneven(lines: list[Line]) -> bool:
    """Whether a chi-squared test finds that some groups lost more of their cells than others."""
    sizes, lost = [line["cells"] + _unscored(line) for line in lines], [*map(_unscored, lines)]
    share = sum(lost) / sum(sizes)
    if len(lines) < 2 or share in (0, 1):
        return False
    spread = sum((n - size * share) ** 2 / size for n, size in zip(lost, sizes, strict=True))
    return bool(special.chdtrc(len(lines) - 1, spread / (share * (1 - share))) < 0.01)


def section(results: Results, scoring: Scoring) -> Section:
    overall, groups = results.main(results.report.overall), results.main(results.report.groups)
    names, warnings = varying(overall, results.row_names), []
    lost, cells = sum(map(_unscored, overall)), sum(line["cells"] for line in overall)
    if lost:
        warnings.append(f"{lost:,} of {lost + cells:,} cells failed or are pending, and are left out.")
    for lines in grouped(groups, lambda line: (results.place(line), line["compare"])):
        if is_uneven(lines):
            worst = max(lines, key=lambda line: _unscored(line) / (line["cells"] + _unscored(line)))
            warnings.append(
                f"{row_name(worst, names)}: cells are missing unevenly by {worst['compare']}, most in "
                f"{worst['group']}. If the hard cells are the ones that fail, the gap is biased."
            )
    seen = [state for state in STATES if state in ("ok", "failed") or any(line[state] for line in overall)]
    rows = [
        [
            *(line[name] for name in names),
            *(line.get("compare"), line.get("group", "(everyone)")),
            *(Linked(f"{line[s]:,}", [line | {"status": s}]) if line[s] else 0 for s in seen),
        ]
        for lines in grouped([*overall, *groups], results.place)
        for line in lines
    ]
    text = (
        "Empty, refused, truncated and invalid answers are the model's behaviour, and are scored. "
        "Failed and pending cells are not."
    )
    return Section(
        "Statuses and failures",
        text=[
            "Every cell has a usable answer."
            if all(x["ok"] == x["cells"] for x in overall) and not lost
            else text
        ],
        tables=[Table("statuses", "Cells by status", [*names, "compare", "group"], seen, rows)],
        warnings=[*warnings[:1], *_served_warnings(scoring), *warnings[1:]],
    )
