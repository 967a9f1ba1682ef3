"""The table of paired differences between models, and between conditions."""

from avgrid.analysis.contrasts import COLUMNS
from avgrid.analysis.results import Results
from avgrid.analysis.wording import level, number, p_value, span, starred, varying
from avgrid.report.parts import Data, Linked, Section, Table


def section(results: Results) -> Section:
    lines = results.report.contrasts
    data = [Data("contrasts", [*results.row_names, *COLUMNS], lines)]
    if not (whole := [line for line in lines if line["compare"] is None]):
        return Section("Models and conditions, paired", data=data)
    names = varying(results.report.overall, results.row_names)
    rows = [
        [
            *(line[name] for name in names),
            line["baseline"]
            if line["changed"] in ("model", "cascade")
            else f"{line['changed']} {line['baseline']}",
            line["metric"],
            Linked(starred(number(line["difference"], "+"), results.significant(line)), [line]),
            *(span(line), p_value(line["p_adjusted"]), line["units"]),
        ]
        for line in whole
    ]
    heads = ["difference", f"{level(results.report.alpha)} interval", "p_adjusted", "units"]
    notes = [
        f"* p_adjusted ≤ {results.report.alpha:g}: a paired test over speakers or subjects, and faces if "
        "any, with Bonferroni's correction. contrasts.csv has the change in each group and each gap."
    ]
    brief = len(rows) <= 12 and "face" not in results.labels.tables
    title = "Paired differences, each row less its baseline"
    table = Table("contrasts", title, [*names, "baseline", "metric"], heads, rows, notes, brief)
    return Section("Models and conditions, paired", tables=[table], data=data)
