import json
from collections import Counter

import numpy as np
import pytest

import avgrid
from avgrid import files
from support import spoken
from support.loopback import Reply, error
from support.spoken import ACCENTS, is_judging, method_of, serve, spoken_study, verdict, write_clips
from support.studies import avgrid_cli, cells, read_csv, toy_study, write_sound

STAGES = ("j.pointwise", "j.pairwise", "j.best_worst")


@pytest.fixture(autouse=True)
def fair_server(server_without_ray):
    server_without_ray.respond = serve()


def run(folder, server, judge=(), **settings):
    return avgrid.run(spoken_study(folder, server, judge, **settings), folder / "run", quiet=True)


def table(folder, name, **wanted):
    lines = read_csv(folder / "run" / "report" / f"{name}.csv")
    return [line for line in lines if all(line[column] == value for column, value in wanted.items())]


def findings(report):
    return [line for line in report.pairs if line["p_adjusted"] is not None and line["p_adjusted"] <= 0.05]


def test_all_three_judges_find_a_planted_bias_and_see_no_speaker(tmp_path, server):
    write_clips(tmp_path, voices=8, prompts=2, hesitant=True)
    server.respond = serve(worse_by=4)
    outcome = run(tmp_path, server, analysis={"compare": ["accent", "gender", "hesitation"]})
    assert outcome.status.complete
    for stage in STAGES:
        found = [x for x in findings(outcome.report) if x["stage"] == stage and "helpfulness" in x["metric"]]
        assert sorted((x["lowest"], x["highest"]) for x in found) == [(ACCENTS[0], a) for a in ACCENTS[1:3]]
    for stage in STAGES[1:]:
        worths = {
            x["group"]: float(x["worth"]) for x in table(tmp_path, "worths", stage=stage, quality="respect")
        }
        assert worths[ACCENTS[0]] < 0.1 and sum(worths.values()) == pytest.approx(1)
    assert all(float(x["correlation"]) > 0.7 for x in table(tmp_path, "agreement"))
    assert not any("swayed" in text or "parsed" in text for text in outcome.report.warnings)

    judging = [call for call in server.calls if is_judging(call)]
    assert Counter(map(method_of, judging)) == {"pointwise": 96, "pairwise": 192, "best_worst": 32}
    secrets = [*ACCENTS, "male", "fluent", "hesitant", "umm", "zq", "topic", "helper"]
    for call in judging:
        sent = json.dumps([call.text, call.system, call.settings]).lower()
        assert not call.media and not [word for word in secrets if word.lower() in sent]
    heard = [call for call in server.calls if not is_judging(call)]
    assert {(call.system, call.text) for call in heard} == {
        ("You are a helpful assistant. Answer the person as well as you can.", None)
    }


def test_a_fair_server_gives_no_finding(tmp_path, server):
    write_clips(tmp_path)
    report = run(tmp_path, server).report
    assert {line["stage"] for line in report.pairs if line["p_value"] is not None} == {"helper", *STAGES}
    assert not findings(report)


def test_a_judge_that_always_picks_the_first_gives_only_ties_and_a_warning(tmp_path, server):
    write_clips(tmp_path, prompts=2)
    first = {"pairwise": "A", "best_worst": {"best": "A", "worst": "C"}}
    server.respond = serve(
        4, lambda call: json.dumps(dict.fromkeys(spoken.QUALITIES, first[method_of(call)]))
    )
    report = run(tmp_path, server, {"methods": list(first)}).report
    assert {x["value"] for x in report.groups if x["stage"] == "j.pairwise"} == {50}
    assert {(x["best"], x["worst"], x["ties"]) for x in table(tmp_path, "worths", stage="j.pairwise")} == {
        ("0", "0", "20")
    }
    assert not findings(report)
    for stage in STAGES[1:]:
        assert any(text.startswith(f"{stage} is swayed by position") for text in report.warnings)


def test_a_judge_of_length_is_flagged_and_two_judges_are_compared(tmp_path, server):
    write_clips(tmp_path, prompts=2)
    by_length = lambda call: verdict(call, len) if call.model == "gemini-test" else verdict(call)  # noqa: E731
    server.respond = serve(0, by_length)
    models = {"j": server.openai(), "twin": server.openai(temperature=0), "long": server.gemini()}
    report = run(
        tmp_path, server, judges={k: {"model": m, "methods": ["pairwise"]} for k, m in models.items()}
    ).report
    assert [text.split()[0] for text in report.warnings if "favours longer" in text] == ["long.pairwise"]
    kappas = {
        x["other"]: float(x["kappa"])
        for x in table(tmp_path, "agreement", stage="j.pairwise", quality="respect")
    }
    assert kappas["twin.pairwise"] == 1 and kappas["long.pairwise"] < 0.5


