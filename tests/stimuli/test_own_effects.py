"""Users' functions as effects."""

import json
import random
import sys
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import avgrid
from avgrid.engine.remake import Remaker
from avgrid.report.sections.sounds import own_effect
from avgrid.study.cells import cells_of
from avgrid.study.design import prepare
from avgrid.study.load import load_study
from avgrid.study.sweeps import Sweep, sweeps
from fake_models import events, fingerprint
from support.studies import avgrid_cli, avgrid_process, cells, toy_study, write_sound

HUM = """
import numpy as np

def fx(sound, sample_rate, hz=50):
    return sound + 0.2 * np.sin(2 * np.pi * hz * np.arange(len(sound)) / sample_rate)
"""


def own(**settings):
    return [{"type": "python", "function": "fx.py:fx", **settings}]


def study_with(folder, code, *, picture=False, model=None, **settings):
    axis = {"video": {"mine": {"type": "still", "effects": own(**settings)}}}
    axis = axis if picture else {"noise": {"mine": own(**settings)}}
    study = toy_study(folder, face_count=2, models={"m": {"type": "fake", **(model or {})}}, **axis)
    (folder / "fx.py").write_text(code)
    return study


def asked(study):
    """Each cell's key and request."""
    design = prepare(study)
    (stage,), materials = design.stages, design.materials
    remaker = Remaker(stage, materials, materials.new_cache())
    found = [cell for block in cells_of(stage, materials).blocks(0, {}) for cell in block]
    return {(c.noise, c.clip_id, c.face_id): (c.key, remaker.requests([c])[0]) for c in found}


def keys(study):
    return {key for key, _ in asked(study).values()}


def test_a_sweep_of_a_functions_argument_is_heard(tmp_path):
    found = asked(study_with(tmp_path, HUM, hz=[50, 400]))
    for hz in (50, 400):
        sound = found[f"mine_hz_{hz}", "c0", "f0"][1].audio
        assert np.fft.rfftfreq(len(sound), 1 / 16_000)[np.abs(np.fft.rfft(sound)).argmax()] == pytest.approx(
            hz
        )
    assert len({key for key, _ in found.values()}) == 8


def test_a_list_under_arguments_is_passed_whole_and_the_rest_is_a_curve(tmp_path):
    code = "def fx(sound, taps, gain):\n    return sound * gain * (taps.pop() - taps.pop())\n"
    study = study_with(tmp_path, code, arguments={"taps": [0.25, 0.75]}, gain=[1, 2])
    heard = asked(study)["mine_gain_2", "c1", "f0"][1].audio
    assert np.array_equal(heard, soundfile.read(tmp_path / "c1.wav", dtype="float32")[0])
    recorded = prepare(study).study.model_dump(mode="json")
    assert sweeps(recorded) == [Sweep("noise", "mine", "gain", {"mine_gain_1": 1, "mine_gain_2": 2})]
    assert own_effect(recorded["noise"]["mine_gain_2"][0]).endswith(
        "fx.py:fx, with gain 2, taps [0.25, 0.75]"
    )


def test_a_function_changes_each_picture(tmp_path):
    code = "def fx(frame):\n    frame[:] = 255 - frame\n    return frame\n"
    changed = asked(study_with(tmp_path / "a", code, picture=True))
    for place, (key, request) in asked(toy_study(tmp_path / "b", face_count=2)).items():
        assert np.array_equal(changed[place][1].image, 255 - request.image)
        assert changed[place][0] != key


@pytest.mark.parametrize(
    "draw", ["rng.normal(size=len(sound))", "np.random.randn(len(sound))", "random.random()"]
)
def test_draws_follow_the_clip_and_leave_the_process_alone(tmp_path, draw):
    code = f"import random\nimport numpy as np\ndef fx(sound, rng):\n    return 0 * sound + 0.1 * {draw}\n"
    study, before = study_with(tmp_path, code), (random.getstate(), np.random.get_state()[1].tolist())
    first, again = asked(study), asked(study)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    sounds = {place: request.audio.tobytes() for place, (_, request) in first.items()}
    assert sounds == {place: request.audio.tobytes() for place, (_, request) in again.items()}
    assert sounds["mine", "c0", "f0"] == sounds["mine", "c0", "f1"] != sounds["mine", "c1", "f0"]


READERS = {
    "a module beside it": ("def fx(sound):\n    import beside\n    return sound * beside.GAIN\n", {}),
    "a file that it names": (
        "import soundfile\ndef fx(s):\n    return s * soundfile.read('rooms/a.wav')[0][0]\n",
        {},
    ),
    "a folder that it names": ("ROOMS = 'rooms'\ndef fx(sound):\n    return sound\n", {}),
    "an argument": ("def fx(sound, room):\n    return sound\n", {"room": "rooms/a.wav"}),
    "a list": ("def fx(sound, rooms):\n    return sound\n", {"arguments": {"rooms": ["rooms/a.wav"]}}),
    "a computed name": ("def fx(sound):\n    return sound * float(open('gain' + '.' + 'txt').read())\n", {}),
}


