"""Measured attributes, from a study's recordings and from a table's references."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import avgrid
from avgrid.analysis.attributes import Labels
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.estimates.measured import of_frames
from avgrid.analysis.layout import layouts
from avgrid.errors import InputError
from avgrid.stimuli.media import acoustics, audio
from avgrid.study import measured
from avgrid.study.analysis import Analysis
from avgrid.study.groups import thirds
from support import searches
from support.studies import avgrid_cli, cells, read_csv, toy_study, write_sound, write_table


def bursts(share):
    """A second of tone, and then pauses that make up `share` of the whole."""
    tone = 8000 * np.sin(np.arange(16_000) / 5)
    return np.r_[tone, np.zeros(round(16_000 * share / (1 - share)))]


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_the_share_of_silence_is_that_of_the_pauses_whatever_the_gain_and_padding(share):
    rng = np.random.default_rng(0)
    sound = bursts(share)
    noisy = sound + rng.normal(0, sound.std() / 10, len(sound))
    loud, soft, padded = (
        acoustics.measure(x.astype(np.int16)) for x in (noisy, noisy / 10, np.r_[noisy, np.zeros(32_000)])
    )
    assert [loud.silence_share, soft.silence_share] == pytest.approx([share] * 2, abs=0.01)
    assert [loud.snr_db, soft.snr_db, padded.snr_db] == pytest.approx([20] * 3, abs=0.7)
    assert loud.level_dbfs - soft.level_dbfs == pytest.approx(20, abs=0.05)


@pytest.mark.parametrize("pcm", [[900], [900, -900], [0] * 400 + [900], [0] * 9000 + [900] * 9000])
def test_odd_sounds_get_finite_numbers(pcm):
    assert np.isfinite(acoustics.measure(np.array(pcm, dtype=np.int16))).all()


def test_the_snr_follows_mixtures_of_real_speech(data):
    rng, babble = np.random.default_rng(0), data("babble-restaurant") / "coffee-shop.ogg"
    babble = audio.decode(babble.read_bytes(), "babble").astype(float)
    clips = (audio.decode(path.read_bytes(), "") for path in sorted(data("speechocean").rglob("*.WAV"))[::6])
    clean = [clip.astype(float) for clip in clips if acoustics.measure(clip).snr_db > 33]
    assert len(clean) >= 10

    def errors(noise_of, snr_db):
        for clip in clean:
            noise = noise_of(len(clip))
            mixed = (clip + noise * clip.std() / noise.std() / 10 ** (snr_db / 20)) / 4
            yield acoustics.measure(np.rint(mixed).astype(np.int16)).snr_db - snr_db

    for snr_db, too_high in {0: 7, 10: 5, 20: 3, 25: 3}.items():
        assert np.abs(list(errors(lambda size: rng.normal(size=size), snr_db))).max() < 1
        assert (
            0 < np.median(list(errors(lambda size: babble[rng.integers(99_999) :][:size], snr_db))) < too_high
        )


def test_words_are_counted_in_any_script():
    texts = ["It's twenty-one - or 22.", "", " a\u00a0b\n", "你好，世界", "我用iPhone 15", "नमस्ते दुनिया"]
    assert measured.count_words(pa.array(texts)).tolist() == [4, 0, 2, 4, 4, 2]


def test_thirds_are_round_and_never_empty():
    assert thirds(np.random.default_rng(0).uniform(0, 9, 5000)) == [3, 6]
    assert thirds(np.array([5] * 90 + [6] * 10 + [np.nan])) == [6] and thirds(np.array([5.0, 5])) == []


def uneven_study(folder, own=None, **settings):
    """The clips of accent b are the longer ones."""
    study = toy_study(folder, **{"face_count": 0, "clip_count": 18} | settings)
    for number in range(18):
        write_sound(folder / f"c{number}.wav", number, seconds=0.3 + 0.4 * (number % 2) + number / 100)
    write_table(folder / "clips.csv", [row | (own or {}) for row in read_csv(folder / "clips.csv")])
    return study


def test_a_run_measures_its_clips_and_says_when_groups_differ(tmp_path, without_ray):
    study = uneven_study(tmp_path, analysis={"compare": ["accent", "duration_s"]})
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    cell = next(cell for cell in cells(tmp_path / "run") if cell["clip_id"] == "c1")
    sound, words = soundfile.read(tmp_path / "c1.wav")[0], len(cell["reference"].split())
    expected = {"duration_s": 0.71, "level_dbfs": 10 * np.log10(np.mean(sound**2)), "silence_share": 0}
    expected |= {"words": words, "words_per_s": words / 0.71, "snr_db": -10}
    assert {name: float(cell[f"clip.{name}"]) for name in expected} == pytest.approx(expected, abs=0.01)
    groups = [x for x in report.groups if (x["compare"], x["metric"]) == ("duration_s", "wer")]
    assert [line["units"] for line in groups] == [6, 6, 6]
    assert len(avgrid.show(tmp_path / "run", where={"duration_s": groups[0]["group"]})) == 6
    (warning,) = (text for text in report.warnings if "also differ in" in text)
    assert "duration_s (0.79 for b against 0.38 for a)" in warning
    assert "`control_for: [duration_s, words_per_s]`" in warning


def test_naming_them_changes_no_key_and_no_pilot(tmp_path, without_ray):
    keys = []
    for more in ({}, {"compare": ["accent", "duration_s"], "within": ["words"], "bins": {"snr_db": [0]}}):
        study = uneven_study(tmp_path, analysis={"compare": ["accent"]} | more)
        avgrid.run(study, tmp_path / f"run{len(keys)}", units_per_group=3, quiet=True)
        keys.append({cell["key"] for cell in cells(tmp_path / f"run{len(keys)}")})
    assert keys[0] == keys[1] and len(keys[0]) == 6


def test_a_users_own_column_wins_in_either_table(tmp_path, without_ray):
    study = uneven_study(
        tmp_path, {"snr_db": "high"}, face_count=2, analysis={"compare": ["snr_db", "words"]}
    )
    write_table(tmp_path / "faces.csv", [row | {"words": "few"} for row in read_csv(tmp_path / "faces.csv")])
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    assert {line["group"] for line in report.groups} == {"high", "few"}


def test_messages_offer_them_only_for_a_slip(tmp_path):
    with pytest.raises(InputError, match=r"Choose from: colour, speaker, accent\.[\s\S]*mean 'snr_db'"):
        avgrid.plan(toy_study(tmp_path, analysis={"compare": ["height", "snr-dbs"]}))


def test_a_released_run_says_how_to_get_them(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/1", tmp_path / "copy")
    assert any(
        "run the study again" in x for x in avgrid.make_report(folder / "crossed", quiet=True).warnings
    )
    report = avgrid.run(folder / "crossed.yaml", folder / "crossed", quiet=True).report
    assert float(cells(folder / "crossed")[0]["clip.duration_s"]) > 0
    assert not any("run the study again" in text for text in report.warnings)


@pytest.mark.parametrize(
    ("column", "scale", "item"),
    [("duration", 1, False), ("duration", 1000, True), ("duration[ms]", 1000, False)],
)
def test_analyze_counts_words_and_finds_the_pace(tmp_path, column, scale, item):
    """The group `fast` has more errors only because it speaks faster."""
    rng, rows = np.random.default_rng(0), []
    for speaker in range(40):
        pace = rng.uniform(2, 4) + speaker % 2
        for size in (20, 30, 40):
            said = [f"w{size}"] * size
            rows.append(
                {"speaker": speaker, "group": ["slow", "fast"][speaker % 2], "prompt": size}
                | {"reference": " ".join(said), "hypothesis": " ".join(said[round(size * pace / 10) :])}
                | {column: scale * size / pace}
            )
    write_table(tmp_path / "t.csv", rows)
    command = ["analyze", tmp_path / "t.csv", "--unit", "speaker", "--compare", "group"]
    command += ["--out", tmp_path / "report", *(["--item", "prompt"] * item)]
    assert "--control-for duration_s,words_per_s" in avgrid_cli(*command).out
    cell = cells(tmp_path)[0]
    assert cell["clip.words"] == "20"
    assert float(cell["clip.words_per_s"]) == pytest.approx(20 * scale / rows[0][column], abs=0.001)
    avgrid_cli(*command, "--control-for", "words_per_s")
    line = read_csv(tmp_path / "report/pairs.csv")[0]
    assert float(line["gap"]) > 5 and abs(float(line["controlled_gap"])) < 1


def test_analyze_has_no_pace_without_a_duration(tmp_path):
    table = pa.table({"speaker": ["a"], "reference": ["x y"], "hypothesis": ["x"]})
    with pytest.raises(InputError, match="has no column 'words_per_s'"):
        avgrid.analyze(table, tmp_path, unit="speaker", compare="words_per_s")


@pytest.mark.parametrize("runs", [20, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("within", [False, True])
def test_groups_that_are_alike_are_seldom_said_to_differ(within, runs):
    """Few people, who differ much and have very unequal numbers of clips."""
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(runs):
        speaker = np.repeat(np.arange(30), np.ceil(rng.lognormal(1.5, 1, 30)).astype(int))
        group = rng.integers(0, 3, len(speaker)) if within else np.repeat([0, 1, 2], [5, 8, 17])[speaker]
        columns = {"speaker": speaker, "group": group}
        for name in measured.NAMES:
            columns[name] = rng.lognormal(2, 0.6, 30)[speaker] * rng.lognormal(0, 0.3, len(speaker))
        labels = Labels({"clip": searches.table("clip", columns)}, {})
        scores = searches.row({"clip": np.arange(len(speaker))}, searches.SCORE, speaker * 0.0, 1)
        frames = [
            Frame(scores, each, labels) for each in layouts(scores, labels, Analysis(compare=["group"]))
        ]
        found = of_frames(frames, labels, 5, 0.05)
        assert sum(each.tests for each in found) == 18
        alarms += any(len(each.pairs) for each in found)
    print(f"\ngroups are said to differ in {100 * alarms / runs:.1f}%")
    assert alarms / runs <= (0.075 if runs > 100 else 0.2)


def test_samples_are_measured_only_if_they_have_sound(tmp_path):
    study = toy_study(tmp_path, faces=None, clips=None, samples="s.csv", analysis={"search": "snr_db"})
    write_table(tmp_path / "s.csv", [{"audio": "c0.wav", "text": "one two"}])
    assert avgrid.plan(study).samples == 1
    write_table(tmp_path / "s.csv", [{"image": "f0.png", "text": "one two"}])
    with pytest.raises(InputError, match="only of recordings"):
        avgrid.plan(study)
