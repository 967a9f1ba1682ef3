"""From replies to a `classify` task's numbers."""

import pytest
from scipy.stats import binomtest

import avgrid
from support.samples import classify, sample_study, scripted, write_ramp, write_swatch
from support.studies import cells, read_csv, toy_study, write_sound

GENDER = {"type": "choice", "labels": ["female", "male"]}


@pytest.fixture
def run(tmp_path, without_ray):
    """Each row's `reply` is what the model says to it."""

    def run(rows, fields, **analysis):
        replies = list(dict.fromkeys(row["reply"] for row in rows))
        for number in range(len(replies)):
            write_swatch(tmp_path / f"{number}.png", number)
        rows = [row | {"image": f"{replies.index(row['reply'])}.png"} for row in rows]
        study = sample_study(
            tmp_path, rows, task=classify(**fields), models={"m": scripted(*replies)}, analysis=analysis
        )
        return avgrid.run(study, tmp_path / "run", quiet=True).report

    return run


def values(lines, metric, by="group"):
    return {line[by]: line["value"] for line in lines if line["metric"] == metric}


def table(tmp_path, name):
    return read_csv(tmp_path / "run" / "report" / f"{name}.csv")


def test_nulls_are_wrong_and_counted_in_the_total(run, tmp_path):
    replies = ['```json\n{"Gender": "Female"}\n```'] * 5 + ["male", "male", "A nice photo.", "REFUSED", ""]
    rows = [{"gender": "female", "reply": reply} for reply in replies]
    rows += [{"gender": "male", "reply": "male"}] * 10 + [{"gender": "", "reply": "male"}]
    report = run(rows, {"gender": GENDER}, compare=["gender"])

    assert values(report.groups, "accuracy") == {"female": 50, "male": 100}
    assert values(report.groups, "null_rate") == {"female": 30, "male": 0}
    female = next(line for line in report.groups if line["metric"] == "accuracy")
    assert [female[status] for status in ("ok", "invalid", "refused", "empty")] == [7, 1, 1, 1]
    wilson = binomtest(5, 10).proportion_ci(method="wilson")
    assert female["low"] <= 100 * wilson.low + 0.01 < 100 * wilson.high - 0.01 <= female["high"]
    assert [
        (line["group"], line["predicted_share"], line["top"], line["top_share"])
        for line in table(tmp_path, "predictions")
    ] == [("female", "25", "female", "50"), ("male", "60", "male", "100")]
    assert {
        (line["truth"], line["prediction"]): line["count"]
        for line in table(tmp_path, "confusion")
        if not line["compare"]
    } == {
        ("female", "female"): "5",
        ("female", "male"): "2",
        ("female", "(null)"): "3",
        ("male", "male"): "10",
    }
    (unlabelled,) = (cell for cell in cells(tmp_path / "run") if cell["sample_id"] == "s20")
    assert (unlabelled["prediction"], unlabelled["correct"]) == ("male", None)


def test_one_reply_answers_several_fields_and_numbers_fall_in_bins(run, tmp_path):
    reply = '{"age": {"prediction": "30", "confidence": 80}, "gender": "female"}'
    rows = [{"age": age, "gender": "female", "reply": reply} for age in (20, 25, 35, 36, 60)]
    fields = {"age": {"type": "number", "tolerance": 5, "confidence": True}, "gender": GENDER}
    report = run(rows, fields, compare=["age"], bins={"age": [30, 50]})

    assert values(report.overall, "accuracy", "field") == {"age": 40, "gender": 100}
    assert values(report.overall, "mean_absolute_error", "field") == {"age": pytest.approx(56 / 5)}
    shares = {(p["field"], p["group"]): p["predicted_share"] for p in table(tmp_path, "predictions")}
    assert [shares["age", group] for group in ("<30", "30 to <50", "50+")] == ["0", "100", "0"]
    assert shares["gender", "<30"] == ""
    assert {cell["confidence"] for cell in cells(tmp_path / "run") if cell["field"] == "age"} == {80}


def test_false_match_and_non_match_rates(run):
    yes, no = '{"same": {"prediction": true, "score": 0.9}}', "False, score: 0.2"
    rows = [{"same": "true", "reply": reply} for reply in (yes, yes, yes, no, "I cannot say.")]
    rows += [{"same": "false", "reply": reply} for reply in (yes, yes, no, no, no)]
    report = run(rows, {"same": {"type": "boolean"}})
    assert {line["metric"]: line["value"] for line in report.overall} == {
        "accuracy": 60,
        "null_rate": 10,
        "false_match_rate": 40,
        "false_non_match_rate": 25,
    }


