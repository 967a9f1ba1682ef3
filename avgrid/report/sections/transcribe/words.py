"""What makes each gap: kinds of error, words and confusions."""

from collections.abc import Sequence

from avgrid.analysis.cells import Scoring
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.transcripts import words
from avgrid.analysis.transcripts.words import OTHERS, Split, Word, shortened
from avgrid.analysis.wording import BLANK, listed, number, varying
from avgrid.report.parts import Data, Linked, Section, Table
from avgrid.report.sections.headlines import gap_cell, leading_pairs
from avgrid.tasks.transcribe.metrics import KINDS, OF_WORD_ERRORS

_MOST_GAPS, _MOST_IN_TERMINAL, _MOST_WORDS, _IN_BRIEF = 40, 12, 8, 3
_PAIR = ("compare", "highest", "lowest")


def section(results: Results, scoring: Scoring) -> Section:
    report = results.report
    leading = {_key(results, line) for line in (*leading_pairs(results), *report.gaps)}
    with_words = {results.place(line) for line in report.overall if line["metric"] == "wer"}
    pairs = [x for x in report.pairs if x["gap"] is not None and results.place(x) in with_words]
    primary = {id(line) for line in results.main(pairs)}

    def shown(line: Line) -> bool:
        return _key(results, line) in leading

    def priority(line: Line) -> tuple[bool, bool, bool, bool, float]:
        untested = line["p_value"] is None
        return id(line) not in primary, not shown(line), not results.significant(line), untested, -line["gap"]

    splittable = sorted((line for line in pairs if line["metric"] in OF_WORD_ERRORS), key=priority)
    splits = words.splits(results, scoring.path, splittable)
    by_pair = {id(split.pair): split for split in splits}
    in_order = [by_pair[id(line)] for line in pairs if id(line) in by_pair]
    columns = results.row_columns(words.COLUMNS)
    lines = [line for split in in_order for line in split.lines(columns)]

    text = []
    if others := [x["metric"] for x in results.main(pairs) if x["metric"] not in OF_WORD_ERRORS]:
        remedy = "" if splits else " Name `wer` among the metrics to have its gaps split."
        text.append(f"Gaps in {listed(others)} are no sums over word errors, so they are not split.{remedy}")
    if len(splittable) > len(splits):
        text.append(f"Of {len(splittable):,} gaps, words.csv has the {len(splits):,} that matter most.")
    featured = [split for split in splits if shown(split.pair)]
    featured = [split for split in featured if split.pair["p_value"] is not None] or featured
    featured = [x for x in featured if x.pair["metric"] == featured[0].pair["metric"]][:_MOST_GAPS]
    tables = []
    if featured:
        text.append(
            "Each gap is split exactly among the errors that were scored, and words.csv has more of them. "
            "The parts describe this sample. They are picked for their size, and are not tested."
        )
        names = varying(report.overall, results.row_names)
        tables = [_kinds(results, featured, names), _words(featured, names)]
    data = Data("words", [*columns.values(), *words.COLUMNS], lines)
    return Section("What makes the gaps", text, tables=tables, data=[data])


def _key(results: Results, line: Line) -> tuple[object, ...]:
    return results.place(line), line["metric"], *(line[name] for name in _PAIR)


def _widening(split: Split) -> list[Word]:
    return [word for word in split.words or () if word.total() > 0]


def _name(word: Word) -> str:
    return shortened(word.text) + (" (inserted)" if word.inserted else "")


def _kinds(results: Results, splits: Sequence[Split], names: Sequence[str]) -> Table:
    rows = []
    for split in splits:
        pair, parts = split.pair, {line["kind"]: line["contribution"] for line in split.kinds}
        broad = [word for word in _widening(split) if not word.note(pair)][:_IN_BRIEF]
        rows.append(
            [
                *(pair[name] for name in (*names, *_PAIR)),
                ", ".join(f"{_name(word)} {number(word.total())}" for word in broad),
                gap_cell(results, pair) if results.main([pair]) else Linked(number(pair["gap"]), [pair]),
                *(number(parts.get(kind)) for kind in KINDS),
            ]
        )
    notes = ["The leading words leave out any that rests on one person, or that only one group had to say."]
    found = any(results.significant(split.pair) for split in splits)
    title = f"What makes the gaps in {results.metrics[splits[0].pair['metric']].title} (points)"
    left, right = [*names, *_PAIR, "leading words"], ["gap", *(f"{kind}s" for kind in KINDS)]
    return Table("gap_parts", title, left, right, rows, notes, found and len(rows) <= _MOST_IN_TERMINAL)


def _words(splits: Sequence[Split], names: Sequence[str]) -> Table:
    rows = [
        [
            *(split.pair[name] for name in (*names, *_PAIR)),
            _name(word),
            _confusions(word),
            word.note(split.pair),
            number(word.total()),
            *(_counts(word, at, side) for at, side in enumerate(_PAIR[1:])),
        ]
        for split in splits
        for word in _widening(split)[:_MOST_WORDS]
    ]
    notes = [
        "Each group has its errors, of the times that it had to say the word, and the people they come from."
    ]
    left, right = [*names, *_PAIR, "word", "heard as", "note"], ["points", "in highest", "in lowest"]
    return Table("gap_words", "The words that widen each gap most", left, right, rows, notes)


def _confusions(word: Word) -> str:
    lines = [] if word.inserted else [x for x in word.lines if x["heard"] != OTHERS and x["contribution"] > 0]
    return ", ".join(f"{x['heard'] or '(nothing)'} {number(x['contribution'])}" for x in lines) or BLANK


def _counts(word: Word, at: int, side: str) -> str:
    def count(value: float) -> str:
        return f"{value:,.1f}".removesuffix(".0")

    said = f" of {count(word.said[at])}" if word.said else ""
    people = f" ({word.people[at]:,} {'person' if word.people[at] == 1 else 'people'})"
    return count(word.total(f"errors_{side}")) + said + (people if word.people[at] else "")
