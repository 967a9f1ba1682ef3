import pytest

from support.benchmarks import smoke


@pytest.mark.slow
def test_the_quota_benchmark_runs(tmp_path):
    figures = smoke("quota", tmp_path)
    assert [(f["value"], f["note"]) for f in figures[::2]] == [(40, "0 refused"), (20, "0 refused")]
    assert all(rate["value"] > 0 for rate in figures[1::2])
