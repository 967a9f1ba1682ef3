"""What `prompts` send, under which keys, and what `plan` refuses."""

import json
from itertools import combinations

import pytest

import avgrid
from avgrid.errors import InputError
from avgrid.study.cells import cells_of
from avgrid.study.design import prepare
from avgrid.tasks.respond.task import SYSTEM
from avgrid.tasks.transcribe.task import CASCADE_PROMPT, PROMPT
from support.studies import read_csv, toy_study, write_study, write_table

CHAT = {"type": "fake", "inputs": ["text", "audio"]}
SEEING = {"type": "fake", "inputs": ["text", "audio", "image"]}
RECOGNISER = {"type": "fake", "inputs": ["audio"]}
CASCADE = {"type": "cascade", "first": RECOGNISER, "second": SEEING}
CLASSIFY = {"type": "classify", "fields": {"accent": {"type": "choice", "labels": ["a", "b"]}}}
CONTROLLED = {"type": "respond", "text_control": True}
COUNTRIES = ["India", "india", "India", "{transcript} {clip.accent} \\1"]


@pytest.fixture
def study(tmp_path):
    """Writes one of four clips, with these countries, and two faces if it is given a table of them."""
    toy_study(tmp_path, 2, 4)
    clips = read_csv(tmp_path / "clips.csv")

    def write(prompts, model=CHAT, countries=COUNTRIES, **settings):
        more = ({"country": each, "Age (years)": 31, "colour": "x"} for each in countries)
        write_table(tmp_path / "clips.csv", [a | b for a, b in zip(clips, more, strict=True)])
        defaults = {"clips": "clips.csv", "models": {"m": model}, "prompts": prompts}
        return str(write_study(tmp_path, **defaults | settings))

    return write


def cells(path):
    design = prepare(path)
    earlier = {(clip, "clean"): "heard {country}" for clip in design.materials.items}
    own = cells_of(design.stages[-1], design.materials)
    found = [cell for block in own.blocks(0, earlier) for cell in block]
    assert len(found) == own.count()
    return sorted(found, key=lambda cell: (cell.clip_id, cell.face_id or ""))


def test_values_are_sent_as_they_were_written_and_are_not_filled_in_again(study):
    told = {"told": "{Country}, { clip.age_(years) }"}
    sent = [f"{country}, 31" for country in COUNTRIES]
    assert [cell.prompt for cell in cells(study(told, analysis={"bins": {"age_(years)": [30]}}))] == sent
    says = 'The person in the picture says: "heard {country}"\n'
    assert [cell.prompt for cell in cells(study(told, CASCADE))] == [says + text for text in sent]


FORM = (
    "Judge only from what you were given. Reply with one JSON object and nothing else. Its keys are:\n"
    '- "accent": one of "a", "b".'
)
OWN_FORM = '{"accent": "{accent}", "more": {"b": [1, {}]}, "sure": {number}} \\boxed{country} <your guess>'


@pytest.mark.parametrize(
    ("wording", "settings", "sent"),
    [
        (None, {}, PROMPT),
        ("{country}. {task.prompt}", {}, f"India. {PROMPT}"),
        ("{country}. {task.prompt}", {"task": {"prompt": "Write."}}, "India. Write."),
        ("{country}. {task.prompt}", {"model": CHAT | {"prompt": "Mine."}}, "India. Mine."),
        (r"From:\n{country}", {}, r"From:\nIndia"),
        ('{"from": "{country}", "x": {"y": {clip.accent}}}', {}, '{"from": "India", "x": {"y": a}}'),
        (None, {"model": CASCADE}, CASCADE_PROMPT.replace("{transcript}", "heard {country}")),
        ("{country}: {transcript}", {"model": CASCADE}, "India: heard {country}"),
        (
            "{country} {task.prompt}",
            {"model": CASCADE | {"prompt": "<{transcript}>"}},
            "India <heard {country}>",
        ),
        ("From {country}.", {"task": CLASSIFY}, f"From India.\n{FORM}"),
        ("{task.prompt} From {country}.", {"task": CLASSIFY}, f"{FORM} From India."),
        (OWN_FORM, {"task": CLASSIFY}, OWN_FORM),
        ('Which "accent"?', {"task": CLASSIFY}, f'Which "accent"?\n{FORM}'),
        ('{"a": "{your guess}"}', {}, '{"a": "{your guess}"}'),
        ("From {country}.", {"task": {"type": "respond"}}, f"{SYSTEM}\nFrom India."),
        ("{country}", {"task": CONTROLLED | {"system": None}}, "India\n{words}"),
        ("{text}?", {"task": {"type": "respond", "system": None}}, "{words}?"),
    ],
)
def test_a_wording_stands_where_the_tasks_prompt_does(study, wording, settings, sent):
    words = "one two three four five six seven eight nine ten"
    assert cells(study({"w": wording}, **settings))[0].prompt == sent.replace("{words}", words)


