"""Sound effects in a study: what may be written, what `plan` catches, the keys, the cost and a run."""

import json
import shutil
from collections import Counter

import jsonschema
import numpy as np
import pytest
import soundfile
import yaml

from avgrid import schemas
from avgrid.api.export import export_stimuli
from avgrid.errors import InputError
from avgrid.runs.folder import RunFolder
from avgrid.stimuli.sound.chain import Chain
from avgrid.study import cost
from avgrid.study.cells import cells_of
from avgrid.study.design import prepare
from avgrid.study.load import load_study
from avgrid.study.sweeps import sweeps
from support.studies import avgrid_cli, cells, toy_study, write_sound

EVERY_EFFECT = {
    "clean": None,
    "babble": {"file": "noise.wav", "snr_db": [10, 0]},
    "street": {"type": "noise", "folder": "noises", "snr_db": 5},
    "hall": [{"type": "reverb", "rt60_s": 0.8}, {"type": "noise", "color": "pink", "snr_db": [20, 10]}],
    "room": [{"type": "reverb", "file": "noises/room.wav"}],
    "phone": [{"type": "telephone"}, {"type": "packet_loss", "rate": 0.1, "burst": 2}],
    "call": [{"type": "codec", "codec": ["opus", "mp3"], "kbps": 16}],
    "poor": [{"type": "band", "low_hz": 200}, {"type": "clipping", "share": 0.1}, {"type": "gain", "db": -6}],
    "other": [{"type": "speed", "factor": 0.8}, {"type": "pitch", "semitones": 2}],
}


def study_of(folder, noise, face_count=0, **settings):
    (folder / "noises").mkdir(parents=True, exist_ok=True)
    write_sound(folder / "noises/a.wav", 7, seconds=1)
    soundfile.write(folder / "noises/room.wav", np.array([0, 0.5, 0, -0.25] + [0] * 99), 16_000)
    return toy_study(folder, face_count, noise=noise, **settings)


def keys_and_sounds(study):
    materials = prepare(study).materials
    media = materials.new_cache()
    return {
        (sound.key(item), sound.apply(media.speech(item), media).tobytes())
        for sound in materials.sounds.values()
        for item in materials.items.values()
    }


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("Telephone", [{"type": "telephone"}]),
        ({"type": "Packet loss", "rate": "0.1"}, [{"type": "packet_loss", "rate": 0.1}]),
        ({"color": "Pink", "snr_db": 5}, [{"type": "noise", "colour": "pink", "snr_db": 5}]),
        (["µ-law", "G.722"], [{"type": "codec", "codec": "mulaw"}, {"type": "codec", "codec": "g722"}]),
        ({"type": "MP3", "kbps": 32}, [{"type": "codec", "codec": "mp3", "kbps": 32}]),
        ([], None),
    ],
)
def test_what_users_type(tmp_path, typed, plain):
    levels = load_study(study_of(tmp_path, {"typed": typed, "plain": plain})).noise
    assert levels["typed"] == levels["plain"]


