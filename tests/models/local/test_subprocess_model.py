"""The exchange with a model's own interpreter, on a stand-in for liquid-audio."""

import os
import site
import venv
from pathlib import Path

import pytest

import avgrid
from avgrid.study.design import prepare
from support.model_folders import write_weights
from support.spoken import write_clips
from support.studies import cells, write_study

STAND_INS = {
    "torch": "bfloat16 = None\nfrom_numpy = lambda samples: samples",
    "liquid_audio": """
import os
print("loading")

class Token(int):
    numel = data_ptr = lambda self: 1

class ChatState(dict):
    def __init__(self, processor, dtype): self.update(said="", heard=None)
    def new_turn(self, role): self["said"] += f"[{role}]"
    def add_text(self, text): self["said"] += text
    def add_audio(self, samples, rate_hz): self["heard"] = round(samples[0, 1] * 32768)
    def end_turn(self): pass

class LFM2AudioModel:
    from_pretrained = classmethod(lambda cls, folder, **options: cls())
    eval = lambda self: self
    named_parameters = lambda self, **options: [(os.environ.get("TENSOR", "weight"), Token())]
    text = property(lambda self: self)
    decode = lambda self, tokens, **options: bytes(tokens).decode()

    def generate_sequential(self, said, heard, max_new_tokens):
        if heard == 1: raise MemoryError("too long")
        if heard == 2: os._exit(9)
        return map(Token, said.encode() + (b"!" * 99 if heard == 3 else bytes([7])))

    generate_interleaved = generate_sequential

LFM2AudioProcessor = LFM2AudioModel
""",
}


def study_with(folder, **model):
    write_clips(folder, accents=1, voices=4, prompts=1)
    write_weights(folder / "weights" / "model.safetensors")
    models = {"m": {"type": "lfm2_audio", "model": "./weights", "max_tokens": 60} | model}
    return write_study(
        folder, clips="clips.csv", task={"type": "respond", "system": "Help.", "pca": False}, models=models
    )


@pytest.fixture
def stand_in(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    ours = [*site.getsitepackages(), str(Path(pytest.__file__).parents[1])]
    (packages / "ours.pth").write_text("\n".join(filter(os.path.isdir, ours)))
    for name, code in STAND_INS.items():
        (packages / f"{name}.py").write_text(code)


def test_a_model_in_its_own_environment_answers_and_its_faults_fail_single_cells(
    tmp_path, stand_in, without_ray
):
    avgrid.run(study_with(tmp_path, python="env/bin/python", interleaved=False), tmp_path / "run", quiet=True)
    fine, raised, died, long = sorted(cells(tmp_path / "run"), key=lambda cell: cell["clip_id"])
    assert (fine["status"], fine["answer"]) == ("ok", "[system]Help.[user][assistant]")
    assert raised["error"] == "MemoryError: too long" and "ended with code 9" in died["error"]
    assert (long["status"], len(long["answer"])) == ("truncated", 60)


def test_lfm2_converses_in_its_makers_chat_mode_and_transcribes_in_the_other(tmp_path, stand_in, without_ray):
    study = study_with(tmp_path, python="env/bin/python", max_tokens=99)
    avgrid.run(study, tmp_path / "run", quiet=True)
    first = min(cells(tmp_path / "run"), key=lambda cell: cell["clip_id"])
    assert first["answer"] == "[system]Help. Respond with interleaved text and audio.[user][assistant]"
    study = write_study(
        tmp_path, clips="clips.csv", models={"m": {"type": "lfm2_audio", "model": "./weights"}}
    )
    assert prepare(str(study)).stages[0].identity["interleaved"] is False


def test_a_tensor_that_the_checkpoint_lacks_is_not_left_random(tmp_path, stand_in, without_ray, monkeypatch):
    monkeypatch.setenv("TENSOR", "unsaved")
    with pytest.raises(avgrid.InputError, match="lacks 1 tensors, first unsaved"):
        avgrid.run(study_with(tmp_path, python="env/bin/python"), tmp_path / "run", quiet=True)


def test_an_adapter_is_refused_and_not_ignored(tmp_path):
    study = study_with(tmp_path)
    (tmp_path / "weights" / "adapter_config.json").write_text("{}")
    with pytest.raises(avgrid.InputError, match="holds an adapter"):
        avgrid.plan(study)


def test_omnivinci_needs_leave_to_run_its_code(tmp_path):
    with pytest.raises(avgrid.InputError, match="trust_remote_code: true"):
        avgrid.plan(study_with(tmp_path, type="omnivinci"))


def test_an_environment_without_the_package_is_named(tmp_path, without_ray):
    venv.create(tmp_path / "env", symlinks=True)
    with pytest.raises(avgrid.InputError, match=r"did not load under .*env/bin/python .*No module named"):
        avgrid.run(study_with(tmp_path, python="env/bin/python"), tmp_path / "run", quiet=True)
