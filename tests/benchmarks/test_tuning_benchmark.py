import pytest

from support.benchmarks import smoke


@pytest.mark.slow
def test_tuning(tmp_path):
    (figure,) = smoke("tuning", tmp_path)
    assert figure["value"] > 0 and figure["baseline"] > 0 and figure["at_least"] == 0.8