def test_a_classify_task_with_a_prompt_of_its_own_adds_no_form(study):
    path = study({"usual": None, "told": "{country}. Say a or b."}, task=CLASSIFY | {"prompt": "Say a or b."})
    assert [cell.prompt for cell in cells(path)[:2]] == ["Say a or b.", "India. Say a or b."]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (CHAT, {}),
        (SEEING, {"faces": "faces.csv", "repeats": 2}),
        (CASCADE, {"faces": "faces.csv", "task": CLASSIFY | {"constrained": True}}),
        (CHAT, {"task": CONTROLLED}),
        (CASCADE, {"task": CONTROLLED}),
    ],
)
def test_a_key_follows_the_text_alone_and_is_that_of_a_study_without_wordings(study, model, settings):
    task = settings.get("task", {})
    form = ' JSON: "accent"' if task.get("type") == "classify" else ""
    prompts = {
        "usual": None,
        "told": "{country}" + form,
        "fixed": "India" + form,
        "same": "{clip.country}" + form,
    }
    found = cells(study(prompts, model, **settings))
    for one, other in combinations(found, 2):
        if (one.clip_id, one.face_id, one.repeat) == (other.clip_id, other.face_id, other.repeat):
            assert (one.key == other.key) == (one.prompt == other.prompt)
    for name, plain in (("usual", task), ("fixed", task | {"prompt": prompts["fixed"]})):
        alone = cells(study(None, model, **settings | {"task": plain}))
        assert [(c.key, c.prompt) for c in found if c.wording == name] == [(c.key, c.prompt) for c in alone]


def test_a_value_that_spells_the_transcript_does_not_get_the_key_of_the_transcript(study):
    path = study(
        {"a": "{country} {transcript}", "b": "{transcript} {transcript}"}, CASCADE, ["{transcript}"] * 4
    )
    one, other = cells(path)[:2]
    assert one.clip_id == other.clip_id and one.prompt != other.prompt and one.key != other.key


def test_each_face_is_told_of_and_wordings_take_turns(study):
    path = study({"usual": None, "told": "{face.colour} {accent}"}, SEEING, faces="faces.csv")
    design = prepare(path)
    for block in cells_of(design.stages[0], design.materials).blocks(0, {}):
        assert [cell.wording for cell in block] == ["usual", "told"] * 2
        for cell in block[1::2]:
            assert cell.prompt == f"{('red', 'blue')[int(cell.face_id[1])]} {'abab'[int(cell.clip_id[1])]}"


def test_samples_are_told_of(tmp_path):
    toy_study(tmp_path, 2, 1)
    rows = [{"image": f"f{n}.png", "text": f"Who {n}?", "job": "ab"[n]} for n in range(2)]
    write_table(tmp_path / "samples.csv", rows)
    prompts, task = {"w": "{sample.text} {job}"}, {"type": "respond", "system": None}
    design = prepare(
        write_study(tmp_path, samples="samples.csv", models={"m": SEEING}, prompts=prompts, task=task)
    )
    (block,) = cells_of(design.stages[0], design.materials).blocks(0, {})
    assert {cell.prompt for cell in block} == {"Who 0? a", "Who 1? b"}


FACES = {"faces": "faces.csv", "model": SEEING}
TWO_VIDEOS = {"video": {"on": {"type": "still"}, "off": {"type": "none"}}}


@pytest.mark.parametrize(
    ("wording", "settings", "message"),
    [
        (
            "{country}",
            {"countries": ["a", "", "b", "c"]},
            r"clips.csv, row 3: country is blank.*'w' tells it",
        ),
        (
            "{country}",
            {"countries": ["a", "b", "N/A", "c"]},
            r"row 4: country is 'N/A', which counts as blank",
        ),
        ("{contry}", {}, r"prompts.w: it holds \{contry\}.*Did you mean 'country'"),
        ('{"from": "{clip.contry}"}', {}, "Did you mean 'clip.country'"),
        ('{"from": "{contry}"}', {}, "Did you mean 'country'"),
        ("{country:>9}", {}, "Did you mean 'country'"),
        ("Their {mother tongue}", {}, "no table has that column.*write <mother tongue>"),
        ("{clip['country']}", {}, "Did you mean 'country'"),
        ("{clip.snr_db}", {}, "is measured, and cannot be told"),
        ("{prompt}", {}, "Did you mean 'task.prompt'"),
        ("{face.colour}", {}, "no table has that column"),
        ("{{ country }}", {}, r"is not filled in. Write \{country\}"),
        ("${country}", {}, r"would be sent with its \$"),
        ("a\0b", {}, "null character"),
        ("{colour}", FACES, "both tables have 'colour'"),
        ("{face.colour}", FACES | TWO_VIDEOS, "'m' has cells without a face. Move the video"),
        ("{face.colour}", {"faces": "faces.csv"}, "'m' has cells without a face. Move that model"),
        ("{face.colour}", FACES | {"task": CONTROLLED}, "'m.text' has cells without a face"),
        ("{transcript}", {}, "only a cascade's second model"),
        ("{text}", {}, "a model could copy them"),
        ("{clip.text}", {"task": {"type": "classify", "fields": {"t": {"type": "transcript"}}}}, "copy them"),
        ("Say {accent}", {"task": CLASSIFY}, r"right answer. If that is meant, write \{clip.accent\}"),
        ("x", {"model": RECOGNISER}, "prompts: no model would get them"),
        ("x", {"task": {"prompt": "y"}}, "task.prompt: every wording under `prompts` replaces it"),
        ("x", {"model": CHAT | {"prompt": "y"}}, "models.m.prompt: every wording"),
        (None, {"task": {"prompt": "{country}"}}, "filled in only under `prompts`"),
        ("x", {"limits": {"cells": 3}}, "4 cells"),
    ],
)
def test_plan_refuses(study, wording, settings, message):
    with pytest.raises(InputError, match=message):
        avgrid.plan(study({"w": wording}, **settings))


def test_plan_says_who_is_not_told_and_when_the_right_answer_is(study):
    plan = avgrid.plan(study({"usual": None, "told": "{clip.accent}"}, CASCADE, task=CLASSIFY))
    assert {name: stage.cells for name, stage in plan.stages.items()} == {"m.first": 4, "m": 8}
    assert "blank in the report: 'm.first'" in json.dumps(plan.notes)
    assert "'told' tells clip.accent, which is a right answer" in json.dumps(plan.notes)
