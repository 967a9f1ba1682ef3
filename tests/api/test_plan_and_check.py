"""`avgrid plan` and `avgrid check`."""

import itertools
import json

import numpy as np
import pytest

import avgrid
from avgrid.tasks.transcribe.task import PROMPT
from fake_models import WORDS
from support import spoken
from support.loopback import Reply, error
from support.samples import classify, sample_study, write_ramp, write_swatch
from support.studies import avgrid_cli, toy_study, write_sound, write_table

PRICES = {"usd_per_million_tokens": {"input": 1, "output": 10, "audio": 3}}
GEMINI = {"type": "gemini", "model": "gemini-3.8-flash"}
TEXTS = ["the tide came in early", "my brother fixes bicycles", "we could walk from here"]


def planned(study, *options):
    result = avgrid_cli("plan", study, "--json", *options)
    assert result.code == 0, result.err
    return json.loads(result.out)


def test_the_estimate_is_near_the_bill(lab):
    model = lab.server.gemini(fps=10, expected_output_tokens=10, system="Be exact.", **PRICES)
    settings = {"repeats": 2, "video": {"still": {"type": "still"}, "off": {"type": "none"}}}
    study = toy_study(lab.home, 3, 2, models={"m": model}, **settings)
    for clip, seconds in enumerate((1, 2)):
        write_sound(lab.home / f"c{clip}.wav", clip, seconds)
    plan = planned(study)["stages"]["m"]
    assert not lab.server.requests
    assert avgrid.run(study, lab.folder, quiet=True).status.complete
    assert plan["calls"] == len(lab.server.paid) == 16
    assert plan["input_tokens"] + plan["output_tokens"] == pytest.approx(
        sum(c.tokens for c in lab.server.paid), rel=0.01
    )
    bill = sum(call.input_tokens() + 2 * call.audio_tokens() + 100 for call in lab.server.paid) / 1e6
    assert plan["cost_usd"] == pytest.approx(bill, rel=0.01)


def test_time_follows_the_tighter_limit_and_a_batch_costs_half(tmp_path):
    models = {
        "calls": GEMINI | PRICES | {"requests_per_minute": 4, "tokens_per_minute": 10**6},
        "tokens": GEMINI
        | PRICES
        | {"model": "gemini-3.6-flash", "requests_per_minute": 1000, "tokens_per_minute": 100},
        "batch": GEMINI | PRICES | {"batch": True, "seed": 1},
        "local": {"type": "fake"},
    }
    plan = planned(study := toy_study(tmp_path, models=models))
    calls, tokens, batch, local = plan["stages"].values()
    assert (
        calls["minutes"] == 2
        and tokens["minutes"] == (tokens["input_tokens"] + tokens["output_tokens"]) / 100
    )
    assert (
        batch["cost_usd"] == calls["cost_usd"] / 2 and batch["minutes"] is None and local["cost_usd"] is None
    )
    assert plan["cost_usd"] == pytest.approx(2.5 * calls["cost_usd"])
    assert planned(study, "--faces-per-group", 1)["cost_usd"] == pytest.approx(plan["cost_usd"] / 2)
    assert "2 min" in avgrid_cli("plan", study).out


def test_plan_warns_of_what_matters_and_needs_no_key(tmp_path, monkeypatch):
    for name in ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    models = {
        "slow": GEMINI,
        "poor": GEMINI | PRICES | {"fps": 24, "budget_usd": 0.001},
        "old": GEMINI | {"model": "gemini-2.5-flash"},
        "here": {"type": "openai", "model": "x", "base_url": "http://127.0.0.1:1/v1"},
    }
    out = avgrid_cli("plan", toy_study(tmp_path, models=models)).out
    assert (
        "'slow' is shown the service's default of one frame a second, which cannot show lip movement" in out
    )
    assert "'slow' sends videos, recordings, text to https://generativelanguage.googleapis.com" in out
    assert "'slow' has no prices" in out and "'poor' will stop at its budget" in out
    assert "'old' names a retired model" in out and out.count("retired") == 1
    assert "'poor' is shown" not in out and "'here'" not in out


@pytest.fixture
def check(lab):
    """Checks a study whose clips say `TEXTS`. A clip's length tells which."""

    def run(model, **settings):
        study = toy_study(lab.home, 6, 3, models={"m": model}, **settings)
        for number in range(3):
            write_sound(lab.home / f"c{number}.wav", number, seconds=0.25 * (number + 1))
        rows = [{"clip_id": f"c{n}", "audio": f"c{n}.wav", "text": text} for n, text in enumerate(TEXTS)]
        write_table(lab.home / "clips.csv", rows)
        result = avgrid_cli("check", study, "--json", "--scratch", lab.home / "scratch")
        assert not list(lab.home.glob("scratch/*"))
        return result.code, json.loads(result.out)["stages"]["m"]

    return run


def hear(call):
    return TEXTS[round(len(call.audio) / 4000) - 1]


def verdicts(stage):
    return stage["hears"], stage["gets_picture"], stage["repeats"]


@pytest.mark.parametrize("kind", ["gemini", "openai"])
def test_a_sound_model_passes_on_a_few_calls(lab, check, kind):
    lab.server.respond = hear
    code, stage = check(getattr(lab.server, kind)(), noise={"loud": {"file": "noise.wav", "snr_db": -20}})
    assert (code, verdicts(stage), stage["notes"]) == (0, ("yes", "yes", "yes"), [])
    assert len(lab.server.calls) == stage["answered"] == 3 * 3 * 2


