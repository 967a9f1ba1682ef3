"""What reaches a model in a condition with effects, or at another speed."""

import io
import json
from collections import Counter

import av
import numpy as np
import pytest
import soundfile
from PIL import Image

import avgrid
import fake_models
from avgrid.engine.render import Renderer
from avgrid.errors import InputError
from avgrid.models.base import grouped
from avgrid.stimuli import checkpoints
from avgrid.stimuli.face import lipsync, mouth
from avgrid.stimuli.face.detect import Detector
from avgrid.stimuli.media import audio, video
from avgrid.stimuli.media.images import Geometry
from avgrid.stimuli.sound.chain import Chain
from avgrid.study.cells import cells_of
from avgrid.study.cells.base import SCENE
from avgrid.study.design import prepare
from support.real import YUNET, london_faces
from support.samples import classify, sample_study, scripted, write_swatch
from support.studies import avgrid_cli, cells, read_csv, toy_study, write_study, write_table

LIPS = {"type": "wav2lip", "checkpoint": "noise.wav"}
DIM, DROPS = {"type": "exposure", "stops": -2}, {"type": "dropped_frames", "rate": 0.3}
LATE = {"type": "shift", "ms": 120}
SPEEDS = {"clean": None, "speed": [{"type": "speed", "factor": [0.8, 1.5]}]}
MOVING = ("frames", "mouth", "video")
POINTS = ((20, 20), (44, 20), (32, 32), (24, 44), (40, 44))
TASK = classify(kind={"type": "choice", "labels": ["a", "b"]})


def models(*forms):
    return {form: scripted("a", inputs=["text", "audio", form]) for form in forms}


def conditions(picture, **effects):
    return {name: picture | {"effects": some} for name, some in effects.items()}


@pytest.fixture
def drawn(monkeypatch):
    """In place of Wav2Lip, whose frame n is then grey of level 12n. Counts what it is asked."""
    calls = Counter()

    class Numbering:
        frames_at_once = 16

        def __init__(self, net, device, precision):
            calls["networks"] += 1

        def check_tuning(self, tuning, frames_left, mouths_only):
            pass

        def encode_face(self, image, box, landmarks):
            return lipsync.EncodedFace(image, box, landmarks, [])

        def encode_clip(self, pcm):
            return np.arange(video.frame_count(len(pcm)), dtype=np.uint8) * 12

        def draw(self, faces, clip, name="drawn"):
            calls[name] += len(faces)
            return [np.tile(clip[:, None, None, None], (1, 96, 96, 3)) for _ in faces]

        def film(self, faces, clip):
            return map(lipsync.EncodedFace.crops, faces, self.draw(faces, clip, "filmed"))

    monkeypatch.setattr(lipsync, "LipSync", Numbering)
    monkeypatch.setattr(checkpoints, "inspect", lambda path, trusted: avgrid.files.Source.of(path))
    monkeypatch.setattr(checkpoints, "load", lambda source, build: None)
    return calls


@pytest.fixture
def found_anywhere(monkeypatch):
    monkeypatch.setattr(Detector, "find", lambda *_, **__: Geometry(landmarks=np.divide(POINTS, 2.5)))


def crossed(folder, faces=1, clips=1, **settings):
    """Faces that fill their photographs. The first clip has a click in the middle of frame 12 of 20."""
    study = toy_study(folder, faces, clips, **settings)
    geometry = {"box": "0 0 64 64", "landmarks": " ".join(map(str, np.ravel(POINTS)))}
    write_table(folder / "faces.csv", [row | geometry for row in read_csv(folder / "faces.csv")])
    sound = np.random.default_rng(0).normal(0, 0.01, 20 * 640)
    sound[12 * 640 + 300 : 12 * 640 + 340] += 0.8 * np.hanning(40)
    soundfile.write(folder / "c0.wav", sound, 16_000)
    return study


