"""The tutorial, followed to the letter in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"


@pytest.mark.end_to_end
def test_each_command_of_the_tutorial_does_what_it_says(tmp_path, drawn):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed, commands = "", 0
    for kind, text in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        if kind == "yaml":
            (tmp_path / "study.yaml").write_text(text)
        elif kind == "sh":
            done = subprocess.run(
                text, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            promised = re.search(r"# exits with (\d)", text)
            assert done.returncode == (int(promised[1]) if promised else 0), text + done.stdout + done.stderr
            printed, commands = " ".join(done.stdout.split()), commands + 1
        elif kind == "text":
            assert " ".join(text.split()) in printed

    assert commands == 10
    assert "data:audio/" in (tmp_path / "run/report/report.html").read_text()
    assert list(tmp_path.glob("run/report/plots/*.pdf"))