@pytest.mark.parametrize(
    ("level", "message"),
    [
        ([{"type": "mp3", "kbps": [32, 20]}], r"line \d+: noise.x.0: mp3 has no rate of 20 kbit/s.* 16, 24,"),
        ({"type": "opus", "kbps": 4}, "opus has no rate of 4 kbit/s. Give kbps, from 6 to 256"),
        ("opus", "opus needs a bit rate"),
        ({"type": "gsm", "kbps": 8}, "gsm has only one bit rate"),
        ([{"type": "gain", "db": [1, "loud"]}], r"line \d+: noise.x.0.db: input should be a valid number"),
        ([{"type": "reverb", "rt60": 1}], "Did you mean 'rt60_s'"),
        ([{"rt60_s": 1}], "an effect has no type"),
        (5, "this is no effect"),
        ({"type": "noise", "snr_db": 1}, "just one of file, folder and colour"),
        ({"type": "band", "low_hz": 900, "high_hz": 300}, "leaves no band"),
        ({"type": "reverb", "file": "noise.wav", "drr_db": 3}, "drr_db is for a simulated room"),
        ({"type": "reverb", "file": "swell.wav"}, "swell.wav is loudest .* no impulse response"),
        ({"type": "reverb", "file": "bad/silent.wav"}, "silent.wav is silent"),
        ({"type": "reverb", "file": "clips.csv"}, "clips.csv is damaged or is not audio"),
        ({"folder": "bad", "snr_db": 1}, "noise.x: .*silent.wav is silent"),
        ({"folder": "empty", "snr_db": 1}, "empty holds no recordings"),
        ({"folder": "nowhere", "snr_db": 1}, "nowhere does not exist"),
        ({"file": "noises", "snr_db": 1}, "noises is a folder. Write `folder`"),
    ],
)
def test_what_plan_refuses(tmp_path, level, message):
    for name in ("bad", "empty"):
        (tmp_path / name).mkdir()
    soundfile.write(tmp_path / "bad/silent.wav", np.zeros(999), 16_000)
    soundfile.write(tmp_path / "swell.wav", np.sin(np.arange(16_000)) * np.linspace(0, 1, 16_000), 16_000)
    with pytest.raises(InputError, match=message) as error:
        prepare(study_of(tmp_path, {"x": level}))
    assert len(error.value.problems) == 1


def test_a_slowed_clip_must_fit_the_limit_and_the_model(tmp_path):
    slow, model = (
        {"clean": None, "slow": {"type": "speed", "factor": 0.5}},
        {"type": "openai", "model": "gpt-audio"},
    )
    with pytest.raises(InputError, match=r"c0.wav would last 0.6 s, and the limit is 0.5 s"):
        prepare(study_of(tmp_path, slow, limits={"clip_s": 0.5}))
    with pytest.MonkeyPatch.context() as patch:
        study = study_of(tmp_path, slow, models={"m": model})
        patch.setattr(type(load_study(study).models["m"]), "longest_audio_s", lambda _: 0.5)
        with pytest.raises(InputError, match=r"c0.wav lasts 0.6 s under 'slow', and the model 'm' hears"):
            prepare(study)


def test_a_call_is_priced_by_the_length_that_is_sent(tmp_path):
    noise = {"clean": None, "pace": {"type": "speed", "factor": [0.5, 2]}}
    design = prepare(study_of(tmp_path, noise, models={"m": {"type": "gemini", "model": "gemini-2.5-flash"}}))
    stage, materials = design.stages[0], design.materials
    grid = cells_of(stage, materials)
    assert {size.audio_s: count for size, count in grid.calls().items()} == {0.3: 2, 0.6: 2, 0.15: 2}
    each = (cost.size_of(stage, materials, cell) for block in grid.blocks(0, {}) for cell in block)
    assert Counter(each) == grid.calls()


def test_a_sweep_of_the_plain_noise_has_the_keys_of_levels_written_out(tmp_path):
    by_hand = {name: {"file": "noise.wav", "snr_db": snr_db} for name, snr_db in (("a", 10), ("b", 0))}
    swept = {"babble": EVERY_EFFECT["babble"]}
    assert keys_and_sounds(study_of(tmp_path, swept)) == keys_and_sounds(study_of(tmp_path, by_hand))


def test_a_value_that_changes_nothing_shares_the_answers_of_clean_speech(tmp_path):
    idle = {"gain": "db", "packet_loss": "rate", "clipping": "share", "pitch": "semitones"}
    effects = [{"type": "speed", "factor": 1}, *({"type": kind, name: 0} for kind, name in idle.items())]
    study = study_of(tmp_path, {"idle": effects, "more": [*effects, "gsm"]})
    assert keys_and_sounds(study) == keys_and_sounds(study_of(tmp_path, {"clean": None, "gsm": "gsm"}))


def test_a_program_may_sweep_a_range_or_an_array():
    noise = {"a": {"type": "gain", "db": range(1, 3)}, "b": {"type": "gain", "db": np.linspace(3, 4, 2)}}
    study = load_study({"name": "n", "clips": "c.csv", "models": {"m": {"type": "fake"}}, "noise": noise})
    assert [level.effects[0].db for level in study.noise.values()] == [1, 2, 3, 4]


