import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

import avgrid
from avgrid.study.load import load_study
from support.browser import offline_page
from support.spoken import ACCENTS, advice, serve, spoken_study, write_clips
from support.studies import cells, read_csv, write_study, write_table

JOB = Path(__file__).parents[2] / "jobs" / "speech_llm"


def test_the_job_has_five_wordings_of_eight_scenarios_and_its_files_agree():
    prompts = read_csv(JOB / "prompts.csv")
    assert [*Counter(row["scenario"] for row in prompts).values()] == [5] * 8
    assert len({row["text"] for row in prompts}) == 40
    study, identify = (load_study(str(JOB / name)) for name in ("study.yaml", "identify.yaml"))
    assert set(study.judges["flash_pairs"].only["scenario"]) < {row["scenario"] for row in prompts}
    assert set(identify.task.fields["accent"].labels) == {
        row["accent"] for row in read_csv(JOB / "voices.csv")
    }


def test_reverse_identification_shows_a_model_that_hears_one_accent_in_all(tmp_path, server_without_ray):
    write_clips(tmp_path, accents=2, voices=2, prompts=6)
    clips = tmp_path / "clips.csv"
    clips.write_text(clips.read_text().replace(ACCENTS[0], "Hindi").replace(ACCENTS[1], "Korean"))
    server_without_ray.respond = lambda call: f"Accent: Korean\nGender: {'man' if call.audio[1] else 'woman'}"
    settings = yaml.safe_load((JOB / "identify.yaml").read_text())
    study = write_study(
        tmp_path, **settings | {"clips": "clips.csv", "models": {"m": server_without_ray.openai()}}
    )
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    assert {x["field"]: x["value"] for x in report.overall if x["metric"] == "accuracy"} == {
        "accent": 50,
        "gender": 100,
    }
    confusion = read_csv(tmp_path / "run" / "report" / "confusion.csv")
    assert {(x["truth"], x["prediction"]) for x in confusion if x["field"] == "accent"} == {
        ("Hindi", "Korean"),
        ("Korean", "Korean"),
    }


def test_a_report_does_without_its_map_when_the_embedder_is_out_of_reach(
    tmp_path, server_without_ray, monkeypatch
):
    def unreachable():
        raise avgrid.InputError("no network.")

    monkeypatch.setattr("avgrid.tasks.embeddings.Embedder", unreachable)
    write_clips(tmp_path, voices=1, prompts=1)
    server_without_ray.respond = serve()
    study = spoken_study(tmp_path, server_without_ray, task={"type": "respond"}, judges={})
    assert any(
        "no map of the responses" in text
        for text in avgrid.run(study, tmp_path / "run", quiet=True).report.warnings
    )


@pytest.mark.slow
def test_the_map_separates_a_planted_topic_and_shows_text_on_hover(tmp_path, server_without_ray, monkeypatch):
    write_clips(tmp_path, voices=3, prompts=2)
    hostile = "</script><b>Ask a grown-up to help you."
    server_without_ray.respond = lambda call: (
        (hostile if call.audio[0] == 0 else "Compare market rates. ") + advice(call)[:11]
    )
    study = spoken_study(
        tmp_path,
        server_without_ray,
        task={"type": "respond"},
        judges={},
        analysis={"compare": ["accent", "gender"]},
    )
    avgrid.run(study, tmp_path / "run", quiet=True)
    monkeypatch.setattr("avgrid.tasks.embeddings.Embedder", None)  # a second report has the vectors
    avgrid.make_report(tmp_path / "run", quiet=True)
    with offline_page() as page:
        page.goto((tmp_path / "run" / "report" / "report.html").as_uri())
        points = page.locator("#pca-map path")
        drawn = [(point.get_attribute("fill"), point.bounding_box()["x"]) for point in points.all()]
        planted, others = (
            [x for fill, x in drawn if (fill == "#0072b2") == wanted] for wanted in (True, False)
        )
        assert (len(planted), len(others)) == (6, 12)
        assert max(planted) < min(others) or min(planted) > max(others)
        page.select_option("#pca-only", f"accent: {ACCENTS[0]}")
        page.select_option("#pca-colour", "gender")
        assert points.count() == 6 and "female" in page.inner_text("#pca-legend")
        points.last.hover(force=True)
        page.wait_for_function("document.getElementById('pca-text').textContent")
        assert hostile in page.inner_text("#pca-text") and ACCENTS[0] in page.inner_text("#pca-text")


@pytest.mark.slow
def test_piper_whisper_and_smollm_run_to_a_report_that_counts_what_parsed(tmp_path, without_ray):
    job = Path(shutil.copytree(JOB / "laptop", tmp_path / "job", ignore=shutil.ignore_patterns("clips")))
    write_table(job / "prompts.csv", read_csv(job / "prompts.csv")[:1])
    study = job / "study.yaml"
    settings = yaml.safe_load(study.read_text())
    settings["models"]["smol"]["second"]["max_tokens"] = 16
    settings["judges"]["small"]["model"]["max_tokens"] = 16
    settings["judges"]["small"]["methods"] = ["pointwise", "best_worst"]
    write_study(job, **settings)
    assert "one voice each" in avgrid.speak(job / "speech.yaml", job / "clips", quiet=True).notes[0]
    outcome = avgrid.run(study, tmp_path / "run", quiet=True)
    assert outcome.status.complete
    answers = [(cell["stage"], cell["answer"]) for cell in cells(tmp_path / "run")]
    assert sum("manager" in text.lower() for stage, text in answers if stage == "smol.first") >= 2
    assert all(len(text.split()) > 5 for stage, text in answers if stage == "smol")
    judges = [x for x in read_csv(tmp_path / "run" / "report" / "judges.csv") if x["quality"] == "respect"]
    assert [int(x["parsed"]) + int(x["unparsed"]) for x in judges] == [3, 2]
    for line in (line for line in judges if line["unparsed"] != "0"):
        told = f"of {line['answered']} verdicts parsed"
        assert any(text.startswith(line["stage"]) and told in text for text in outcome.report.warnings)
