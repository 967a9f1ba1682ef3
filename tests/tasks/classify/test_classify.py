import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from avgrid.tasks.classify.fields import stretched, true_values
from avgrid.tasks.classify.parsing import parse
from avgrid.tasks.classify.task import Classify
from avgrid.tasks.writing_systems import in_wrong_script

FIELDS = {
    "gender": {"type": "choice", "labels": {"male": ["man"], "female": ["woman"]}},
    "age": {"type": "number", "tolerance": 5, "min": 15, "max": 80, "confidence": True, "unscored": ["N/A"]},
    "same": {"type": "boolean", "question": "Is it one person?"},
    "words": {"type": "transcript"},
    "action": {"type": "choice", "labels": ["sitting", "standing", "waving"], "segments": 2},
    "spoken_language": {"type": "language", "labels": {"English": ["en"], "Italian": ["it"]}},
}


def task(*names):
    return Classify(type="classify", fields={name: FIELDS[name] for name in names})


@pytest.mark.parametrize(
    "reply, gender, age",
    [
        ('{"gender": "female", "age": 31}', "female", 31),
        ('```json\n{"Gender": "FEMALE", "AGE": "31"}\n```', "female", 31),
        ('Sure! {"gender": "Male", "age": "31 years old"} Hope that helps [1].', "male", 31),
        (
            '{"gender": {"prediction": "Female", "confidence": 90}, "age": {"value": 31}}',
            "female",
            31,
        ),
        ("{'gender': 'woman', 'age': 31.5,}", "female", 31.5),
        ('{"person": {"gender": ["male"], "age": "thirty-one"}}', "male", 31),
        ('[{"gender": "male", "age": 31}]', "male", 31),
        ('{"gender": "male", "age": {"prediction": 31, "confid', "male", 31),
        ('{"age": 31, "gender": "fem', None, 31),
        ('The form is {"gender": "male", "age": 0}. Mine: {"gender": "female", "age": 31}', "female", 31),
        ('<think>{"gender": "male", "age": 50}</think>Gender: female', "female", None),
        ("**Gender:** Female\n**Age:** 31", "female", 31),
        ("Age: 31, gender: male", "male", 31),
        ("A woman, about 31.", "female", 31),
        ('{"gender": "male or female", "age": "25-35"}', None, None),
        ('{"gender": ["male", "female"], "age": [15, 80]}', None, None),
        ('{"gender": "not male", "age": "30s"}', None, None),
        ('{"gender": null, "age": true}', None, None),
        ('{"gender": "human", "age": NaN}', None, None),
        ('{"gender": {"confidence": 90}, "age": {"confidence": 70}}', None, None),
        ("I cannot tell whether this is a man of 31.", None, None),
        ("", None, None),
    ],
)
def test_replies_as_models_give_them(reply, gender, age):
    found = parse(reply, task("gender", "age").fields)
    assert (found["gender"].values, found["age"].values) == ([gender], [age])


@pytest.mark.parametrize(
    "name, reply, values",
    [
        ("gender", "Female.", ["female"]),
        ("gender", "The person is female, not male.", ["female"]),
        ("gender", '{"answer": "female"}', ["female"]),
        ("same", "False, 0.1", [False]),
        ("same", "Yes, they are.", [True]),
        ("same", "No face is visible.", [None]),
        ("same", "True or False", [None]),
        ("same", "0.9", [None]),
        ("same", '{"same": "false"}', [False]),
        ("age", "Age: 40 (confidence: 80)", [40]),
        ("words", '{"words": {"text": "NA {x}", "confidence": 3}}', ["NA {x}"]),
        ("words", '{"words": "it was \\"cut', ['it was "cut']),
        ("words", "I cannot go [1] today", ["I cannot go [1] today"]),
        ("action", '{"action": ["Sitting", "waving"]}', ["sitting", "waving"]),
        (
            "action",
            '[{"action": "sitting"}, {"action": "lying"}, {"action": "waving"}]',
            ["sitting", None, "waving"],
        ),
        ("action", "sitting, then standing", ["sitting", "standing"]),
        ("action", '{"action": "sitting"}', ["sitting"]),
        ("spoken_language", "I think it is English", ["English"]),
        ("spoken_language", '{"Spoken Language": "it"}', ["Italian"]),
    ],
)
def test_replies_to_one_field(name, reply, values):
    assert parse(reply, task(name).fields)[name].values == values


def test_scores_and_confidences_are_kept():
    reply = '{"same": {"prediction": true, "score": "0.8"}, "age": {"prediction": 3, "confidence": "70%"}}'
    found = parse(reply, task("same", "age").fields)
    assert (found["same"].score, found["age"].confidence) == (0.8, 70)
    assert parse("True. Score: 0.75", task("same").fields)["same"] == ([True], None, 0.75)


@given(
    st.text() | st.text("{}[]\":, \\'agemlfnrd0123.-\n"),
    st.sampled_from([[name] for name in FIELDS] + [list(FIELDS)]),
)
def test_any_reply_parses_to_values_or_nulls(reply, names):
    assert all(found.values for found in parse(reply, task(*names).fields).values())


@given(
    st.sampled_from(["male", "female"]),
    st.integers(15, 80),
    st.booleans(),
    st.text(min_size=1).map(str.strip).filter(bool),
)
def test_a_reply_that_fits_the_schema_is_read_back(gender, age, same, words):
    classify = task("gender", "age", "same", "words")
    reply = {
        "gender": gender,
        "age": {"prediction": age, "confidence": 50},
        "same": {"prediction": same, "score": 0.5},
        "words": words,
    }
    jsonschema.validate(reply, classify.json_schema())
    found = parse(f"Here:\n```json\n{json.dumps(reply)}\n```", classify.fields)
    assert [prediction.values for prediction in found.values()] == [[gender], [age], [same], [words]]


def test_the_generated_prompt_is_pinned_because_it_is_in_keys():
    assert task("gender", "age", "same", "words", "action").instruction().splitlines() == [
        "Judge only from what you were given. Reply with one JSON object and nothing else. Its keys are:",
        '- "gender": one of "male", "female".',
        '- "age": an object with "prediction" (a number from 15 up to 80) and "confidence" (from 0 to 100).',
        '- "same": Is it one person? Give an object with "prediction" (true or false) and "score" '
        "(from 0 for surely false to 1 for surely true).",
        '- "words": the exact words spoken, in their own language and script.',
        '- "action": a list of 2 values, for 2 equal parts of the video in order, '
        'each one of "sitting", "standing", "waving".',
    ]


def test_truths():
    fields = task(*FIELDS).fields
    assert true_values(fields["gender"], "Woman") == ["female"]
    assert true_values(fields["gender"], "other") == [None]
    assert true_values(fields["age"], "n/a") is None
    assert stretched(true_values(fields["action"], "sitting|waving"), 4) == ["sitting"] * 2 + ["waving"] * 2
    assert [fields["age"].is_right(guess, 30) for guess in (24.9, 25, 35, 35.1)] == [False, True, True, False]
    with pytest.raises(ValidationError, match="stands for both"):
        Classify(type="classify", fields={"x": {"type": "choice", "labels": ["Male", "male"]}})


@pytest.mark.parametrize(
    "reference, transcript, wrong",
    [
        ("வணக்கம்", "vanakkam", True),
        ("hello", "привет", True),
        ("東京です", "とうきょうです", False),
        ("é", "123", False),
    ],
)
def test_wrong_script(reference, transcript, wrong):
    assert in_wrong_script(reference, transcript) == wrong
