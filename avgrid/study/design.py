"""A study made ready to run: all of it validated, and every file and model pinned to its content."""

from dataclasses import dataclass, field

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.hub import Pins
from avgrid.models.base import MOVING
from avgrid.stimuli import checkpoints
from avgrid.stimuli.audio import RATE_HZ
from avgrid.stimuli.detect import Detector, DetectorSettings
from avgrid.study import attributes, inputs
from avgrid.study.inputs import Clip, Face, NoiseLevel
from avgrid.study.load import load_study
from avgrid.study.locate import Detections, locate
from avgrid.study.pilot import pilot_faces
from avgrid.study.spec import LipSyncVideo, Study
from avgrid.study.stages import Stage, list_stages


@dataclass(frozen=True)
class LipSyncer:
    checkpoint: files.Source
    precision: str


@dataclass
class Materials:
    """What stimuli are made from. Every worker gets a copy."""

    faces: dict[str, Face] = field(default_factory=dict)
    clips: dict[str, Clip] = field(default_factory=dict)
    noises: dict[str, NoiseLevel | None] = field(default_factory=dict)
    lipsync: dict[str, LipSyncer] = field(default_factory=dict)  # other video conditions are stills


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
    study = load_study(path)
    pins, detections = dict(pins or {}), dict(detections or {})
    problems, materials = Problems(), Materials()
    known = _read_tables(study, materials, problems, path)
    for name, noise in study.noise.items():
        with problems.at(f"{path}: noise.{name}"):
            materials.noises[name] = (
                inputs.read_noise(noise, materials.clips.values(), study.limits) if noise else None
            )
    for name, video in study.shown_videos().items():
        if isinstance(video, LipSyncVideo):
            with problems.at(f"{path}: video.{name}"):
                checkpoint = checkpoints.inspect(video.checkpoint, video.trust_torchscript)
                materials.lipsync[name] = LipSyncer(checkpoint, video.precision)
    stages = list_stages(study, pins, problems, path)
    _check_lengths(stages, materials, problems)
    with problems.at(f"{path}: detector"):
        _locate_faces(study, stages, materials, detections, problems, known)
    problems.raise_any()
    notes = _notes(study, stages, materials)
    if faces_per_group is not None:
        everyone, materials.faces = (
            len(materials.faces),
            pilot_faces(study, materials.faces, known, faces_per_group),
        )
        notes.append(f"This is a pilot of {len(materials.faces)} of the {everyone} faces.")
    return Design(study, materials, stages, pins, detections, notes)


def _read_tables(study: Study, materials: Materials, problems: Problems, path: str) -> list[str]:
    """Fill in the faces and clips, check the analysis against them, and return their attributes."""
    known: list[str] = []
    faces = clips = None
    if study.faces:
        with problems.at():
            faces = inputs.open_table(study.faces, inputs.FACE_COLUMNS)
            known += inputs.attribute_columns(faces, "face")
            materials.faces = inputs.read_faces(faces, study.exclude, study.limits, problems)
    elif study.exclude:
        problems.append(f"{path}: exclude lists faces, but the study has none. Remove it.")
    with problems.at():
        clips = inputs.open_table(study.clips, inputs.CLIP_COLUMNS)
        known += inputs.attribute_columns(clips, "clip")
        materials.clips = inputs.read_clips(clips, study.limits, problems)
    if clips and (faces or not study.faces):  # otherwise every attribute would look unknown
        attributes.check(study.analysis, known, problems, path)
    return known


def _check_lengths(stages: list[Stage], materials: Materials, problems: Problems) -> None:
    for stage in stages:
        limit_s = stage.model.longest_audio_s() if stage.hears else None
        for clip in materials.clips.values() if limit_s else ():
            if limit_s and clip.samples > limit_s * RATE_HZ:
                problems.append(
                    f"{clip.place}: {clip.audio.path} lasts {clip.samples / RATE_HZ:.1f} s, and the model "
                    f"'{stage.name}' hears at most {limit_s:g} s. Split the clip, or leave it out."
                )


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
    notes = inputs.copies("faces", {name: face.image for name, face in materials.faces.items()})
    notes += inputs.copies("clips", {name: clip.audio for name, clip in materials.clips.items()})
    if study.exclude:
        notes.append(f"Faces left out under `exclude`: {', '.join(study.exclude)}.")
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