def ramp(folder, **settings):
    """Frame n of 20 is grey of level 12n, a step that survives two encodings."""
    track = video.encode_picture(np.full((32, 48, 3), 12 * n, np.uint8) for n in range(20))
    pcm = np.random.default_rng(0).integers(-9000, 9000, 20 * 640, dtype=np.int16)
    (folder / "v.mp4").write_bytes(video.mux(track, video.encode_sound(pcm)))
    return sample_study(folder, [{"video": "v.mp4", "kind": "a"}], task=TASK, **settings)


def sent(study):
    """Requests by model, video and noise, and then in the order of the cells."""
    design, found = prepare(str(study)), {}
    for stage in design.stages:
        media = design.materials.new_cache()
        renderer = Renderer(stage, design.materials, media)
        for block in cells_of(stage, design.materials).blocks(0, {}):
            for scene in grouped(block, SCENE):
                first, motion = scene[0], None
                if (picture := design.materials.pictures[first.video]).animated:
                    (motion,) = picture.animator(stage.viewer, media, "cpu").animate(
                        [first.face_id], first.item_id
                    )
                for cell, request in zip(scene, renderer.requests(scene, motion), strict=True):
                    found.setdefault((stage.name, cell.video, cell.noise), []).append(request)
    return found


def frames_of(request):
    if request.video is None:
        return request.frames if request.mouth is None else request.mouth
    with av.open(io.BytesIO(request.video)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def numbers(request):
    frames = frames_of(request)
    return [round(pixel.mean() / 12) for pixel in frames[:, frames.shape[1] // 2, frames.shape[2] // 2]]


def sound_of(request):
    return request.audio if request.video is None else audio.decode(request.video, "v.mp4")


def keys(study):
    design, found = prepare(str(study)), {}
    for stage in design.stages:
        for block in cells_of(stage, design.materials).blocks(0, {}):
            found |= {(stage.name, cell.video): cell.key for cell in block}
    return found


@pytest.mark.parametrize("kind", ["wav2lip", "natural"])
def test_effects_in_time_are_the_same_in_every_form(tmp_path, drawn, found_anywhere, kind):
    picture, make = (LIPS, crossed) if kind == "wav2lip" else ({"type": kind}, ramp)
    shown = conditions(picture, plain=[], late=[LATE], drops=[DROPS], both=[DROPS, LATE])
    found = sent(make(tmp_path, video=shown, models=models(*MOVING)))
    drops = numbers(found["frames", "drops", "clean"][0])
    assert sum(number != tick for tick, number in enumerate(drops)) == 6
    wanted = {
        "plain": [*range(20)],
        "late": [0, 0, 0, *range(17)],
        "drops": drops,
        "both": [0] * 3 + drops[:17],
    }
    for (form, name, _), (request,) in found.items():
        assert numbers(request) == wanted[name], (form, name)


def test_every_face_of_a_clip_loses_the_same_frames_and_each_clip_its_own(tmp_path, drawn):
    study = crossed(tmp_path, 2, 2, video=conditions(LIPS, drops=[DROPS]), models=models("mouth"))
    soundfile.write(tmp_path / "c1.wav", np.random.default_rng(1).normal(0, 0.1, 20 * 640), 16_000)
    orders = Counter(tuple(numbers(request)) for request in sent(study)["mouth", "drops", "clean"])
    assert list(orders.values()) == [2, 2]


@pytest.mark.parametrize("kind", ["still", "wav2lip", "natural"])
def test_a_change_to_frames_is_the_same_in_every_form(tmp_path, drawn, found_anywhere, kind):
    picture, make = LIPS if kind == "wav2lip" else {"type": kind}, ramp if kind == "natural" else crossed
    shown = conditions(picture, plain=[], dim=[DIM])
    found = {
        at[:2]: one
        for at, (one,) in sent(make(tmp_path, video=shown, models=models("image", *MOVING))).items()
    }
    for form in ("image", *MOVING):
        plain, dim = (
            found[form, name].image if form == "image" else frames_of(found[form, name]) for name in shown
        )
        assert dim.mean() / plain.mean() == pytest.approx(0.47, abs=0.07), form
        assert found[form, "plain"].picture_key != found[form, "dim"].picture_key
    assert np.array_equal(found["image", "dim"].image, found["frames", "dim"].frames[10])


def test_lips_stay_in_time_at_another_speed(tmp_path, drawn):
    shown = {
        "lips": LIPS,
        "still": {"type": "still"},
        "grey": LIPS | {"effects": ["grey", DIM, DIM | {"stops": 2}]},
    }
    found = sent(crossed(tmp_path, noise=SPEEDS, video=shown, models=models(*MOVING)))
    for (form, name, noise), (request,) in found.items():
        sound = sound_of(request)
        frames = {"clean": 20, "speed_factor_0.8": 25, "speed_factor_1.5": 13}[noise]
        assert len(frames_of(request)) == frames and abs(len(sound) / 640 - frames) < 2
        if name != "still":
            assert abs(numbers(request)[np.abs(sound).argmax() // 640] - 12) <= 1, (form, name, noise)
    assert len({(at[0], request.picture_key) for at, (request,) in found.items()}) == len(found)


def test_a_natural_video_follows_the_speed_only_where_it_is_heard(tmp_path, found_anywhere):
    shown = {"heard": {"type": "natural"}, "muted": {"type": "natural", "sound": False}}
    deaf = {"deaf": scripted("a", inputs=["text", "frames"])}
    found = sent(ramp(tmp_path, noise=SPEEDS, video=shown, models=models(*MOVING) | deaf))
    for (form, name, noise), (request,) in found.items():
        follows = name == "heard" and form != "deaf" and noise != "clean"
        speed = float(noise.rpartition("_")[2]) if follows else 1
        middles_s = (np.arange(round(20 / speed)) + 0.5) / 25
        assert numbers(request) == [int(25 * speed * at + 1e-9) for at in middles_s], (form, name, noise)
        assert (request.picture_key != found[form, name, "clean"][0].picture_key) == follows


def test_a_services_estimate_has_the_length_that_is_sent(tmp_path):
    def video_s(study):
        design = prepare(str(study))
        return sorted(
            size.video_s for size in cells_of(design.stages[0], design.materials).calls().elements()
        )

    shown = {"heard": {"type": "natural"}, "muted": {"type": "natural", "sound": False}}
    study = ramp(tmp_path, noise=SPEEDS, video=shown, models=models("video"))
    assert video_s(study) == pytest.approx([0.8 / 1.5, 0.8, 0.8, 1])


def test_a_model_that_only_sees_is_priced_for_each_level_at_which_it_is_asked(tmp_path):
    design = prepare(str(crossed(tmp_path, noise=SPEEDS, models={"m": scripted("a", inputs=["frames"])})))
    assert sorted(size.pictures for size in cells_of(design.stages[0], design.materials).calls()) == [
        13,
        20,
        25,
    ]


def test_the_users_own_file_is_sent_only_without_effects(tmp_path):
    shown = conditions({"type": "natural"}, plain=[], grey=["grey"], late=[LATE])
    study = ramp(tmp_path, video=shown, models=models("video"))
    own = (tmp_path / "v.mp4").read_bytes() + b"\0\0\0\x08free"  # which no encoding of ours ends with
    (tmp_path / "v.mp4").write_bytes(own)
    found = sent(study)
    assert [at[1] for at, (request,) in found.items() if request.video == own] == ["plain"]


@pytest.mark.parametrize(("form", "calls"), [("video", {"drawn": 2}), ("mouth", {"drawn": 2, "filmed": 2})])
def test_lip_sync_is_shared_by_all_effects_and_a_sound_by_all_faces(
    tmp_path, without_ray, drawn, monkeypatch, form, calls
):
    made, apply = [], Chain.apply
    monkeypatch.setattr(Chain, "apply", lambda self, *given: made.append(self) or apply(self, *given))
    shown = conditions(LIPS, dim=[DIM | {"stops": [-1, -2]}], plain=[], late=[LATE])
    study = crossed(
        tmp_path, 2, noise={"fast": [{"type": "speed", "factor": 2}]}, video=shown, models=models(form)
    )
    fake_models.SEEN.clear()
    assert avgrid.run(study, tmp_path / "run", quiet=True).status.complete
    assert drawn == {"networks": 1} | calls and len(made) == 1
    alone = [request for some in sent(study).values() for request in some]
    seen = ({r.picture_key: frames_of(r).tobytes() for r in each} for each in (fake_models.SEEN, alone))
    assert len(alone) == 8 and next(seen) == next(seen)

    names = ["dim_stops_-1", "dim_stops_-2", "plain", "late"]
    assert {cell["video"] for cell in cells(tmp_path / "run")} == set(names)
    assert list(json.loads((tmp_path / "run" / "run.json").read_text())["study"]["video"]) == names
    assert "Wav2Lip; then an exposure of -2 stops." in next(tmp_path.glob("run/report/*.html")).read_text()


def test_mouths_in_another_order_keep_the_quick_way(tmp_path, drawn):
    study = crossed(
        tmp_path, noise=SPEEDS, video=conditions(LIPS, plain=[], drops=[DROPS]), models=models("mouth")
    )
    design = prepare(str(study))
    (stage,) = design.stages
    assert {*design.materials.animations(stage.videos, stage.viewer).values()} == {
        (stage.videos, stage.viewer.forms)
    }


def test_no_effects_and_idle_ones_keep_the_plain_key_and_other_words_share_one(tmp_path):
    shown = {"plain": {"type": "still"}} | conditions(
        {"type": "still"},
        empty=[],
        null=None,
        idle=[{"type": "blur", "sigma": 0}],
        grey=[{"type": "grey"}],
        gray="Gray",
        cover={"type": "cover", "part": "Eyes"},
        covered=["covered eyes"],
    )
    alike = grouped(keys(crossed(tmp_path, video=shown)).items(), lambda both: both[1])
    assert [len(some) for some in alike] == [4, 2, 2]


def test_a_resolution_that_no_face_has_is_not_paid_for_again(tmp_path):
    low = [{"type": "low_resolution", "height": [360, 256, 255]}]
    shown = conditions({"type": "still"}, plain=[], low=low)
    of_faces = list(keys(crossed(tmp_path, video=shown)).values())
    assert [key == of_faces[0] for key in of_faces] == [True, True, True, False]
    assert len(set(keys(ramp(tmp_path, video=shown, models=models("image"))).values())) == 4


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        ({"type": "still", "effects": [DROPS]}, "video.v: `dropped_frames` does nothing to a still"),
        ({"type": "natural", "sound": False, "effects": [LATE]}, "`shift` needs the sound"),
        (
            {"type": "natural", "effects": [LATE]},
            "no model can be tested in it: `shift` does nothing to a single",
        ),
        ({"type": "natural", "effects": [LATE | {"ms": [0, 100]}]}, "v.effects.0.ms: a frame .* 80 or 120"),
        ({"type": "natural", "effects": ["blur"]}, "the key 'sigma' is missing"),
        ({"type": "natural", "effects": ["sepia"]}, "'sepia'.* exposure, darkness"),
        (
            {"type": "natural", "effects": [{"type": "covered_eyes", "part": "mouth"}]},
            "already names its part",
        ),
        ({"type": "natural", "effects": [{"stops": 1}]}, "an effect needs a `type`"),
        ({"type": "natural", "effects": [{"type": "darkness", "stops": -3}]}, "Give 3, or `type: exposure`"),
        ({"effects": ["grey"]}, "video.v: a video condition needs a `type`"),
        ([DIM], "video.v: a video condition needs a `type`"),
        (None, "video.v: a video condition needs a `type`"),
        ({"type": "none", "effects": ["grey"]}, "unknown key 'effects'"),
    ],
)
def test_effects_that_cannot_act_are_refused(tmp_path, picture, message):
    with pytest.raises(InputError, match=message):
        prepare(str(ramp(tmp_path, video={"v": picture}, models=models("image"))))


def test_a_model_is_left_out_of_effects_that_would_not_reach_it(tmp_path, found_anywhere):
    shown = conditions({"type": "natural"}, plain=[], late=[LATE], grey=["grey"], night=["grey", DIM])
    deaf = {"deaf": scripted("a", inputs=["text", "frames"])}
    design = prepare(str(ramp(tmp_path, video=shown, models=models("image", "mouth", "video") | deaf)))
    left_out = {stage.name: shown.keys() - stage.videos for stage in design.stages}
    assert left_out == {"image": {"late"}, "mouth": {"grey"}, "video": set(), "deaf": {"late"}}
    assert "'image' is not asked in 'late': `shift` does nothing to a single image." in design.notes


def test_both_images_of_a_real_pair_are_covered_whatever_their_size(tmp_path, data):
    for name, side in (("a", 1350), ("b", 225)):
        Image.open(london_faces(data)[0]["image"]).resize((side, side)).save(tmp_path / f"{name}.jpg")
    settings = {"task": TASK, "models": models("image"), "detector": {"yunet": str(data(YUNET))}}
    settings["video"] = conditions({"type": "natural"}, v=[{"type": "cover", "part": "eyes", "shade": 0}])
    ((request,),) = sent(
        sample_study(tmp_path, [{"image": "a.jpg", "image2": "b.jpg", "kind": "a"}], **settings)
    ).values()
    large, small = (np.argwhere(~image.any(axis=2)) / len(image) for image in (request.image, request.image2))
    assert len(large) / len(small) == pytest.approx(36, rel=0.2)
    assert np.median(large, axis=0) == pytest.approx(np.median(small, axis=0), abs=0.01)

    write_swatch(tmp_path / "c.png", 9, (64, 64))
    rows = [{"image": image, "kind": "a"} for image in ("b.jpg", "c.png")]
    result = avgrid_cli("plan", sample_study(tmp_path, rows, **settings))
    assert result.code == 2 and "c.png (kind a; 1 of 2 in this group not found)" in " ".join(
        result.err.split()
    )


def test_a_face_or_a_video_without_landmarks_is_refused_only_for_a_cover(tmp_path, data):
    shown, detector = conditions({"type": "still"}, v=["covered_mouth"]), {"yunet": str(data(YUNET))}
    study = toy_study(tmp_path, 1, 1, video=shown, detector=detector)
    write_table(
        tmp_path / "faces.csv", [row | {"box": "0 0 64 64"} for row in read_csv(tmp_path / "faces.csv")]
    )
    with pytest.raises(InputError, match="no face found"):
        prepare(str(study))
    prepare(
        str(
            write_study(
                tmp_path, faces="faces.csv", clips="clips.csv", detector=detector, models=models("image")
            )
        )
    )
    with pytest.raises(InputError, match=r"no face to cover was found in .*v.mp4 from 0.0 s on"):
        prepare(str(ramp(tmp_path, video=shown, detector=detector, models=models("image"))))


def test_a_cover_hides_a_real_speakers_lips_where_the_plain_crop_has_them(tmp_path, data):
    row = {"video": str(data("grid-videos/bbaf2n.mpg")), "kind": "a", "start": 1.2, "end": 1.6}
    shown = conditions({"type": "natural"}, plain=[], hidden=["covered_mouth"], black=[DIM | {"stops": -7}])
    settings = {"task": TASK, "detector": {"yunet": str(data(YUNET))}, "models": models("mouth")}
    plain, hidden, black = (
        r.mouth for (r,) in sent(sample_study(tmp_path, [row], video=shown, **settings)).values()
    )
    lips = np.s_[:, 34:70, 18:78]
    assert plain[lips].std(axis=0).max() > 20 and (hidden[lips] == 128).all()
    assert np.array_equal(hidden[:, : mouth.SIDE // 6], plain[:, : mouth.SIDE // 6])
    # Too dark for the detector, and still cut at the same place.
    assert black.max() < 20 and np.corrcoef(black.ravel(), plain.ravel())[0, 1] > 0.9
