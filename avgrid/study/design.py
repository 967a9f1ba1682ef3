"""A study made ready to run: all of it validated, and every file and model pinned to its content."""

from dataclasses import dataclass, replace
from functools import partial

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.hub import Pins, Resumed
from avgrid.models.base import grouped
from avgrid.models.own import base as own
from avgrid.models.services import base
from avgrid.stimuli.face import mouth_tracking
from avgrid.stimuli.face.detect import Detector, DetectorSettings
from avgrid.stimuli.media import footage
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.picture.base import Form, NoVideo
from avgrid.stimuli.sound import Clean
from avgrid.study import attributes, heard, prompt_checks, remedies
from avgrid.study.cells import cells_of, trials
from avgrid.study.input_commands import name_makers
from avgrid.study.inputs.locate import Detections, group_of, locate, locate_in_samples
from avgrid.study.inputs.pilot import Pilot
from avgrid.study.inputs.read import Tables, read_tables
from avgrid.study.load import StudySource, load_study, place_of
from avgrid.study.materials import Materials
from avgrid.study.measured import is_measured
from avgrid.study.spec import NO_VIDEO, Study
from avgrid.study.stages import Stage, list_stages


@dataclass(frozen=True)
class Design:
    study: Study
    materials: Materials
    stages: list[Stage]
    pins: Pins
    detections: Detections
    notes: list[str]


def prepare(
    study: StudySource,
    pins: Pins | None = None,
    detections: Detections | None = None,
    *,
    pilot: Pilot | None = None,
    run: str = "",
) -> Design:
    """Raise one `InputError` with all of a study's problems, or return its design.

    A run passes its folder, and any hub commits and face detections that it has on record.
    """
    return design_study(load_study(study), place_of(study), pins, detections, pilot=pilot, run=run)


def design_study(
    study: Study,
    path: str,
    pins: Pins | None,
    detections: Detections | None,
    *,
    pilot: Pilot | None = None,
    has_run: bool = False,
    run: str = "",
) -> Design:
    for _, model in study.entries():
        if isinstance(model, own.OwnModel):
            model.answer_into(run)
    pins = {} if pins is None else Resumed(pins)
    detections, problems = dict(detections or {}), Problems()
    found = read_tables(study, problems, path, partial(_check_size, study, pins, problems, path))
    materials = found.materials
    _prepare_conditions(study, materials, problems, path)
    stages = list_stages(study, found, pins, problems, path)
    if not has_run:
        found.notes += prompt_checks.check(study, stages, found, problems, path)
        found.notes += heard.check(stages, materials.items.values(), problems, path)
        remedies.check(study, stages, pins, problems, path)
    judges = trials.ready_judges(study, materials, found.known, pins, problems, path)
    with problems.at(path):
        study.limits.check_cells(sum(cells_of(stage, materials).count() for stage in stages))
    _check_sound(stages, materials, problems)
    _check_calls(stages, materials, problems, path)
    _check_effects(stages, problems, path)
    with problems.at(f"{path}: detector"):
        if study.faces:
            _locate_faces(study, stages, materials, detections, problems, found.known)
        elif _covers(stages, materials):
            detector = Detector(study.detector or DetectorSettings())
            compared = _compared(study, found.known)
            materials.items = locate_in_samples(materials.items, detector, detections, problems, compared)
        elif any(form == "mouth" for _, form in _forms_of_videos(stages, found)):
            _find_mouths(study, materials, detections, problems)
    name_makers(study, path, problems)
    problems.raise_any()
    notes = found.notes + _notes(study, stages, found)
    if pilot:
        notes.append(pilot.cut(study, materials, found.known))
    if study.task.judged:
        notes += trials.voice_notes(study, materials, found.known)
    for judge in judges:  # last, because trials name their responses by place in the final grid
        with problems.at(f"{path}: judges.{judge.name}"):
            more, told = trials.judge_stages(study, judge, stages, materials)
            stages, notes = stages + more, notes + told
            study.limits.check_cells(sum(cells_of(stage, materials).count() for stage in stages))
    keyed = [(each.name, each.key, each.model) for s in stages for each in (s, *s.without_wordings())]
    problems += base.clashes(keyed)
    problems += own.clashes(keyed)
    problems.raise_any()
    return Design(study, materials, stages, dict(pins), detections, notes)


