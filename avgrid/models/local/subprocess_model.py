"""`type: omnivinci` and `type: lfm2_audio`, which run in an interpreter of their own.

OmniVinci's code needs transformers 4.46 and pydantic 1, and liquid-audio needs Python 3.12. A Ray worker can
have neither, so it starts `subprocess_main.py` under the user's environment for that model, and talks to it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator

from avgrid import files, hub
from avgrid.errors import InputError
from avgrid.models.base import Answer, Answerer, Input, Request
from avgrid.models.local import file_checks
from avgrid.models.local.pretrained import Pretrained
from avgrid.settings import Name, Precision, study_folder
from avgrid.stimuli.media import audio
from avgrid.tasks.prompts import Prompt


class Guest(Pretrained):
    python: Name | None = None
    """The interpreter of the model's own environment, on every worker. By default avgrid's."""
    system: Prompt | None = None
    max_tokens: int = Field(1024, ge=1)
    max_audio_s: float = Field(120, gt=0)
    """Longer clips are refused."""

    @field_validator("python")
    @classmethod
    def _from_the_study(cls, python: str | None, info: ValidationInfo) -> str | None:
        # Not `File`, which would follow a virtual environment's link out of the environment.
        if not python or os.sep not in python:
            return python
        return os.path.join(
            files.absolute(os.path.dirname(python), study_folder(info)), os.path.basename(python)
        )

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        identity = super().identify(pins)
        file_checks.check_weights(self._parts.own, any_name=True)
        return identity | {"system": self.system, "max_tokens": self.max_tokens}

    def consumes(self) -> Set[Input]:
        return {"text", "audio"}

    def longest_audio_s(self) -> float:
        return self.max_audio_s

    def default_batch_size(self, device: str) -> int:
        return 1  # neither model's code takes a batch

    def load(self, device: str) -> Answerer:
        if not (python := shutil.which(self.python or sys.executable)):
            raise InputError(f"{self.python} is no program on this worker. Set `python` to the model's own.")
        folder = (repository := self._parts.own).location
        if repository.commit:
            from huggingface_hub import snapshot_download

            folder = snapshot_download(folder, revision=repository.commit)
        options = self.model_dump(include={"type", "precision", "system", "max_tokens", "interleaved"})
        return _Child(python, options | {"folder": folder, "device": device}, repository)


class OmniVinci(Guest):
    type: Literal["omnivinci"] = "omnivinci"
    model: hub.NameOrFolder = "nvidia/omnivinci"
    precision: Precision = "float16"
    trust_remote_code: bool = False
    """Must be set, since the model is code in its repository."""

    IS_CODE: ClassVar[bool] = True

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        if not self.trust_remote_code:
            raise InputError(
                "OmniVinci runs code from its repository. To allow that, set `trust_remote_code: true`."
            )
        return super().identify(pins)


class Lfm2Audio(Guest):
    type: Literal["lfm2_audio"] = "lfm2_audio"
    model: hub.NameOrFolder = "LiquidAI/LFM2-Audio-1.5B"
    precision: Precision = "bfloat16"
    interleaved: bool | None = None
    """The makers' chat mode, which speaks as it writes. By default it is on for all but transcription."""

    def for_task(self, task: str) -> Self:
        chats = self.interleaved is None and task != "transcribe"
        return self.model_copy(update={"interleaved": True}) if chats else self

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        return super().identify(pins) | {"interleaved": bool(self.interleaved)}


class _Child:
    def __init__(self, python: str, options: dict[str, Any], repository: hub.Repository) -> None:
        self._python, self._options, self._repository = python, options, repository
        self._scratch = Path(tempfile.mkdtemp(prefix="avgrid-guest-"))
        weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
        self._start()

    def _start(self) -> None:
        # Isolated, or this folder's whisper.py and the worker's PYTHONPATH would hide the model's packages.
        command = [self._python, "-I", str(Path(__file__).with_name("subprocess_main.py"))]
        with open(self._scratch / "log", "wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        weakref.finalize(self, self._process.communicate)  # it ends when its input does, as it does if we die
        if error := self._exchange(self._options).get("error"):
            raise InputError(
                f"the model did not load under {self._python} ({error}). Set `python` to an environment that "
                "its makers' instructions set up."
            )
        try:
            self._repository.check()  # also after a crash, which may come hours after the run began
        except InputError:
            self._process.kill()
            self._process.wait()
            raise

    def _exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        try:
            os.write(self._process.stdin.fileno(), json.dumps(message).encode() + b"\n")
            return dict(json.loads(self._process.stdout.readline()))
        except (BrokenPipeError, ValueError):
            self._process.kill()
            last = (self._scratch / "log").read_text(errors="replace").strip()[-200:]
            return {"error": f"its process ended with code {self._process.wait()}: {last}"}

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Request) -> Answer:
        if self._process.poll() is not None:
            self._start()
        path = None
        if request.audio is not None:
            path = self._scratch / "speech.wav"
            path.write_bytes(audio.wav_of_floats(request.audio))
        reply = self._exchange({"text": request.text or "", "audio": path and str(path)})
        if "error" in reply:
            return Answer(status="failed", error=reply["error"])
        return Answer(reply["text"].strip(), reply["status"])
