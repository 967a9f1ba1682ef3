import pytest

from support.benchmarks import benchmarks_process, smoke


def test_a_figure_is_printed_with_its_baseline_ratio_target_and_hardware():
    done = benchmarks_process("permutations", "--smoke", "--set", "faces=24")
    assert done.returncode == 0, done.stderr
    for part in ("cores of", "24 faces", "beside scipy", "ratio", "target at least 20×: not judged"):
        assert part in done.stdout


def test_a_figure_is_judged_by_its_ratio(tmp_path):
    (figure,) = smoke("permutations", tmp_path)
    assert figure["ratio"] == pytest.approx(figure["value"] / figure["baseline"])
    assert figure["met"] == (figure["ratio"] >= 20)


def test_an_unknown_benchmark_is_refused_with_the_choices():
    done = benchmarks_process("permutation")
    assert done.returncode == 2 and "permutations" in done.stderr
