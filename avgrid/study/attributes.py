"""Attributes, as users name them and as the output tables do."""

from collections.abc import Collection, Sequence

from avgrid.errors import InputError, Problems, suggestion
from avgrid.study import measured
from avgrid.study.analysis import Analysis
from avgrid.study.controls import Named
from avgrid.tables.people import people_columns
from avgrid.tables.read import column_name

JOIN = " × "
REFERENCE = "reference"
DRAWN_FOR = "drawn_for"  # under `balance.each`, the column that lists the comparisons a sample was drawn for
BETWEEN_DRAWS = "; "


def draw_name(names: Sequence[str]) -> str:
    """A comparison of samples as DRAWN_FOR lists it, however its attributes are spelled or ordered."""
    return JOIN.join(sorted(column_name(name).removeprefix("sample.") for name in names))


def full_name(name: str, known: Collection[str]) -> str:
    """`gender` as `face.gender`, if only one table has it. `known` holds full names."""
    name = column_name(name)
    matches = [name] if name in known else [full for full in known if full.partition(".")[2] == name]
    if len(matches) > 1 and name == "speaker" and _borrows_speaker(known):
        return "face.speaker"
    if len(matches) > 1:
        raise InputError(f"both tables have '{name}'. Write {' or '.join(matches)}.")
    if not matches:
        choices = known if "." in name else dict.fromkeys(full.partition(".")[2] for full in known)
        if name in measured.NAMES:
            raise InputError(
                f"no table has a column '{name}'. avgrid measures it only for the analysis, and only of "
                "recordings, or from their words. Add the column, or leave it out."
            )
        # What is measured is offered for a slip, and not listed.
        if not suggestion(name, choices).endswith("?"):
            choices = [each for each in choices if measured.bare(each) not in measured.NAMES]
        raise InputError(f"no table has a column '{name}'. {suggestion(name, choices)}")
    return matches[0]


def _borrows_speaker(known: Collection[str]) -> bool:
    """Whether the clips call their speakers otherwise, so that only the faces have a column of that name."""
    columns = (full.removeprefix("clip.") for full in known if full.startswith("clip."))
    return len(people_columns(columns)) > 1


def check_speaker(analysis: Analysis, known: Collection[str], problems: Problems, place: str) -> None:
    """For clips with a `speaker` of their own, which `known` does not show if `speaker_id` is there too."""
    names = [*analysis.bins, *analysis.within, *(name for names in analysis.comparisons() for name in names)]
    names += analysis.search
    if (
        {"face.speaker", "clip.speaker"} <= {*known}
        and _borrows_speaker(known)
        and "speaker" in map(column_name, names)
    ):
        problems.append(f"{place}: analysis: both tables have 'speaker'. Write face.speaker or clip.speaker.")


def truth_column(name: str, known: Collection[str]) -> str:
    """The column that holds a right answer: an attribute's full name, or REFERENCE for a table's `text`."""
    return REFERENCE if column_name(name) == "text" else full_name(name, known)


def table_of(names: Sequence[str], known: Collection[str]) -> str:
    """`face`, `clip` or `sample`: whose groups a comparison is about."""
    tables = {full_name(name, known).partition(".")[0] for name in names}
    if len(tables) > 1:
        raise InputError(
            f"{JOIN.join(names)} mixes faces and clips, so it has no one unit to shuffle. "
            "Compare one of them, and put the other under `within`."
        )
    return tables.pop()


def check(analysis: Analysis, known: Collection[str], problems: Problems, place: str) -> None:
    for name in analysis.bins:
        with problems.at(f"{place}: analysis.bins"):
            full_name(name, known)
    for control in map(Named.parse, analysis.control_for):
        with problems.at(f"{place}: analysis.control_for"):
            if not control.is_sentence(known):
                full_name(control.name, known)
    for name in analysis.search:
        with problems.at(f"{place}: analysis.search"):
            full_name(name, known)
    within = set()
    for name in analysis.within:
        with problems.at(f"{place}: analysis.within"):
            if (full := full_name(name, known)) in within:
                raise InputError(f"'{name}' is given twice. Remove one.")
            within.add(full)
    for names in analysis.comparisons():
        found = set()
        for name in names:
            with problems.at(f"{place}: analysis.compare"):
                found.add(full_name(name, known))
        with problems.at(f"{place}: analysis.compare"):
            if found:
                table_of(sorted(found), known)
            if found and found <= within:
                raise InputError(
                    f"{JOIN.join(names)} is also under `within`, which leaves one group a row. Remove one."
                )
