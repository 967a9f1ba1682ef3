"""Drawing equally many samples from each group: of several attributes at once, or of each in turn."""

from collections.abc import Mapping, Sequence

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.base import grouped
from avgrid.study import attributes, groups, measured
from avgrid.study.inputs import rows
from avgrid.study.spec import Study
from avgrid.tables.read import Row, Table

_Labels = Mapping[int, str]  # one attribute's, by the row's number


def balanced(table: Table, study: Study, notes: list[str]) -> list[Row]:
    """The rows that are drawn. Under `each`, they get a column that says for which comparisons."""
    assert study.balance
    if study.balance.each:
        chosen = _in_turn(table, study, notes)
    else:
        labels = [_labels(table, name) for name in _columns(table, study.balance.by)]
        chosen = _draw(table, study, study.balance.by, labels, notes)
    notes.append(f"`balance` chose {len(chosen):,} of {len(table.rows):,} samples.")
    return [row for row in table.rows if row.number in chosen]


def _columns(table: Table, names: Sequence[str]) -> list[str]:
    known = rows.attribute_columns(table, "sample")
    return [known[attributes.full_name(name, known)] for name in names]


def _labels(table: Table, column: str, cuts: Sequence[float] | None = None) -> _Labels:
    values = {row.number: row.values[column] for row in table.rows}
    bins = groups.bins_of(values.values(), cuts) if cuts else {}
    return {number: bins.get(value, value) for number, value in values.items()}


def _in_turn(table: Table, study: Study, notes: list[str]) -> set[int]:
    """Each draw is the one that `by` would make of the same groups, so that their answers are shared."""
    assert study.balance
    if attributes.DRAWN_FOR in table.columns:
        raise InputError(f"{table.path} has a column {attributes.DRAWN_FOR}, which `each` writes. Rename it.")
    cuts = {measured.bare(name): at for name, at in study.analysis.bins.items()}
    compared = [attributes.draw_name(names) for names in study.analysis.comparisons()]
    draws: dict[str, set[int]] = {}
    for entry in study.balance.each:
        names = [entry] if isinstance(entry, str) else entry
        labels = [_labels(table, column, cuts.get(column)) for column in _columns(table, names)]
        if (draw := attributes.draw_name(names)) not in compared:
            raise InputError(
                f"{attributes.JOIN.join(names)} is under `each`, and not under `analysis.compare`, so its "
                "samples would be asked for nothing. Compare it, or remove it."
            )
        if draw not in draws:
            draws[draw] = _draw(table, study, names, labels, notes)
    table.columns.append(attributes.DRAWN_FOR)
    for row in table.rows:
        own = (name for name, drawn in draws.items() if row.number in drawn)
        row.values[attributes.DRAWN_FOR] = attributes.BETWEEN_DRAWS.join(own)
    sizes = ", ".join(f"{name} on {len(drawn):,} samples" for name, drawn in draws.items())
    notes.append(f"Each comparison rests on its own balanced draw: {sizes}.")
    if others := [name for name in compared if name not in draws]:
        notes.append(f"Not balanced, and compared on the samples of all draws: {', '.join(others)}.")
    return set[int]().union(*draws.values())


def _draw(
    table: Table, study: Study, names: Sequence[str], labels: Sequence[_Labels], notes: list[str]
) -> set[int]:
    """Equally many rows of each group. A subject gets a second row only once all have a first."""
    assert study.balance
    seed, count, chosen = study.seed, study.balance.per_group, set[int]()

    def group(row: Row) -> str:
        return attributes.JOIN.join(own[row.number] for own in labels)

    labelled = [row for row in table.rows if all(own[row.number] for own in labels)]
    if not labelled:
        raise InputError(f"no row has a value for all of {', '.join(names)}. Balance by others.")
    labelled.sort(key=lambda row: files.digest([seed, row.values["sample_id"]]))
    for members in grouped(labelled, group):
        subjects = grouped(members, lambda row: row.values.get("subject") or row.number)
        # Otherwise a subject with many rows would more often come first.
        subjects.sort(
            key=lambda own: files.digest([seed, own[0].values.get("subject") or own[0].values["sample_id"]])
        )
        turns = [(turn, row.number) for own in subjects for turn, row in enumerate(own)]
        chosen |= {number for _, number in sorted(turns, key=lambda both: both[0])[:count]}
        if len(members) < count:
            of = f" of {attributes.JOIN.join(names)}" if study.balance.each else ""
            notes.append(
                f"The group {group(members[0])}{of} has only {len(members)} of the {count} samples wanted."
            )
    return chosen