def test_a_linked_subfolder_of_noises_counts(tmp_path):
    study = study_of(tmp_path, {"x": {"folder": "all", "snr_db": 0}})
    (tmp_path / "all").mkdir()
    (tmp_path / "all/linked").symlink_to(tmp_path / "noises")
    assert len(prepare(study).materials.sounds["x"].sources) == 2


def test_keys_and_sounds_follow_content_and_not_names_or_order(tmp_path):
    before = keys_and_sounds(study_of(tmp_path / "one", EVERY_EFFECT))
    renamed = {f"{name}2": level for name, level in reversed(EVERY_EFFECT.items())}
    study = study_of(there := tmp_path / "two", renamed, seed=5)
    head, *rows = (there / "clips.csv").read_text().replace("c0", "z").splitlines()
    (there / "clips.csv").write_text("\n".join([head, *reversed(rows)]))
    (there / "c0.wav").rename(there / "z.wav")
    (there / "noises/a.wav").rename(there / "noises/z.wav")
    shutil.copy(there / "noises/z.wav", there / "noises/copy.wav")
    for name in ("README.txt", "._z.wav"):
        (there / "noises" / name).write_text("not a recording")
    assert keys_and_sounds(study) == before
    write_sound(there / "noises/new.wav", 8)
    assert len({key for key, _ in before} - {key for key, _ in keys_and_sounds(study)}) == 2


def test_a_decoders_last_bit_does_not_change_the_noise(tmp_path, monkeypatch):
    materials = prepare(study_of(tmp_path, {"hiss": {"colour": "white", "snr_db": 0}})).materials
    ours, theirs = materials.new_cache(), materials.new_cache()
    monkeypatch.setattr(theirs, "pcm", lambda *span: ours.pcm(*span) ^ 1)
    one, other = (materials.sounds["hiss"].apply(m.speech(materials.items["c0"]), m) for m in (ours, theirs))
    assert np.abs(one.astype(int) - other).max() <= 3


def test_the_schema_takes_lists_of_effects_and_of_values(tmp_path):
    schema = json.loads(schemas.generate()["study.json"])
    study = yaml.safe_load(study_of(tmp_path, EVERY_EFFECT).read_text())
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(study)
    assert not validator.is_valid(study | {"noise": {"x": [{"type": "gain", "db": ["loud"]}]}})


def test_a_run_from_its_cells_to_its_methods(tmp_path, without_ray, monkeypatch):
    made, apply = Counter(), Chain.apply

    def counted(self, pcm, media):
        made[repr(self), pcm.tobytes()] += 1
        return apply(self, pcm, media)

    monkeypatch.setattr(Chain, "apply", counted)
    study, run = study_of(tmp_path, EVERY_EFFECT, face_count=4, repeats=2), tmp_path / "run"
    assert avgrid_cli("run", study, "--out", run).code == 0
    assert len(made) == 2 * 9 and set(made.values()) == {1}

    recorded = json.loads((run / "run.json").read_text())["study"]
    levels = load_study(study).noise
    assert [*load_study(recorded).noise.items()] == [*levels.items()]
    assert [(each.name, [*each.levels.values()]) for each in sweeps(recorded)] == [
        ("babble", [10, 0]),
        ("hall", [20, 10]),
    ]

    assert {(cell["noise"], cell["status"]) for cell in cells(run)} == {(name, "ok") for name in levels}
    keys = [cell["key"] for cell in cells(run) if (cell["noise"], cell["clip_id"]) == ("street", "c0")]
    export_stimuli(RunFolder.open(str(run)), keys, str(tmp_path / "out"))
    assert len(keys) == 8 and len({(tmp_path / f"out/{key}.wav").read_bytes() for key in keys}) == 1

    words, hashes = ((run / f"report/tables/{name}.md").read_text() for name in ("sounds", "provenance"))
    assert (
        "reverberation time of 0.8 s" in words and "then pink noise at a signal-to-noise ratio of 20" in words
    )
    assert "one of the 2 recordings in noises" in words and "the effect" not in words
    assert "noises" in hashes and "room.wav" in hashes and "a.wav" not in hashes
    assert tmp_path.name not in words + hashes
