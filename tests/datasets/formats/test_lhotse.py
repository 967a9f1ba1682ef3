"""Lhotse writes the manifests, and its `load_audio` says what must be heard."""

import lhotse
import numpy as np
import pytest
from lhotse import AudioSource, CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

from avgrid.errors import InputError
from support.corpora import imported, record, write_files


def samples(loaded):
    return np.rint(loaded.mean(axis=0) * 32768).astype(np.int16)


@pytest.fixture
def corpus(tmp_path):
    """A talk, a call, and a meeting whose microphones are in two files. No time is a whole sample."""
    for seed, (name, channels) in enumerate({"talk": 1, "call": 2, "far": 1, "near": 2}.items()):
        record(tmp_path / "audio" / f"{name}.flac", seed, seconds=4, channels=channels)
    sources = [
        AudioSource("file", channels, str(tmp_path / "audio" / f"{name}.flac"))
        for name, channels in (("far", [0]), ("near", [1, 2]))
    ]
    recordings = [Recording.from_file(tmp_path / "audio" / f"{name}.flac") for name in ("talk", "call")]
    recordings.append(Recording("meeting", sources, 16_000, 64_000, 4.0))
    random, places = (
        np.random.default_rng(0),
        [("talk", 0), ("call", 0), ("call", 1), ("meeting", 0), ("meeting", 2)],
    )
    supervisions = [
        SupervisionSegment(
            f"{n:03d}",
            name,
            start=random.uniform(0.6, 1.5),
            duration=random.uniform(0.6, 2),
            channel=channel,
            text="NA",
            speaker=f"0{channel}",
            gender="fm"[n % 2],
            language="Norwegian",
            custom={"age": 20 + n, "origin": {"country": "NO"}},
        )
        for n, (name, channel) in enumerate(places * 3)
    ]
    return RecordingSet.from_recordings(recordings), SupervisionSet.from_segments(supervisions)


@pytest.mark.parametrize("suffix", [".jsonl.gz", ".json"])
def test_recordings_and_supervisions(tmp_path, corpus, suffix):
    recordings, supervisions = corpus
    for split in ("dev", "test"):
        recordings.to_file(tmp_path / f"ami_recordings_{split}{suffix}")
        supervisions.subset(first=2 if split == "dev" else 15).to_file(
            tmp_path / f"ami_supervisions_{split}{suffix}"
        )
    with pytest.raises(InputError, match="several splits: ami_dev, ami_test"):
        imported("lhotse", tmp_path, tmp_path)
    found = imported("lhotse", tmp_path, tmp_path, split="test")
    found.hears(
        *(
            samples(recordings[s.recording_id].load_audio(s.channel, s.start, s.duration))
            for s in supervisions
        )
    )
    assert found.column("clip_id", "text", "speaker", "gender", "language", "age", "origin_country") == [
        (s.id, "NA", s.speaker, s.gender, "Norwegian", str(s.age), "NO") for s in supervisions
    ]
    for kind in ("recordings", "supervisions"):
        assert len(imported("lhotse", tmp_path / f"ami_{kind}_dev{suffix}", tmp_path).rows) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda cuts: cuts,
        lambda cuts: cuts.trim_to_supervisions(keep_overlapping=False),
        lambda cuts: cuts.trim_to_supervisions(keep_all_channels=True, min_duration=2.5),
        lambda cuts: cuts.cut_into_windows(1.0),
        lambda cuts: CutSet.from_cuts(cut.truncate(offset=0.5) for cut in cuts),
    ],
    ids=["whole", "trimmed", "with context", "windows", "offset"],
)
def test_however_it_is_cut_each_supervision_is_heard_once(tmp_path, corpus, change):
    recordings, supervisions = corpus
    change(CutSet.from_manifests(recordings, supervisions)).to_file(tmp_path / "cuts.jsonl.gz")
    found = imported("lhotse", tmp_path, tmp_path)
    assert sorted(found.heard) == [s.id for s in supervisions]
    for s in supervisions:
        theirs = samples(recordings[s.recording_id].load_audio(s.channel, s.start, s.duration))
        np.testing.assert_array_equal(found.heard[s.id], theirs)


