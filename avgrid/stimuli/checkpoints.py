"""Users' checkpoint files: a quick look while planning, and errors that name the file while loading."""

import zipfile
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from avgrid import files
from avgrid.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

Net = TypeVar("Net")
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # starts files from before torch 1.6


def inspect(path: str, allow_torchscript: bool = False) -> files.Source:
    """Hash a checkpoint, and refuse what is plainly none. Needs no torch."""
    if _is_torchscript(path) and not allow_torchscript:
        raise InputError(
            f"{path} is a TorchScript archive, which can run code. "
            "If it is Wav2Lip's and you trust it, set `trust_torchscript: true` beside it."
        )
    return files.Source.of(path)


def _is_torchscript(path: str) -> bool:
    with files.open_input(path) as file:
        if _LEGACY_MAGIC in file.read(32):
            return False
        try:
            members = {name.rpartition("/")[2] for name in zipfile.ZipFile(file).namelist()}
        except (zipfile.BadZipFile, OSError, ValueError):
            members = set()
    if "data.pkl" not in members:
        raise InputError(f"{path} is damaged or is not a PyTorch checkpoint. Download it again.")
    return "constants.pkl" in members


def load(source: files.Source, build: Callable[[Mapping[str, "Tensor"]], Net]) -> Net:
    """Build a network from a checkpoint that `inspect` has accepted."""
    from avgrid.nets.weights import CheckpointError, read_state

    with source.on_disk() as path:
        try:
            return build(read_state(path, torchscript=_is_torchscript(path)))
        except CheckpointError as error:
            raise InputError(
                f"{source.path}: {error}. Check that it is the right file, and whole."
            ) from error
