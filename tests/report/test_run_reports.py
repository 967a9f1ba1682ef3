"""Reports of runs: repeats, served versions, remedies, and the commands that read them."""

import json

import pytest

import avgrid
from avgrid.runs.folder import RunFolder
from avgrid.runs.store import Store, Stored
from avgrid.study.design import prepare
from fake_models import WORDS
from support.studies import avgrid_cli, cells, read_csv, toy_study
from support.transcripts import lines, one

BOTH = {"still": {"type": "still"}, "off": {"type": "none"}}


def answered(study, answer):
    """A run whose store holds `answer(stage, cell)` for each cell: text, an Answer, or None for pending."""
    run = study.parent / "run"
    folder = RunFolder.create(str(run), prepare(str(study)))
    for stage in folder.record.stages:
        for block in list(folder.blocks(stage.name)):
            said = [(cell, answer(stage.name, cell)) for cell in block.table.to_pylist()]
            stored = [
                Stored.of(cell["key"], avgrid.Answer(found) if isinstance(found, str) else found)
                for cell, found in said
                if found is not None
            ]
            Store(str(run)).commit(block.table["partition"][0].as_py(), stored)
    return run


def number(name):
    return int(name[1:])


def less(count):
    return " ".join(WORDS.split()[count:])


@pytest.mark.usefixtures("drawn")
def test_a_run_gives_every_file_and_show_exports_its_stimuli(tmp_path, without_ray):
    noise = {"clean": None, "hiss": {"file": "noise.wav", "snr_db": 5}}
    study = toy_study(tmp_path, 12, 5, noise=noise, video=BOTH, models={"m": {"type": "fake", "bias": 4}})
    result = avgrid_cli("run", study, "--out", run := tmp_path / "run")
    assert result.code == 0
    assert (
        "audio-visual against audio-only" in result.out and "“red” is served worse than “blue”" in result.out
    )
    assert {path.stem for path in (run / "report/plots").iterdir()} == {
        "lead",
        "gaps",
        "groups",
        "noise",
        "audio_visual",
        "costs_noise_colour",
    }
    page = (run / "report/report.html").read_text()
    assert RunFolder.open(str(run)).record.hashes.popitem()[1] in page and str(tmp_path) not in page

    shown = avgrid_cli(
        "show", run, "-n", 2, "--where", "noise=hiss", "--export", tmp_path / "files", "--json"
    )
    worst = json.loads(shown.out)
    assert [cell["errors"] for cell in worst] == [6, 6] and {cell["face.colour"] for cell in worst} == {"red"}
    assert {path.name for path in (tmp_path / "files").iterdir()} == {
        cell["key"] + suffix for cell in worst for suffix in (".wav", ".png")
    }
    assert avgrid.show(run, where={"key": worst[1]["key"][:12]})[0]["key"] == worst[1]["key"]


def test_repeats_add_no_evidence(tmp_path):
    def answer(stage, cell):
        return less((number(cell["face_id"]) * 7 + number(cell["clip_id"])) % 5)

    once, often = (
        avgrid.make_report(answered(toy_study(tmp_path / str(n), 10, 3, repeats=n), answer), quiet=True)
        for n in (1, 4)
    )
    assert one(often.groups, group="red")["cells"] == 4 * one(once.groups, group="red")["cells"]
    for table in ("overall", "groups", "pairs"):
        for first, second in zip(getattr(once, table), getattr(often, table), strict=True):
            for name in {"value", "gap", "low", "high", "p_value", "p_within_clip"} & set(first):
                assert first[name] == pytest.approx(second[name])
            if first["paper_low"] is not None:
                assert first["paper_low"] == pytest.approx(second["paper_low"])
    assert read_csv(tmp_path / "4/run/report/repeats.csv")[0]["unstable"] == "0"


def test_a_models_own_noise_is_measured(tmp_path):
    def answer(stage, cell):  # one clip of two gives 0, 1 and 2 errors in 10 words
        return less(cell["repeat"] * (cell["clip_id"] == "c0"))

    avgrid.make_report(run := answered(toy_study(tmp_path, 4, 2, repeats=3), answer), quiet=True)
    (found,) = read_csv(run / "report/repeats.csv")
    assert (found["cells"], found["unstable"]) == ("8", "50")
    assert float(found["cell_sd"]) == pytest.approx(10 * 0.5**0.5)
    assert float(found["value_sd"]) == pytest.approx(10 * 0.5**0.5 / 8**0.5)


