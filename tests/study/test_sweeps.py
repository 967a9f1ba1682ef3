"""Lists of values as named levels, and finding them again in a run's record."""

import pytest

from avgrid.study.sweeps import Sweep, expand, sweeps


def test_several_lists_make_their_product_in_the_order_given():
    hall = [{"type": "reverb", "rt60_s": [0.8, 1.0]}, {"type": "noise", "snr_db": ["20", -5]}]
    levels = expand({"clean": None, "hall": hall, "last": ["telephone", "gsm"]})
    swept = [f"hall_rt60_s_{rt60}_snr_db_{snr}" for rt60 in ("0.8", "1") for snr in ("20", "-5")]
    assert [*levels] == ["clean", *swept, "last"]
    assert levels[swept[1]] == [{"type": "reverb", "rt60_s": 0.8}, {"type": "noise", "snr_db": -5}]
    assert expand(levels) == levels and hall[0]["rt60_s"] == [0.8, 1]


def test_a_name_stays_when_values_are_added_and_holds_no_needless_folder():
    assert [*expand({"a": {"file": ["/data/cafe.wav"]}})] == ["a_file_cafe.wav"]
    assert [*expand({"a": {"file": ["x/n.wav", "y/n.wav"]}})] == ["a_file_x/n.wav", "a_file_y/n.wav"]


@pytest.mark.parametrize(
    ("levels", "cause"),
    [
        ({"a": {"db": [1, 1.0]}}, "two levels would be named 'a_db_1'"),
        ({"a": {"db": [1, 2]}, "a_db_2": None}, "two levels would be named 'a_db_2'"),
        ({"a": [{"db": []}]}, "'a' has an empty list for db"),
        ({"a": [{"db": [*range(100)]}] * 9}, "over 1,000 levels"),
    ],
)
def test_levels_that_cannot_be_made(levels, cause):
    with pytest.raises(ValueError, match=cause):
        expand(levels)


def test_sweeps_are_the_levels_that_differ_in_one_number():
    noise = {
        "clean": None,
        "babble10": {"file": "/a.wav", "snr_db": 10.0},
        "babble0": {"file": "/a.wav", "snr_db": 0.0},
        "music": {"file": "/b.wav", "snr_db": 5.0},
        "tape": [{"type": "speed", "factor": 2.0, "keep_pitch": [True, False]}],
        "hall": [{"type": "reverb", "rt60_s": [0.4, 0.8]}, {"type": "noise", "snr_db": [20, 10]}],
    }
    video = {"dim": {"type": "still", "effects": [{"type": "exposure", "stops": [-1, -2]}]}}
    found = sweeps({"noise": expand(noise), "video": expand(video)})
    assert found[0] == Sweep("noise", "babble", "snr_db", {"babble10": 10, "babble0": 0})
    assert found[-1] == Sweep("video", "dim", "stops", {"dim_stops_-1": -1, "dim_stops_-2": -2})
    assert {sweep.name: [*sweep.levels.values()] for sweep in found[1:-1]} == {
        "hall_snr_db_20": [0.4, 0.8],
        "hall_snr_db_10": [0.4, 0.8],
        "hall_rt60_s_0.4": [20, 10],
        "hall_rt60_s_0.8": [20, 10],
    }
    assert sweeps({"noise": {"clean": None}, "video": None}) == sweeps({}) == []


def test_sweeps_of_levels_with_unrelated_names_are_told_apart():
    files_and_ratios = [("a", 0), ("a", 5), ("b", 0), ("b", 5)]
    noise = {name: {"file": f, "snr_db": db} for name, (f, db) in zip("wxyz", files_and_ratios, strict=True)}
    assert [sweep.name for sweep in sweeps({"noise": noise})] == ["snr_db", "snr_db (y, z)"]