def _prepare_conditions(study: Study, materials: Materials, problems: Problems, path: str) -> None:
    items, longest_s = materials.items.values(), study.limits.clip_s
    for name, sound in study.noise.items():
        with problems.at(f"{path}: noise.{name}"):
            if sound and items and not any(item.samples for item in items):
                raise InputError("no sample has sound to add it to. Remove it.")
            materials.sounds[name] = (sound or Clean()).prepared(items, longest_s)
    materials.pictures = {NO_VIDEO: NoVideo(type="none"), **study.shown_videos()}
    for name, picture in study.shown_videos().items():
        with problems.at(f"{path}: video.{name}"):
            materials.pictures[name] = picture.prepared(items, longest_s)


def _check_size(
    study: Study, pins: Pins, problems: Problems, path: str, found: Tables, faces: int, items: int
) -> None:
    """Raise at once if the study is sure to have too many cells."""
    a_picture, faces = items * len(study.noise) * study.repeats, faces or 1
    # A model has at most three stages. Most studies are so far within the limit that none need be listed.
    most = 3 * len(study.models) * len(study.prompts or [None])
    if most * (len(study.shown_videos()) * faces + 1) * a_picture <= study.limits.cells:
        return
    has_sound = found.media_columns is None or "audio" in found.media_columns  # a video may have none
    pictures = sum(
        (len(stage.videos) * faces + (stage.faceless and (has_sound or not stage.videos))) * len(stage.asks)
        for stage in list_stages(study, found, pins, Problems(), path)
    )
    if pictures * a_picture > study.limits.cells:
        with problems.at(path):
            study.limits.check_cells(pictures * a_picture)
        problems.raise_any()


def _check_sound(stages: list[Stage], materials: Materials, problems: Problems) -> None:
    some_sound = any(item.samples for item in materials.items.values())
    for stage in stages:
        if not (some_sound and stage.plays_sound(materials.pictures)):
            continue
        limit_s = stage.model.longest_audio_s()
        more = ", raise its `max_audio_s`" if hasattr(stage.model, "max_audio_s") else ""
        for item in materials.items.values():
            if not item.samples:
                problems.append(f"{item.place}: {item.audio.path} has no sound, and others do. Leave it out.")
            elif limit_s:
                samples, level = _longest(item.samples, materials)
                if samples > limit_s * RATE_HZ:
                    problems.append(
                        f"{item.place}: {item.audio.path} lasts {samples / RATE_HZ:.1f} s{level}, and the "
                        f"model '{stage.name}' hears at most {limit_s:g} s. "
                        f"Split the clip{more}, or leave it out."
                    )


def _longest(samples: int, materials: Materials) -> tuple[int, str]:
    """The most that any level makes of so many samples, and words that name it if that is another number."""
    lengths = {name: sound.length(samples) for name, sound in materials.sounds.items()}
    longest = max(lengths.values(), default=samples)
    return longest, "" if longest == samples else f" under '{max(lengths, key=lengths.__getitem__)}'"


def _check_calls(stages: list[Stage], materials: Materials, problems: Problems, path: str) -> None:
    for stage in stages:
        if isinstance(stage.model, base.Service) and materials.has_samples and not problems:
            with problems.at(f"{path}: models.{stage.name}"):
                for size in cells_of(stage, materials).calls():
                    stage.model.check_call(size)


