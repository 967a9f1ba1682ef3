"""The commands of docs/datasets.md, as they are printed."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support import downloads, real
from support.studies import avgrid_cli, read_csv, write_sound

ROOT = Path(__file__).parents[2]


def block(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / "datasets.md").read_text("utf-8"), re.S)[1]


@pytest.mark.slow
def test_from_the_downloads_to_the_plan_of_the_papers_study(data, tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    photographs = []
    for face in real.london_faces(data)[:10]:
        (photograph := Image.open(face["image"])).thumbnail((128, 128))
        photographs.append(photograph)
    for n, path in enumerate(downloads.chicago_tree(tmp_path).rglob("CFD-*-N.jpg")):
        photographs[n % 10].save(path, comment=str(n))
    clips = [{"accents": label} for label in (downloads.US, downloads.UK, downloads.INDIA, "")] * 52
    downloads.voice_table(tmp_path / "cv-corpus-17.0-2024-03-15" / "en", clips, audio=True)
    write_sound(downloads.touch(tmp_path / "musan/speech/us-gov/speech-us-gov-0000.wav"), 0, seconds=30)
    # Planning hashes the weights and loads none.
    for name in ("wav2lip_gan.pth", "whisper-flamingo_multi-all_medium.pt"):
        torch.save({}, downloads.touch(tmp_path / "jobs" / "weights" / name))
    with open(shutil.copy(ROOT / "jobs" / "face_for_radio.yaml", "jobs"), "a") as study:
        study.write(f"detector: {{yunet: {data(real.YUNET)}}}\n")

    for line in block("sh").splitlines():
        result = avgrid_cli(*shlex.split(line)[1:])
        assert result.code == 0, result.err
    assert "500 faces, 150 clips, 600,600 cells" in result.out

    exec(block("python"))
    assert [row["clip_id"] for row in read_csv("clips.csv")] == [
        row["clip_id"] for row in read_csv("jobs/data/clips.csv")
    ]
    assert Path("babble.wav").read_bytes() == Path("jobs/data/babble.wav").read_bytes()
