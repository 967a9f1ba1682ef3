"""The study that sets a tuned model against its base, on the test speakers."""

from typing import Any

import yaml

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.local.tunable import Tunable
from avgrid.study import measured
from avgrid.study.load import load_study
from avgrid.tuning.folder import MODEL
from avgrid.tuning.source import Source, of_clips

_KEPT = {"alpha", "min_units", "useful_gap", "normaliser", "fillers"}
_OF_TRANSCRIPTS = {"metrics", "primary_metric"}


def study_file(source: Source, base: Tunable) -> tuple[bytes, list[str]]:
    """The YAML, and notes. It keeps the levels of sound and the analysis of the study that it came from."""
    model = source.model.model_dump(mode="json", exclude_defaults=True, exclude={"runtime_env"})
    model = {"type": "whisper" if base.is_whisper else "transformers"} | model
    tuned = {name: value for name, value in model.items() if name != "revision"} | {"model": f"./{MODEL}"}
    if base.repository.commit:
        model["revision"] = base.repository.commit
    study: dict[str, Any] = {
        "name": f"{source.study.name}: tuned against its base",
        "clips": "test.csv",
        "models": {"base": model, "tuned": tuned},
        "analysis": _groups(source),
    }
    given, notes = source.study.model_dump(mode="json", include={"noise", "limits"}, exclude_unset=True), []
    kept = _KEPT | (_OF_TRANSCRIPTS if source.study.task.transcribes else set())
    analysis = source.study.analysis.model_dump(mode="json", include=kept, exclude_unset=True)
    wanted = {"limits": given.get("limits", {}), "noise": _levels(source, given), "analysis": analysis}
    for section, settings in wanted.items():
        for name, value in settings.items():
            more = study | {section: study.get(section, {}) | {name: _from_anywhere(value, source.folder)}}
            try:
                load_study(more)
                study = more
            except InputError:
                notes.append(f"{section}.{name} cannot be written to a file, so study.yaml is without it.")
    return yaml.safe_dump(study, sort_keys=False, allow_unicode=True).encode(), notes


def _levels(source: Source, given: dict[str, Any]) -> dict[str, Any]:
    if "noise" not in given:
        return {}
    levels = source.study.noise.items()
    return {name: level and level.model_dump(mode="json", exclude_none=True) for name, level in levels}


def _groups(source: Source) -> dict[str, Any]:
    """Without the attributes of faces, which a recogniser does not see."""

    def is_kept(name: str) -> bool:
        return bool(of_clips(name.partition(":")[0], source.known)) or measured.bare(name) in measured.NAMES

    analysis, by = source.study.analysis, [name.removeprefix("clip.") for name in source.by]
    others = [
        list(names)
        for names in analysis.comparisons()
        if all(map(is_kept, names)) and [of_clips(name, source.known) for name in names] != source.by
    ]
    found = {
        "compare": [names if names[1:] else names[0] for names in [by, *others] if names],
        "bins": {name: cuts for name, cuts in analysis.bins.items() if is_kept(name)},
        "within": [n for n in analysis.within if is_kept(n) and of_clips(n, source.known) not in source.by],
        "control_for": [name for name in analysis.control_for if is_kept(name)],
    }
    return {key: value for key, value in found.items() if value}


def _from_anywhere(value: Any, folder: str) -> Any:
    """Dumped settings, with each function of the user's under its file's full name."""
    if isinstance(value, list):
        return [_from_anywhere(each, folder) for each in value]
    if not isinstance(value, dict):
        return value
    if isinstance(function := value.get("function"), str):
        path, _, name = function.rpartition(":")
        value = {key: each for key, each in value.items() if key != "sha256" and each is not None}
        return value | {"function": f"{files.absolute(path, folder)}:{name}"}
    return {key: _from_anywhere(each, folder) for key, each in value.items()}
