"""The demo, from a built wheel and far from the checkout."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.studies import cells, read_csv


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel(tmp_path):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", Path(__file__).parents[1])
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl"))
    # The libraries are borrowed. A plain path, unlike a site, does not bring in the editable checkout.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import avgrid; print(avgrid.__file__)").startswith(str(packages))

    printed = run(tmp_path / "venv/bin/avgrid", "demo", "--out", "run")

    assert "Table 1" in printed and "Table 2" in printed
    assert (tmp_path / "run/report/report.html").exists()
    assert len(cells(tmp_path / "run")) == 4 * 2 + 12 * 4 * 2
    overall = read_csv(tmp_path / "run/report/overall.csv")
    wer = {
        (line["model"], line["noise"]): float(line["value"]) for line in overall if line["metric"] == "wer"
    }
    assert wer["whisper", "clean"] < 15
    assert wer["subtitler", "clean"] < 50
