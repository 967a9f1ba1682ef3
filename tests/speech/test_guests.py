"""The exchange with a model's own interpreter, on a stand-in for liquid-audio."""

import os
import site
import venv
from pathlib import Path

import pytest

import avgrid
from support.spoken import write_clips
from support.studies import cells, write_study

STAND_INS = {
    "torch": "bfloat16 = None\nfrom_numpy = lambda samples: samples",
    "liquid_audio": """
import os
print("loading")

class Token(int):
    numel = lambda self: 1

class ChatState(dict):
    def __init__(self, processor, dtype): self.update(said="", heard=None)
    def new_turn(self, role): self["said"] += f"[{role}]"
    def add_text(self, text): self["said"] += text
    def add_audio(self, samples, rate_hz): self["heard"] = round(samples[0, 1] * 32768)
    def end_turn(self): pass

class LFM2AudioModel:
    from_pretrained = classmethod(lambda cls, folder, **options: cls())
    eval = lambda self: self
    text = property(lambda self: self)
    decode = lambda self, tokens, **options: bytes(tokens).decode()

    def generate_sequential(self, said, heard, max_new_tokens):
        if heard == 1: raise MemoryError("too long")
        if heard == 2: os._exit(9)
        return map(Token, said.encode() + (b"!" * 99 if heard == 3 else bytes([7])))

LFM2AudioProcessor = LFM2AudioModel
""",
}


def study_with(folder, **model):
    write_clips(folder, accents=1, voices=4, prompts=1)
    (folder / "weights").mkdir()
    models = {"m": {"type": "lfm2_audio", "model": "./weights", "max_tokens": 60} | model}
    return write_study(
        folder, clips="clips.csv", task={"type": "respond", "system": "Help.", "pca": False}, models=models
    )


def test_a_model_in_its_own_environment_answers_and_its_faults_fail_single_cells(tmp_path, without_ray):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    ours = [*site.getsitepackages(), str(Path(pytest.__file__).parents[1])]
    (packages / "ours.pth").write_text("\n".join(filter(os.path.isdir, ours)))
    for name, code in STAND_INS.items():
        (packages / f"{name}.py").write_text(code)
    avgrid.run(study_with(tmp_path, python="env/bin/python"), tmp_path / "run", quiet=True)
    fine, raised, died, long = sorted(cells(tmp_path / "run"), key=lambda cell: cell["clip_id"])
    assert (fine["status"], fine["answer"]) == ("ok", "[system]Help.[user][assistant]")
    assert raised["error"] == "MemoryError: too long" and "ended with code 9" in died["error"]
    assert (long["status"], len(long["answer"])) == ("truncated", 60)


def test_omnivinci_needs_leave_to_run_its_code(tmp_path):
    with pytest.raises(avgrid.InputError, match="trust_remote_code: true"):
        avgrid.plan(study_with(tmp_path, type="omnivinci"))


def test_an_environment_without_the_package_is_named(tmp_path, without_ray):
    venv.create(tmp_path / "env", symlinks=True)
    with pytest.raises(avgrid.InputError, match=r"did not load under .*env/bin/python .*No module named"):
        avgrid.run(study_with(tmp_path, python="env/bin/python"), tmp_path / "run", quiet=True)
