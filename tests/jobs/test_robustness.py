"""The suite of conditions, on a table that it has never met."""

from pathlib import Path

import yaml

import avgrid
from fake_models import events
from support.studies import toy_study, write_sound, write_study

JOB = Path(__file__).parents[2] / "jobs/robustness.yaml"


def test_each_condition_reaches_the_model_as_a_sound_of_its_own(tmp_path, without_ray):
    toy_study(tmp_path, face_count=0)
    for seed in range(2):
        write_sound(tmp_path / f"c{seed}.wav", seed, seconds=2)
    model = {"type": "fake", "inputs": ["audio"], "log": str(tmp_path / "log")}
    suite = yaml.safe_load(JOB.read_text()) | {"clips": "clips.csv", "models": {"m": model}}
    report = avgrid.run(write_study(tmp_path, **suite), tmp_path / "run", quiet=True).report
    assert len({line["noise"] for line in report.overall}) == 16
    assert len({event["answered"] for event in events(tmp_path / "log", "answered")}) == 2 * 16
