"""What `plan` says of prompts, metrics and files that are yet to be made."""

from pathlib import Path

import pytest
import yaml

from avgrid.errors import InputError
from avgrid.study.design import prepare
from support.studies import toy_study

JOBS = Path(__file__).parents[2] / "jobs"
CHAT = {"type": "fake", "inputs": ["text", "audio"]}
RECOGNISER = {"type": "fake", "inputs": ["audio"]}
SERVICE = {"type": "openai", "model": "m"}
RESPOND = {"type": "respond"}
ACCENT = {"type": "choice", "labels": ["a", "b"]}


def planned(folder, **settings):
    return prepare(str(toy_study(folder, 0, **{"models": {"m": CHAT}} | settings)))


def cascade(**settings):
    return {"m": {"type": "cascade", "first": RECOGNISER, "second": CHAT, **settings}}


PLACES = {
    "task": lambda text: {"task": {"prompt": text}},
    "model": lambda text: {"models": {"m": CHAT | {"prompt": text}}},
    "system": lambda text: {"models": {"m": SERVICE | {"system": text}}},
    "task's system": lambda text: {"task": RESPOND | {"system": text}, "models": {"m": SERVICE}},
    "cascade": lambda text: {"models": cascade(prompt=f"{text} {{transcript}}")},
    "first": lambda text: {"models": cascade(first=CHAT | {"prompt": text})},
    "question": lambda text: {
        "task": {"type": "classify", "fields": {"accent": ACCENT | {"question": text}}}
    },
    "rubric": lambda text: {
        "task": RESPOND,
        "judges": {"j": {"model": CHAT, "methods": ["pointwise"], "rubric": {"fit": text}}},
    },
    "judge's system": lambda text: {
        "task": RESPOND,
        "judges": {"j": {"model": SERVICE | {"system": text}, "methods": ["pointwise"]}},
    },
}


@pytest.mark.parametrize("place", PLACES)
def test_no_prompt_is_sent_with_a_blank_in_it(tmp_path, place):
    with pytest.raises(InputError, match=r"study.yaml: \w+\.[mj].*holds \{accent\}, which would be sent"):
        planned(tmp_path, **PLACES[place]("The speaker is from {accent}."))
    planned(tmp_path, **PLACES[place]('Reply as {"a": {"b": [1, {}]}}'))


@pytest.mark.parametrize(
    "text",
    ["{{ accent }}", "${clip.accent}", "{acent}", "{transcript}", "{Accent!r}", '{"from": "{accent}"}'],
)
def test_a_blank_is_known_in_any_spelling(tmp_path, text):
    with pytest.raises(InputError, match="sent with its braces"):
        planned(tmp_path, task={"prompt": text})


@pytest.mark.parametrize(
    "text",
    [
        '{"accent": "{accent}", "sure": {number}}',
        "{accent: a}",
        "one of {a, b}",
        r"\boxed{answer}",
        "{your guess}",
    ],
)
def test_the_form_of_a_reply_is_sent_as_it_stands(tmp_path, text):
    task = {"type": "classify", "fields": {"accent": ACCENT}, "prompt": text}
    assert planned(tmp_path, task=task).stages[0].prompt == text


@pytest.mark.parametrize(
    "models", [{"m": RECOGNISER}, cascade(), {"m": RECOGNISER, "n": CHAT | {"prompt": "x"}}]
)
def test_a_prompt_that_no_model_would_get_is_refused(tmp_path, models):
    with pytest.raises(InputError, match=r"task.prompt: no model would get it.*'m"):
        planned(tmp_path, models=models, task={"prompt": "Names: Siobhan."})


def test_a_prompt_that_some_models_get_names_those_that_do_not(tmp_path):
    design = planned(tmp_path, models={"chat": CHAT, "asr": RECOGNISER}, task={"prompt": "Names: Siobhan."})
    assert [stage.prompt for stage in design.stages] == ["Names: Siobhan.", None]
    assert any("does not reach" in note and "'asr'" in note for note in design.notes)


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ({}, "accuracy"),
        ({"type": "classify", "fields": {"accent": ACCENT}}, "wer"),
        ({"type": "classify", "fields": {"accent": ACCENT}}, "mean_absolute_error"),
        (RESPOND, "wer"),
    ],
)
def test_a_metric_of_another_task_is_refused_before_the_run(tmp_path, task, metric):
    for analysis in ({"primary_metric": metric}, {"metrics": [metric]}):
        with pytest.raises(InputError, match=f"task has no metric '{metric}'. Choose from"):
            planned(tmp_path, task=task, analysis=analysis)


@pytest.mark.parametrize(
    ("job", "command"),
    [
        ("accent_audit.yaml", "avgrid import common-voice .* --out jobs/data/accent_clips.csv$"),
        (
            "omnimodal/cc2_action.yaml",
            "avgrid import .*_segments.csv && avgrid transitions .*cc2_action.csv$",
        ),
        ("omnimodal/common_voice_audio.yaml", "avgrid import .* --by language --per-group 5000 --out"),
        ("speech_llm/identify.yaml", "avgrid speak .* --out jobs/speech_llm/clips$"),
    ],
)
def test_a_job_names_the_command_that_makes_its_table(tmp_path, job, command):
    study = yaml.safe_load(written := (JOBS / job).read_text()) | {"models": {"m": CHAT}, "analysis": {}}
    comments = [line for line in written.splitlines() if line.startswith("#")]
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job.yaml").write_text("\n".join([*comments, yaml.safe_dump(study)]))
    with pytest.raises(InputError, match=f"(?m)does not exist.* To make it: {command}"):
        prepare(str(tmp_path / "jobs/job.yaml"))
