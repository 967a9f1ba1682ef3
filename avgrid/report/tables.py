"""The report's CSV files."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from avgrid import files
from avgrid.report.analysis import COLUMNS, ROW, Report

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def write_tables(report: Report, within: Sequence[str], folder: str) -> None:
    for name, own in COLUMNS.items():
        columns = [*ROW, *within, *own]
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(line[column]) for column in columns] for line in getattr(report, name))
        files.write(files.join(folder, f"{name}.csv"), text.getvalue().encode())


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.10g}"
    # A spreadsheet would run such text as a formula.
    if (
        isinstance(value, str)
        and value.lstrip().startswith(("=", "+", "-", "@"))
        and not _NUMBER.fullmatch(value)
    ):
        return f"'{value}"
    return value
