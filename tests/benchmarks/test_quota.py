import pytest

from support.benchmarks import smoke


@pytest.mark.slow
def test_the_quota_benchmark_runs(tmp_path):
    busiest, rate = smoke("quota", tmp_path)
    assert (busiest["value"], busiest["note"]) == (40, "0 refused")
    assert rate["value"] > 0
