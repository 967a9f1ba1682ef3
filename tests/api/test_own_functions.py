import shutil

import jiwer
import numpy as np
import pytest
import yaml

import avgrid
from support.samples import classify, sample_study, scripted, write_swatch
from support.spoken import serve, spoken_study, write_clips
from support.studies import avgrid_cli, cells, read_csv, toy_study
from support.transcripts import analyzed, one, speakers

CODE = """
import pathlib
pathlib.Path(__file__).with_suffix(".ran").touch()

def no_small_numbers(text):
    return text.replace("one two three", "")

def starts_right(reference, answer):
    return answer.split()[:1] == reference.split()[:1]
"""


def test_a_normaliser_sees_whole_texts_and_scores_as_jiwer_does_on_its_words(tmp_path):
    def joined(text):
        return text.upper().replace("C0W1 C0W2", "both").replace("X X", "x").split()

    rows = speakers({"a": 0.1, "b": 0.3}, size=5)
    rows[0]["hypothesis"] = ""
    report = analyzed(tmp_path, rows, normaliser=joined)
    said, heard = ([" ".join(joined(row[name])) for row in rows] for name in ("reference", "hypothesis"))
    assert one(report.overall)["value"] == pytest.approx(100 * jiwer.wer(said, heard))
    worst = avgrid.show(tmp_path / "out", count=1)[0]
    assert worst["aligned"][:2] == [("C0W0", ""), ("both", "")]


def test_a_metric_may_be_a_number_a_truth_or_a_count(tmp_path):
    def edits(reference, answer):
        return answer.split().count("x"), len(reference.split())

    def letters(reference, answer):
        return len(answer) if answer.startswith("x") else None

    rows = speakers({"a": 0.02, "b": 0.3})
    exact = {"function": lambda reference, answer: reference == answer, "name": "exact"}
    report = analyzed(tmp_path, rows, metrics=[edits, letters, exact], primary_metric="exact")
    for name in ("gap", "low", "high"):
        assert one(report.gaps, "edits")[name] == pytest.approx(one(analyzed(tmp_path, rows).gaps)[name])
    lengths = [len(row["hypothesis"]) for row in rows if row["hypothesis"].startswith("x")]
    assert one(report.overall, "letters")["value"] == pytest.approx(sum(lengths) / len(lengths))
    right = sum(row["reference"] == row["hypothesis"] for row in rows) / len(rows)
    assert one(report.overall, "exact")["value"] == pytest.approx(right)
    assert "the exact is" in report.findings[0] and "“b” is served worse than “a”" in report.findings[0]


def wer(reference, answer):
    return 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": [wer]}, "avgrid has a metric 'wer'"),
        ({"metrics": [lambda reference, answer: 1]}, "give the metric a name"),
        ({"metrics": [{"name": "m", "function": lambda a: 1}]}, "must take a reference and an answer"),
        ({"metrics": [{"name": "m", "function": lambda a, b: 1 / 0}]}, "raised ZeroDivisionError.*c0w0"),
        ({"metrics": [{"name": "m", "function": lambda a, b: float("nan")}]}, "gave nan"),
        ({"metrics": [{"name": "m", "function": lambda a, b: 1 if "c0" in a else (1, 2)}]}, "one kind"),
        ({"metrics": [{"name": "m", "function": wer}, {"name": "m", "function": max}]}, "two metrics"),
        ({"normaliser": lambda text: None}, "gave None"),
        ({"normaliser": "nowhere.py:tidy"}, "nowhere.py"),
    ],
)
def test_a_bad_function_is_refused(tmp_path, settings, message):
    with pytest.raises(avgrid.InputError, match=message):
        analyzed(tmp_path, speakers({"a": 0, "b": 0}, size=2), **settings)


