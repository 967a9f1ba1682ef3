"""The report's technical terms, each explained where it first appears."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from avgrid.report.opening import Opening, Point
from avgrid.report.parts import Section, Table

# Each term, what finds it in a text, and its meaning.
_TERMS = (
    (
        "Word error rate (wer)",
        r"word error rate|wer",
        "the words that were changed, dropped or added, for every 100 words spoken.",
    ),
    ("Win rate", r"win rate", "how often a group's response beat another group's. A tie counts as half."),
    (
        "Best-minus-worst score",
        r"best.minus.worst",
        "how often a group's response was picked as the best, less how often it was picked as the worst.",
    ),
    ("Points", r"points", "the difference between two percentages. From 10% to 15% is 5 points."),
    (
        "Interval",
        r"intervals?",
        "the range of true values that fit the data. The wider it is, the less the study knows.",
    ),
    (
        "Adjusted p",
        r"adjusted p|p_adjusted|controlled_p",
        "how often chance alone would make so large a difference, allowing for the many comparisons made. "
        "A small value makes a result significant, which means unlikely to be chance, and not large.",
    ),
    ("Row", r"rows?", "one model under one set of conditions. Groups are compared within a row."),
    (
        "Stage",
        r"stages?",
        "the step that gave the scores: a model, or a judge that scored that model's responses.",
    ),
    (
        "Unit",
        r"units?",
        "one person, such as a speaker or a face. People are the evidence, however many answers each gave.",
    ),
    ("Cell", r"cells?", "one question put to one model, such as one clip in one noise, with its answer."),
    (
        "Highest and lowest",
        r"highest",
        "the groups of a pair with the higher and the lower value. “compare” names their attribute.",
    ),
    (
        "New clips",
        r"new.clips|p_new_clips",
        "a stricter test, of whether a gap would hold for other recordings as well as for other people.",
    ),
    (
        "p_within_clip",
        r"p_within_clip",
        "a laxer test that takes every answer as independent. No finding rests on it.",
    ),
    (
        "Capped",
        r"capped|capped_wer",
        "with no answer counting more errors than there were words, so that a few wild ones cannot dominate.",
    ),
    (
        "Runaway answer",
        r"runaways?",
        "a transcript far longer than what was said, such as a repeated phrase.",
    ),
    ("One unit out", r"one unit out", "the gap without the one person who props it up most."),
    ("Ratio", r"ratio", "one group's value divided by the other's."),
    (
        "Controlled",
        r"controlled",
        "estimated for people who are alike in the named attributes. The raw gap makes no such allowance.",
    ),
    (
        "Confounded",
        r"confounded",
        "going together among these people. Cramér's V says how closely, from 0 to 1.",
    ),
    (
        "Normaliser",
        r"normalisers?",
        "the rules that tidy case, punctuation and spelling before words are compared.",
    ),
    ("Baseline", r"baseline", "the model or condition that another is measured against."),
    ("Paired", r"paired", "compared on the same people and questions."),
    (
        "Max-T and Bonferroni",
        r"max-T|Bonferroni",
        "two corrections that keep many tests from turning up a false finding. A family is the set of "
        "comparisons that are tested together in one row.",
    ),
)
_PATTERNS = [
    (Point(term, meaning), re.compile(rf"(?<!\w)(?:{found_by})(?!\w)", re.IGNORECASE))
    for term, found_by, meaning in _TERMS
]


class Glossary:
    """Remembers which terms a reader has been told."""

    def __init__(self, told: Iterable[Point] = ()) -> None:
        self._told = set(told)

    def new_in(self, texts: Iterable[str]) -> list[Point]:
        text = "\n".join(texts)
        new = [term for term, pattern in _PATTERNS if term not in self._told and pattern.search(text)]
        self._told.update(new)
        return new

    def notes_on(self, texts: Iterable[str]) -> list[str]:
        return [f"{term}: {meaning}" for term, meaning in self.new_in(texts)]

    def explained(self, table: Table) -> Table:
        notes = self.notes_on([table.title, *table.left, *table.right, *table.notes])
        return replace(table, notes=[*table.notes, *notes])


def explained(sections: Sequence[Section], opening: Opening) -> list[Section]:
    """The sections as the page shows them, below the opening."""
    glossary, shown = Glossary(opening.terms), []
    for section in sections:
        notes = glossary.notes_on([*section.text, *(figure.title for figure in section.figures)])
        tables = [glossary.explained(table) for table in section.tables]
        shown.append(replace(section, text=[*section.text, *notes], tables=tables))
    return shown
