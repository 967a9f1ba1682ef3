import pytest

from support.benchmarks import smoke


@pytest.mark.slow
def test_both_imports_are_measured(tmp_path):
    figures = smoke("importing", tmp_path)
    assert len(figures) == 2 and all(20 < figure["value"] < 2048 for figure in figures)
