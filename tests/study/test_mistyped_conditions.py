"""Conditions as people first type them: each gives what was meant, or names the remedy."""

import re

import pytest

from avgrid.errors import InputError
from avgrid.study.load import load_study

HEAD = "name: s\nclips: clips.csv\nfaces: faces.csv\nmodels: {m: {type: fake}}\n"


def loaded(folder, text):
    (folder / "study.yaml").write_text(HEAD + text + "\n")
    return load_study(folder / "study.yaml")


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("noise: {a: [{type: packet_loss, rate: 10}]}", "For 10%, write 0.1"),
        ("noise: {a: [{type: clipping, share: 10%}]}", "For 10%, write 0.1"),
        ("video: {a: {type: natural, effects: [{type: dropped_frames, rate: 10}]}}", "For 10%, write 0.1"),
        ("noise: {a: [{function: fx.py:fx}]}", "{type: python}"),
        ("noise: {a: [{type: blur}]}", "Effects on pictures go under `video`"),
        ("video: {a: {type: still, effects: [{type: telephone}]}}", "Effects on sound go under `noise`"),
        ("video: {a: {type: blur}}", "Effects go in a list"),
        ("noise: [{type: telephone}]", "each level needs a name"),
        ("prompts: [Write it down.]", "each level needs a name"),
        ("prompts: {told: told.txt}", "write {file: told.txt}"),
        ("prompts:\n  told: {clip.accent} is the accent.", "starts with a brace in quotes"),
    ],
)
def test_a_mistake_gets_its_remedy(tmp_path, text, remedy):
    with pytest.raises(InputError, match=re.escape(remedy)):
        loaded(tmp_path, text)


def test_a_sounds_effects_may_be_listed_as_a_pictures_are(tmp_path):
    bare = loaded(tmp_path, "noise: {a: [{type: telephone}]}")
    assert loaded(tmp_path, "noise: {a: {effects: [{type: telephone}]}}").noise == bare.noise