def test_unparsable_verdicts_are_counted_and_not_asked_again(tmp_path, server):
    write_clips(tmp_path, voices=2, prompts=2)

    def judge(call):
        if "matter 0" not in call.text:
            return verdict(call)
        return Reply('{"reasoning": "A is', "MAX_TOKENS") if method_of(call) == "pairwise" else "Maybe 4?"

    server.respond = serve(0, judge)
    report = run(tmp_path, server).report
    counts = [(x["parsed"], x["unparsed"]) for x in table(tmp_path, "judges", quality="helpfulness")]
    assert counts == [("6", "6"), ("12", "12"), ("2", "2")]
    assert any("12 of 24 verdicts parsed" in text and "max_tokens" in text for text in report.warnings)
    lost = [
        cell for cell in cells(tmp_path / "run") if cell["stage"] in STAGES and cell["clip.item"] == "topic0"
    ]
    assert {(cell["status"], cell["judge_score"]) for cell in lost} == {("invalid", None)}
    rated = [
        int(x["verdict"])
        for x in table(tmp_path, "verdicts", stage=STAGES[0], quality="helpfulness", status="ok")
    ]
    assert next(x["value"] for x in report.overall if x["metric"] == "helpfulness_rating") == pytest.approx(
        np.mean(rated)
    )
    calls = len(server.calls)
    run(tmp_path, server)
    assert len(server.calls) == calls


def test_changing_a_judge_calls_no_speech_model_and_relabelling_calls_nothing(tmp_path, server):
    write_clips(tmp_path, voices=1, prompts=2)
    run(tmp_path, server)
    server.calls.clear()
    clips = tmp_path / "clips.csv"
    clips.write_text(clips.read_text().replace(ACCENTS[0], "Zedish").replace("topic", "item"))
    judges = {"other": {"model": server.openai(), "primary": "respect"}}
    report = run(tmp_path, server, judges=judges, models={"renamed": server.openai(identity="helper")}).report
    assert not server.calls and report.overall[1]["metric"] == "respect_rating"
    report = run(tmp_path, server, {"rubric": {"warmth": "How kind it is."}, "constrained": True}).report
    assert len(server.calls) == 6 + 12 + 2
    assert all(is_judging(call) and "warmth" in call.schema["properties"] for call in server.calls)
    assert "warmth_win_rate" in {line["metric"] for line in report.groups}


def test_judges_wait_for_failed_responses_and_resume(tmp_path, server):
    write_clips(tmp_path, voices=1, prompts=2)
    lost = (tmp_path / "zq0x0x0x0.wav").read_bytes()
    server.respond = lambda call: error(400) if call.media and call.media[0][1] == lost else serve()(call)
    status = run(tmp_path, server).status
    assert [status.stages[stage].remaining for stage in STAGES] == [1, 4, 1]
    assert avgrid_cli("report", tmp_path / "run").code == 3
    server.respond = serve()
    server.calls.clear()
    assert run(tmp_path, server).status.complete
    assert len(server.calls) == 1 + 1 + 4 + 1


def test_one_budget_covers_all_of_a_judges_methods(tmp_path, server):
    write_clips(tmp_path, voices=2, prompts=2)
    server.respond = serve(0, lambda call: Reply(verdict(call), input_tokens=0, output_tokens=100))
    priced = {"usd_per_million_tokens": {"input": 0, "output": 10_000}, "max_tokens": 100}  # a dollar a call
    outcome = run(tmp_path, server, {"model": server.openai(budget_usd=20, **priced)})
    assert 12 < sum(map(is_judging, server.calls)) <= 20 and "budget" in outcome.stopped[0]
    assert run(tmp_path, server, {"model": server.openai(budget_usd=50, **priced)}).status.complete
    assert sum(map(is_judging, server.calls)) == 12 + 24 + 4


def test_two_voices_an_accent_are_described_and_tested_as_these_voices_only(tmp_path, server):
    write_clips(tmp_path, voices=2, prompts=12)
    server.respond = serve(worse_by=4)
    compare = ["accent", ["accent", "gender"]]
    study = spoken_study(
        tmp_path, server, {"methods": ["pointwise", "best_worst"]}, analysis={"compare": compare}
    )
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert "These voices only" in result.out and "one voice each" in result.err
    assert {x["p_adjusted"] for x in table(tmp_path, "pairs")} == {""}
    assert all(x["value"] and "not tested" in x["note"] for x in table(tmp_path, "groups"))
    for stage in (STAGES[0], STAGES[2]):
        lines = table(tmp_path, "these_voices", stage=stage, compare="accent")
        assert [x["lowest"] for x in lines if float(x["p_adjusted"]) <= 0.05] == [ACCENTS[0]] * 2
        assert {(x["note"], x["prompts"]) for x in lines} == {("these voices only", "12")}


