"""`avgrid preview`, held against what models get in a run."""

import html
import json
import re

import numpy as np
import pytest
import soundfile
from PIL import Image

import avgrid
import fake_models
from support.browser import offline_page
from support.samples import classify, sample_study, write_swatch
from support.studies import avgrid_cli, toy_study

AXES = {
    "noise": {"clean": None, "loud": [{"type": "noise", "colour": "pink", "snr_db": [10, 0]}]},
    "video": {
        "still": {"type": "still"},
        "dim": {"type": "still", "effects": [{"type": "exposure", "stops": -2}]},
    },
    "prompts": {"plain": None, "told": "They are <b>{face.colour}</b>, of accent {clip.accent}. Transcribe."},
}
SCRIPTED = {"m": {"type": "scripted", "replies": ["one"]}}


def cards(page):
    """Each one's prompt, sound and image."""
    for card in re.findall(r"<article>(.*?)</article>", page.read_text(), re.DOTALL):
        (sound,), (image,) = (re.findall(rf'<{tag} src="(.*?)"', card) for tag in ("audio", "img"))
        yield (
            html.unescape(re.search(r'<pre class="prompt">\n(.*?)</pre>', card, re.DOTALL)[1]),
            soundfile.read(page.parent / sound, dtype="float32")[0].tobytes(),
            np.asarray(Image.open(page.parent / image)).tobytes(),
        )


def test_each_card_is_a_request_of_the_run_and_each_condition_has_some(tmp_path, without_ray):
    study = toy_study(tmp_path, models=SCRIPTED, **AXES)
    fake_models.SEEN.clear()
    found = avgrid.preview(study, tmp_path / "preview", cells=2)
    assert not fake_models.SEEN
    shown = set(cards(tmp_path / "preview" / "preview.html"))
    assert (found.conditions, found.cells, len(shown)) == (12, 24, 24)
    avgrid.run(study, tmp_path / "run")
    assert shown <= {(each.text, each.audio.tobytes(), each.image.tobytes()) for each in fake_models.SEEN}
    told = " ".join(prompt for prompt, _, _ in shown)
    assert "<b>red</b>" in told
    assert "<b>blue</b>" in told


def test_a_service_is_shown_with_the_frames_that_it_is_sent_and_is_not_called(tmp_path, server_without_ray):
    service = {"type": "openai", "model": "m", "base_url": "http://127.0.0.1:9/v1", "system": "Be brief."}
    models = {
        "seer": service | {"inputs": ["audio", "frames"], "max_frames": 3},
        "one": {"type": "fake", "inputs": ["audio"]},
        "two": {"type": "fake", "inputs": ["audio"], "bias": 1},
        "reader": {"type": "cascade", "first": "one", "second": service | {"inputs": ["image"]}},
    }
    result = avgrid_cli("preview", toy_study(tmp_path, models=models), "--out", tmp_path / "p", "--cells", 1)
    assert result.code == 0, result.err
    page = (tmp_path / "p" / "preview.html").read_text()
    by_model = dict(re.findall(r"<h3>(.*?)</h3>(.*?)</article>", page, re.DOTALL))
    assert by_model.keys() == {"seer", "one, two", "reader"}
    assert (by_model["seer"].count("<img"), "Be brief." in by_model["seer"]) == (3, True)
    assert "<img" not in by_model["one, two"]
    assert ("{transcript}" in by_model["reader"], "<audio" in by_model["reader"]) == (True, False)


def test_the_schema_that_a_service_is_sent_is_shown(tmp_path, server):
    own = {"type": "string", "description": "Verbatim"}
    task = classify(accent={"type": "choice", "labels": ["a", "b"]})
    models = {"plain": server.openai(), "own": server.openai(json_schema=own)}

    def schemas(task):
        avgrid.preview(toy_study(tmp_path, models=models, task=task), tmp_path / "p", cells=1)
        page = html.unescape((tmp_path / "p" / "preview.html").read_text())
        found = re.findall(r'<h3>([^<]*)</h3>(?:(?!<h3>).)*"schema">(.*?)</pre>', page, re.DOTALL)
        return {names: json.loads(schema) for names, schema in found}

    assert schemas(task) == {"own": own}
    assert schemas(task | {"constrained": True})["plain, own"]["properties"]["accent"]["enum"] == ["a", "b"]
    assert not server.requests


def test_measured_attributes_leave_the_other_groups_their_turns_and_no_clip_comes_twice(tmp_path):
    analysis = {"compare": ["colour", ["accent", "duration_s"]], "bins": {"snr_db": [10]}}
    models = SCRIPTED | {"ear": {"type": "fake", "inputs": ["audio"]}}
    study = toy_study(tmp_path, models=models, analysis=analysis)
    avgrid.preview(study, tmp_path / "p")
    page = (tmp_path / "p" / "preview.html").read_text()
    assert re.findall(r"<h3>(.*?)</h3>", page) == ["m"] * 3 + ["ear"] * 2
    assert set(re.findall(r"colour: (\w+)", page)[:2]) == {"red", "blue"}


def test_each_image_of_a_pair_has_its_own_size(tmp_path):
    write_swatch(tmp_path / "a.png", 1, (9, 5))
    write_swatch(tmp_path / "b.png", 2, (4, 7))
    task = classify(same={"type": "choice", "labels": ["yes", "no"]})
    rows = [{"image": "a.png", "image2": "b.png", "same": "no"}]
    avgrid.preview(sample_study(tmp_path, rows, task=task, models=SCRIPTED), tmp_path / "p")
    assert "2 images of 9 × 5 and 4 × 7 pixels" in (tmp_path / "p" / "preview.html").read_text()


def test_of_many_conditions_each_level_is_shown(tmp_path):
    noise = {"gain": [{"type": "gain", "db": list(range(-31, 0))}]}
    study = toy_study(tmp_path, noise=noise, video=AXES["video"])
    found = avgrid.preview(study, tmp_path / "p", cells=1)
    assert found.conditions == 32
    assert "62 conditions" in found.notes[0]


def test_a_new_preview_replaces_the_old_and_keeps_the_users_files(tmp_path):
    out = tmp_path / "p"
    avgrid.preview(toy_study(tmp_path, noise=AXES["noise"]), out)
    (out / "media" / "mine.wav").write_text("mine")
    avgrid.preview(toy_study(tmp_path), out, cells=1)
    assert sorted(path.suffix for path in (out / "media").iterdir()) == [".png", ".wav", ".wav"]
    (out / "preview.html").write_text("mine")
    assert avgrid_cli("preview", tmp_path / "study.yaml", "--out", out).code == 2
    assert (out / "preview.html").read_text() == (out / "media" / "mine.wav").read_text() == "mine"


@pytest.mark.slow
def test_everything_plays_offline_on_a_phone(tmp_path):
    models = SCRIPTED | {"viewer": {"type": "fake", "inputs": ["video"]}}
    found = avgrid.preview(toy_study(tmp_path, models=models, **AXES), tmp_path / "p", cells=1)
    with offline_page() as page:
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto(f"file://{found.path}")
        lengths = page.evaluate(
            """() => Promise.all([...document.querySelectorAll("audio, video")].map(each =>
              new Promise(done => {
                each.onloadedmetadata = each.onerror = () => done(each.duration);
                each.preload = "metadata";
                each.load();
            })))"""
        )
        assert len(lengths) == 18
        assert lengths == pytest.approx([0.3] * 18, abs=0.1)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.locator("pre b").count() == 0
        assert "<b>" in "".join(page.locator("pre").all_inner_texts())
