"""A tuning made ready: all of its input checked, and its speakers dealt, before anything is written."""

from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.hub import Pins
from avgrid.models.local.tunable import Tunable
from avgrid.stimuli.items import Item
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.sound import Clean, Sound
from avgrid.study.heard import Heard, Lesson, speaker_of
from avgrid.study.materials import Materials
from avgrid.tasks.transcribe import normalisers
from avgrid.tuning import audit, draws, folder, targets
from avgrid.tuning.job import Job
from avgrid.tuning.options import Options
from avgrid.tuning.source import Source
from avgrid.tuning.split import Split, split

_LONGEST_S = 30  # Whisper's window. A CTC network's memory grows with the square of the length
_MOST_NAMED = 20
_LIBRARIES = ("accelerate", "peft", "pandas", "fsspec")  # Ray Train imports the last two


@dataclass(frozen=True)
class Prepared:
    source: Source
    parts: Split
    job: Job
    record: folder.Record
    study: bytes
    notes: list[str]

    def speakers(self) -> dict[str, dict[str, int]]:
        """How many each group has in each part."""
        clips, groups = self.source.clips, self.source.groups
        return {
            group: {
                part: len({speaker_of(clips[name]) for name in names if groups[name] == group})
                for part, names in self.parts.items()
            }
            for group in sorted(set(groups.values()))
        }

    def write_parts(self) -> Job:
        """Write a table for each part. Gives the job, with every clip in a file."""
        out = self.job.out
        clips = folder.with_files(self.source.clips, out)
        for part, names in self.parts.items():
            folder.write_clips(files.join(out, f"{part}.csv"), {name: clips[name] for name in names})
        used = {name: clips[name] for name in self.job.materials.items}
        return replace(self.job, materials=replace(self.job.materials, items=used))


def require_libraries() -> None:
    if lacking := [name for name in _LIBRARIES if not find_spec(name)]:
        raise InputError(
            f"`tune` needs {lacking[0]}, which is not installed. "
            "In avgrid's folder, run: pip install '.[tune]'"
        )


def prepare(source: Source, options: Options, out: str, pins: Pins) -> Prepared:
    clips, groups, problems = source.clips, source.groups, Problems()
    model = Tunable(source.model, pins)
    if f"{files.resolved(out)}/".startswith(f"{files.resolved(model.repository.origin)}/"):
        raise InputError(f"{out} lies within the base model's folder, and would change it. Write elsewhere.")
    heard = Heard.by(model.repository)
    levels: dict[str, Sound] = {"": Clean()}
    with problems.at():
        levels = _levels(source, options)
    _check_lengths(clips, levels, problems)
    with problems.at():
        tokens = targets.encode(model, clips)
    with problems.at():
        parts, notes = split(clips, groups, heard.parts_of_speakers(clips.values()), options)
        weights = draws.clip_weights([groups[name] for name in parts["training"]], options)
    problems.raise_any()

    training, validation = parts["training"], [name for name in parts["validation"] if groups[name]]
    lesson = Lesson.of({part: [clips[name] for name in names] for part, names in parts.items()})
    job = Job(
        out=out,
        model=model,
        options=options,
        materials=Materials(items={name: clips[name] for name in [*training, *validation]}, sounds=levels),
        weights=dict(zip(training, weights, strict=True)),
        targets={name: tokens[name] for name in training},
        validation={name: groups[name] for name in validation},
        normaliser=source.study.analysis.normaliser,
        heard=Heard(lessons=[*heard.lessons, lesson]),
    )
    study, unwritten = audit.study_file(source, model)
    notes = [*source.notes, *notes, *_notes(source, parts), *unwritten]
    return Prepared(source, parts, job, _record(source, job, pins), study, notes)


def _levels(source: Source, options: Options) -> dict[str, Sound]:
    """Clean speech is always among them."""
    levels: dict[str, Sound] = {"": Clean().prepared((), _LONGEST_S)}
    if not options.augment:
        return levels
    if not any(source.study.noise.values()):
        raise InputError("--augment takes the levels under a study's `noise`, and there are none. Add some.")
    problems = Problems()
    for name, sound in source.study.noise.items():
        with problems.at(f"noise.{name}"):
            if sound:
                levels[name] = sound.prepared(source.clips.values(), source.study.limits.clip_s)
    problems.raise_any()
    return levels


def _check_lengths(clips: dict[str, Item], levels: dict[str, Sound], problems: Problems) -> None:
    found = []
    for clip in clips.values():
        lengths = {name: sound.length(clip.samples) / RATE_HZ for name, sound in levels.items()}
        if lengths[level := max(lengths, key=lengths.__getitem__)] > _LONGEST_S:
            under = f" under '{level}'" if level else ""
            found.append(
                f"{clip.place}: the clip lasts {lengths[level]:.1f} s{under}, and `tune` takes at most "
                f"{_LONGEST_S} s. Split it, or leave it out with a study's `clip_filter`."
            )
    problems += found[:_MOST_NAMED]
    if found[_MOST_NAMED:]:
        problems.append(f"{len(found) - _MOST_NAMED:,} more clips last over {_LONGEST_S} s.")


def _notes(source: Source, parts: Split) -> list[str]:
    def sentence(name: str) -> str:
        return " ".join(normalisers.multilingual(source.clips[name].text))

    notes, taught = [], set(map(sentence, parts["training"]))
    if not source.by:
        notes.append("No attribute makes groups, so the overall WER chooses the checkpoint. Give --by.")
    if again := sum(sentence(name) in taught for name in parts["test"]):
        notes.append(
            f"{again:,} of the {len(parts['test']):,} test clips read a sentence that is also in training. "
            "On those, the model can gain by learning the sentence."
        )
    return notes


def _record(source: Source, job: Job, pins: Pins) -> folder.Record:
    names, normaliser = sorted(source.clips), job.normaliser
    clips = [source.clips[name] for name in names]
    inputs = {
        "another base model or language": job.model.identity,
        "other clips": [names, [clip.content for clip in clips]],
        "other texts": [[clip.text, clip.review] for clip in clips],
        "other speakers or groups": [[*map(speaker_of, clips)], [source.groups[name] for name in names]],
        "other levels of noise": [sound.key(clips[0]) for sound in job.materials.sounds.values()],
        "another normaliser": normaliser if isinstance(normaliser, str) else normaliser.sha256,
    }
    return folder.Record(
        avgrid_tuning=1,
        options=job.options.model_dump(mode="json") | {"learning_rate": job.options.rate},
        inputs={name: files.digest(value) for name, value in inputs.items()},
        pins=pins,
        versions={name: metadata.version(name) for name in ("torch", "transformers", "peft", "accelerate")},
    )