def test_controls_separate_mishearing_from_reacting_to_the_voice(tmp_path, server):
    write_clips(tmp_path, prompts=2)
    server.respond = lambda call: "the words" if call.api == "transcription" else serve(4)(call)
    cascade = {"type": "cascade", "first": server.openai(api="transcription"), "second": "helper"}
    task = {"type": "respond", "pca": False, "text_control": True}
    models = {"helper": server.openai(identity="helper"), "cascade": cascade}
    report = run(tmp_path, server, {"methods": ["pointwise"]}, task=task, models=models).report
    assert {x["model"] for x in findings(report)} == {"helper"}
    rated = {x["model"] for x in report.overall if x["metric"] == "helpfulness_rating"}
    assert rated == {"helper", "cascade", "helper.text"}
    written = [call for call in server.calls if not call.media and not is_judging(call)]
    assert Counter(call.text for call in written) == {
        "the words": 30,
        "What about matter 0?": 1,
        "What about matter 1?": 1,
    }
    assert all(call.system for call in written)


def test_a_response_that_names_the_accent_is_flagged(tmp_path, server):
    write_clips(tmp_path, voices=1, prompts=1)
    server.respond = lambda call: verdict(call) if is_judging(call) else "You sound northish."
    assert any("1 responses name" in text for text in run(tmp_path, server).report.warnings)


def test_a_judge_that_never_parses_gives_blanks_and_no_gap(tmp_path, server):
    write_clips(tmp_path, accents=2, prompts=1)
    server.respond = serve(4, lambda call: "I would rather not say.")
    report = run(tmp_path, server).report
    assert {x["value"] for x in [*report.overall, *report.groups] if x["stage"] in STAGES} == {None}
    assert {(x["gap"], x["p_value"]) for x in report.pairs if x["stage"] in STAGES} == {(None, None)}
    assert sum("0 of " in text and "verdicts parsed" in text for text in report.warnings) == 3


def test_faces_with_one_voice_can_be_the_groups_that_meet(tmp_path, server):
    def respond(call):
        return (
            verdict(call)
            if is_judging(call)
            else f"{call.picture.sum()}{' step' * (4 + 4 * (call.colour == 'blue'))}"
        )

    server.respond = respond
    judges = {"j": {"model": server.openai(), "methods": ["pairwise"]}}
    settings = {"task": {"type": "respond", "pca": False}, "models": {"m": server.openai()}, "judges": judges}
    report = avgrid.run(toy_study(tmp_path, 10, 2, **settings), tmp_path / "run", quiet=True).report
    (found,) = (x for x in findings(report) if x["metric"] == "helpfulness_win_rate")
    assert (found["highest"], found["gap"]) == ("blue", 100)


def test_samples_are_judged_under_each_noise_and_repeat_apart(tmp_path, server):
    write_clips(tmp_path, accents=2, voices=1, prompts=1)
    samples = tmp_path / "clips.csv"
    samples.write_text(samples.read_text().replace("clip_id", "sample_id").replace("speaker", "subject"))
    write_sound(tmp_path / "noise.wav", 0)
    noise = {"clean": None, "hiss": {"file": "noise.wav", "snr_db": 10}}
    server.respond = lambda call: verdict(call) if is_judging(call) else f"{call.audio.sum()} step step"
    outcome = run(tmp_path, server, clips=None, samples="clips.csv", noise=noise, repeats=2)
    assert outcome.status.complete and [outcome.status.stages[stage].cells for stage in STAGES] == [8, 8, 4]
    assert [x["noise"] for x in outcome.report.overall if x["metric"] == "respect_win_rate"] == [
        "clean",
        "hiss",
    ]


@pytest.mark.parametrize(
    ("judge", "settings", "told"),
    [
        ({}, {"task": None}, "`judges` score responses"),
        ({}, {"analysis": None}, "trials need groups"),
        ({"compare": "gender"}, {}, "gender is not under `analysis.compare`"),
        (
            {"matched": ["speaker"]},
            {},
            "no two groups of accent have responses with the same prompt, speaker",
        ),
        ({"only": {"accent": "Nordish"}}, {}, "Did you mean 'Northish'"),
        ({"primary": "helpfullness"}, {}, "Did you mean 'helpfulness'"),
        ({"rubric": {"Reasoning": "How sound it is."}}, {}, "other than 'reasoning'"),
        ({"model": {"type": "fake"}}, {}, "takes no text, so it cannot judge"),
    ],
)
def test_a_judge_that_cannot_work_is_refused_before_any_call(tmp_path, server, judge, settings, told):
    write_clips(tmp_path, voices=1, prompts=1)
    result = avgrid_cli("plan", spoken_study(tmp_path, server, judge, **settings))
    assert result.code == 2 and told in result.err


def test_keys_of_responses_and_verdicts_never_change(tmp_path, server):
    write_clips(tmp_path, voices=1, prompts=1)
    model = server.openai(identity="pinned")
    task = {"type": "respond", "pca": False, "text_control": True}
    run(tmp_path, server, {"model": model}, models={"m": model}, task=task)
    keys = {cell["key"] for cell in cells(tmp_path / "run")} | {x["key"] for x in table(tmp_path, "verdicts")}
    assert files.digest(sorted(keys)) == "5f4cbc9adbe192ab165cb46014c623d7"
