"""A study made ready to run: all of it validated, and every file and model pinned to its content."""

from dataclasses import dataclass
from functools import partial

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.hub import Pins, Resumed
from avgrid.models.base import MOVING
from avgrid.models.services import base
from avgrid.stimuli import checkpoints
from avgrid.stimuli.face import mouth_tracking
from avgrid.stimuli.face.detect import Detector, DetectorSettings
from avgrid.stimuli.media import footage
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.study import attributes, prompt_checks
from avgrid.study.cells import trials
from avgrid.study.cells.grid import count_cells
from avgrid.study.input_commands import name_makers
from avgrid.study.inputs import items as inputs
from avgrid.study.inputs.locate import Detections, group_of, locate
from avgrid.study.inputs.pilot import pilot_faces
from avgrid.study.inputs.read import Gathered, gather
from avgrid.study.inputs.samples import picture_input
from avgrid.study.load import load_study
from avgrid.study.materials import LipSyncer
from avgrid.study.materials import Materials as Materials
from avgrid.study.spec import LipSyncVideo, Study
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
    path: str,
    pins: Pins | None = None,
    detections: Detections | None = None,
    *,
    faces_per_group: int | None = None,
) -> Design:
    """Raise one `InputError` with all of a study's problems, or return its design.

    A resumed run passes the hub commits and face detections that it has on record.
    """
    return design_study(load_study(path), path, pins, detections, faces_per_group=faces_per_group)


def design_study(
    study: Study,
    path: str,
    pins: Pins | None,
    detections: Detections | None,
    *,
    faces_per_group: int | None = None,
    has_run: bool = False,
) -> Design:
    pins = {} if pins is None else Resumed(pins)
    detections, problems = dict(detections or {}), Problems()
    found = gather(study, problems, path, partial(_check_size, study, pins, problems, path))
    materials = found.materials
    heard = [item.samples for item in materials.items.values() if item.samples]
    for name, noise in study.noise.items():
        with problems.at(f"{path}: noise.{name}"):
            if noise and materials.samples and not heard:
                raise InputError("no sample has sound to add it to. Remove it.")
            materials.noises[name] = inputs.read_noise(noise, heard, study.limits) if noise else None
    for name, video in study.shown_videos().items():
        if isinstance(video, LipSyncVideo):
            with problems.at(f"{path}: video.{name}"):
                checkpoint = checkpoints.inspect(video.checkpoint, video.trust_torchscript)
                materials.lipsync[name] = LipSyncer(checkpoint, video.precision)
    stages = list_stages(study, found, pins, problems, path)
    if not has_run:
        found.notes += prompt_checks.check(study, stages, found.known, problems, path)
    judges = trials.ready_judges(study, materials, found.known, pins, problems, path)
    with problems.at(path):
        study.limits.check_cells(sum(count_cells(stage, materials) for stage in stages))
    _check_sound(stages, materials, problems)
    with problems.at(f"{path}: detector"):
        if study.faces:
            _locate_faces(study, stages, materials, detections, problems, found.known)
        elif "mouth" in _sample_pictures(stages, materials).values():
            _find_mouths(study, materials, detections, problems)
    name_makers(study, path, problems)
    problems.raise_any()
    notes = found.notes + _notes(study, stages, materials)
    if faces_per_group is not None:
        pilot = pilot_faces(study, materials.faces, found.known, faces_per_group)
        notes.append(f"This is a pilot of {len(pilot)} of the {len(materials.faces)} faces.")
        materials.faces = pilot
    if study.task.judged:
        notes += trials.voice_notes(study, materials, found.known)
    for judge in judges:  # last, because trials name their responses by place in the final grid
        with problems.at(f"{path}: judges.{judge.name}"):
            more, told = trials.judge_stages(study, judge, stages, materials)
            stages, notes = stages + more, notes + told
            study.limits.check_cells(sum(count_cells(stage, materials) for stage in stages))
    problems += base.clashes((stage.name, stage.key, stage.model) for stage in stages)
    problems.raise_any()
    return Design(study, materials, stages, dict(pins), detections, notes)