@pytest.mark.parametrize(
    "respond",
    [
        pytest.param(lambda call: "I cannot hear anything.", id="constant"),
        pytest.param(lambda call: TEXTS[0], id="always one of the sentences"),
        pytest.param(lambda call: f"thank you {np.random.default_rng().integers(10**6)}", id="random"),
        pytest.param(lambda call: hear(call) if call.frames is None else "hello", id="drops a soundtrack"),
    ],
)
def test_a_deaf_model_fails(lab, check, respond):
    lab.server.respond = respond
    code, stage = check(lab.server.gemini())
    assert (code, stage["hears"]) == (1, "no")
    assert any("in 'still', its answers do not follow the sound" in note for note in stage["notes"])


def test_a_service_that_drops_the_picture_fails(lab, check):
    lab.server.respond = lambda call: Reply(hear(call), input_tokens=call.audio_tokens())
    code, stage = check(lab.server.openai())
    assert (code, verdicts(stage)) == (1, ("yes", "no", "yes"))
    # The same bill, from a service that plainly looks.
    lab.server.respond = lambda call: Reply(f"{hear(call)} {call.colour}", input_tokens=call.audio_tokens())
    assert check(lab.server.openai())[0] == 0


def test_noise_a_rerouted_model_and_made_up_counts_are_told_but_do_not_fail(lab, check):
    turns = itertools.count()
    lab.server.respond = lambda call: Reply(f"{hear(call)} {next(turns)}", version="newer", input_tokens=7)
    code, stage = check(lab.server.gemini(batch=True))
    assert (code, verdicts(stage), stage["versions"]) == (0, ("yes", "unclear", "no"), ["newer"])
    assert "was served newer" in str(stage["notes"]) and not lab.server.batches


def test_a_service_that_is_down_leaves_the_check_incomplete(lab, check):
    lab.server.respond = lambda call: error(503)
    code, stage = check(lab.server.gemini())
    assert (code, verdicts(stage)) == (3, (None, None, None)) and "503" in stage["notes"][0]


def test_local_models_and_cascades_are_checked_too(lab):
    models = {
        "ear": {"type": "fake", "inputs": ["audio"]},
        "c": {"type": "cascade", "first": "ear", "second": lab.server.openai()},
    }
    study = toy_study(lab.home, models=models)
    found = avgrid.check(study, quiet=True)
    assert found.passed and [(s.hears, s.gets_picture) for s in found.stages.values()] == [
        ("yes", None),
        (None, "yes"),
    ]
    assert "The check passed" in avgrid_cli("check", study).out


@pytest.mark.parametrize("deaf", [False, True])
def test_a_classifier_is_asked_what_it_hears(lab, deaf):
    for seconds in (1, 2):
        write_ramp(lab.home / f"{seconds}.mp4", seconds)

    def respond(call):
        if "JSON" in call.text:
            return '{"happy": true}'
        return WORDS if deaf else TEXTS[round(len(call.audio) / 16_000)]

    lab.server.respond = respond
    rows = [{"video": f"{seconds}.mp4", "happy": "true"} for seconds in (1, 2)]
    task = classify(happy={"type": "boolean", "truth": "happy"})
    (stage,) = avgrid.check(
        sample_study(lab.home, rows, task=task, models={"m": lab.server.gemini()})
    ).stages.values()
    assert (stage.hears, stage.gets_picture) == ("no" if deaf else "yes", "yes")


def test_a_study_of_images_is_not_asked_to_hear(lab):
    write_swatch(lab.home / "a.png", 9)
    task = classify(happy={"type": "boolean", "truth": "happy"})
    study = sample_study(
        lab.home, [{"image": "a.png", "happy": "true"}], task=task, models={"m": lab.server.openai()}
    )
    found = avgrid.check(study, quiet=True)
    assert found.passed and (found.stages["m"].hears, found.stages["m"].gets_picture) == (None, "yes")


def test_judges_and_text_controls_are_estimated_and_judges_are_checked(lab):
    spoken.write_clips(lab.home, accents=2, voices=2, prompts=2)
    lab.server.respond = lambda call: "What about matter 0?" if call.text == PROMPT else spoken.serve()(call)
    study = spoken.spoken_study(
        lab.home, lab.server, task={"type": "respond", "pca": False, "text_control": True}
    )
    stages = planned(study)["stages"]
    assert (stages["helper"]["calls"], stages["helper.text"]["calls"]) == (8, 2)
    judges = [stage for name, stage in stages.items() if name.startswith("j")]
    assert judges and all(
        stage["sends"] == ["text"] and stage["input_tokens"] > 300 * stage["cells"] for stage in judges
    )

    helper, judge = avgrid.check(study, quiet=True).stages.values()
    assert helper.hears == "no"  # it says one of the two prompts to both
    assert (judge.hears, judge.repeats) == (None, "yes") and judge.answered == judge.cells
    assert any(
        spoken.is_judging(call) and "What about matter" in spoken.shown(call)[0] for call in lab.server.calls
    )


def test_the_total_holds_each_call_once(lab):
    spoken.write_clips(lab.home, accents=2, voices=2, prompts=2)
    reader = lab.server.openai(usd_per_million_tokens={"input": 0, "output": 10_000})  # a dollar a call
    models = {
        name: {"type": "cascade", "first": lab.server.openai(api="transcription", language=language) | free}
        | {"second": reader}
        for name, language in (("a", "en"), ("twin", "en"), ("b", "de"))
        for free in [{"usd_per_audio_minute": 0}]
    }
    task = {"type": "respond", "pca": False, "text_control": True}
    study = spoken.spoken_study(lab.home, lab.server, task=task, models=models, judges=None)
    lab.server.respond = lambda call: f"heard in {call.settings.get('language')}"
    assert avgrid.run(study, lab.folder, quiet=True).status.complete
    assert planned(study)["cost_usd"] == pytest.approx(sum(c.api == "chat" for c in lab.server.paid)) == 18
