"""Cloning a voice with Kyutai's Pocket TTS.

Left to itself, the library falls back on weights that cannot clone when the real ones are out of reach, and
runs a random network when it is given none. So it gets only files that were fetched and hashed here.
"""

import copy
import io
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import soundfile
import yaml

from avgrid import files, hub
from avgrid.errors import InputError, describe, suggestion
from avgrid.models.placement import Placement
from avgrid.speech.pieces import pieces
from avgrid.stimuli.media import audio

CONFIG_FILES = (".yaml", ".yml")
# Each key of a configuration that names a file, after its sections.
_FILE_KEYS = (
    ("weights_path",),
    ("flow_lm", "weights_path"),
    ("mimi", "weights_path"),
    ("flow_lm", "lookup_table", "tokenizer_path"),
)
_CORES_A_WORKER = 2  # one thread generates, and another decodes
_MOST_TOKENS = 50  # at a time. With more, the library warns that the model skips words
_TERMS = "Accept the terms at https://huggingface.co/kyutai/pocket-tts, and set HF_TOKEN."


class Line(NamedTuple):
    reference: np.ndarray
    text: str
    seed: int


class _File(NamedTuple):
    key: tuple[str, ...]
    location: str
    sha256: str


@dataclass(frozen=True, eq=False)
class Cloner:
    name: str
    config: dict[str, Any]  # without its files
    sources: list[_File]
    temperature: float | None
    workers: int | None

    @property
    def identity(self) -> list[Any]:
        return [self.config, [[*file.key, file.sha256] for file in self.sources], self.temperature]

    @property
    def wants_ray(self) -> bool:
        return bool(self.workers)

    def placement(self, cores: int) -> Placement:
        most = None if self.workers else max(1, cores // _CORES_A_WORKER)
        return Placement(gpus=0, workers=self.workers, max_workers=most)

    def load(self, device: str) -> Callable[[Line], bytes]:
        config = copy.deepcopy(self.config)
        for file in self.sources:
            if hub.sha256(path := _fetched(file.location)) != file.sha256:
                raise InputError(f"{file.location} changed while it was in use. Run the command again.")
            _section(config, file.key)[file.key[-1]] = path
        with _apart(seed=0), tempfile.TemporaryDirectory(prefix="avgrid-") as folder:
            from pocket_tts import TTSModel

            files.write(path := os.path.join(folder, "model.yaml"), yaml.safe_dump(config).encode())
            try:
                net = TTSModel.load_model(config=path, temp=self.temperature).eval()
            except Exception as error:
                raise InputError(
                    f"Pocket TTS cannot load {self.name} ({describe(error)[:300]}). "
                    "Check that the configuration, the weights and the tokenizer belong together."
                ) from error
            net.max_decoder_frames_per_call = 1  # or the samples would depend on the timing of two threads
            if not _hears(net):
                raise InputError(
                    f"{self.name} has weights that cannot clone: they ignore the recording. {_TERMS}"
                )
        return _Speaker(net)


def find(model: str, temperature: float | None, workers: int | None) -> Cloner:
    """Fetch and hash the files of one of the library's models, or of a configuration file. Load nothing."""
    path = _config_file(model)
    try:
        config = dict(yaml.safe_load(files.read(path)))
        named = {key: _section(config, key).pop(key[-1], None) for key in _FILE_KEYS}
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
        raise InputError(
            f"{path} is not a configuration of Pocket TTS. Start from one in the library's folder `config`."
        ) from None
    config.pop("weights_path_without_voice_cloning", None)
    whole, language_model, codec, _ = named.values()
    if not (whole or (language_model and codec)):
        raise InputError(f"{path} names no weights. Set its `weights_path`.")
    sources = []
    for key, given in named.items():
        if location := str(given or ""):
            on_hub = location.startswith("hf://")
            location = location if on_hub else files.absolute(location, files.parent(path))
            sources.append(_File(key, location, hub.sha256(_fetched(location))))
    return Cloner(model, config, sources, temperature, workers)


def _config_file(model: str) -> str:
    if not ((library := find_spec("pocket_tts")) and library.origin):
        raise InputError("Pocket TTS is not installed. Run: pip install 'avgrid[cloning]'")
    if files.suffix(model) in CONFIG_FILES:
        return model
    folder = os.path.join(os.path.dirname(library.origin), "config")
    if model not in (known := [name.removesuffix(".yaml") for name in files.listing(folder)]):
        raise InputError(f"Pocket TTS has no model '{model}'. {suggestion(model, known)}")
    return os.path.join(folder, f"{model}.yaml")


def _section(config: dict[str, Any], key: tuple[str, ...]) -> dict[str, Any]:
    for name in key[:-1]:
        config = config[name]
    return config


def _fetched(location: str) -> str:
    """A path on this machine."""
    if location.startswith("hf://"):
        name, _, revision = location.removeprefix("hf://").partition("@")
        parts = name.split("/")
        repository = "/".join(parts[:2])
        try:
            return hub.Repository(repository, revision or "main", repository).file("/".join(parts[2:]))
        except InputError as error:
            if repository != "kyutai/pocket-tts":
                raise
            raise InputError(f"{error} The weights that clone are gated. {_TERMS}") from error
    if files.is_uri(location):
        with files.Source.of(location).on_disk() as path:
            return path
    return location


@contextmanager
def _apart(seed: int) -> Iterator[None]:
    """One thread and a seed, so that a clip is the same in any worker. The caller's own are put back."""
    import torch

    threads, root, muffler = torch.get_num_threads(), logging.getLogger(), logging.NullHandler()
    logging.getLogger("pocket_tts").setLevel(logging.CRITICAL)  # its errors are also raised
    root.addHandler(muffler)  # or the library's first message would give the program a handler
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
        root.removeHandler(muffler)


def _hears(net: Any) -> bool:
    """The weights without cloning load without complaint. Their encoder gives the same for any sound."""
    import torch

    with torch.no_grad():
        first, second = (
            net.mimi.encode_to_latent(level * torch.randn(1, 1, net.sample_rate // 2))
            for level in (0.05, 0.2)
        )
    return not torch.equal(first, second)


class _Speaker:
    def __init__(self, net: Any) -> None:
        self._net, self._reference, self._state = net, np.empty(0), None

    def __call__(self, line: Line) -> bytes:
        import torch

        if not np.array_equal(line.reference, self._reference):  # a voice's lines come together
            sound = audio.at_rate(audio.to_float(line.reference), self._net.sample_rate)
            with _apart(seed=0):
                self._state = self._net.get_state_for_audio_prompt(torch.from_numpy(sound)[None])
            self._reference = line.reference
        # The library's own cuts would turn 85,000 into "85, 000", and leave a long clause whole.
        tokenizer = self._net.flow_lm.conditioner.tokenizer
        texts = pieces(line.text, lambda text: len(tokenizer(text)[0]) <= _MOST_TOKENS)
        with _apart(line.seed):
            parts = [self._net.generate_audio(self._state, text, max_tokens=sys.maxsize) for text in texts]
        samples = torch.cat(parts).numpy()
        if not np.isfinite(samples).all():
            raise ValueError("Pocket TTS gave samples that are not numbers")
        pcm = audio.to_pcm(samples / np.abs(samples).max(initial=1.0))
        soundfile.write(file := io.BytesIO(), pcm, self._net.sample_rate, format="WAV")
        return file.getvalue()
