"""If two renderings differ, their keys differ: for every sound and picture that a study can name.

Each kind is rendered under all combinations of a few settings, sources, spans and models. A new kind is
found in study/spec.py. If it has a setting whose values cannot be guessed, add some to `EXAMPLES`.
"""

import dataclasses
import hashlib
from itertools import product
from typing import Literal, get_args, get_origin
from unittest.mock import Mock

import numpy as np
import pytest

from avgrid import files
from avgrid.engine.render import Renderer
from avgrid.errors import Problems
from avgrid.stimuli import checkpoints
from avgrid.stimuli.face import lipsync
from avgrid.stimuli.items import Face
from avgrid.stimuli.media import video
from avgrid.stimuli.media.images import Geometry
from avgrid.stimuli.picture import effects as picture_effects
from avgrid.stimuli.picture.base import NoVideo, Viewer
from avgrid.stimuli.picture.recorded import NaturalVideo, StillVideo
from avgrid.stimuli.sound import Clean, Sound
from avgrid.stimuli.sound.chain import AnyEffect, Chain
from avgrid.stimuli.sound.noise import Noise
from avgrid.study.cells import cells_of
from avgrid.study.inputs.items import ItemReader
from avgrid.study.limits import Limits
from avgrid.study.materials import Materials
from avgrid.study.spec import NO_VIDEO, AnyPicture
from avgrid.study.stages import Stage
from avgrid.tables.shards import read_shards
from fake_models import Fake
from support.studies import write_picture, write_sound, write_table

SOUNDS = [Clean, Noise]
PICTURES = [kind for kind in get_args(get_args(AnyPicture)[0]) if kind is not NoVideo]
EXAMPLES = {"file": ["a.wav", "b.wav"], "checkpoint": ["a.pth", "b.pth"], "trust_torchscript": [False]}
EXAMPLES["effects"] = [[]]  # they have tests of their own

POINTS = [(107, 115), (145, 114), (127, 136), (112, 151), (145, 153)]
LANDMARKS = [tuple((x + shift, y) for x, y in POINTS) for shift in (0, 6)]
BOXES = [(85, 71, 167, 193), (80, 71, 167, 193)]
INPUTS = [{"audio"}, {"audio", "image"}, {"frames"}, {"mouth"}, {"video"}, {"audio", "video"}]
PICTURE_FIELDS = ("image", "image2", "frames", "fps", "mouth")


class Model(Fake):
    frames: int = 2
    accepted: list[str] = []

    def accepts(self):
        return {*self.inputs, *self.accepted}

    def most_frames(self):
        return self.frames


def fingerprint(*parts):
    data = (part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode() for part in parts)
    return hashlib.sha256(b"|".join(data)).digest()


class QuickLipSync:
    """In place of Wav2Lip: its pixels depend on all that it is given."""

    def __init__(self, net, device, precision):
        self._settings = net, precision

    def encode_face(self, image, box, landmarks):
        return lipsync.EncodedFace(image, box, landmarks, [lipsync.face_input(image, box)])

    def encode_clip(self, pcm):
        return pcm[:3]

    def draw(self, faces, clip):
        for face in faces:
            rng = np.random.default_rng(list(fingerprint(self._settings, *face.features, clip)))
            yield rng.integers(0, 256, (len(clip), 96, 96, 3), np.uint8)

    def film(self, faces, clip):
        return map(lipsync.EncodedFace.crops, faces, self.draw(faces, clip))


