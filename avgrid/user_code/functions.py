"""A user's function in a file, named as `my_code.py:function`."""

import hashlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from avgrid.errors import InputError, describe, suggestion


def split_reference(reference: str) -> tuple[str, str]:
    """The file, as it is written, and the function's name. For a validator: it raises `ValueError`."""
    path, _, name = reference.rpartition(":")
    if not path.strip().lower().endswith(".py") or not name.strip().isidentifier():
        raise ValueError(f"'{reference}' names no function. Write the file and its name, as in mine.py:run.")
    return path.strip(), name.strip()


def load_function(path: str, source: bytes, name: str) -> Callable[..., Any]:
    """Run `source`, the content of the file `path`, as a module."""
    module = ModuleType(f"avgrid_user_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} could not be imported ({describe(error)}). Correct it.") from error
    functions = [each for each, value in vars(module).items() if callable(value)]
    if name not in functions:
        raise InputError(f"{path} has no function '{name}'. {suggestion(name, functions)}")
    function: Callable[..., Any] = vars(module)[name]
    return function