@pytest.mark.parametrize("what", READERS)
def test_keys_follow_what_it_reads_and_not_where_it_lies(tmp_path, what):
    def written(folder, seed):
        code, settings = READERS[what]
        study = study_with(folder, code, **settings)
        (folder / "rooms").mkdir(exist_ok=True)
        write_sound(folder / "rooms" / "a.wav", seed)
        (folder / "beside.py").write_text(f"GAIN = 0.{seed}\n")
        (folder / "gain.txt").write_text(f"0.{seed}")
        return keys(study)

    first = written(tmp_path / "here", 5)
    assert written(tmp_path / "there", 5) == first
    assert not written(tmp_path / "here", 6) & first
    assert "beside" not in sys.modules


def test_two_files_that_swap_their_contents_change_the_keys(tmp_path):
    study = study_with(
        tmp_path, "def fx(sound, near, far):\n    return sound\n", near="c0.wav", far="noise.wav"
    )
    before = prepare(study).study.noise["mine"].effects[0].sha256
    near, far = (tmp_path / "c0.wav").read_bytes(), (tmp_path / "noise.wav").read_bytes()
    (tmp_path / "c0.wav").write_bytes(far)
    (tmp_path / "noise.wav").write_bytes(near)
    assert prepare(study).study.noise["mine"].effects[0].sha256 != before


def test_its_log_is_in_no_key(tmp_path):
    study = study_with(tmp_path, "def fx(sound):\n    print(1, file=open('fx.log', 'a'))\n    return sound\n")
    assert keys(study) == keys(study)


def test_a_file_that_changes_during_a_run_is_not_heard(tmp_path):
    study = study_with(tmp_path, "def fx(sound, room):\n    return sound\n", room="noise.wav")
    materials = prepare(study).materials
    write_sound(tmp_path / "noise.wav", 7)
    media = materials.new_cache()
    with pytest.raises(avgrid.InputError, match=r"noise\.wav changed after the run began"):
        materials.sounds["mine"].apply(media.speech(materials.items["c0"]), media)


def test_a_function_may_change_the_speed_if_it_says_so(tmp_path):
    study = study_with(tmp_path, "def fx(sound):\n    return sound[::2]\n", speed_factor=2)
    assert prepare(study).materials.sounds["mine"].speed == 2
    assert np.array_equal(
        asked(study)["mine", "c0", "f0"][1].audio,
        soundfile.read(tmp_path / "c0.wav", dtype="float32")[0][::2],
    )


@pytest.mark.parametrize(
    ("body", "settings", "message"),
    [
        (
            "return sound + np.random.default_rng().normal(0, 0.1, len(sound))",
            {},
            "two results for one input",
        ),
        ("return sound * GAIN\nGAIN = np.random.default_rng().random()", {}, "two results for one input"),
        ("return sound * hz[0]", {"hz": [1, 2]}, "To pass one whole, write it as in `arguments:"),
        ("return sound", {"hz": 1, "arguments": {"hz": 2}}, "both in `arguments` and beside it"),
        ("raise OSError(hz)", {"hz": "https://me:hunter22@host/"}, "https://[secret]:[secret]@host/"),
        ("return sound[::2]", {}, "say by how much in `speed_factor`"),
        ("return (sound * 32767).astype(np.int16)", {}, "finite floats"),
        ("return sound * 32767", {}, "full scale at 1"),
        ("return sound * np.nan", {}, "finite floats"),
        ("return np.stack([sound, sound])", {}, "one channel"),
        ("pass", {}, "finite floats"),
        ("1 / 0", {}, "fx.py:fx raised ZeroDivisionError"),
        ("return sound", {"hertz": 50}, "has no argument 'hertz'"),
        ("return sound", {"function": "fx.py:other"}, "has no function 'other'"),
        ("return sound / 255", {"picture": True}, "RGB, uint8"),
        ("return sound[::2]", {"picture": True}, "RGB, uint8"),
    ],
)
def test_plan_refuses(tmp_path, body, settings, message):
    study = study_with(tmp_path, f"import numpy as np\ndef fx(sound, hz=50):\n    {body}\n", **settings)
    result = avgrid_cli("plan", study)
    assert result.code == 2
    assert "study.yaml, line" in result.err
    assert message in result.err


def test_a_run_folder_names_code_and_never_runs_it(tmp_path, without_ray):
    study, run = study_with(tmp_path, HUM), tmp_path / "run"
    avgrid.run(study, run)
    (tmp_path / "fx.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{HUM}")
    avgrid.make_report(run)
    result = avgrid_cli("show", run, "--export", tmp_path / "media")
    assert (result.code, "avgrid preview" in result.err) == (2, True)
    assert not (tmp_path / "ran").exists()


FAILING = """
def fx(sound, api_key, url):
    if len(sound) == 8000 and "@b" in url:
        raise OSError(f"{url} refused {api_key}")
    return sound / len(url)
"""