@pytest.mark.parametrize(
    ("served", "warned"),
    [
        (["flash", "models/flash"], []),
        (["lite", "lite"], ["asked for flash"]),
        (["flash", "lite"], ["mixed", "asked"]),
    ],
)
def test_served_versions_are_checked(tmp_path, served, warned):
    study = toy_study(tmp_path, models={"g": {"type": "gemini", "model": "flash", "requests_per_minute": 60}})
    run = answered(
        study,
        lambda _, cell: avgrid.Answer(
            WORDS, finish_reason="stop", model_version=served[number(cell["clip_id"])]
        ),
    )
    warnings = [text for text in avgrid.make_report(run, quiet=True).warnings if text.startswith("g: ")]
    assert len(warnings) == len(warned) and all(
        part in text for part, text in zip(warned, warnings, strict=True)
    )


def test_a_token_limit_that_leaves_no_text_is_warned_of(tmp_path):
    run = answered(toy_study(tmp_path), lambda *_: avgrid.Answer("", "truncated"))
    report = avgrid.make_report(run, quiet=True)
    assert one(report.overall)["value"] == 100 and one(report.overall)["truncated"] == 8
    assert any("left 8 answers with no text" in text for text in report.warnings)


def test_remedies_are_scored_as_further_models(tmp_path):
    said = {"c0": WORDS, "c1": f"Um, {WORDS}", "c2": f"uh one uh {less(5)}", "c3": f"uh uh uh {WORDS}"}
    second = {"c0": "wrong", "c1": "wrong", "c2": less(1), "c3": None}
    remedies = {
        "filtered": {"type": "filler_filter", "model": "a"},
        "hybrid": {"type": "fallback", "model": "a", "to": "b", "filler_rate": 10},
    }
    models = {"a": {"type": "fake"}, "b": {"type": "fake", "bias": 1}}
    study = toy_study(tmp_path, 0, 4, models=models, analysis={"remedies": remedies, "min_units": 2})
    run = answered(study, lambda stage, cell: (said if stage == "a" else second)[cell["clip_id"]])
    report = avgrid.make_report(run, quiet=True)
    found = {(cell["model"], cell["clip_id"]): cell["answer"] for cell in cells(run)}
    assert [found["filtered", f"c{n}"] for n in range(4)] == [WORDS, WORDS, f"one {less(5)}", WORDS]
    assert [found["hybrid", f"c{n}"] for n in range(4)] == [WORDS, said["c1"], less(1), None]
    assert one(report.overall, model="hybrid")["pending"] == 1
    assert one(report.overall, "filler_rate", model="filtered")["value"] == 0
    assert one(report.contrasts, model="filtered", baseline="a")["difference"] == pytest.approx(-100 * 5 / 40)


def test_a_remedy_must_name_a_model(tmp_path):
    study = toy_study(tmp_path, analysis={"remedies": {"r": {"type": "filler_filter", "model": "n"}}})
    result = avgrid_cli("plan", study)
    assert result.code == 2 and "no model is named 'n'" in result.err


def test_the_gate_sees_a_run_as_it_is_now_and_not_as_it_was_reported(tmp_path):
    def answer(stage, cell):
        return less(number(cell["face_id"]) % 3 == 0)

    run = answered(toy_study(tmp_path, 12, 5), answer)
    assert avgrid_cli("gate", run, "--max-gap", 150).code == 0
    answered(toy_study(tmp_path, 12, 6), lambda *_: None)  # a clip more, and killed before any answer
    for folder in (run, run / "report"):
        result = avgrid_cli("gate", folder, "--max-gap", 150)
        assert result.code == 4 and "incomplete: 12 cells" in result.out
    answered(tmp_path / "study.yaml", answer)
    assert avgrid_cli("gate", run, "--max-gap", 150).code == 0


def test_a_run_with_no_answers_reports_blanks(tmp_path):
    study = toy_study(tmp_path, 12, 6, video=BOTH, repeats=2, analysis={"compare": ["colour", "accent"]})
    report = avgrid.make_report(run := answered(study, lambda *_: None), quiet=True)
    assert {line["value"] for line in [*report.overall, *report.groups]} == {None}
    assert {line["gap"] for line in lines(report.gaps)} == {None}
    assert "nan" not in (run / "report/groups.csv").read_text().lower()
    assert avgrid_cli("gate", run, "--max-gap", 99).code == 4
    assert "not estimable" in avgrid_cli("power", run).out
    assert avgrid.show(run)[0]["status"] == "pending"