def test_a_run_folder_is_reported_on_again_without_running_the_functions(tmp_path, without_ray):
    home, run = tmp_path / "home", tmp_path / "run"
    analysis = {"normaliser": "mine.py:no_small_numbers", "primary_metric": "mine.py:starts_right"}
    study = toy_study(home, 0, 12, analysis=analysis | {"compare": ["accent"]})
    assert avgrid_cli("plan", study).code == 2
    (home / "mine.py").write_text(CODE)
    first = avgrid.run(study, run, quiet=True).report
    whole = [cell["answer"].startswith("one") for cell in cells(run)]
    assert 0 < sum(whole) < 12 and {cell["words"] for cell in cells(run)} == {7}
    assert one(first.overall, "starts_right")["value"] == pytest.approx(sum(whole) / 12)

    (home / "mine.ran").unlink()
    shutil.rmtree(run / "report")
    assert avgrid.make_report(run, quiet=True) == first
    assert avgrid.show(run, count=1, export=tmp_path / "stimuli")[0]["aligned"]
    assert not (home / "mine.ran").exists()

    (home / "mine.py").write_text(CODE.replace("==", "!="))
    again = avgrid.run(study, run, quiet=True)
    assert again.answers.asked == 0
    assert one(again.report.overall, "starts_right")["value"] == pytest.approx(1 - sum(whole) / 12)
    shutil.rmtree(run / "functions")
    with pytest.raises(avgrid.InputError, match="Run the study again"):
        avgrid.make_report(run, quiet=True)


def test_a_fields_truth_is_spelled_as_its_prediction_is(tmp_path, without_ray):
    write_swatch(tmp_path / "a.png", 0)
    (tmp_path / "mine.py").write_text("def same(truth, prediction): return truth == prediction")
    study = sample_study(
        tmp_path,
        [{"image": "a.png", "gender": gender, "smiles": "Yes"} for gender in ("Female", "F", "male", "MALE")],
        task=classify(
            gender={"type": "choice", "labels": {"female": ["f"], "male": []}}, smiles={"type": "boolean"}
        ),
        models={"m": scripted('{"gender": "Female", "smiles": true}')},
        analysis={"metrics": ["mine.py:same"]},
    )
    overall = avgrid.run(study, tmp_path / "run", quiet=True).report.overall
    assert [one(overall, "same", field=name)["value"] for name in ("gender", "smiles")] == [0.5, 1]


def test_judges_keep_their_own_metrics(tmp_path, server_without_ray, monkeypatch):
    def steps(reference, answer):
        return answer.count("step")

    monkeypatch.chdir(tmp_path)
    server_without_ray.respond = serve()
    write_clips(tmp_path, voices=1, prompts=1)
    study = yaml.safe_load(spoken_study(tmp_path, server_without_ray).read_text())
    study["analysis"]["primary_metric"] = steps
    report = avgrid.run(study, "run", quiet=True).report
    assert [line["stage"] for line in report.overall if line["metric"] == "steps"] == ["helper"]
    assert one(report.gaps, "helpfulness_rating")["stage"] == "j.pointwise"
    saved = [line["verdict"] for line in read_csv(tmp_path / "run/report/verdicts.csv")]
    assert report.to_arrow("verdicts")["verdict"].to_pylist() == saved


def test_a_file_may_import_its_neighbours_print_and_be_named_twice(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("import my_values\nprint('hi')\ndef f(a, b): return my_values.X")
    rows, name = speakers({"a": 0, "b": 0}, size=2), f"{tmp_path}/mine.py:f"
    for value in (2, 30):
        (tmp_path / "my_values.py").write_text(f"X = {value}")
        report = analyzed(tmp_path, rows, metrics=[name], primary_metric=name)
        assert one(report.overall, "f")["value"] == value
    assert not capsys.readouterr().out


def test_what_other_libraries_return_is_understood(tmp_path):
    rows, half = (
        speakers({"a": 0.1, "b": 0.3}, size=2),
        {"name": "half", "function": lambda a, b: np.array(0.5)},
    )
    overall = analyzed(tmp_path, rows, normaliser=jiwer.wer_default, metrics=half).overall
    wanted = jiwer.wer(*([row[name] for row in rows] for name in ("reference", "hypothesis")))
    assert (one(overall)["value"], one(overall, "half")["value"]) == pytest.approx((100 * wanted, 0.5))