def write_video(path, seed, sound_s=0.4):
    rng = np.random.default_rng(seed)
    track = video.encode_picture(rng.integers(0, 256, (10, 32, 32, 3), np.uint8))
    pcm = rng.integers(-9000, 9000, int(16_000 * sound_s), np.int16)
    path.write_bytes(video.mux(track, video.encode_sound(pcm)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for seed, name in enumerate("ab"):
        write_sound(folder / f"{name}.wav", seed, seconds=0.32 + 0.08 * seed)
        write_picture(folder / f"{name}.png", seed, "red")
        write_video(folder / f"{name}.mp4", seed)
        (folder / f"{name}.pth").write_text(name)
    write_video(folder / "short_sound.mp4", 0, sound_s=0.2)
    return folder


@pytest.fixture(autouse=True)
def quick(folder, monkeypatch):
    """Hashes stand for encoded files, which is much quicker."""
    monkeypatch.setattr(video, "encode_picture", lambda frames: fingerprint(*(f[::4, ::4] for f in frames)))
    monkeypatch.setattr(video, "encode_sound", fingerprint)
    monkeypatch.setattr(video, "mux", fingerprint)
    monkeypatch.setattr(lipsync, "LipSync", QuickLipSync)
    monkeypatch.setattr(checkpoints, "inspect", lambda path, trusted: files.Source.of(path))
    monkeypatch.setattr(checkpoints, "load", lambda source, build: source.read())


def values_of(name, field):
    if name in EXAMPLES:
        return EXAMPLES[name]
    if get_origin(field.annotation) is Literal:
        return get_args(field.annotation)[:2]
    guesses = {bool: [True, False], int: [1, 2], float: [0.5, 1]}
    assert field.annotation in guesses, f"add values of the setting '{name}' to EXAMPLES"
    return guesses[field.annotation]


def variants(kinds, folder):
    """Each kind under every combination of its settings' values."""
    for kind in kinds:
        for values in product(*(values_of(*field) for field in kind.model_fields.items())):
            settings = dict(zip(kind.model_fields, values, strict=True))
            yield kind.model_validate(settings, context={"folder": str(folder)}).prepared([], 60)


def read_items(folder, kind, rows, sound=True):
    write_table(folder / "table.csv", [{f"{kind}_id": n, "text": "one"} | row for n, row in enumerate(rows)])
    table, problems = read_shards([str(folder / "table.csv")], [], None), Problems()
    reader = ItemReader(table, kind, rows[0].keys() - {"start_s", "end_s"}, Limits(), problems)
    items = reader.samples(sound) if kind == "sample" else reader.clips(min_s=0)
    problems.raise_any()
    return items


def parts_of(column, suffix):
    """One file whole and in parts, and another whole."""
    parts = [("a", "", ""), ("a", 0.08, ""), ("a", "", 0.2), ("a", 0.08, 0.28), ("b", "", "")]
    return [{column: name + suffix, "start_s": start, "end_s": end} for name, start, end in parts]


def with_detectors(samples):
    def detector(landmarks):
        found = Geometry(landmarks=tuple((x / 8, y / 8) for x, y in landmarks))
        return Mock(identity=landmarks, find=lambda *_, **__: found)

    return [
        {name: dataclasses.replace(sample, detector=detector(points)) for name, sample in samples.items()}
        for points in LANDMARKS
    ]


def faces_of(folder):
    images = [files.Source.of(str(folder / name)) for name in ("a.png", "b.png")]
    shapes = enumerate(product(images, BOXES, LANDMARKS))
    return {f"f{n}": Face(image, Geometry(box, points), {}, "") for n, (image, box, points) in shapes}


def models_for(items):
    if not next(iter(items.values())).is_sample:
        return [Model(type="fake", inputs=sorted(inputs)) for inputs in INPUTS]
    more = [{"inputs": ["frames"], "frames": 3}, {"inputs": ["video"], "accepted": ["audio"]}]
    return [Model(type="fake", **each) for each in [*({"inputs": sorted(i)} for i in INPUTS), *more]]


def renderings(faces, items, sounds, pictures):
    """Each key, with a hash of what it stands for and a description. Every model has the same identity."""
    first = next(iter(items.values()))
    table = "samples" if first.is_sample else "faces"
    shown = {repr(picture): picture for picture in pictures if picture.needed_table() in (None, table)}
    heard = {repr(sound): sound for sound in sounds}
    materials = Materials(faces, items, heard, shown | {NO_VIDEO: NoVideo(type="none")})
    media = materials.new_cache()
    for model in models_for(items):
        inputs = frozenset(model.accepts())
        stage = Stage(
            name="m",
            model=model,
            identity={},
            inputs=inputs,
            task="transcribe",
            prompt=None,
            faceless=bool(inputs & {"audio", "video"}),
        )
        videos = tuple(name for name, picture in shown.items() if picture.forms(first, stage.viewer))
        stage = dataclasses.replace(stage, videos=videos)
        renderer = Renderer(stage, materials, media)
        animators = {
            name: shown[name].animator(stage.viewer, media, "cpu") for name in materials.animated(videos)
        }
        for block in cells_of(stage, materials).blocks(0, {}):
            for cell in block:
                motion = None
                if cell.video in animators:
                    (motion,) = animators[cell.video].animate([cell.face_id], cell.item_id)
                (request,) = renderer.requests([cell], motion)
                picture = fingerprint(*(getattr(request, name) for name in PICTURE_FIELDS))
                what = f"{cell}, for a model of {sorted(inputs)}"
                yield cell.key, fingerprint(picture, request.audio, request.video), what
                if request.picture_key:  # models share work by these keys, each within its own stage
                    yield (stage.key, request.picture_key), picture, what
                if request.audio is not None:
                    yield request.audio_key, fingerprint(request.audio), what


def clashes(*studies):
    """The pairs of different renderings that share a key."""
    seen, found = {}, []
    for study in studies:
        for key, rendering, what in renderings(*study):
            first, other = seen.setdefault(key, (rendering, what))
            if first != rendering:
                found.append((other, what))
    assert len(seen) > 1
    return found


def sound_clashes(folder, kinds):
    sounds, rows = list(variants(kinds, folder)), parts_of("audio", ".wav")
    return clashes(*(({}, read_items(folder, table, rows), sounds, []) for table in ("clip", "sample")))


def face_clashes(folder, kinds):
    clips = read_items(folder, "clip", parts_of("audio", ".wav")[::2])
    return clashes((faces_of(folder), clips, list(variants([Clean], folder)), list(variants(kinds, folder))))


def test_sounds(folder):
    assert not sound_clashes(folder, SOUNDS)


def listed(**settings):
    return [dict(zip(settings, values, strict=True)) for values in product(*settings.values())]


RECORDINGS = [*listed(file=["a.wav", "b.wav"]), *listed(folder=[".", "more"])]
SOUND_EFFECTS = {
    "noise": [
        source | ratio
        for source in (*RECORDINGS, *listed(colour=["white", "pink"]))
        for ratio in listed(snr_db=[0, 5])
    ],
    "reverb": [*RECORDINGS, *listed(rt60_s=[0.1, 0.2], drr_db=[0, 5])],
    "telephone": [{}],
    "codec": [*listed(codec=["mulaw", "alaw", "g722", "gsm"]), *listed(codec=["opus", "mp3"], kbps=[8, 16])],
    "packet_loss": listed(rate=[0.2, 0.5], burst=[1, 3], packet_ms=[10, 20]),
    "band": listed(low_hz=[100, 300], high_hz=[None, 3000]),
    "clipping": listed(share=[0.1, 0.2]),
    "gain": listed(db=[-3, 3]),
    "speed": listed(factor=[0.8, 1.2], keep_pitch=[True, False]),
    "pitch": listed(semitones=[-2, 2]),
}


def test_sound_effects(folder, tmp_path):
    kinds = {get_args(k.model_fields["type"].annotation)[0]: k for k in get_args(get_args(AnyEffect)[0])}
    kinds.pop("python", None)  # a user's function is keyed by its code
    for name, kind in kinds.items():
        varied = {setting for example in SOUND_EFFECTS.get(name, ()) for setting in example}
        assert {"type", *varied} == kind.model_fields.keys(), f"vary each setting of {name} in SOUND_EFFECTS"
    (tmp_path / "more").mkdir()
    for seed, name in enumerate(["a.wav", "b.wav", "more/a.wav", "more/b.wav"]):
        write_sound(tmp_path / name, 10 + seed, seconds=0.2)
    effects = {name: [{"type": name} | each for each in SOUND_EFFECTS[name]] for name in kinds}
    levels = [[effect] for some in effects.values() for effect in some]
    levels += map(list, product([effects[name][0] for name in ("noise", "reverb", "speed")], repeat=2))
    chains = [Chain.model_validate(level, context={"folder": str(tmp_path)}) for level in levels]
    sounds = [*variants(SOUNDS, folder), *(chain.prepared([], 60) for chain in chains)]
    items, seen = read_items(folder, "clip", parts_of("audio", ".wav")), {}
    media = Materials(items=items).new_cache()
    for sound, item in product(sounds, items.values()):
        rendering = fingerprint(sound.apply(media.speech(item), media))
        first, other = seen.setdefault(sound.key(item), (rendering, sound))
        assert first == rendering, (other, sound)
    assert len({rendering for rendering, _ in seen.values()}) > 0.9 * len(sounds) * len(items)


def test_pictures_of_faces(folder):
    assert not face_clashes(folder, PICTURES)


def test_pictures_of_samples(folder):
    images = ["a.png", "b.png"]
    rows = [
        [{"image": image} for image in images],
        [{"image": first, "image2": second} for first, second in product(images, images)],
        [{"image": image, "audio": audio} for image, audio in product(images, ["a.wav", "b.wav"])],
    ]
    tables = [read_items(folder, "sample", some) for some in rows]
    tables += with_detectors(read_items(folder, "sample", parts_of("video", ".mp4")))
    sounds, pictures = list(variants(SOUNDS, folder))[:2], list(variants(PICTURES, folder))
    assert not clashes(*(({}, samples, sounds, pictures) for samples in tables))


def test_a_videos_mouth_with_and_without_a_condition_that_plays_its_sound(folder):
    tables = (read_items(folder, "sample", [{"video": "short_sound.mp4"}], sound) for sound in (True, False))
    muted = [picture for picture in variants(PICTURES, folder) if not picture.keeps_sound()]
    clean = list(variants([Clean], folder))
    assert not clashes(*(({}, with_detectors(samples)[0], clean, muted) for samples in tables))


def test_a_muted_videos_mouth_is_whole_and_only_those_that_were_cut_have_new_keys(folder):
    rows, viewer = (
        [{"video": "short_sound.mp4"}, {"video": "a.mp4"}],
        Viewer({"mouth"}, True, 2, False, False, lambda _: 0),
    )
    (short, even), (short_unheard, even_unheard) = (
        with_detectors(read_items(folder, "sample", rows, sound))[0].values() for sound in (True, False)
    )
    muted, heard = NaturalVideo(type="natural", sound=False), NaturalVideo(type="natural")
    assert len(muted.render_sample(short, viewer)["mouth"]) == 10
    assert len(heard.render_sample(short, viewer)["mouth"]) < 8
    assert muted.sample_key(short, viewer) != muted.sample_key(short_unheard, viewer)
    assert muted.sample_key(even, viewer) == muted.sample_key(even_unheard, viewer)


PICTURE_EFFECTS = {
    "exposure": {"stops": [-1, 0, 1]},
    "darkness": {"stops": [1, 2]},
    "blur": {"sigma": [4, 8]},
    "low_resolution": {"height": [8, 16]},
    "compression": {"quality": [5, 20], "height": [16, 24]},
    "grey": {},
    "cover": {"part": ["mouth", "eyes"], "shade": [0, 128]},
    "dropped_frames": {"rate": [0.3, 0.6], "burst": [1, 2]},
    "shift": {"ms": [-40, 40]},
}


class Faster(Sound):
    factor: float

    @property
    def speed(self):
        return self.factor

    def apply(self, pcm, media):
        return pcm[(np.arange(round(len(pcm) / self.factor)) * self.factor).astype(int)]


def affected(folder, kinds):
    """Each kind of picture with each effect under every combination of its settings, and with some pairs."""
    by_type = {}
    for kind in get_args(get_args(picture_effects.AnyEffect)[0]):
        (name,) = get_args(kind.model_fields["type"].annotation)
        if name != "python":  # a user's function is keyed by its code
            varied = PICTURE_EFFECTS.get(name, {})
            assert {"type", *varied} == kind.model_fields.keys(), f"vary {name}'s settings in PICTURE_EFFECTS"
            by_type[name] = [
                dict(zip(varied, each, strict=True), type=name) for each in product(*varied.values())
            ]
    lists = [[], *([effect] for some in by_type.values() for effect in some)]
    for pair in (("cover", "blur"), ("dropped_frames", "shift")):
        lists += map(list, product([by_type[name][0] for name in pair], repeat=2))
    for plain, effects in product([next(variants([kind], folder)) for kind in kinds], lists):
        if plain.moves or not any(effect["type"] in ("dropped_frames", "shift") for effect in effects):
            yield type(plain).model_validate(plain.model_dump() | {"effects": effects}).prepared([], 60)


def speeds():
    return [sound.prepared([], 60) for sound in (Clean(), Faster(factor=0.5))]


@pytest.mark.slow
def test_picture_effects_on_faces(folder):
    clips, faces = read_items(folder, "clip", parts_of("audio", ".wav")[::4]), faces_of(folder)
    faces = {name: faces[name] for name in ("f0", "f1", "f4")}  # with other landmarks; another photograph
    assert not clashes((faces, clips, speeds(), list(affected(folder, PICTURES))))


def test_picture_effects_on_samples_images(folder):
    (sample,) = read_items(folder, "sample", [{"image": "a.png"}]).values()
    points = [{"image": tuple((x / 4, y / 4) for x, y in each)} for each in LANDMARKS]
    samples = {str(each): dataclasses.replace(sample, landmarks=each) for each in points}
    assert not clashes(({}, samples, speeds()[:1], list(affected(folder, [StillVideo, NaturalVideo]))))


@pytest.mark.slow
def test_picture_effects_on_samples_videos(folder):
    dubbed = [{"video": "a.mp4", "audio": audio} for audio in ("a.wav", "b.wav")]
    tables = with_detectors(read_items(folder, "sample", parts_of("video", ".mp4")[::3]))
    tables.append(with_detectors(read_items(folder, "sample", dubbed))[0])
    muted = NaturalVideo(type="natural", sound=False).prepared([], 60)
    pictures = [*affected(folder, [StillVideo, NaturalVideo]), muted]
    assert not clashes(*(({}, samples, speeds(), pictures) for samples in tables))


class Scaled(Sound):
    factor: float

    def apply(self, pcm, media):
        return (pcm * self.factor).astype(np.int16)


class Mirrored(StillVideo):
    type: Literal["mirrored"]

    def render_face(self, *given):
        visuals = super().render_face(*given)
        return visuals | ({"image": visuals["image"][:, ::-1]} if "image" in visuals else {})


def test_a_new_kind_has_keys_of_its_own_without_asking(folder):
    assert not sound_clashes(folder, [Clean, Scaled])
    assert not face_clashes(folder, [StillVideo, Mirrored])


def test_a_setting_that_is_kept_out_of_the_keys_is_caught(folder, monkeypatch):
    monkeypatch.setattr(Scaled, "keyed_by_hand", ["factor"])
    monkeypatch.setattr(Mirrored, "keyed_by_hand", StillVideo.keyed_by_hand)
    assert sound_clashes(folder, [Scaled])
    assert face_clashes(folder, [StillVideo, Mirrored])
