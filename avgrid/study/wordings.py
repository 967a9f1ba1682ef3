"""The wordings under `prompts`, and the names in braces that they and other prompts hold."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from avgrid.errors import InputError, Problems, suggestion
from avgrid.study import attributes, measured
from avgrid.study.inputs.read import Tables
from avgrid.study.spec import Study
from avgrid.tables.read import column_name
from avgrid.tasks.base import Task
from avgrid.tasks.prompts import TRANSCRIPT

_BRACES = re.compile(r"(\\[A-Za-z]+)?(\"\s*:\s*\[?\"?)?(\{+\s*([^{}\"\n]{1,80}?)(?:![rs])?\s*\}+)")
_PLAIN_NAME = re.compile(r"[^\W\d][\w. -]{0,60}")
_FULL_NAME = re.compile(r"(clip|face|sample|task)s?[.\[]")
# Once read, a wording has each name between these marks, so that nothing else is ever taken for one.
_MARK = "\0"
_MARKED = re.compile(f"{_MARK}(.*?){_MARK}")
USUAL = f"{_MARK}task.prompt{_MARK}"

Text = tuple[str, ...]  # what is sent, in the pieces between which a transcript goes


@dataclass(frozen=True)
class Wording:
    """All that one model is asked under one name."""

    name: str | None  # None for the one prompt of a study without `prompts`
    template: str

    @cached_property
    def names(self) -> list[str]:
        """The full names of the columns that it tells."""
        return named(self.template) if self.name else []

    @property
    def shown(self) -> str:
        return _MARKED.sub(r"{\1}", self.template)

    def filled(self, values: Mapping[str, str], reads_transcript: bool) -> Text:
        pieces = self.template.split(TRANSCRIPT) if reads_transcript else [self.template]
        return tuple(_MARKED.sub(lambda m: values[m[1]], piece) if self.names else piece for piece in pieces)


def named(template: str) -> list[str]:
    return list(dict.fromkeys(_MARKED.findall(template.replace(USUAL, ""))))


class Blank(NamedTuple):
    name: str
    start: int
    shown: str  # with its braces


class Blanks:
    """Tells the names in braces that are meant to be filled in from those that show the form of a reply."""

    def __init__(self, task: Task, known: Collection[str]) -> None:
        self._asked = set(map(column_name, task.reply_keys()))
        self._columns = {*known, *(name.partition(".")[2] for name in known)}

    def __call__(self, prompt: str, *, in_wording: bool = False) -> Iterator[Blank]:
        for found in _BRACES.finditer(prompt):
            latex, in_json, braces, name = found.groups()
            column, plain = column_name(name) in self._columns, _PLAIN_NAME.fullmatch(name)
            if in_wording:
                column = column or self._is_nearly_a_column(name)
                latex = latex not in (r"\n", r"\t") and latex  # meant as a line end, in YAML's single quotes
            if not (in_wording and _FULL_NAME.match(column_name(name))):
                # After a LaTeX command, as in \boxed{answer}, braces are meant as they stand.
                if latex or not (plain or (in_wording and column)):
                    continue
                # The form of a reply: {"age": {age}}, or, where nothing is filled in, {your answer}.
                asked = column_name(name) in self._asked
                if not column if " " in name and not in_wording else in_json and (not column or asked):
                    continue
            yield Blank(name, found.start(3), braces[: len(braces.rstrip("}")) + braces.count("{")])

    def _is_nearly_a_column(self, name: str) -> bool:
        """Mistyped, or with a format, as in {age:.0f}."""
        head = _PLAIN_NAME.fullmatch(re.split(r"[:|](?=\S)", name)[0])
        return bool(head and difflib.get_close_matches(column_name(head[0]), self._columns, 1, 0.85))


def columns(study: Study, tables: Tables) -> list[str]:
    """The full names of all that a wording can tell."""
    return [*tables.known, _text_column(study)]


def _text_column(study: Study) -> str:
    return "sample.text" if study.samples else "clip.text"


def read(study: Study, tables: Tables, problems: Problems, place: str) -> dict[str, str]:
    """Each wording, with the full names of its columns marked."""
    known, found = columns(study, tables), {}
    if not tables.whole:  # every attribute would look unknown
        return dict.fromkeys(study.prompts or (), USUAL)
    blanks, truths = Blanks(study.task, known), truth_columns(study, known)
    for name, given in (study.prompts or {}).items():
        text = given or ""
        with problems.at(f"{place}: prompts.{name}"):
            if _MARK in text:
                text = ""
                raise InputError("this holds a null character. Remove it.")
        marked, end = "", 0
        for blank in blanks(text, in_wording=True):
            with problems.at(f"{place}: prompts.{name}"):
                if text[: blank.start].endswith("$"):
                    raise InputError(f"${blank.shown} would be sent with its $. Remove it, or write USD.")
                marked += text[end : blank.start] + _marked(blank, known, truths)
                end = blank.start + len(blank.shown)
        found[name] = USUAL if given is None else marked + text[end:]
    return found


def truth_columns(study: Study, known: Collection[str]) -> dict[str, bool]:
    """Those that hold right answers, each with whether transcripts are scored against it."""
    found = {}
    for name, is_transcript in study.task.truth_columns().items():
        with Problems().at():  # the task's own check says what is wrong
            full = attributes.truth_column(name, known)
            found[_text_column(study) if full == attributes.REFERENCE else full] = is_transcript
    return found


def _marked(blank: Blank, known: Collection[str], truths: Mapping[str, bool]) -> str:
    name = column_name(blank.name)
    if blank.shown[1:-1].strip() != blank.name:
        raise InputError(f"{blank.shown} is not filled in. Write {{{blank.name}}}.")
    if blank.shown == TRANSCRIPT:
        return TRANSCRIPT
    if name == "task.prompt":
        return USUAL
    short = [each.partition(".")[2] for each in known]
    if measured.is_measured(name, known):
        raise InputError(f"{blank.shown} is measured, and cannot be told. Put its values in the table.")
    if name not in (*known, *short):
        choices = dict.fromkeys([*(known if "." in name else short), "task.prompt"])
        raise InputError(
            f"it holds {blank.shown}, and no table has that column. {suggestion(name, choices)} "
            f"To show the form of a reply, write <{blank.name}>."
        )
    full = attributes.full_name(name, known)
    if full != name and truths.get(full) is False:  # for a transcript's words, the full name is no remedy
        raise InputError(
            f"{blank.shown} would tell the model the right answer. If that is meant, write {{{full}}}. "
            f"To show the form of a reply, write <{blank.name}>."
        )
    return f"{_MARK}{full}{_MARK}"