def test_a_supervision_of_all_channels(tmp_path, corpus):
    whole = SupervisionSegment("s", "call", 0, 4.0, channel=[0, 1], text="Both")
    (cut,) = CutSet.from_manifests(
        corpus[0].filter(lambda r: r.id == "call"), SupervisionSet.from_segments([whole])
    )
    cut.custom = {"room": "hall", "target": cut.recording}
    CutSet.from_cuts([cut]).to_file(tmp_path / "a.jsonl")
    found = imported("lhotse", tmp_path / "a.jsonl", tmp_path)
    found.hears(samples(cut.load_audio()))
    assert list(found.rows["s"].values())[2:] == ["Both", "", "0", "4", "hall"]
    CutSet.from_cuts(cut.to_mono()).to_file(tmp_path / "a.jsonl")
    imported("lhotse", tmp_path / "a.jsonl", tmp_path).hears(
        *(samples(one.load_audio()) for one in cut.to_mono())
    )


def test_resampling_that_keeps_all_that_a_model_hears(tmp_path, corpus):
    cuts = CutSet.from_manifests(*corpus).trim_to_supervisions(keep_overlapping=False).to_eager()
    cuts.resample(48_000).to_file(tmp_path / "cuts.jsonl")
    found = imported("lhotse", tmp_path, tmp_path)
    for cut in cuts:
        assert abs(len(found.heard[cut.supervisions[0].id]) - cut.num_samples) <= 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda cut: cut.perturb_speed(1.1), "transform Speed"),
        (lambda cut: cut.perturb_volume(2), "transform Volume"),
        (lambda cut: cut.resample(8000), "lowers 16000 Hz to 8000 Hz"),
        (lambda cut: cut.mix(cut, snr=10), "MixedCut"),
        (lambda cut: cut.pad(9), "MixedCut"),
        (lambda cut: cut.drop_supervisions(), "cuts without a supervision"),
    ],
)
def test_what_no_file_holds_is_refused(tmp_path, corpus, change, cause):
    CutSet.from_cuts([change(CutSet.from_manifests(*corpus)[0])]).to_file(tmp_path / "cuts.jsonl")
    with pytest.raises(InputError, match=cause):
        imported("lhotse", tmp_path, tmp_path)


def test_a_cut_and_its_supervision_on_different_channels_are_refused(tmp_path, corpus):
    said = SupervisionSegment("s", "call", 0, 1, text="Whose?")
    cut = lhotse.MonoCut("c", 1, 1, channel=1, supervisions=[said], recording=corpus[0]["call"])
    CutSet.from_cuts([cut]).to_file(tmp_path / "cuts.jsonl")
    with pytest.raises(InputError, match=r"channels \[1\], and its supervision on \[0\]"):
        imported("lhotse", tmp_path, tmp_path)


def test_faults_are_named(tmp_path, corpus):
    recordings, supervisions = corpus
    supervisions.to_file(tmp_path / "supervisions.jsonl")
    with pytest.raises(InputError, match="Put the recordings beside it"):
        imported("lhotse", tmp_path, tmp_path)
    recordings.subset(first=2).to_file(path := tmp_path / "recordings.jsonl.gz")
    with pytest.raises(InputError, match=r"row 4: .* no recording 'meeting'"):
        imported("lhotse", tmp_path, tmp_path)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match="or damaged"):
        imported("lhotse", tmp_path, tmp_path)
    recordings.to_file(path)
    write_files(tmp_path, **{"supervisions.jsonl": '{"id": "a", "recording_id": "talk", "start": 0}'})
    with pytest.raises(InputError, match=r"row 1: .* lacks the field 'duration'"):
        imported("lhotse", tmp_path, tmp_path)
    SupervisionSet.from_segments([SupervisionSegment("a", "meeting", 0, 1, [0, 1], "A")]).to_file(
        tmp_path / "supervisions.jsonl"
    )
    with pytest.raises(InputError, match=r"no one file .* channels \[0, 1\]"):
        imported("lhotse", tmp_path, tmp_path)


def test_lhotses_export_to_kaldi_is_heard_alike(tmp_path, corpus):
    recordings = corpus[0].filter(lambda r: r.id != "meeting").to_eager()
    supervisions = corpus[1].filter(lambda s: s.recording_id != "meeting").to_eager()
    lhotse.kaldi.export_to_kaldi(recordings, supervisions, tmp_path / "data")
    found = imported("kaldi", tmp_path / "data", tmp_path)
    assert len(found.heard) == len(supervisions)
    for ours, s in zip(found.heard.values(), supervisions, strict=True):
        theirs = samples(recordings[s.recording_id].load_audio(s.channel, s.start, s.duration))
        assert abs(len(ours) - len(theirs)) <= 1  # it rounds a duration, where Kaldi has an end
        np.testing.assert_array_equal(ours[: len(theirs)], theirs[: len(ours)])
