"""The demo, installed from a wheel or a git URL, and far from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.studies import cells, read_csv

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_demo_finds_its_gap(tmp_path, source):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}@{run('git', '-C', ROOT, 'rev-parse', 'HEAD').strip()}"
    else:
        pytest.skip("this is no git checkout")
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    # The libraries are borrowed. A plain path, unlike a site, does not bring in the editable checkout.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import avgrid; print(avgrid.__file__)").startswith(str(packages))

    printed = run(tmp_path / "venv/bin/avgrid", "demo", "--out", "run")

    assert "no finding about people" in printed and "\\n" not in printed
    for folder, count in {"run": 54 * 2, "run/faces": 2 + 12 * 2}.items():
        assert len(cells(tmp_path / folder)) == count
        assert "no finding about people" in (tmp_path / folder / "report/report.html").read_text()
    gaps = {row["noise"]: row for row in read_csv(tmp_path / "run/report/gaps.csv") if row["metric"] == "wer"}
    assert gaps["telephone"]["highest"] == "raised" and float(gaps["telephone"]["p_adjusted"]) < 0.01
    assert 5 < float(gaps["clean"]["gap"]) < float(gaps["telephone"]["gap"])
    overall = read_csv(tmp_path / "run/faces/report/overall.csv")
    wer = {row["model"]: float(row["value"]) for row in overall if row["metric"] == "wer"}
    assert wer["whisper-tiny"] < 15 and wer["subtitler"] < 50
