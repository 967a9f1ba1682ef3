"""`type: command`: a program that is run once for each cell, without a shell. The answer is its output."""

import json
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from PIL import Image
from pydantic import Field, field_validator

from avgrid import text
from avgrid.errors import InputError
from avgrid.hub import Pins
from avgrid.models import redaction
from avgrid.models.base import Answer, Answerer, Input, Request
from avgrid.models.own import arguments, data_files
from avgrid.models.own.base import OneAtATime
from avgrid.models.own.reads import SCRIPT
from avgrid.settings import AS_TYPED, Version
from avgrid.stimuli.media import audio
from avgrid.user_code.planned import Planned

_MOST_OUTPUT_BYTES, _KEPT_ERROR_BYTES, _SHOWN_ERROR = 1 << 20, 1 << 16, 400


class Command(OneAtATime):
    type: Literal["command"] = "command"
    run: list[Annotated[str, AS_TYPED]] = Field(min_length=1, repr=False)
    """The program and its arguments, with placeholders such as "{audio}". No shell reads them."""
    version: Version
    """Stands for the program, which avgrid cannot see change. Change it when the answers would change."""
    timeout_s: float = Field(600, gt=0)
    """For each cell."""

    @field_validator("run", mode="before")
    @classmethod
    def _is_a_list(cls, run: Any) -> Any:
        if not isinstance(run, list | tuple):
            raise ValueError(
                'no shell reads it. Give a list of the program and its arguments: [my-asr, "{audio}"].'
            )
        # Without quotes, YAML reads {audio} as a mapping.
        return [
            f"{{{next(iter(each))}}}" if isinstance(each, dict) and [*each.values()] == [None] else each
            for each in run
        ]

    @field_validator("run")
    @classmethod
    def _has_placeholders(cls, run: list[str]) -> list[str]:
        arguments.check(run)
        return run

    def identify(self, pins: Pins) -> dict[str, Any]:
        values = [part for each in self.run[1:] for part in (each, each.partition("=")[2])]
        scripts = [self._path(each) for each in values if SCRIPT.fullmatch(each)]
        if self.runs_here():
            self._program()
            self._check_script()
        if (program := self._path(self.run[0])).startswith(os.path.join(self._folder, "")):
            scripts.insert(0, program)
        weights = data_files.named_weights(values, [self._folder], whole_folders=False)
        self._secrets, self._unkeyed = arguments.secrets(self.run), json.dumps(self.run)
        identity = {"type": self.type, "run": arguments.for_key(self.run), "version": self.version}
        return identity | self._identify_files([*filter(os.path.isfile, scripts), *weights])

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, os.path.expanduser(name))

    def _program(self) -> str:
        """Links are not followed, which would lead out of a virtual environment."""
        name = self.run[0]
        if found := shutil.which(beside := self._path(name)) or (os.sep not in name and shutil.which(name)):
            return os.path.join(os.getcwd(), found)
        if os.path.isfile(beside):
            raise InputError(f"{beside} may not be run. Use `chmod +x`, or name its interpreter before it.")
        remedy = (
            "Give each argument as an item of its own." if " " in name else "Install it, or correct the name."
        )
        shown = name.split()[0] if name.split() else name  # the rest may hold a secret
        raise InputError(f"there is no program '{shown}' in {self._folder} or on the PATH. {remedy}")

    def _check_script(self) -> None:
        script = self.run[1]
        is_run = arguments.is_interpreter(self.run[0]) and SCRIPT.fullmatch(script)
        if is_run and not os.path.exists(self._path(script)):
            raise InputError(f"{self._path(script)} does not exist. Correct the path, or put the file there.")

    def consumes(self) -> Set[Input]:
        return arguments.inputs(self.run)

    def load(self, device: str) -> Answerer:
        return _Runner(self, self._program())


