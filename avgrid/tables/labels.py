"""Labels as people type them: one group under several spellings, and several ways to say there is none."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from avgrid.tables.read import Table

# What R, pandas, SQL and spreadsheets write for a missing value. `None` is often a real answer, and stays.
MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}
# A data frame writes 4 as 4.0 once its column has a blank.
_WHOLE = re.compile(r"^(-?\d+)\.0+$")
_INVISIBLE = re.compile(r"[\s\u200b\u2060\ufeff]+")
_SHOWN = 5


def label_key(label: str) -> str:
    """What two spellings of one label share."""
    return _WHOLE.sub(r"\1", _INVISIBLE.sub("", unicodedata.normalize("NFC", label)).casefold())


def merge_labels(table: Table, columns: Iterable[str]) -> None:
    """Give each group its commonest spelling and each missing label a blank, in place and with notes.

    For attributes only: ids, paths and transcripts must stay as they are.
    """
    labels = {column: [row.values[column] for row in table.rows] for column in columns}
    # An importer writes all of its columns, and one that is empty throughout is no news.
    labels = {column: values for column, values in labels.items() if any(values)}
    for column, changes in respellings(table, [row.number for row in table.rows], labels).items():
        for row in table.rows if changes else ():
            row.values[column] = changes.get(row.values[column], row.values[column])


def respellings(
    table: Table, numbers: Sequence[int], columns: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, str]]:
    """What `merge_labels` changes in each column. The notes go to `table`, whose rows have these numbers."""
    blanks, found = [], {}
    for column, values in columns.items():
        counts = Counter(values)
        spellings = defaultdict(list)
        for label, _ in counts.most_common():
            spellings[label_key(label)].append(label)
        missing = [label for key in _missing_keys(spellings) for label in spellings.pop(key)]
        merged = [labels for labels in spellings.values() if len(labels) > 1]
        changes = {label: labels[0] for labels in merged for label in labels[1:]}
        changes |= {label: "" for label in missing if label}
        found[column] = changes
        if merged:
            shown = "; ".join(" = ".join(f"'{label}'" for label in labels) for labels in merged[:_SHOWN])
            table.notes.append(
                f"{table.path}: in {column}, labels that differ only in case, spaces or .0 are one group: "
                f"{shown}{'; …' if len(merged) > _SHOWN else ''}."
            )
        if words := ", ".join(f"'{label}'" for label in missing if label_key(label)):
            table.notes.append(
                f"{table.path}: in {column}, {words} counts as blank. If it names a group, spell it out."
            )
        if missing:
            first = next(n for n, label in zip(numbers, values, strict=True) if not changes.get(label, label))
            blanks.append(f"{column} in {sum(counts[label] for label in missing):,} (first in row {first})")
    if blanks:
        table.notes.append(
            f"{table.path}: a row with a blank label is left out of that comparison only. "
            f"Of {len(numbers):,} rows, these are blank: {', '.join(blanks)}."
        )
    return found


def _missing_keys(spellings: dict[str, list[str]]) -> list[str]:
    others = [labels[0] for key, labels in spellings.items() if key and key not in MISSING]
    # Among EU and AS, or US and ZA, NA is North America or Namibia.
    codes = others and all(re.fullmatch("[A-Z]{2}", label) for label in others)
    return [key for key in spellings if not key or (key in MISSING and not (codes and key == "na"))]
