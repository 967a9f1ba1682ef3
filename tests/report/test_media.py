"""`avgrid report --media`: the page holds what the model was given, and says what it lacks."""

import base64
import io
import json
import re

import numpy as np
import pytest
import soundfile
from PIL import Image

import avgrid
from support import weights
from support.browser import offline_page
from support.panels import all_sides, check_commands
from support.real import YUNET, common_voice_clips, london_faces
from support.spoken import serve, spoken_study, write_clips
from support.studies import avgrid_cli, cells, toy_study, write_sound, write_study, write_table
from support.transcripts import analyzed, speakers

pytestmark = pytest.mark.end_to_end
NOISE = {"clean": None, "hiss": {"file": "noise.wav", "snr_db": 5}}


@pytest.fixture
def run(tmp_path, without_ray, monkeypatch):
    monkeypatch.setenv("AVGRID_NO_FIGURES", "1")
    avgrid.run(toy_study(tmp_path, 4, 3, noise=NOISE), tmp_path / "run", quiet=True)
    return tmp_path / "run"


def held(run):
    page = (run / "report/report.html").read_text()
    return json.loads(re.search(r'<script id="examples"[^>]*>(.*?)</script>', page, re.DOTALL)[1])


def decoded(media, key, kind):
    ((place,),) = (places for own, _, places in media["parts"][key[:12]] if own == kind)
    file = io.BytesIO(base64.b64decode(media["contents"][place].partition(",")[2]))
    return soundfile.read(file, dtype="float32")[0] if kind == "audio" else np.asarray(Image.open(file))


def test_the_page_holds_each_stimulus_without_loss_and_plays_it(run, tmp_path):
    assert held(run)["media"] is None and "data:audio" not in (run / "report/report.html").read_text()
    result = avgrid_cli("report", run, "--media")
    assert result.code == 0 and "pictures of 24 of its 24 examples" in " ".join(result.out.split())
    media = held(run)["media"]
    assert sum(text.startswith("data:") for text in media["contents"]) == 3 * 2 + 4  # each is held once
    for cell in avgrid.show(run, count=99, export=tmp_path / "files"):
        path = tmp_path / "files" / cell["key"]
        assert np.array_equal(decoded(media, cell["key"], "audio"), soundfile.read(f"{path}.wav")[0])
        assert np.array_equal(decoded(media, cell["key"], "images"), np.asarray(Image.open(f"{path}.png")))
    with offline_page() as page:
        page.goto((run / "report/report.html").as_uri())
        page.locator("table [data-show]").first.click()
        first = page.locator("#answers .cell").first
        assert first.locator("img").evaluate("(e) => e.decode().then(() => e.naturalHeight)") == 256
        played = "(e) => { e.loop = true; return e.play().then(() => e.duration) }"
        assert first.locator("audio").evaluate(played) == pytest.approx(0.3, abs=0.01)
        page.keyboard.press("Escape")
        page.wait_for_function("document.querySelector('#answers audio').paused")
    avgrid.make_report(run, quiet=True)
    assert held(run)["media"] is None


@pytest.mark.slow
def test_a_judged_response_comes_with_the_sound_that_the_service_got(tmp_path, server_without_ray):
    sent = {}

    def respond(call):
        sent[said := serve()(call)] = call.audio
        return said

    server_without_ray.respond = respond
    write_clips(tmp_path, accents=2, prompts=1)
    study = spoken_study(tmp_path, server_without_ray)
    avgrid.run(study, run := tmp_path / "run", quiet=True)
    calls = len(server_without_ray.calls)
    avgrid.make_report(run, media=True, quiet=True)
    media, judged = held(run)["media"], [cell for cell in cells(run) if cell["stage"] == "j.pairwise"]
    assert len(judged) == 10 and len(server_without_ray.calls) == calls
    for cell in judged:
        assert np.array_equal(decoded(media, cell["key"], "audio"), sent[cell["answer"]])


@pytest.mark.slow
def test_it_keeps_to_its_size_and_says_what_is_left_out(run):
    without = (run / "report/report.html").stat().st_size
    avgrid.make_report(run, media=True, media_mb=0.25, quiet=True)
    media = held(run)["media"]
    assert 0 < (count := len(media["parts"])) < 24
    assert (run / "report/report.html").stat().st_size - without <= 250_000
    assert (
        f"{count} of its 24" in media["note"]
        and f"For {24 - count}, the page had no more room" in media["note"]
    )
    report = avgrid.make_report(run, media=True, media_mb=0.001, quiet=True)
    assert "--media added no sound or pictures, because the page had no more room." in report.warnings


def test_a_changed_file_is_never_passed_off_and_a_missing_one_leaves_the_report(run, tmp_path):
    clip = next(path for path in sorted(tmp_path.rglob("*.wav")) if path.name != "noise.wav")
    write_sound(clip, 99)
    report = avgrid.make_report(run, media=True, quiet=True)
    media = held(run)["media"]
    assert any(text.startswith("8 of 24 examples have no sound or pictures") for text in report.warnings)
    assert set(media["left_out"]) == {cell["key"][:12] for cell in cells(run) if cell["clip_id"] == clip.stem}
    assert not media["left_out"].keys() & media["parts"].keys()
    clip.unlink()
    before = {path: path.read_bytes() for path in (run / "report").glob("report.*")}
    result = avgrid_cli("report", run, "--media")
    assert result.code == 2 and clip.name in result.err and "leave out --media" in result.err
    assert all(path.read_bytes() == data for path, data in before.items())


