"""Checking that the remedies which need more than a transcript will have it."""

from collections.abc import Sequence

from avgrid.errors import InputError, Problems
from avgrid.hub import Pins
from avgrid.models.local import language_model
from avgrid.study.analysis import Rescore
from avgrid.study.spec import Study
from avgrid.study.stages import Stage


def check(study: Study, stages: Sequence[Stage], pins: Pins, problems: Problems, path: str) -> None:
    """This also pins each language model, for the report."""
    by_name = {stage.name: stage for stage in stages}
    for name, remedy in study.analysis.remedies.items():
        if not isinstance(remedy, Rescore):
            continue
        with problems.at(f"{path}: analysis.remedies.{name}"):
            stage = by_name.get(remedy.model)  # if it is missing, its problem is already listed
            if stage and (stage.patching or "alternatives" not in stage.model.gives()):
                raise InputError(
                    f"'{remedy.model}' gives one transcript, which leaves a language model nothing to choose "
                    "from. Rescore a `type: whisper` that has `beam_size: 5, alternatives: true`."
                )
        with problems.at(f"{path}: analysis.remedies.{name}.language_model"):
            language_model.find(remedy.language_model, remedy.revision, pins)
