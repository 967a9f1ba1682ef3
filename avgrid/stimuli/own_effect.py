"""`type: python` among effects: what a user's function on sounds and one on pictures have in common."""

import inspect
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    PrivateAttr,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from avgrid import files, hub
from avgrid.errors import InputError, describe, suggestion
from avgrid.settings import File, Version, study_folder, texts_in
from avgrid.stimuli.condition import Condition
from avgrid.user_code.functions import split_reference
from avgrid.user_code.script import Script
from avgrid.user_code.seeded import SeededFunction

_DATA = re.compile(
    r".+\.(wav|flac|mp3|ogg|opus|sofa|npy|npz|mat|png|jpe?g|webp|pt|pth|onnx|safetensors)", re.I
)
_loaded: dict[tuple[str, str, str | None], SeededFunction] = {}  # in this process


def _in_a_file(given: Any) -> Any:
    if callable(given):
        raise ValueError("put the function in a file, and name both, as in mine.py:hum.")
    return given


def _from_study_folder(reference: str, info: ValidationInfo) -> str:
    path, name = split_reference(reference)
    return f"{TypeAdapter(File).validate_python(path, context=info.context)}:{name}"


class OwnEffect(Condition):
    """Any other key is passed to the function as an argument of that name."""

    model_config = ConfigDict(extra="allow")

    type: Literal["python"]
    function: Annotated[str, BeforeValidator(_in_a_file), AfterValidator(_from_study_folder)]
    """A file and a function in it, as in mine.py:hum."""
    arguments: dict[str, Any] = {}
    """Passed as they stand: here a list is no sweep."""
    version: Version | None = None
    """Stands for all that avgrid cannot see. Change it when the results would change."""
    sha256: str | None = None
    """Of all that shapes its results. avgrid fills this in."""

    _script: Script | None = PrivateAttr(None)  # None in a run folder's record, whose code is never run
    _folder: str = PrivateAttr("")
    _files: dict[str, str] = PrivateAttr(default_factory=dict)  # the hash of each that it names

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        return given

    @model_validator(mode="after")
    def _identify(self, info: ValidationInfo) -> Self:
        if self._script is None and "folder" in (info.context or {}):
            try:
                self._script, self._folder = Script(self.function, not self.version), study_folder(info)
                self.__dict__["sha256"] = self._identity(self._script)
            except InputError as error:
                raise ValueError(str(error)) from None
        return self

    @property
    def label(self) -> str:
        """Without its folder."""
        return files.base_name(self.function)

    def trial(self) -> np.ndarray:
        """What it makes of a fixed input, with values of about -1 to 1."""
        raise NotImplementedError

    def offered(self, seed: int) -> dict[str, Any]:
        """The arguments that a function gets if it names them."""
        return {"rng": np.random.default_rng(seed)}

    def call(self, stimulus: np.ndarray, seed: int) -> Any:
        function = self._function()
        try:
            return function(seed, stimulus, **self._arguments(function, seed))
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.label} raised {describe(error)}. Correct it.") from error

    def _function(self) -> SeededFunction:
        if self._script is None:
            raise InputError(
                f"these cells were made by {self.label}, and avgrid runs no code that a run folder names. "
                "To see and hear them, use `avgrid preview` with the study."
            )
        if (name := (self.function, self._folder, self.sha256)) not in _loaded:
            _loaded[name] = SeededFunction(self._script, self._folder, self._files)
        return _loaded[name]

    def _arguments(self, function: SeededFunction, seed: int) -> dict[str, Any]:
        named = list(_signature(function).parameters)[1:]
        offered = {name: value for name, value in self.offered(seed).items() if name in named}
        return offered | self._given()

    def _given(self) -> dict[str, Any]:
        return (self.model_extra or {}) | self.arguments

    def _identity(self, script: Script) -> str:
        """The trial shows what no look at the code can: another library, or a file whose name is computed."""
        self.__dict__["sha256"] = None
        try:
            result = self._checked_trial(script)
        finally:
            _loaded.pop((self.function, self._folder, None), None)
        settings = self.model_dump(mode="json", exclude={"function", "sha256", "moves_face"})
        seen = _roughly(result) if result is not None and not self.version else None
        read = sorted([os.path.basename(path), sha256] for path, sha256 in self._files.items())
        return files.digest([script.name, script.digest(), settings, read, seen])

    def _checked_trial(self, script: Script) -> np.ndarray | None:
        try:
            function = self._function()
        except InputError as error:
            if not (self.version and isinstance(error.__cause__, ImportError)):
                raise
            self._files = self._named_files(script)  # only the workers have its libraries
            return None
        self._check_arguments(function)
        first, before = self._tried(), self._named_files(script)
        second, after = self._tried(), self._named_files(script)
        self._files = dict(sorted(before.items() & after.items()))  # any other is its log
        del _loaded[self.function, self._folder, None]  # each worker loads the file for itself
        others = (each for each in (second, self._tried()) if each is not None)
        if first is not None and not all(np.array_equal(first, each) for each in others):
            raise InputError(
                f"{self.label} gave two results for one input, so people and models would not meet the same "
                "condition. Give it an argument `rng`, draw only from that, and keep nothing between calls."
            )
        return first

    def _tried(self) -> np.ndarray | None:
        try:
            return self.trial()
        except InputError as error:
            if error.__cause__ is None:
                raise
            if not self.version:
                raise InputError(
                    f"{error} That was on a made-up input. If it needs a real one, give a `version`."
                ) from None
            return None

    def _check_arguments(self, function: SeededFunction) -> None:
        signature = _signature(function)
        names = list(signature.parameters)[1:]
        for name in self.arguments.keys() & (self.model_extra or {}).keys():
            raise InputError(f"'{name}' is given both in `arguments` and beside it. Remove one.")
        if self.version and "version" in names and "version" not in self.arguments:
            raise InputError(f"{self.label} does not get this `version`. Give its own in `arguments`.")
        if not any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
            for name in (name for name in self._given() if name not in names):
                choices = [*names, *type(self).model_fields.keys() - {"sha256"}]
                raise InputError(f"{self.label} has no argument '{name}'. {suggestion(name, choices)}")
        try:
            signature.bind(None, **self._arguments(function, 0))
        except TypeError as error:
            raise InputError(
                f"{self.label} cannot be called ({error}). It gets the sound or the frame first. "
                "Give each other argument a default, or a key beside `function`."
            ) from None

    def _named_files(self, script: Script) -> dict[str, str]:
        texts = [
            text
            for text in (*script.texts, *texts_in(self._given()))
            if re.fullmatch(r"[^\0\n]{0,1000}\w/?", text)
        ]
        folders = {self._folder, *script.folders[:1]}
        places = {os.path.join(folder, os.path.expanduser(text)) for folder in folders for text in texts}
        paths = {os.path.normpath(path) for place in places for path in _files_at(place)}
        return {path: hub.sha256(path) for path in paths}


def _signature(function: SeededFunction) -> inspect.Signature:
    try:
        return inspect.signature(function.function)
    except ValueError:  # a compiled function may not tell
        return inspect.signature(lambda stimulus, /, **arguments: None)


def _files_at(place: str) -> Iterator[str]:
    """Of a folder, only sounds, pictures, arrays and weights: it may hold the study and its runs too."""
    if os.path.isfile(place):
        yield place
    elif os.path.isdir(place):
        with suppress(OSError, InputError):
            names = hub.tree(place, skip=lambda name: name.startswith("."))
            yield from (os.path.join(place, name) for name in names if _DATA.fullmatch(name))


def _roughly(values: np.ndarray) -> list[int]:
    """A few numbers that follow any audible or visible change, but not another processor's rounding."""
    flat = values.reshape(-1).astype(float)
    signs = np.sign(np.sin(np.arange(1, 9)[:, None] * np.arange(len(flat)) ** 2.0 + 0.5))
    return [round(each) for each in signs @ flat / np.sqrt(len(flat)) / 0.002]
