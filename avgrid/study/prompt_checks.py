"""Checking that a study's prompts reach its models as their author means them to."""

import re
from collections.abc import Collection, Iterator, Sequence

from avgrid.errors import Problems
from avgrid.models.base import Model
from avgrid.study.spec import Study
from avgrid.study.stages import Stage
from avgrid.tables.read import column_name
from avgrid.tasks.prompts import TRANSCRIPT

# After a LaTeX command, as in \boxed{answer}, braces are meant as they stand.
_BRACES = re.compile(r"(\\[A-Za-z]+)?(\"\s*:\s*\[?\"?)?(\{+\s*([^\W\d][\w. -]{0,60}?)(?:![rs])?\s*\}+)")


def check(
    study: Study, stages: Sequence[Stage], attributes: Collection[str], problems: Problems, place: str
) -> Sequence[str]:
    """Return notes."""
    blanks = _Blanks(study, attributes)
    for stage in (stage for stage in stages if not stage.scripted):
        asked = blanks(stage.prompt, reads_transcript=stage.upstream is not None)
        for problem in (*asked, *blanks(getattr(stage.model, "system", None))):
            problems.append(f"{place}: models.{stage.name}: {problem}")
    _check_judges(study, blanks, problems, place)
    prompts = {stage.name: stage.prompt for stage in stages}
    listed = study.models.keys() <= prompts.keys()  # otherwise the model that takes it may be missing
    return _check_task_prompt(study, prompts, problems, place) if listed else []


class _Blanks:
    """Finds the names in braces that nothing would fill in."""

    def __init__(self, study: Study, attributes: Collection[str]) -> None:
        self._asked = set(map(column_name, study.task.reply_keys()))
        self._columns = {*attributes, *(name.partition(".")[2] for name in attributes)}

    def __call__(self, prompt: str | None, *, reads_transcript: bool = False) -> Iterator[str]:
        for latex, in_json, braces, name in _BRACES.findall(prompt or ""):
            column = column_name(name) in self._columns
            if latex or (reads_transcript and TRANSCRIPT in braces):
                continue
            # The form of a reply: {"age": {age}}, or {your answer}.
            if not column if " " in name else in_json and (not column or column_name(name) in self._asked):
                continue
            shown = braces[: len(braces.rstrip("}")) + braces.count("{")]
            yield (
                f"a prompt holds {shown}, which would be sent with its braces: only {TRANSCRIPT} is filled "
                "in, and only in what a cascade's second model is asked. Write out the words, or, to show "
                f"the form of a reply, write <{name}>."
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
