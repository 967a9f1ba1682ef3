"""People's worths beside the judges'."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from avgrid.analysis.judged.verdicts import Outcome, Responses, Verdicts
from avgrid.analysis.lines import Line
from avgrid.analysis.wording import level, listed
from avgrid.errors import InputError
from avgrid.ratings import design, results
from avgrid.ratings.offline import person_key
from avgrid.report.parts import Data, Section, Table
from avgrid.report.sections.respond import plackett_luce
from avgrid.study.analysis import Analysis

PEOPLE = "people"
_RATERS = ("study", "rater", "trials", "failed_checks", "excluded")
_WORTHS = ("source", *plackett_luce.COLUMNS)

Rated = list[tuple[str, Outcome]]  # each choice with its rater
_Question = tuple[str, tuple[str, ...], str | None]  # a quality, the attributes compared, and any wording


class _Answer(NamedTuple):
    rater: str
    export: str  # the study's name
    study: design.RatingStudy
    trial: design.RatingTrial
    ends: tuple[int, int]
    time: float


def sections(
    run: str, judges: Sequence[Verdicts], responses: Mapping[str, Responses], analysis: Analysis
) -> Iterator[Section]:
    raters, rated, stale = _read(run, responses)
    if not raters:
        return
    excluded = [line["rater"] for line in raters if line["excluded"]]
    everyone = {person_key(line["rater"]) for line in raters}  # each has a line for each export
    counted = {person_key(line["rater"]) for line in raters if not line["excluded"]}
    text = [f"{len(counted)} of {len(everyone)} raters are counted."]
    if excluded:
        text.append(f"These failed too many attention checks: {listed(excluded, 20)}.")
    warnings = []
    if stale:
        warnings.append(
            f"{stale:,} of people's choices are of responses that the run no longer has, and are left out."
        )
    if not counted:
        warnings.append("Every rater failed the attention checks.")
    lines, tables = list[Line](), list[Table]()
    worded = plackett_luce.prompt_column(responses)
    for (quality, compare, wording), choices in rated.items():
        try:
            label = plackett_luce.Labeller(responses, compare)
        except InputError:
            warnings.append(f"People rated groups of {listed(compare)}, which the tables no longer have.")
            continue
        sources = {PEOPLE: [label(outcome, rater) for rater, outcome in choices]}
        models, notes = {outcome.judged for _, outcome in choices}, list[str]()
        for judge in (judge for judge in judges if quality in judge.qualities):
            notes += _concordance(judge, quality, choices, responses)
            if tuple(judge.settings.compare) == compare and judge.method != "pointwise":
                sources[judge.name] = [
                    label(o)
                    for o in judge.outcomes(quality)
                    if o.judged in models and plackett_luce.wording_of(o, responses) == wording
                ]
        found = {
            source: {
                line["group"]: line
                for line in plackett_luce.estimate([c for c in some if all(c.groups)], analysis)
            }
            for source, some in sources.items()
        }
        row: Line = {"quality": quality, "compare": " × ".join(compare)} | dict.fromkeys(worded, wording)
        lines += [row | {"source": source} | line for source, own in found.items() for line in own.values()]
        notes += dict.fromkeys(
            f"Note, {s}: {x['note']}." for s, own in found.items() for x in own.values() if x["note"]
        )
        heads = [head for source in found for head in (source, f"{level(analysis.alpha)} interval")]
        rows = [
            [group, *(c for own in found.values() for c in plackett_luce.worth_cells(own.get(group)))]
            for group in found[PEOPLE]
        ]
        title = f"Worths in {quality.replace('_', ' ')}, by people and by the judges"
        title += f", prompt {wording}" if wording else ""
        tables.append(
            Table(f"people_{len(tables) + 1}", title, [row["compare"]], heads, rows, [*text, *notes], True)
        )
    data = [Data("raters", _RATERS, raters), Data("people", ["quality", "compare", *worded, *_WORTHS], lines)]
    yield Section("People and judges", [] if tables else text, tables=tables, data=data, warnings=warnings)


def _read(run: str, responses: Mapping[str, Responses]) -> tuple[list[Line], dict[_Question, Rated], int]:
    """A line for each rater; the counted raters' choices; and how many of those cannot be placed."""
    lines, rated, stale = list[Line](), dict[_Question, Rated](), 0
    places: dict[str | None, dict[tuple[str | None, ...], tuple[str, int]]] = defaultdict(dict)  # by wording
    for stage, own in responses.items():
        for place, names in enumerate(design.cell_names(own)):
            places[own.wordings[place]][tuple(names)] = stage, place
    answers, spellings = list[_Answer](), dict[str, str]()
    for name, study in design.studies(run):
        trials = {trial: study.lists[number][place] for trial, (number, place) in study.trials(name).items()}
        for rater in results.raters_of(run, name):
            failed = rater.failed_checks(name, study)
            excluded = len(failed) > study.max_failed_checks
            lines.append(
                dict(
                    zip(
                        _RATERS,
                        (name, rater.rater, len(rater.choices), " ".join(failed), excluded),
                        strict=True,
                    )
                )
            )
            person = spellings.setdefault(person_key(rater.rater), rater.rater)
            answers += (
                _Answer(person, name, study, trials[trial], ends, rater.times.get(trial, 0))
                for trial, ends in rater.choices.items()
                if not excluded and trials[trial].kind == "normal"
            )
    for answer in _once_each(answers):
        order = [*answer.ends, *(at for at in range(len(answer.trial.cells)) if at not in answer.ends)]
        cells = [tuple(answer.trial.cells[at]) for at in order]
        # Wordings are found by what they sent, since a name may have changed.
        fitting = {w: known for w, known in places.items() if all(cell in known for cell in cells)}
        stale += not fitting
        for wording, known in fitting.items():
            outcome = Outcome(known[cells[0]][0], [known[cell][1] for cell in cells], False)
            question = answer.study.quality, tuple(answer.study.compare), wording
            rated.setdefault(question, []).append((answer.rater, outcome))
    return lines, rated, stale


def _once_each(answers: Sequence[_Answer]) -> list[_Answer]:
    """Exports with one seed share trials. Of those that a rater has met in several, the latest counts."""

    def same(answer: _Answer) -> tuple[object, ...]:
        return answer.rater, answer.study.quality, *answer.study.compare, *map(tuple, answer.trial.cells)

    latest = {same(answer): answer.export for answer in sorted(answers, key=lambda answer: answer.time)}
    return [answer for answer in answers if answer.export == latest[same(answer)]]


def _concordance(
    judge: Verdicts, quality: str, choices: Rated, responses: Mapping[str, Responses]
) -> Iterator[str]:
    counts = {stage: judge.counts(quality, stage, len(responses[stage].texts)) for stage in judge.trials_of}
    signs = []
    for _, (stage, places, _) in choices:
        if stage in counts and (weights := counts[stage].weights[places[:2]]).all():
            best, worst = counts[stage].totals[places[:2]] / weights
            signs.append(np.sign(best - worst))
    if signs:
        above, level, below = (100 * signs.count(sign) / len(signs) for sign in (1, 0, -1))
        yield (
            f"Of {len(signs):,} choices, {judge.name} scores a person's best above their worst in "
            f"{above:.0f}%, level in {level:.0f}% and below in {below:.0f}%."
        )