def _check_size(
    study: Study, pins: Pins, problems: Problems, path: str, found: Gathered, faces: int, items: int
) -> None:
    """Raise at once if the study is sure to have too many cells."""
    a_picture, faces = items * len(study.noise) * study.repeats, faces or 1
    # A model has at most three stages. Most studies are so far within the limit that none need be listed.
    if 3 * len(study.models) * (len(study.shown_videos()) * faces + 1) * a_picture <= study.limits.cells:
        return
    has_sound = found.media is None or "audio" in found.media  # a video may have none
    pictures = sum(
        len(stage.videos) * faces + (stage.faceless and (has_sound or not stage.videos))
        for stage in list_stages(study, found, pins, Problems(), path)
    )
    if pictures * a_picture > study.limits.cells:
        with problems.at(path):
            study.limits.check_cells(pictures * a_picture)
        problems.raise_any()


def _check_sound(stages: list[Stage], materials: Materials, problems: Problems) -> None:
    some_sound = any(item.samples for item in materials.items.values())
    for stage in stages:
        if not (some_sound and stage.plays_sound(materials.views)):
            continue
        limit_s = stage.model.longest_audio_s()
        for item in materials.items.values():
            if not item.samples:
                problems.append(f"{item.place}: {item.audio.path} has no sound, and others do. Leave it out.")
            elif limit_s and item.samples > limit_s * RATE_HZ:
                problems.append(
                    f"{item.place}: {item.audio.path} lasts {item.samples / RATE_HZ:.1f} s, and the model "
                    f"'{stage.name}' hears at most {limit_s:g} s. Split the clip, or leave it out."
                )


def _sample_pictures(stages: list[Stage], materials: Materials) -> dict[tuple[str, str], str | None]:
    """The form in which each stage gets the videos of each condition that moves."""
    if not any("video" in sample.media for sample in materials.samples.values()):
        return {}
    return {
        (stage.name, name): picture_input({"video"}, stage.inputs, materials.views[name])
        for stage in stages
        for name in stage.videos
        if not materials.views[name].still
    }


def _find_mouths(study: Study, materials: Materials, detections: Detections, problems: Problems) -> None:
    """Upstream would read lips from the whole frame, without a word."""
    detector = materials.detector = Detector(study.detector or DetectorSettings())
    for sample in materials.samples.values():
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
    shown = study.shown_videos()
    box = any(isinstance(shown[video], LipSyncVideo) for stage in stages for video in stage.videos)
    landmarks = any("mouth" in stage.inputs and stage.videos for stage in stages)
    if not (box or landmarks or study.detector):
        return
    try:
        names = (name for entry in study.analysis.comparisons() for name in entry)
        compared = list(dict.fromkeys(attributes.full_name(name, known) for name in names))
    except InputError:  # already among the problems
        compared = []
    detector = Detector(study.detector or DetectorSettings())
    materials.faces = locate(
        materials.faces,
        detector,
        detections,
        problems,
        box=box or not landmarks,
        landmarks=landmarks,
        compared=compared,
    )


def _notes(study: Study, stages: list[Stage], materials: Materials) -> list[str]:
    notes = [
        f"'{stage}' takes one picture. Of a video it sees the middle frame only."
        for (stage, _), form in _sample_pictures(stages, materials).items()
        if form == "image"
    ]
    if study.faces and not any(stage.videos for stage in stages):
        notes.append("No model sees a face, so faces cannot be compared.")
    for stage in stages:
        if materials.lipsync.keys() & set(stage.videos) and not stage.inputs & MOVING:
            notes.append(
                f"'{stage.name}' takes one picture. Of a lip-synced video it sees the middle frame only."
            )
    if materials.lipsync or any(stage.model.type == "whisper_flamingo" for stage in stages):
        notes.append("The released Wav2Lip and AV-HuBERT weights are for non-commercial research only.")
    return notes