def test_bad_requests_are_refused(tmp_path):
    analyzed(tmp_path, speakers({"a": 0.1}, size=2))
    for options, message in [
        (["--media"], "no sound or pictures"),
        (["--media-mb", 5], "is for --media"),
        (["--media", "--media-mb", "nan"], "above 0"),
    ]:
        result = avgrid_cli("report", tmp_path / "out", *options)
        assert result.code == 2 and message in result.err


@pytest.mark.slow
def test_real_faces_in_every_form_play_and_lip_sync_is_limited(tmp_path, data, without_ray, monkeypatch):
    import torch

    torch.save({"state_dict": weights.state("keys_wav2lip")}, tmp_path / "wav2lip.pth")
    clips = [clip | {"start_s": 1.5, "end_s": 2.1} for clip in common_voice_clips(data)[:1]]
    write_table(tmp_path / "clips.csv", clips)
    write_table(tmp_path / "faces.csv", london_faces(data)[:2])
    forms = ("video", "frames", "mouth")
    study = write_study(
        tmp_path,
        faces="faces.csv",
        clips="clips.csv",
        detector={"yunet": str(data(YUNET))},
        noise={"babble": {"file": str(data("babble-restaurant/coffee-shop.ogg")), "snr_db": 5}},
        video={"lipsync": {"type": "wav2lip", "checkpoint": "wav2lip.pth"}, "still": {"type": "still"}},
        models={form: {"type": "fake", "inputs": ["audio", form], "bias": n} for n, form in enumerate(forms)},
    )
    avgrid.run(study, run := tmp_path / "run", quiet=True)
    monkeypatch.setattr("avgrid.api.evidence._MOST_LIP_SYNCED", 1)
    avgrid.make_report(run, media=True, quiet=True)
    media = held(run)["media"]
    assert len(media["parts"]) == 7 and "For 5, only" in media["note"]
    videos = [text for text in media["contents"] if text.startswith("data:video")]
    with offline_page() as page:
        page.goto((run / "report/report.html").as_uri())
        play = """async (src) => {
            const video = Object.assign(document.createElement("video"), { src, muted: true });
            await video.play();
            return video.videoHeight;
        }"""
        assert {page.evaluate(play, video) for video in videos} == {96, 256}
        page.locator("#table-contrasts [data-show]").first.click()
        assert page.locator("#answers video").first.get_attribute("poster").startswith("data:image/webp")


@pytest.mark.slow
def test_cascades_wordings_and_remedies_have_their_media_and_their_baselines(tmp_path, without_ray):
    models = {
        "ear": {"type": "fake", "inputs": ["audio"]},
        "eye": {"type": "fake", "inputs": ["text", "audio", "image"], "bias": 2},
        "both": {"type": "cascade", "first": "ear", "second": "eye"},
    }
    analysis = {"compare": ["colour"], "remedies": {"tidy": {"type": "filler_filter", "model": "eye"}}}
    video = {"still": {"type": "still"}, "off": {"type": "none"}}
    prompts = {"usual": None, "told": "Write <all> of it."}
    study = toy_study(tmp_path, 4, 2, models=models, analysis=analysis, video=video, prompts=prompts)
    avgrid.run(study, run := tmp_path / "run", quiet=True)
    report = avgrid.make_report(run, media=True, quiet=True)
    data = held(run)
    assert {cell["key"] for cell in data["cells"].values()} == data["media"]["parts"].keys()
    with offline_page() as page:
        page.goto((run / "report/report.html").as_uri())
        marks = page.locator("#table-contrasts [data-show]").evaluate_all(
            "(all) => all.map((e) => e.dataset.show)"
        )
        check_commands(all_sides(page)[::40], run / "report")
    lines = [line for line in report.contrasts if line["compare"] is None]
    assert {line["changed"] for line in lines} == {"model", "video", "prompt", "cascade"}
    assert len(marks) == len(lines)
    for line, mark in zip(lines, marks, strict=True):
        own, base = (data["rows"][data["numbers"][anchor][0]][1] for anchor in mark.split())
        changed = "model" if line["changed"] == "cascade" else line["changed"]
        assert own != base and f"--where {changed}={line['baseline']} " in f"{base} "


def test_a_report_that_drops_the_media_says_so(run):
    avgrid.make_report(run, media=True, quiet=True)
    assert not avgrid_cli("show", run, "--metric", "wer").err and held(run)["media"]
    (run / "report/cell_scores.npz").unlink()
    result = avgrid_cli("show", run, "--metric", "wer")
    assert result.code == 0 and "without the sound and pictures" in result.err and not held(run)["media"]
    assert not avgrid_cli("report", run).err
    avgrid.make_report(run, media=True, quiet=True)
    assert "without the sound and pictures" in avgrid_cli("report", run).err


def test_a_moved_study_is_named_and_has_its_media_once_it_is_run_again(tmp_path, without_ray):
    avgrid.run(toy_study(tmp_path / "old", 2, 1, noise=NOISE), tmp_path / "old/run", quiet=True)
    run = (tmp_path / "old").rename(tmp_path / "new") / "run"
    result = avgrid_cli("report", run, "--media")
    assert result.code == 2 and "old/clips.csv" in result.err and "If they have moved" in result.err
    assert "is a directory" not in result.err
    avgrid.run(tmp_path / "new/study.yaml", run, quiet=True)
    avgrid.make_report(run := run.rename(tmp_path / "elsewhere"), media=True, quiet=True)
    assert len(held(run)["media"]["parts"]) == 4

    record = run / "run.json"
    record.write_text(record.read_text().replace('"fake"', '"not_installed"'))
    result = avgrid_cli("report", run, "--media")
    assert result.code == 2 and "unknown type 'not_installed'" in result.err