@pytest.mark.parametrize(("wrong", "warned"), [(2, False), (18, True)])
def test_predictions_that_collapse_onto_one_label_get_a_warning(run, wrong, warned):
    rows = [{"gender": "female", "reply": "female"}] * 20
    rows += [{"gender": "male", "reply": "female" if n < wrong else "male"} for n in range(20)]
    report = run(rows, {"gender": GENDER}, compare=["gender"])
    assert any("collapse onto 'female'" in warning for warning in report.warnings) == warned
    (gap,) = report.gaps
    assert (gap["highest"], gap["gap"], gap["p_adjusted"] < 0.05) == (
        "female",
        pytest.approx(5 * wrong),
        warned,
    )


def test_the_unit_is_the_subject(run):
    rows = [{"gender": "female", "subject": f"f{n % 2}", "reply": "male"} for n in range(30)]
    rows += [{"gender": "male", "subject": f"m{n % 2}", "reply": "male"} for n in range(30)]
    (gap,) = run(rows, {"gender": GENDER}, compare=["gender"]).gaps
    assert (gap["gap"], gap["p_value"]) == (100, None)
    assert "fewer than 5 subjects" in gap["note"]


def test_transcripts_get_word_accuracy_and_a_flag_for_the_wrong_script(run, tmp_path):
    rows = [
        {"language": "hi", "text": "नमस्ते दुनिया", "reply": '{"said": "namaste duniya ji"}'},
        {"language": "en", "text": "Good day to you.", "reply": '{"said": {"text": "good day to me"}}'},
    ]
    report = run(rows, {"said": {"type": "transcript"}}, compare=["language"], normaliser="multilingual")
    assert values(report.groups, "word_accuracy") == {"hi": -50, "en": 75}
    assert values(report.groups, "wrong_script_rate") == {"hi": 100, "en": 0}
    assert any("another script" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("segments", "reply", "accuracy"),
    [
        (2, '{"action": ["sitting", "waving"]}', 100),
        (2, '{"action": ["waving", "sitting"]}', 0),
        (
            2,
            '[{"action": "sitting"}, {"action": "sitting"}, {"action": "waving"}, {"action": "waving"}]',
            100,
        ),
        (4, '{"action": ["sitting", "waving", "waving", "waving"]}', 75),
        (1, '{"action": "waving"}', 50),
    ],
)
def test_a_transition_is_scored_part_by_part(tmp_path, without_ray, segments, reply, accuracy):
    write_ramp(tmp_path / "v.mp4", seconds=0.4, sound=False)
    study = sample_study(
        tmp_path,
        [{"video": "v.mp4", "action": "sitting|waving"}],
        task=classify(action={"type": "choice", "labels": ["sitting", "waving"], "segments": segments}),
        models={"m": scripted(reply, inputs=["text", "frames"])},
    )
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    assert values(report.overall, "accuracy", "field") == {"action": accuracy}


def test_a_recogniser_is_scored_only_on_what_it_can_tell(tmp_path, without_ray):
    for tenths in (2, 3):
        write_sound(tmp_path / f"{tenths}.wav", 0, seconds=tenths / 10)
    study = sample_study(
        tmp_path,
        [{"audio": f"{n}.wav", "text": "good day", "language": "English", "gender": "male"} for n in (2, 3)],
        task=classify(
            language={"type": "language", "labels": {"English": ["en"], "German": ["de"]}},
            transcript={"type": "transcript"},
            gender=GENDER,
        ),
        models={
            "detects": scripted("good day", inputs=["audio"], languages=["en", "cy"]),
            "plain": scripted("good", inputs=["audio"]),
        },
    )
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    main = (line for line in report.overall if line["metric"] in ("accuracy", "word_accuracy"))
    assert {(line["model"], line["field"]): line["value"] for line in main} == {
        ("detects", "language"): 50,
        ("detects", "transcript"): 100,
        ("plain", "transcript"): 50,
    }
    assert any("plain reports no language" in warning for warning in report.warnings)


def test_a_crossed_grid_and_a_cascade_can_classify_too(tmp_path, without_ray):
    reader = scripted("a", inputs=["text", "image"])
    study = toy_study(
        tmp_path,
        task=classify(accent={"type": "choice", "labels": ["a", "b"]}),
        models={"m": {"type": "cascade", "first": {"type": "fake", "inputs": ["audio"]}, "second": reader}},
    )
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    assert values(report.groups, "accuracy") == {"red": 50, "blue": 50}


def test_a_yes_or_no_may_be_introduced(run):
    rows = [{"same": "true", "reply": 'The answer is "yes". They match.'}]
    rows += [{"same": "false", "reply": "Answer: no"}]
    assert values(run(rows, {"same": {"type": "boolean"}}).overall, "accuracy", "field") == {"same": 100}
