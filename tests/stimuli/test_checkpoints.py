import warnings
from fractions import Fraction

import pytest
import torch

from avgrid.errors import InputError
from avgrid.nets.flamingo import WhisperFlamingo
from avgrid.nets.wav2lip import Wav2Lip
from avgrid.stimuli import checkpoints
from support import weights

BIAS = "output_block.1.bias"


def load(path, build=Wav2Lip.from_state, **options):
    return checkpoints.load(checkpoints.inspect(str(path), **options), build)


def assert_seeded(net):
    torch.testing.assert_close(dict(net.state_dict()), weights.state("keys_wav2lip"), atol=0, rtol=0)
    assert not any(module.training for module in net.modules())


def placeholders():
    """The right names and shapes in a small file."""
    return {
        name: torch.zeros(()).expand(shape) for name, shape in weights.golden_json("keys_wav2lip").items()
    }


@pytest.mark.parametrize("zipped", [False, True], ids=["as torch wrote it in 2020", "as it does now"])
def test_a_training_checkpoint_loads(tmp_path, zipped):
    state = {f"module.{name}": value for name, value in weights.state("keys_wav2lip").items()}
    optimizer = {"state": {0: {"step": 1, "exp_avg": torch.ones(3)}}, "param_groups": [{"lr": 1e-4}]}
    whole = {"state_dict": state, "optimizer": optimizer, "global_step": 1, "global_epoch": 1}
    torch.save(whole, tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    assert_seeded(load(tmp_path / "w.pth"))


def test_a_torchscript_archive_loads_only_if_trusted(tmp_path):
    class Whole(Wav2Lip):
        def forward(self, windows):
            return self.encode_audio(windows)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        net = Whole.from_state(weights.state("keys_wav2lip"))
        torch.jit.trace(net, torch.zeros(1, 1, 80, 16), check_trace=False).save(str(tmp_path / "w.pt"))
    with pytest.raises(InputError, match="trust_torchscript: true"):
        load(tmp_path / "w.pt")
    assert_seeded(load(tmp_path / "w.pt", allow_torchscript=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop(BIAS), rf"1 missing \(first: {BIAS}"),
        (lambda state: state.update(extra=torch.ones(1)), r"1 unexpected \(first: extra"),
        (lambda state: state.update({BIAS: torch.ones(4)}), rf"1 of another shape \(first: {BIAS}"),
        (lambda state: state.update({BIAS: "text"}), "holds no state dict"),
        (lambda state: state.update({1: torch.ones(1)}), "holds no state dict"),
        (lambda state: state.update(settings=Fraction(1, 2)), "holds more than tensors"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(tmp_path, change, message):
    state = placeholders()
    change(state)
    torch.save({"state_dict": state}, tmp_path / "w.pth")
    with pytest.raises(InputError, match=rf"w\.pth: .*{message}"):
        load(tmp_path / "w.pth")


def test_another_networks_checkpoint_is_refused(tmp_path):
    torch.save(placeholders(), tmp_path / "w.pth")
    with pytest.raises(InputError, match="holds no Whisper encoder"):
        load(tmp_path / "w.pth", WhisperFlamingo.from_state)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_cut_download_is_refused(tmp_path, zipped):
    torch.save(placeholders(), tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    (tmp_path / "w.pth").write_bytes((tmp_path / "w.pth").read_bytes()[:20_000])
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "w.pth")


@pytest.mark.parametrize("content", [b"", b"<html>Quota exceeded</html>"])
def test_what_is_no_checkpoint_is_refused_while_planning(tmp_path, content):
    (tmp_path / "w.pth").write_bytes(content)
    with pytest.raises(InputError, match="is not a PyTorch checkpoint"):
        checkpoints.inspect(str(tmp_path / "w.pth"))


def test_a_file_replaced_after_planning_is_refused(tmp_path):
    torch.save(placeholders(), tmp_path / "w.pth")
    source = checkpoints.inspect(str(tmp_path / "w.pth"))
    torch.save(placeholders() | {BIAS: torch.ones(3)}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="changed after the run began"):
        checkpoints.load(source, Wav2Lip.from_state)
