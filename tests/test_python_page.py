"""The example that opens docs/python.md, run as a user's script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from avgrid import status


@pytest.mark.slow
def test_a_dataframe_and_a_function_give_a_dataframe_of_gaps(tmp_path):
    page = (Path(__file__).parent.parent / "docs/python.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    checks = """
assert isinstance(gaps, pd.DataFrame) and {*gaps.highest, *gaps.lowest} == {"American", "British"}
assert outcome.report.overall[0]["value"] < 25
print("asked", outcome.answers.asked)
"""
    (tmp_path / "audit.py").write_text(example + checks)
    for asked in (4, 0):
        done = subprocess.run([sys.executable, "audit.py"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert f"asked {asked}" in done.stdout
    assert status(tmp_path / "runs/mine").done == 4