def _check_effects(stages: list[Stage], problems: Problems, path: str) -> None:
    """A model is left out of a condition whose effects would not reach it. Some model must remain."""
    lost = {video: why for stage in stages for video, why in stage.lost_videos}
    for video, why in lost.items():
        if not any(video in stage.videos for stage in stages):
            problems.append(
                f"{path}: video.{video}: no model can be tested in it: {why}. Remove it, or add a model."
            )


def _covers(stages: list[Stage], materials: Materials) -> bool:
    return any(materials.pictures[name].needs_landmarks() for stage in stages for name in stage.videos)


def _forms_of_videos(stages: list[Stage], tables: Tables) -> list[tuple[Stage, Form | None]]:
    """The form in which a stage gets samples' videos, for each of its conditions that moves."""
    if not (tables.materials.items and "video" in (tables.media_columns or ())):
        return []
    shown = [(stage, tables.materials.pictures[name]) for stage in stages for name in stage.videos]
    return [
        (stage, picture.sample_form({"video"}, stage.inputs)) for stage, picture in shown if picture.moves
    ]


def _find_mouths(study: Study, materials: Materials, detections: Detections, problems: Problems) -> None:
    """Refuse a video without a face, whose mouth cannot be cropped for a model that reads lips."""
    detector = Detector(study.detector or DetectorSettings())
    materials.items = {name: replace(sample, detector=detector) for name, sample in materials.items.items()}
    for sample in materials.items.values():
        if (key := files.digest([detector.identity, sample.content])) in detections:
            continue
        video = sample.media["video"]
        frames = footage.frames(video.read(), video.path, sample.start_s, sample.end_s)
        if any(mouth_tracking.landmarks(frame, detector) is not None for frame in frames):
            detections[key] = True
        else:
            group = group_of(sample.attributes, [])
            problems.append(f"{sample.place}: no face found in {video.path} ({group}). Leave it out.")


def _locate_faces(
    study: Study,
    stages: list[Stage],
    materials: Materials,
    detections: Detections,
    problems: Problems,
    known: list[str],
) -> None:
    box = any(materials.animated(stage.videos) for stage in stages)
    landmarks = any("mouth" in stage.inputs and stage.videos for stage in stages) or _covers(
        stages, materials
    )
    if not (box or landmarks or study.detector):
        return
    detector = Detector(study.detector or DetectorSettings())
    materials.faces = locate(
        materials.faces,
        detector,
        detections,
        problems,
        box=box or not landmarks,
        landmarks=landmarks,
        compared=_compared(study, known),
    )


def _compared(study: Study, known: list[str]) -> list[str]:
    """The full names of the attributes that are compared."""
    names = (name for entry in study.analysis.comparisons() for name in entry if not is_measured(name, known))
    try:
        return list(dict.fromkeys(attributes.full_name(name, known) for name in names))
    except InputError:  # already among the problems
        return []


def _notes(study: Study, stages: list[Stage], tables: Tables) -> list[str]:
    materials = tables.materials
    notes = [
        f"'{name}' takes one picture. Of a video it sees the middle frame only."
        for name in {stage.name: None for stage, form in _forms_of_videos(stages, tables) if form == "image"}
    ]
    for stage in stages:
        for lost in grouped(stage.lost_videos, lambda both: both[1]):
            names = ", ".join(f"'{video}'" for video, _ in lost)
            notes.append(f"'{stage.name}' is not asked in {names}: {lost[0][1]}.")
    if study.faces and not any(stage.videos for stage in stages):
        notes.append("No model sees a face, so faces cannot be compared.")
    for stage in stages:
        if materials.animated(stage.videos) and not stage.viewer.sees_motion:
            notes.append(
                f"'{stage.name}' takes one picture. Of a lip-synced video it sees the middle frame only."
            )
    reads_lips = any(stage.model.type == "whisper_flamingo" for stage in stages)
    if reads_lips or materials.animated(materials.pictures):
        notes.append("The released Wav2Lip and AV-HuBERT weights are for non-commercial research only.")
    return notes
