"""The findings, in plain sentences."""

from collections.abc import Iterator

from avgrid.models.base import grouped
from avgrid.report.analysis import Results
from avgrid.report.robustness import FRAGILE
from avgrid.report.scores import Line, Metric
from avgrid.report.wording import level, listed, number, row_name, span, varying


def _amount(value: float | None, metric: Metric) -> str:
    return number(value) + " points" * metric.percent


def findings(results: Results) -> list[str]:
    """Gaps that were found come first, the widest at the top."""
    report = results.report
    names = varying(report.overall, results.row_names)
    found: list[tuple[float, str]] = []
    rest = []
    for pairs in grouped(results.main(report.pairs), results.place):
        where, metric = row_name(pairs[0], names), results.metrics[pairs[0]["metric"]]
        quiet, untested = [], []
        for lines in grouped(pairs, lambda line: line["compare"]):
            tested = [line for line in lines if line["p_value"] is not None]
            if starred := [line for line in tested if results.significant(line)]:
                widest = max(starred, key=lambda line: line["gap"])
                found.append(
                    (widest["gap"], f"{where}: {_gap(widest, metric, report.alpha, len(starred) - 1)}")
                )
            elif tested:
                quiet.append(lines)
            else:
                untested.append(lines[0]["compare"])
        rest += [f"{where}: {_no_gap(quiet, metric, report.alpha)}"] if quiet else []
        rest += [f"{where}: {listed(untested)} could not be tested, so nothing is known."] if untested else []
    if not report.pairs:
        rest.append("No comparison has two groups, so there are no gaps." + _why_none(results))
    return [sentence for _, sentence in sorted(found, key=lambda both: -both[0])] + rest


def _why_none(results: Results) -> str:
    return "" if results.analysis.compare else " Name the attributes to compare under `analysis.compare`."


def _gap(line: Line, metric: Metric, alpha: float, others: int) -> str:
    p = "< 0.0001" if line["p_adjusted"] < 0.0001 else f"= {line['p_adjusted']:.2g}"
    interval = f"{level(alpha)} interval {span(line)}, " if line["low"] is not None else ""
    return (
        f"by {line['compare']}, the {metric.title} is {_amount(line['gap'], metric)} higher for "
        f"{line['highest']} than for {line['lowest']} ({interval}adjusted p {p})."
        + (f" {others} more pair{'s differ' if others > 1 else ' differs'} too." if others else "")
        + "".join(f" But {note}." for note in _fragile(line))
    )


def _no_gap(comparisons: list[list[Line]], metric: Metric, alpha: float) -> str:
    lines = [line for some in comparisons for line in some]
    highs = [line["high"] for line in lines if line["p_value"] is not None]
    sentence = f"no gap found in {metric.title} by {' or '.join(some[0]['compare'] for some in comparisons)}"
    if None in highs:
        return f"{sentence}, but how large a gap could be is not estimable."
    among = " among the groups large enough to test" * (len(highs) < len(lines))
    sentence += f", and gaps above {_amount(max(highs), metric)} are unlikely{among}."
    if near := [line for line in lines if line["p_value"] is not None and line["p_value"] <= alpha]:
        line = min(near, key=lambda line: line["p_value"])
        sentence += (
            f" {line['highest']} against {line['lowest']} would be significant if this row stood alone."
        )
    return sentence


def _fragile(line: Line) -> list[str]:
    return [note.partition(": ")[2] for note in line["note"].split("; ") if note.startswith(f"{FRAGILE}:")]


def warnings(results: Results) -> Iterator[str]:
    report = results.report
    names, gaps = varying(report.overall, results.row_names), results.main(report.gaps)
    # One wild answer makes a gap in every comparison, so each row speaks of its worst alone.
    for lines in grouped(filter(_fragile, gaps), results.place):
        line = max(lines, key=lambda line: (results.significant(line), line["gap"]))
        checks = {
            "capped": line["gap_capped"],
            f"without {line['influential_unit']}": line["gap_without_unit"],
        }
        left = ", ".join(f"{number(value)} {how}" for how, value in checks.items() if value is not None)
        for note in _fragile(line):
            yield (
                f"{row_name(line, names)}, {line['highest']} against {line['lowest']}: {note} "
                f"({number(line['gap'])}; {left})."
            )
    if wild := [row_name(line, names) for line in results.main(report.overall) if "runaway" in line["note"]]:
        yield (
            f"Runaway answers make much of the spread in: {'; '.join(wild[:3])}{'; …' * (len(wild) > 3)}. "
            "Intervals there may be too narrow. Read the capped gap beside the plain one."
        )
    if small := [
        line["compare"] for line in results.main(report.pairs) if "rough interval: fewer" in line["note"]
    ]:
        yield f"Some groups by {listed(small)} have fewer than 20 units, so their intervals are rough."
