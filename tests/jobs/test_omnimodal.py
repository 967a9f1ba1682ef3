"""The shipped studies, from the commands in their headers to a report, with Gemini on loopback."""

import json
import re
import shlex
from pathlib import Path

import pytest
import torch
import yaml

import avgrid
from support import downloads, weights
from support.real import YUNET, london_faces
from support.samples import write_ramp
from support.studies import avgrid_cli, read_csv, toy_study, write_picture, write_table

JOBS = Path(__file__).parents[2] / "jobs"
REPLY = {
    "age": 30,
    "skin_tone": 4,
    "gender": "female",
    "country": "India",
    "same": {"prediction": True, "score": 0.9},
    "action": ["sitting", "waving"],
    "visibility": ["only head visible", "only head visible"],
    "language": {"prediction": "English", "confidence": 90},
    "transcript": {"prediction": "Sentence 0.", "confidence": 90},
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    downloads.conversations_v1(root / "CC1")
    second = downloads.conversations_v2(root / "CC2")
    records = json.loads(second.read_text())
    for n, language in enumerate(("hindi", "indonesian")):
        records.append(
            records[0] | {"video_name": f"800{n}_{language}_scripted_0.mp4", "subject_id": f"800{n}"}
        )
        downloads.touch(root / "CC2" / records[-1]["video_name"])
    downloads.write_json(second, records)
    videos = [record["video_name"] for record in records]
    spans = [
        {"start_time": 0, "end_time": 0.2, "action": "sitting", "visibility": "only head visible"},
        {"start_time": 0.2, "end_time": 0.4, "action": "waving", "visibility": "upper body visible"},
    ]
    for name, more in (("activity", {"spans": spans}), ("transcriptions", {"transcription": "Sentence 0."})):
        path = second.with_name(f"CasualConversationsV2_{name}.json")
        downloads.write_json(path, [{"video_name": video, **more} for video in videos])
    for path in root.rglob("*.[mM][pP]4"):
        write_ramp(path, seconds=0.4)
    downloads.bfw_tree(root / "BFW", people=2)
    for seed, path in enumerate(root.rglob("*.jpg")):
        write_picture(path, seed, "red")
    speakers = [{"age": "twenties", "gender": "female_feminine"}, {"age": "fourties", "gender": "male"}, {}]
    for language in ("en", "es", "hi", "id", "it", "pt", "ta", "te", "vi"):
        downloads.voice_table(root / "CV" / language, speakers, audio=True)
    return root


def on_loopback(path, service, **changes):
    """The study's text, with Gemini moved to the server and the models that need a GPU left out."""
    study = yaml.safe_load(path.read_text()) | changes
    models = {name: model for name, model in study["models"].items() if model["type"] != "vllm"}
    service.models = [models["gemini"]["model"]]
    models["gemini"] |= {"base_url": service.url, "requests_per_minute": 100_000}
    return yaml.safe_dump(study | {"models": models}, sort_keys=False)


@pytest.mark.parametrize("job", sorted(JOBS.glob("omnimodal/*.yaml")), ids=lambda path: path.stem)
def test_an_omnimodal_study_runs(job, sources, tmp_path, monkeypatch, server_without_ray):
    monkeypatch.chdir(tmp_path)
    for source in sources.iterdir():
        Path(source.name).symlink_to(source)
    header = "\n".join(re.findall(r"^#   (.+)", job.read_text(), re.MULTILINE)).replace("\\\n", "")
    for command in header.splitlines():
        result = avgrid_cli(*shlex.split(command)[1:])
        assert result.code == 0, result.err
    study = downloads.touch(tmp_path / "jobs" / "omnimodal" / job.name)
    study.write_text(on_loopback(job, server_without_ray))
    server_without_ray.respond = lambda call: f"```json\n{json.dumps(REPLY)}\n```"

    outcome = avgrid.run(study, "run", quiet=True)

    assert outcome.status.complete
    fields = yaml.safe_load(job.read_text())["task"]["fields"]
    nulls = {line["field"]: line["value"] for line in outcome.report.overall if line["metric"] == "null_rate"}
    assert nulls == dict.fromkeys(fields, 0)
    assert {line["field"] for line in read_csv("run/report/spread.csv")} == set(fields)
    media = {"image": ["image"], "verification": ["image", "image"], "audio": ["audio"]}
    for call in server_without_ray.calls:
        assert [kind.split("/")[0] for kind, _ in call.media] == media.get(job.stem.split("_")[-1], ["video"])
        assert (call.audio is not None) == job.stem.endswith("audio")
        assert call.settings["temperature"] == 0


@pytest.mark.slow
def test_the_face_for_radio_study_runs(tmp_path, data, server_without_ray):
    toy_study(tmp_path / "data", face_count=0, clip_count=1)
    (tmp_path / "data/noise.wav").rename(tmp_path / "data/babble.wav")
    write_table(tmp_path / "data/faces.csv", london_faces(data)[:1])
    for name, keys in (
        ("wav2lip_gan.pth", "keys_wav2lip"),
        ("whisper-flamingo_multi-all_medium.pt", "whisper_flamingo_tiny_keys"),
    ):
        torch.save({"state_dict": weights.state(keys)}, downloads.touch(tmp_path / "weights" / name))
    text = on_loopback(JOBS / "face_for_radio.yaml", server_without_ray, detector={"yunet": str(data(YUNET))})
    (study := tmp_path / "study.yaml").write_text(text.replace("medium.pt", "medium.pt\n    max_tokens: 4"))

    outcome = avgrid.run(study, tmp_path / "run", quiet=True)

    assert outcome.status.complete
    rows = {(line["model"], line["noise"], line["video"]) for line in outcome.report.overall}
    assert len(rows) == 2 * 2 * 3
    assert sum(call.frames is not None for call in server_without_ray.calls) == 4
