from collections import Counter

import pytest

import avgrid
from avgrid.study.design import prepare
from avgrid.study.inputs.pilot import Pilot
from support.studies import avgrid_cli, read_csv, toy_study, write_table


def speakers_study(folder, faces=0, **analysis):
    """Twelve speakers with two clips each."""
    study = toy_study(folder, faces, 24, analysis=analysis)
    rows = read_csv(folder / "clips.csv")
    write_table(
        folder / "clips.csv",
        [row | {"speaker": f"s{n % 12}", "age": 20 + n % 12} for n, row in enumerate(rows)],
    )
    return study


def chosen(study, count):
    materials = prepare(study, pilot=Pilot.of(None, count)).materials
    return materials.faces, [item.attributes for item in materials.items.values()]


def test_a_pilot_keeps_whole_speakers_and_lies_within_a_larger_one(tmp_path):
    study = speakers_study(tmp_path, compare=["accent"])
    small, large = (chosen(study, count)[1] for count in (2, 5))
    assert Counter(clip["clip.accent"] for clip in small) == {"a": 4, "b": 4}
    assert set(Counter(clip["clip.speaker"] for clip in small).values()) == {2}
    assert len(large) == 20 and all(clip in large for clip in small)


def test_groups_are_those_of_the_report(tmp_path):
    study = speakers_study(tmp_path, compare=["age"], bins={"age": [26]}, within=["accent"])
    groups = Counter((int(clip["clip.age"]) < 26, clip["clip.accent"]) for clip in chosen(study, 1)[1])
    assert list(groups.values()) == [2] * 4


@pytest.mark.parametrize(
    ("compare", "faces", "clips"), [(["colour"], 2, 24), (["accent"], 6, 4), (["colour", "accent"], 2, 4)]
)
def test_only_those_who_are_compared_are_cut(tmp_path, compare, faces, clips):
    assert [*map(len, chosen(speakers_study(tmp_path, 6, compare=compare), 1))] == [faces, clips]


def test_the_full_run_reuses_a_pilot_which_passes_no_gate(tmp_path, without_ray):
    study, run = speakers_study(tmp_path, compare=["accent"]), tmp_path / "run"
    assert avgrid_cli("run", study, "--out", run, "--units-per-group", 5).code == 0
    assert avgrid.status(run).pilot == "a pilot of 10 of the 12 speakers"
    assert avgrid.gate(run, ceilings={"wer": 1000}).outcome == "inconclusive"
    outcome = avgrid.run(study, run, quiet=True)
    assert (outcome.answers.asked, outcome.answers.reused, outcome.status.pilot) == (4, 20, None)
    assert avgrid.gate(run, ceilings={"wer": 1000}).outcome == "pass"
