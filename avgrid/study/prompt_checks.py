"""Checking that a study's prompts reach its models as their author means them to."""

from collections.abc import Collection, Iterator, Sequence

from avgrid.errors import Problems
from avgrid.models.base import Model
from avgrid.study import wordings
from avgrid.study.inputs.read import Tables
from avgrid.study.spec import NO_VIDEO, Study
from avgrid.study.stages import Stage
from avgrid.tasks.prompts import TRANSCRIPT

_MOST_ROWS = 5  # that are named for each blank column


def check(
    study: Study, stages: Sequence[Stage], tables: Tables, problems: Problems, place: str
) -> Sequence[str]:
    """Return notes."""
    blanks = _Blanks(study, tables.known)
    for stage in (stage for stage in stages if not stage.scripted):
        asked = blanks(stage.prompt, reads_transcript=stage.upstream is not None)
        for problem in (*asked, *blanks(getattr(stage.model, "system", None))):
            problems.append(f"{place}: models.{stage.name}: {problem}")
    _check_judges(study, blanks, problems, place)
    prompts = {stage.name: stage.prompt for stage in stages}
    if not study.models.keys() <= prompts.keys():  # the model that takes a prompt may be missing
        return []
    notes = [*_check_task_prompt(study, prompts, problems, place)]
    if study.prompts and tables.whole:
        marked = wordings.read(study, tables, problems, place)
        notes += _check_reach(stages, problems, place)
        _check_usual_is_sent(study, marked.values(), problems, place)
        for name, wording in marked.items():
            _check_cells(wording, stages, problems, f"{place}: prompts.{name}")
            notes += _check_truths(study, name, wording, tables, problems, place)
            _check_values(name, wording, tables, problems)
    return notes


class _Blanks:
    """Says which names in braces nothing would fill in."""

    def __init__(self, study: Study, attributes: Collection[str]) -> None:
        self._find = wordings.Blanks(study.task, attributes)

    def __call__(self, prompt: str | None, *, reads_transcript: bool = False) -> Iterator[str]:
        for name, _, shown in self._find(prompt or ""):
            if not (reads_transcript and TRANSCRIPT in shown):
                yield (
                    f"a prompt holds {shown}, which would be sent with its braces: attributes are filled in "
                    f"only under `prompts`, and {TRANSCRIPT} only in what a cascade's second model is asked. "
                    f"Move it there, write out the words, or, to show the form of a reply, write <{name}>."
                )


def _check_judges(study: Study, blanks: _Blanks, problems: Problems, place: str) -> None:
    for name, judge in study.judges.items():
        system = getattr(judge.model, "system", None) if isinstance(judge.model, Model) else None
        for prompt in (system, *judge.rubric.values()):
            problems += (f"{place}: judges.{name}: {problem}" for problem in blanks(prompt))


def _check_task_prompt(
    study: Study, prompts: dict[str, str | None], problems: Problems, place: str
) -> Sequence[str]:
    """`prompts` has each stage's, or None for a recogniser that takes none. Return notes."""
    own = study.task.custom_prompt()
    deaf = [name for name, prompt in prompts.items() if prompt is None]
    if not own or not deaf:
        return []
    names = ", ".join(f"'{name}'" for name in deaf)
    if any(own in prompt for prompt in prompts.values() if prompt):
        return [f"`task.prompt` does not reach these recognisers, which take no prompt: {names}."]
    problems.append(
        f"{place}: task.prompt: no model would get it, since a recogniser takes no prompt ({names}). "
        "Remove it, or add a model that takes one."
    )
    return []


def _check_reach(stages: Sequence[Stage], problems: Problems, place: str) -> list[str]:
    untold = ", ".join(f"'{stage.name}'" for stage in stages if not stage.wordings)
    if not any(stage.wordings for stage in stages):
        problems.append(
            f"{place}: prompts: no model would get them, since a recogniser takes no prompt ({untold}). "
            "Remove them, or add a model that takes one."
        )
    if not untold:
        return []
    return [
        "`prompts` do not reach a recogniser or a cascade's first model. These are asked once, and their "
        f"`prompt` is blank in the report: {untold}."
    ]


def _check_usual_is_sent(study: Study, marked: Collection[str], problems: Problems, place: str) -> None:
    if any(wordings.USUAL in wording for wording in marked):
        return
    given = {"task": study.task.custom_prompt()}
    given |= {f"models.{name}": getattr(model, "prompt", None) for name, model in study.models.items()}
    problems += (
        f"{place}: {key}.prompt: every wording under `prompts` replaces it. Add a wording that is null, "
        "put {task.prompt} in one, or remove it."
        for key, prompt in given.items()
        if prompt
    )


def _check_cells(wording: str, stages: Sequence[Stage], problems: Problems, place: str) -> None:
    """Whether every cell has what the wording names."""
    of_faces = [name for name in wordings.named(wording) if name.startswith("face.")]
    for stage in (stage for stage in stages if stage.wordings):
        if of_faces and stage.faceless:
            remedy = f"the video of type `{NO_VIDEO}`" if stage.videos else "that model"
            problems.append(
                f"{place}: it tells {{{of_faces[0]}}}, and '{stage.name}' has cells without a face. "
                f"Move {'`text_control`' if stage.scripted else remedy} to a study of its own."
            )
        if TRANSCRIPT in wording and not stage.reads_transcript:
            problems.append(
                f"{place}: only a cascade's second model has a {TRANSCRIPT}, and '{stage.name}' is none. "
                "Remove it: a cascade's transcript is added to a wording that lacks it."
            )


def _check_truths(
    study: Study, name: str, wording: str, tables: Tables, problems: Problems, place: str
) -> Iterator[str]:
    truths = wordings.truth_columns(study, wordings.columns(study, tables))
    for column in (column for column in wordings.named(wording) if column in truths):
        if truths[column]:
            problems.append(
                f"{place}: prompts.{name}: {{{column}}} holds the words that a transcript is scored against, "
                "so a model could copy them. Remove it. If that is the design, tell a copy of the column."
            )
        else:
            yield (
                f"The wording '{name}' tells {column}, which is a right answer. Its scores show whether a "
                "model repeats what it is told, and not what it can hear or see."
            )


def _check_values(name: str, wording: str, tables: Tables, problems: Problems) -> None:
    materials = tables.materials
    for column in wordings.named(wording):
        kind, _, short = column.partition(".")
        ids = materials.faces if kind == "face" else materials.items
        rows = zip(ids, tables.values("text" if column not in tables.known else column), strict=True)
        blank = [
            (place, materials.as_written(kind, row)[column]) for row, (place, value) in rows if not value
        ]
        for count, (place, written) in enumerate(blank[:_MOST_ROWS], 1):
            more = f", as in {len(blank) - count:,} more rows" if count == _MOST_ROWS < len(blank) else ""
            state = f"'{written}', which counts as blank" if written else "blank"
            problems.append(
                f"{place}: {short} is {state}{more}, and the wording '{name}' tells it. "
                "Fill it in, or leave the row out."
            )