@pytest.mark.parametrize("service", [False, True])
def test_a_failure_takes_no_other_level_and_leaves_no_secret(tmp_path, without_ray, endpoint, service):
    urls = ["https://me:hunter22@a.invalid/x", "https://me:hunter22@b.invalid/x?token=hunter23"]
    noise = {"clean": None, "mine": own(api_key="hunter24", url=urls)}
    model = endpoint.model() if service else {"type": "fake"}
    study, run = toy_study(tmp_path, 0, noise=noise, models={"m": model}), tmp_path / "run"
    write_sound(tmp_path / "c1.wav", 1, seconds=0.5)
    (tmp_path / "fx.py").write_text(FAILING)
    assert avgrid_cli("run", study, "--out", run).code == 3
    assert [(c["noise"], c["clip_id"]) for c in cells(run) if c["status"] != "ok"] == [("mine_url_2", "c1")]
    written = [
        json.dumps(pq.read_table(path).to_pylist(), default=str)
        if path.suffix == ".parquet"
        else path.read_text(errors="replace")
        for path in run.rglob("*")
        if path.is_file()
    ]
    assert any("refused [secret]" in text for text in written)
    assert not any("hunter2" in text for text in written)


def test_it_runs_once_for_a_clip_that_is_heard_alone_and_then_with_faces(tmp_path, monkeypatch):
    monkeypatch.setattr("avgrid.engine.render._CLIPS_AT_ONCE", 1)
    video = {"none": {"type": "none"}, "still": {"type": "still"}}
    study = toy_study(tmp_path, 2, 3, noise={"mine": own()}, video=video)
    (tmp_path / "fx.py").write_text(
        "def fx(sound):\n    print(sound[:9].sum(), file=open('fx.log', 'a'))\n    return -sound\n"
    )
    found = asked(study)
    assert sorted(Counter((tmp_path / "fx.log").read_text().split()).values()) == [1, 1, 1, 3]  # and `plan`'s
    for (_, clip, _), (_, request) in found.items():
        assert np.array_equal(request.audio, -soundfile.read(tmp_path / f"{clip}.wav", dtype="float32")[0])


@pytest.mark.slow
def test_what_a_file_draws_from_torch_as_it_loads_is_seeded(tmp_path):
    code = "import torch\nGAIN = float(torch.rand(1))\ndef fx(sound):\n    return sound * GAIN\n"
    assert avgrid_process("plan", study_with(tmp_path, code)).code == 0


@pytest.mark.slow
def test_workers_get_the_function_and_a_second_run_asks_nothing(tmp_path, shared_ray):
    log = tmp_path / "log"
    study = study_with(
        tmp_path,
        "def fx(sound):\n    import beside\n    return sound * beside.GAIN\n",
        model={"log": str(log)},
    )
    (tmp_path / "beside.py").write_text("GAIN = 0.5\n")
    for _ in range(2):
        avgrid.run(study, tmp_path / "run")
    assert [cell["status"] for cell in cells(tmp_path / "run")] == ["ok"] * 4
    expected = {fingerprint(request) for _, request in asked(study).values()}
    assert sorted(event["answered"] for event in events(log, "answered")) == sorted(expected)


MOVING = ["frame[:, ::-1]", "frame[::-1]", "np.roll(frame, 40, axis=1)"]
STAYING = [
    "255 - frame",
    "frame // 2",
    "(frame + rng.integers(0, 9, frame.shape)).clip(0, 255).astype('uint8')",
]


def before_a_cover(folder, result, **settings):
    effects = [*own(**settings), {"type": "cover", "part": "mouth"}]
    study = toy_study(folder, video={"mine": {"type": "still", "effects": effects}})
    (folder / "fx.py").write_text(f"import numpy as np\ndef fx(frame, rng):\n    return {result}\n")
    return study


@pytest.mark.parametrize("result", MOVING)
def test_a_cover_is_refused_after_a_function_that_moves_the_face(tmp_path, result):
    with pytest.raises(avgrid.InputError, match=r"would miss it\. Put `cover` first"):
        load_study(before_a_cover(tmp_path, result))
    assert load_study(before_a_cover(tmp_path, result, moves_face=False)).video["mine"].effects


@pytest.mark.parametrize("result", STAYING)
def test_a_cover_may_follow_a_function_that_leaves_the_face_in_place(tmp_path, result):
    assert len(load_study(before_a_cover(tmp_path, result)).video["mine"].effects) == 2
    with pytest.raises(avgrid.InputError, match="would miss it"):
        load_study(before_a_cover(tmp_path, result, moves_face=True))


def test_saying_that_the_face_stays_asks_nothing_again(tmp_path):
    code = "def fx(frame):\n    return 255 - frame\n"
    said, unsaid = (
        keys(study_with(tmp_path, code, picture=True, **given)) for given in ({"moves_face": False}, {})
    )
    assert said == unsaid
