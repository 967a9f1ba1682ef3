"""Users' own metrics and normalisers: a function, or one in a file."""

import hashlib
import importlib
import inspect
import keyword
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, Self, SupportsFloat

from pydantic import PrivateAttr, ValidationInfo

from avgrid import files
from avgrid.errors import InputError, describe
from avgrid.settings import Name, Settings, study_folder
from avgrid.user_code.functions import load_function, split_reference
from avgrid.user_code.modules import is_users


class OwnFunction(Settings):
    function: Name
    """A file and a function in it, as in `mine.py:tidy`. In Python, the function itself."""
    sha256: str | None = None
    """Of its code. avgrid fills this in."""

    _function: Callable[..., Any] | None = PrivateAttr(None)

    @classmethod
    def parse(cls, given: Any, info: ValidationInfo) -> Self:
        """Only a user's own settings, which come with a folder, load code. A run folder's never do."""
        settings = dict(given) if isinstance(given, Mapping) else {"function": given}
        if "folder" not in (info.context or {}) or "function" not in settings:
            return cls.model_validate(settings)
        try:
            function, shown, code = _load(settings["function"], study_folder(info))
        except InputError as error:
            raise ValueError(str(error)) from None
        cls._check_arguments(function, shown)
        named = {"name": shown.rpartition(":")[2]} if "name" in cls.model_fields else {}
        found = cls.model_validate(named | settings | {"function": shown, "sha256": code})
        found._function = function
        return found

    @classmethod
    def arguments(cls) -> tuple[str, ...]:
        raise NotImplementedError

    @classmethod
    def _check_arguments(cls, function: Callable[..., Any], shown: str) -> None:
        try:
            with suppress(ValueError):  # some built-in functions do not tell
                inspect.signature(function).bind(*cls.arguments())
        except TypeError:
            raise ValueError(f"{shown} must take {' and '.join(cls.arguments())}. Correct it.") from None

    @property
    def is_loaded(self) -> bool:
        return self._function is not None

    def call(self, *texts: str) -> Any:
        """Its result, checked, as JSON values."""
        assert self._function
        try:
            result = self._function(*texts)
        except Exception as error:
            raise InputError(
                f"{self.function} raised {describe(error)} when given {_shown(texts)}. "
                "Correct it; no answer is lost."
            ) from error
        try:
            return self._checked(result)
        except ValueError as error:
            raise InputError(
                f"{self.function} gave {repr(result)[:60]} for {_shown(texts)}. Return {error}."
            ) from None

    def _checked(self, result: Any) -> Any:
        raise NotImplementedError


class OwnNormaliser(OwnFunction):
    """From a text to the words that are compared."""

    @classmethod
    def arguments(cls) -> tuple[str, ...]:
        return ("a text",)

    def _checked(self, result: Any) -> str:
        words = [result] if isinstance(result, str) else result
        if isinstance(words, list) and len(words) == 1 and isinstance(words[0], list):  # as jiwer's give them
            words = words[0]
        if not (isinstance(words, list | tuple) and all(isinstance(word, str) for word in words)):
            raise ValueError("a string, or a list of words")
        return " ".join(" ".join(words).split()).encode(errors="replace").decode()


class OwnMetric(OwnFunction):
    """From a cell's reference and answer to its score."""

    name: Name
    """By default the function's."""
    lower_is_better: bool | None = None
    """By default, only if its name speaks of errors."""

    def model_post_init(self, context: Any) -> None:
        if not self.name.isidentifier() or keyword.iskeyword(self.name):
            raise ValueError("give the metric a name of one word, as in {function: …, name: exact_match}.")

    @classmethod
    def arguments(cls) -> tuple[str, ...]:
        return "a reference", "an answer"

    def _checked(self, result: Any) -> float | list[float] | None:
        if result is None:
            return None
        if _is_number(result):
            return float(result)
        is_pair = isinstance(result, tuple | list) and len(result) == 2 and all(map(_is_number, result))
        if is_pair and min(result) >= 0:
            return [float(part) for part in result]
        raise ValueError("a finite number, True or False, a count and what it is out of, or None")


def _shown(texts: tuple[str, ...]) -> str:
    return ", ".join(repr(text[:60]) for text in texts)


def _is_number(value: Any) -> bool:
    """Also one of numpy or torch."""
    is_scalar = (
        isinstance(value, SupportsFloat) and not isinstance(value, str) and not getattr(value, "ndim", 0)
    )
    return is_scalar and math.isfinite(value)


@contextmanager
def _modules_beside(path: str) -> Iterator[None]:
    """They can be imported meanwhile, and are then forgotten, so that the next load sees any edit."""
    folder, before = os.path.join(os.path.dirname(path), ""), set(sys.modules)
    sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(folder)
        new = {
            name: getattr(sys.modules[name], "__dict__", {}).get("__file__")
            for name in {*sys.modules} - before
        }
        for name in [
            n for n, file in new.items() if file and file != path and file.startswith(folder) and is_users(n)
        ]:
            del sys.modules[name]


def _load(given: Any, folder: str) -> tuple[Callable[..., Any], str, str | None]:
    """The function, what to call it in a report, and the hash of its code if that can be read."""
    if isinstance(given, str):
        path, name = split_reference(given)
        source = files.read(path := files.absolute(path, folder))
        with _modules_beside(path), redirect_stdout(sys.stderr):  # `--json` may follow
            function = load_function(path, source, name)
        return function, f"{files.base_name(path)}:{name}", hashlib.sha256(source).hexdigest()
    if not callable(given):
        raise ValueError("give a function, or a file and a function in it, as in mine.py:tidy.")
    shown = getattr(given, "__name__", type(given).__name__)
    try:
        return given, shown, hashlib.sha256(inspect.getsource(given).encode()).hexdigest()
    except (OSError, TypeError):
        return given, shown, None
