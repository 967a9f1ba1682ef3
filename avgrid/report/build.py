"""A whole report, from batches of answers to the files in its folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from avgrid import files, terminal
from avgrid.analysis import power, summary
from avgrid.analysis.cells import Scoring
from avgrid.analysis.contrasts import paired_differences
from avgrid.analysis.lines import Line
from avgrid.analysis.results import COLUMNS, Results, analyse
from avgrid.analysis.sources import contents
from avgrid.analysis.sources.base import AnswerSource
from avgrid.analysis.widening import conditions, widening_lines
from avgrid.analysis.wording import with_decimals
from avgrid.report import doubts, findings, terms
from avgrid.report.destination import Destination
from avgrid.report.opening import Opening
from avgrid.report.parts import Data, Figure, Section
from avgrid.report.render import cell_scores, commands, figure_files, private, text_tables
from avgrid.report.render.examples import Examples
from avgrid.report.render.html import for_notebooks, page
from avgrid.report.render.media import Media, MediaOf
from avgrid.report.render.terminal import print_report
from avgrid.report.sections import (
    classify,
    contrasts,
    controls,
    corrections,
    figures,
    headlines,
    health,
    measured,
    methods,
    repeats,
    respond,
    subgroups,
    transcribe,
    widening,
)
from avgrid.report.sections.curves import Curves
from avgrid.report.sections.first_screen import opening_of
from avgrid.report.suites import Suite
from avgrid.report.written import WrittenReport
from avgrid.study import groups

# Every task gets the common tables, tests, figures and findings. These have sections of their own besides.
_SECTIONS_OF_TASKS = {
    "transcribe": transcribe.sections,
    "classify": classify.sections,
    "respond": respond.sections,
}


def build(
    source: AnswerSource, destination: Destination, quiet: bool, media: MediaOf | None = None
) -> WrittenReport:
    """Only with `media` does the page hold any sound or picture."""
    groups.check(source.analysis, source.labels.attributes)
    with destination.replacing() as scratch:
        scoring = Scoring(source, files.join(scratch, "cells.parquet"))
        results = analyse(scoring.rows_for_tests(), source.labels, source.analysis, source.study["seed"])
        with with_decimals(results.decimals):
            opening, sections, added = _write(results, scoring, scratch, destination.path, media)
    report = results.report
    if not quiet:
        console = terminal.output()
        print_report(console, sections, report.findings, report.warnings, opening=opening)
        if added.note:
            terminal.say(console, added.note)
        if destination.copies:
            terminal.say(console, f"The files that this report replaced are kept in {destination.copies}")
        terminal.say(console, f"The report is {files.join(destination.path, 'report.html')}")
    for line in (
        *report.overall,
        *report.groups,
        *report.pairs,
        *report.gaps,
        *report.widening,
        *report.subgroups,
    ):
        line["note"] = str(line["note"])  # callers get plain data
    shown_as = f"{commands.shown_as(_home(source, destination.path))}{'/report' if source.folder else ''}"
    return WrittenReport(
        **vars(report),
        path=destination.path,
        headline=opening.answer,
        _data={data.name: data for section in sections for data in section.data},
        _html=for_notebooks(source.study["name"], results, opening, sections, shown_as),
        _figures=_figures(opening, sections),
        _sha256=files.sha256(files.join(destination.path, summary.NAME)),
    )


def _home(source: AnswerSource, out: str) -> str:
    return source.folder.path if source.folder else out


def _write(
    results: Results, scoring: Scoring, scratch: str, out: str, media: MediaOf | None
) -> tuple[Opening, list[Section], Media]:
    source = scoring.source
    report, baselines = results.report, {s.name: s.upstream for s in source.stages if s.upstream}
    report.contrasts.extend(paired_differences(results, baselines))
    against_clean = conditions(results, source.study)
    report.widening.extend(widening_lines(results, against_clean, source.study["seed"]))
    suite, curves = Suite(results, against_clean), Curves(results, source.study, against_clean)
    sections = suite.shortened(_sections(results, scoring, baselines, suite, curves))
    report.findings.extend(suite.findings(sections, curves.advice()))
    warnings = [*(text for each in sections for text in each.warnings), *findings.warnings(results)]
    warnings += figure_files.failures(figure for each in sections for figure in each.figures)
    report.warnings.extend(dict.fromkeys([*warnings, *source.labels.warnings]))

    opening, added = opening_of(results, sections, source), Media()
    report.warnings.extend(figure_files.failures(opening.figures))
    report.findings[:] = map(str, report.findings)  # callers get plain data

    def panel(lines: Sequence[Line], room: int) -> dict[str, Any]:
        nonlocal added
        folder = commands.for_the_page(_home(source, out), out)
        subjects = (subject for line in lines for subject in results.subjects(line))
        # A judge's rows in `results` are widened for the tests, and these hold the scores as given.
        examples = Examples(results, scoring.rows, subjects, scoring.path, room)
        if media:
            added = media(examples.keys())
        return examples.data | {"folder": folder, "media": added.for_the_page() if media else None}

    texts = dict(text_tables.files_of(sections))
    explained = terms.explained(sections, opening)
    texts["report.html"] = page(source.study["name"], results, opening, explained, _notes(source), panel)
    report.warnings.extend(added.warnings)
    cell_scores.write(scratch, results, scoring.rows)
    if source.folder:
        texts[contents.NAME] = contents.of_run(source.folder).model_dump_json()
    written = {path: text.encode(errors="replace") for path, text in texts.items()}
    written.update(figure_files.files_of(_figures(opening, sections).values()))
    for path, content in written.items():
        files.write(files.join(scratch, path), content)
    basis = doubts.basis(source, scoring.versions, out)
    numbers = summary.summarise(results, power.spreads(results), source.fingerprint, basis)
    files.write(
        files.join(scratch, summary.NAME),
        summary.finished(numbers, ["cells.parquet", cell_scores.NAME, *written]),
    )
    return opening, sections, added


def _figures(opening: Opening, sections: Sequence[Section]) -> dict[str, Figure]:
    of_sections = [figure for section in sections for figure in section.figures]
    return {figure.name: figure for figure in [*opening.figures, *of_sections]}


def _notes(source: AnswerSource) -> Sequence[str]:
    """Without folders: the page is for sharing, and where the tables lay is no one's business."""
    notes = source.notes
    for path in source.paths:
        notes = [note.replace(path, os.path.basename(path.partition("?")[0])) for note in notes]
    return [*map(private.without_folders, notes)]