class _Runner:
    def __init__(self, command: Command, program: str) -> None:
        self._command, self._program, self._secrets = command, program, command.secrets()
        self._wanted, self._planned = (
            set(arguments.placeholders(command.run)),
            Planned(command._files, checked=True),
        )
        self._scratch = tempfile.mkdtemp(prefix="avgrid-command-")
        theirs, self._janitor = os.pipe()
        weakref.finalize(self, os.close, self._janitor)
        with open(theirs, "rb") as pipe, open(os.devnull, "wb") as nowhere:
            janitor = [sys.executable, "-I", "-S", str(Path(__file__).with_name("janitor.py")), self._scratch]
            subprocess.run(
                janitor, stdin=pipe, stdout=nowhere, stderr=nowhere, start_new_session=True, check=True
            )

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Request) -> Answer:
        if request.image2 is not None and "image2" not in self._wanted:
            raise InputError(
                "the sample is a pair of pictures, and the command gets one. Add {image2} to `run`."
            )
        self._planned.check()
        os.makedirs(self._scratch, 0o700, exist_ok=True)  # a long run can outlast the system's tidying
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            values = {name: _value(name, request, Path(folder)) for name in self._wanted}
            if values.get("video") == "" and "audio" not in values:  # a cell without a picture
                values["video"] = _value("audio", request, Path(folder))
            trouble, output, errors = self._run([*arguments.filled(self._command.run, values)][1:])
        self._planned.check()
        if not trouble:
            try:
                return Answer(text.decode(output, "its output").strip())
            except InputError:
                trouble = "wrote something that is not text in UTF-8"
        said = " ".join(redaction.struck(errors.decode(errors="replace"), self._secrets).split())
        return Answer(
            status="failed", error=f"the command {trouble}{': ' if said else ''}{said[-_SHOWN_ERROR:]}"
        )

    def _run(self, given: list[str]) -> tuple[str | None, bytes, bytes]:
        """What went wrong, the output, and the end of the errors."""
        with subprocess.Popen(
            [self._program, *given],
            cwd=self._command.working_folder(),
            env={"PYTHONIOENCODING": "utf-8", **os.environ},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # so that all it starts can be ended, and Ctrl-C lets it finish
        ) as process:
            try:
                self._tell_janitor(process.pid)
                return _wait(process, self._command.timeout_s)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                self._tell_janitor(0)

    def _tell_janitor(self, group: int) -> None:
        with suppress(OSError):  # the work can go on without this safeguard
            os.write(self._janitor, b"%d\n" % group)


def _wait(process: "subprocess.Popen[bytes]", timeout_s: float) -> tuple[str | None, bytes, bytes]:
    """`communicate` would keep any amount of output, and wait for whatever the command left running."""
    assert process.stdout and process.stderr
    deadline, output, errors, trouble = time.monotonic() + timeout_s, bytearray(), bytearray(), None
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, output)
        selector.register(process.stderr, selectors.EVENT_READ, errors)
        while not trouble:
            ended = process.poll() is not None
            ready = selector.select(0.2) if selector.get_map() else []
            for pipe, _ in ready:
                pipe.data.extend(chunk := os.read(pipe.fd, 1 << 16))
                if not chunk:
                    selector.unregister(pipe.fileobj)
            del errors[:-_KEPT_ERROR_BYTES]
            if len(output) > _MOST_OUTPUT_BYTES:
                trouble = f"wrote more than {_MOST_OUTPUT_BYTES:,} bytes"
            elif ended and not ready:
                break
            elif time.monotonic() > deadline:
                trouble = f"gave no answer within `timeout_s`, {timeout_s:g} s"
            elif not selector.get_map():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
    if not trouble and (code := process.returncode):
        trouble = f"ended with code {code}" if code > 0 else f"was ended by signal {-code}"
    return trouble, bytes(output), bytes(errors)


def _value(name: str, request: Request, folder: Path) -> str:
    """What stands for a placeholder. Empty where the cell has no such input."""
    value = getattr(request, "text" if name == "text_file" else name)
    if value is None or name in ("text", "fps", "repeat"):
        return "" if value is None else str(value)
    if name == "json_schema":
        return json.dumps(value)
    if name == "text_file":
        (path := folder / "text.txt").write_bytes(value.encode())
    elif name == "audio":
        (path := folder / "audio.wav").write_bytes(audio.wav_of_floats(value))
    elif name == "video":
        (path := folder / "video.mp4").write_bytes(value)
    elif name in ("frames", "mouth"):
        (path := folder / name).mkdir()
        for number, frame in enumerate(value):
            Image.fromarray(frame).save(path / f"{number:06}.png", compress_level=1)
    else:
        Image.fromarray(value).save(path := folder / f"{name}.png", compress_level=1)
    return str(path)
