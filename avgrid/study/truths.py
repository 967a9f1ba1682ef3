"""Checking that the tables hold a right answer for all that a task scores."""

from collections import Counter
from collections.abc import Collection

from avgrid.errors import InputError, Problems
from avgrid.study.attributes import full_name
from avgrid.study.materials import Materials
from avgrid.study.spec import Study
from avgrid.tables.read import column_name
from avgrid.tasks.classify.fields import AnyField, Choice, Number, true_values
from avgrid.tasks.classify.task import Classify
from avgrid.tasks.transcribe.task import Transcribe

REFERENCE = "reference"


def truth_column(name: str, field: AnyField, known: Collection[str]) -> str:
    """An attribute's full name, or REFERENCE for the table's `text`."""
    return REFERENCE if column_name(field.truth or name) == "text" else full_name(field.truth or name, known)


def check_truths(
    study: Study, materials: Materials, known: Collection[str], problems: Problems, place: str
) -> list[str]:
    """List the problems, and return notes on what will not be scored."""
    notes: list[str] = []
    if isinstance(study.task, Transcribe):
        blank = (sample for sample in materials.samples.values() if not sample.text)
        problems += (f"{sample.place}: text is blank. Give the words that are spoken." for sample in blank)
    elif isinstance(study.task, Classify):
        for name, field in study.task.fields.items():
            with problems.at(f"{place}: task.fields.{name}"):
                notes += _check_field(name, field, truth_column(name, field, known), materials)
    return notes


def _check_field(name: str, field: AnyField, column: str, materials: Materials) -> list[str]:
    if column == REFERENCE:
        texts = [(item.place, item.text) for item in materials.items.values()]
    else:
        owners = materials.faces if column.startswith("face.") else materials.items
        texts = [(owner.place, owner.attributes[column]) for owner in owners.values()]
    truths = {text: true_values(field, text) for _, text in texts}
    counts, first_places = (
        Counter(text for _, text in texts),
        {text: place for place, text in reversed(texts)},
    )
    section = "`labels`" if isinstance(field, Choice) else "`values`" if isinstance(field, Number) else None
    remedy = (
        f"Add it to {section} or to `unscored`."
        if section
        else "Write true or false, or add it to `unscored`."
    )
    if unknown := [text for text, values in truths.items() if values and None in values]:
        raise InputError(
            *(
                f"'{text}' ({first_places[text]}; {counts[text]} in all) is no value of it. {remedy}"
                for text in unknown
            )
        )
    unscored = sum(counts[text] for text, values in truths.items() if values is None)
    if texts and unscored == len(texts):
        raise InputError(f"no row has a true value in '{field.truth or name}'. Fill it in, or set `truth`.")
    return [
        f"{unscored} of {len(texts)} rows have no true value for '{name}', and are not scored on it."
    ] * bool(unscored)