def _task_sections(results: Results, scoring: Scoring) -> Iterator[Section]:
    for task, scorer in scoring.scorers.items():
        if task in _SECTIONS_OF_TASKS:
            yield from _SECTIONS_OF_TASKS[task](results, scoring)
        yield Section("Scoring", warnings=scorer.warnings())


def _sections(
    results: Results, scoring: Scoring, baselines: Mapping[str, str], suite: Suite, curves: Curves
) -> list[Section]:
    report, brief = results.report, suite.brief
    return [
        Section(
            "Gaps",
            figures=suite.titled([*figures.gaps(brief), *figures.groups(brief), *figures.heat_maps(brief)]),
            data=[
                Data(name, [*results.row_names, *own], getattr(report, name)) for name, own in COLUMNS.items()
            ],
        ),
        Section("Noise and video", figures=[*curves.noise(), *figures.seeing(results, baselines)]),
        widening.section(results, [*curves.of_groups(), *curves.costs()]),
        Section(
            "Tables",
            tables=[
                *headlines.overall_tables(results, baselines),
                *headlines.gap_tables(results),
                *headlines.intersection_tables(results),
                *headlines.group_tables(results),
                *headlines.exploratory_table(results),
            ],
        ),
        controls.section(results),
        subgroups.section(results),
        measured.section(results, scoring.source),
        contrasts.section(results),
        *_task_sections(results, scoring),
        corrections.section(results),
        repeats.section(results),
        health.section(results, scoring),
        methods.section(results, scoring),
    ]
