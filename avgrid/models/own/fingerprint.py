"""A hash of a live function or object, which is the same in the next process and differs after an edit.

A pickle will not serve: it holds line numbers, addresses, and sets in the order of the day. Users' code
counts by its bytecode and by all the values that it reaches. A library's code counts by its name.
"""

import dis
import enum
import functools
import hashlib
import io
import os
import re
import sys
import threading
import typing
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
from pydantic import BaseModel, SecretStr

from avgrid.models.base import Model
from avgrid.models.own.base import is_replaceable_secret, secrets_in
from avgrid.user_code.modules import is_users

CACHED_FUNCTION = type(functools.cache(len))
# Libraries whose objects are data. Another's may hold a session, a clock or a counter, new in each process.
_OF_DATA = sys.stdlib_module_names | {
    *(
        "avgrid",
        "numpy",
        "pandas",
        "pyarrow",
        "scipy",
        "sklearn",
        "PIL",
        "regex",
        "pydantic",
        "pydantic_core",
    ),
    *("annotated_types", "typing_extensions", "torch", "torchaudio", "torchvision", "transformers"),
    *("tokenizers", "sentencepiece", "peft"),
}
_BOOKKEEPING = re.compile(
    r"__(dict|weakref|module|firstlineno|static_attributes|slotnames|signature|abstractmethods)__|_abc_impl"
    r"|__pydantic_\w+__|__(class_vars|private_attributes|annotate_func|annotations_cache)__"
)
_FIELD = ("annotation", "default", "default_factory", "alias", "title", "description", "examples", "metadata")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_MANY = 100  # a longer collection is data, whose texts are not looked for on the disk
_HEAP_TYPE = 1 << 9
_OF_THREADS = {type(make()): make for make in (threading.Lock, threading.RLock, threading.local)}


def made_anew(value: Any) -> tuple[Any, ...] | None:
    """How a worker gets one of its own, of what no pickle takes and no answer rests on: a lock, or a log."""
    if type(value) in _OF_THREADS:
        return _OF_THREADS[type(value)], ()
    is_log = type(value) is io.TextIOWrapper and getattr(value, "mode", "") in ("a", "at", "w", "wt")
    if is_log and isinstance(value.name, str) and os.path.isfile(value.name):
        return open, (os.path.abspath(value.name), "a", 1, value.encoding)
    return None


@dataclass
class _Sink:
    hasher: Any = field(default_factory=hashlib.sha256)
    seen: dict[int, tuple[int, Any]] = field(default_factory=dict)  # kept alive, so that no id is used again


class Fingerprint:
    def __init__(self, replaced: Mapping[str, str] | None = None) -> None:
        """`replaced` gives what counts in place of certain texts, such as a file's hash for its path."""
        self.name = ""  # by which the user's code knows the value in hand
        self.unsure: list[str] = []  # what it uses that could not be counted
        self.imports: set[str] = set()  # what it imports as it runs
        self.attributes: dict[ModuleType, set[str]] = defaultdict(set)  # what it uses of users' modules
        self.texts: set[str] = set()
        self.folders: set[str] = set()  # of the code that looks at its `__file__`
        self.secrets: set[str] = set()
        self._replaced = replaced or {}
        self._keyed, self._unkeyed = _Sink(), _Sink()
        self._sink, self._in_bulk = self._keyed, False

    def digests(self) -> tuple[str, str]:
        """Of what is fit for a key, and of the rest, which only compares objects within a process."""
        return self._keyed.hasher.hexdigest()[:32], self._unkeyed.hasher.hexdigest()[:32]

    def add_named(self, values: Mapping[str, Any], *, rename: bool = True) -> None:
        self._write("named", len(values))
        for name in sorted(values):
            self._write(name)
            self._add_as(name, values[name], rename=rename)

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            if not self._in_bulk:
                self.texts.add(value)
            self._write("str", self._replaced.get(value, value))
        elif value is None or value is ... or value is NotImplemented or kind in (bool, int, float, complex):
            self._write(kind.__name__, value)
        elif kind in (bytes, bytearray):
            self._write_bytes(value)
        elif kind in (tuple, frozenset):  # whether two equal ones are one object is chance
            self._add_collection(value)
        elif isinstance(value, type | FunctionType | ModuleType):
            self._add_definition(value)
        elif kind is CodeType:
            self._add_code(value)
        elif isinstance(value, np.dtype):
            self._write("dtype", value, value.str)
        elif self._is_new(value):
            self._add_collection(value) if kind in (list, set, dict) else self._add_object(value)

    def _write(self, *parts: object) -> None:
        self._sink.hasher.update(ascii(parts).encode())

    def _write_bytes(self, data: Any) -> None:
        self._write("bytes", len(data))
        self._sink.hasher.update(data)

    def _is_new(self, value: Any) -> bool:
        seen = self._sink.seen
        if id(value) in seen:
            self._write("again", seen[id(value)][0])
            return False
        seen[id(value)] = len(seen), value
        return True

    @contextmanager
    def _within(self, sink: _Sink, in_bulk: bool) -> Iterator[None]:
        before = self._sink, self._in_bulk
        self._sink, self._in_bulk = sink, in_bulk
        yield
        self._sink, self._in_bulk = before

    def _add_as(self, name: str, value: Any, *, rename: bool = True) -> None:
        before = self.name
        if rename and not self._in_bulk:
            self.name = name
        if type(value) is str and 8 <= len(value) < 4096 and not (self._in_bulk and len(value) < 16):
            self.secrets |= secrets_in(name, value)
            if is_replaceable_secret(name, value):
                value = SecretStr(value)
        self.add(value)
        self.name = before

    def _add_collection(self, items: Any) -> None:
        self._write(type(items).__name__, len(items))
        with self._within(self._sink, self._in_bulk or len(items) > _MANY):
            if isinstance(items, dict):
                for name, item in list(items.items()):
                    self.add(name)
                    named = type(name) is str and len(items) <= _MANY
                    self._add_as(name, item, rename=False) if named else self.add(item)
            else:
                for item in sorted(items, key=_order) if isinstance(items, set | frozenset) else items:
                    self.add(item)

    def _add_definition(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            own = self._is_users_module(value)
        elif isinstance(value, type):
            own = bool(value.__flags__ & _HEAP_TYPE) and self._is_users_source(value.__module__)
        else:  # a decorator's wrapper takes the `__module__` of what it wraps
            own = self._is_users_source(value.__globals__.get("__name__"))
        if own:  # also inside an object that is not counted
            with self._within(self._keyed, False):
                if isinstance(value, ModuleType):
                    self._add_module(value, ())
                elif self._is_new(value):
                    self._add_class(value) if isinstance(value, type) else self._add_function(value)
        elif isinstance(value, FunctionType) and not _is_importable(value):
            if self._is_new(value):
                self._write("made by", value.__globals__.get("__name__"), value.__code__.co_qualname)
                if "<lambda>" in value.__code__.co_qualname:
                    self._add_code(value.__code__)
                self.add((value.__defaults__, value.__kwdefaults__, *_closure(value).values()))
        else:
            self._write(
                "library", getattr(value, "__module__", None), getattr(value, "__qualname__", value.__name__)
            )

    def _is_users_module(self, module: ModuleType) -> bool:
        return self._is_users_source(module.__name__)

    def _is_users_source(self, module: str | None) -> bool:
        if not is_users(module):
            return False
        if module != "__main__" and str(getattr(sys.modules.get(module or ""), "__file__", "")).endswith(
            (".so", ".pyd")
        ):
            self.imports.add(str(module).partition(".")[0])
            return False
        return True

    def _add_module(self, module: ModuleType, path: tuple[str, ...]) -> None:
        """`path` is the attributes that the code takes of it. Without one, it may take any."""
        if path and path[0] in vars(module):
            self.attributes[module].add(path[0])
            self._add_used(path[0], vars(module)[path[0]], path[1:])
        elif self._is_new(module):
            names = [n for n in vars(module) if not n.startswith("__") or n in ("__getattr__", *path[:1])]
            self.attributes[module].update(names)
            self.add_named({name: vars(module)[name] for name in names})

    def _add_used(self, name: str, value: Any, path: tuple[str, ...]) -> None:
        self._write(name, path)
        if isinstance(value, ModuleType) and self._is_users_module(value):
            self._add_module(value, path)
        elif name == "__file__":
            self.folders.add(os.path.dirname(os.path.abspath(value)))
            self._write(os.path.basename(value))
        else:
            self._add_as(name, value)

    def _add_function(self, function: FunctionType) -> None:
        code, closure = function.__code__, _closure(function)
        self._add_code(code)
        defaults = zip(
            code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False
        )
        self.add_named(dict(defaults) | (function.__kwdefaults__ or {}))
        self.add_named(vars(function))
        self.add(function.__doc__)
        for operation, name, path in dict.fromkeys(_uses(code)):
            if operation == "IMPORT_NAME":
                self.imports.add((name or function.__globals__.get("__package__") or "").partition(".")[0])
            elif operation == "closure" and name in closure:
                self._add_used(name, closure[name], path)
            elif operation == "global" and name in function.__globals__:
                self._add_used(name, function.__globals__[name], path)
            elif operation == "global" and name in ("globals", "eval", "exec"):
                self.unsure.append(f"`{name}()`")

    def _add_code(self, code: CodeType) -> None:
        arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        self._write(
            "code", code.co_name, code.co_flags, arguments, names, code.co_code, code.co_exceptiontable
        )
        self._write(len(code.co_consts))
        for constant in code.co_consts:
            self._add_as("", constant, rename=False)

    def _add_class(self, kind: type) -> None:
        self._write("class", kind.__name__)
        self.add((type(kind), kind.__bases__))
        members = {name: value for name, value in vars(kind).items() if not _BOOKKEEPING.fullmatch(name)}
        if isinstance(members.get("__doc__"), str):  # a dataclass quotes its defaults there
            members["__doc__"] = re.sub(r" at 0x\w+", "", members["__doc__"])
        if issubclass(kind, BaseModel):
            for name in ("__annotations__", "model_fields", "model_computed_fields", "__hash__"):
                members.pop(name, None)
            members["private"] = [
                each.get_default()
                for each in kind.__private_attributes__.values()
                if not each.default_factory
            ]
            if issubclass(kind, Model):  # whose values count instead
                del members["model_config"], members["private"]
            else:  # it may be the schema of a reply
                members["fields"] = {
                    n: [getattr(f, part) for part in _FIELD] for n, f in kind.model_fields.items()
                }
        self.add_named(members)

    def _add_object(self, value: Any) -> None:
        kind, torch = type(value), sys.modules.get("torch")
        if isinstance(value, SecretStr):
            self.secrets.add(value.get_secret_value())
            self._write("secret")
            self._unkeyed.hasher.update(ascii(value.get_secret_value()).encode())
        elif value is os.environ or _draws_by_chance(value):
            self._write("the process's own", getattr(value, "__name__", None))
        elif made_anew(value):
            self._write("made anew", kind.__name__)
        elif isinstance(value, typing.TypeVar | typing.ForwardRef):
            self._write(value)
        elif isinstance(value, enum.Enum):
            self.add((kind, value.name, value.value))
        elif kind is CACHED_FUNCTION:
            self.add(("cached", value.__wrapped__))
        elif kind is functools.cached_property:
            self.add(("cached", value.func))
        elif kind is functools.partial:
            self.add(("partial", value.func, value.args))
            self.add_named(value.keywords)
        elif kind is MethodType:
            self.add(("method", value.__func__, value.__self__))
        elif kind in (np.ndarray, np.memmap):
            self._write("array", value.dtype, value.dtype.str, value.shape)
            plain = value.dtype.kind not in "OTV"
            self._write_bytes(np.ascontiguousarray(value).reshape(-1).view(np.uint8)) if plain else self.add(
                value.tolist()
            )
        elif (
            torch
            and kind in (torch.Tensor, torch.nn.Parameter)
            and value.layout == torch.strided
            and not value.is_quantized
        ):
            self._write("tensor", value.dtype, tuple(value.shape))
            flat = value.detach().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
            self._write_bytes(flat.clone().view(torch.uint8).numpy() if len(flat) else b"")
        elif torch and isinstance(
            value, torch.TypedStorage | torch.UntypedStorage
        ):  # pickled with its address
            self.add(torch.empty(0, dtype=torch.uint8).set_(value.cpu().untyped()))
        elif isinstance(value, pa.Array | pa.ChunkedArray):  # whose buffers hold padding
            self.add((str(value.type), value.to_pylist()))
        elif isinstance(value, os.PathLike) and kind.__module__.startswith("pathlib"):
            self.add(("path", os.fspath(value)))
        else:
            self._add_reduced(value)

    def _add_reduced(self, value: Any) -> None:
        """By what would be pickled, which is all that a worker gets."""
        kind = type(value)
        reduce = cloudpickle.Pickler.dispatch_table.get(kind)
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            self._is_users_source(module := getattr(value, "__module__", None))
            self._write("library", module, reduced)
            return
        make, arguments, state, items, pairs = [*reduced, None, None, None][:5]
        if isinstance(value, set | frozenset):
            arguments = (frozenset(value),)
        own, sink = self._is_users_source(kind.__module__), self._sink
        package = kind.__module__.partition(".")[0]
        if not (own or package in _OF_DATA) and sink is self._keyed:
            self._write("not counted", package, kind.__name__)
            self.unsure.append(
                f"{f'`{self.name}`, which holds ' if self.name else ''}a {package} {kind.__name__}"
            )
            sink = self._unkeyed
        with self._within(sink, self._in_bulk or not (own or package in sys.stdlib_module_names)):
            self.add((kind, make, arguments, list(items or ()), list(pairs or ())))
            if type(state) is dict and all(type(name) is str for name in state):
                kept = {name: part for name, part in state.items() if own or not _is_salted(name, part)}
                self.add_named(kept, rename=own)
            else:
                self.add(state)


def _is_salted(name: str, value: Any) -> bool:
    """A `hash()` that an object keeps, as transformers' generation settings do."""
    return type(value) is int and name.startswith("_") and name.endswith("_hash")


def _order(item: Any) -> str:
    if type(item) in (str, int):
        return ascii(item)
    (alone := Fingerprint()).add(item)
    return "".join(alone.digests())


def _draws_by_chance(value: Any) -> bool:
    """Such as `random.choice`, which is a method of a generator that each process seeds."""
    return isinstance(value, MethodType | BuiltinFunctionType) and any(
        getattr(sys.modules.get(home), value.__name__, None) is value for home in ("random", "numpy.random")
    )


def _is_importable(function: FunctionType) -> bool:
    with suppress(AttributeError, KeyError):
        found = functools.reduce(getattr, function.__qualname__.split("."), sys.modules[function.__module__])
        return getattr(found, "__func__", found) is function and not is_users(function.__module__)
    return False


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not yet assigned
            values[name] = cell.cell_contents
    return values


def _uses(code: CodeType) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """What code takes from outside: how, its name, and the attributes that it goes on to take of that."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            yield step.opname, "" if steps[place - 2].argval else step.argval, ()
        elif step.opname in _GLOBAL or "DEREF" in step.opname or step.opname == "LOAD_FROM_DICT_OR_GLOBALS":
            end = next(at for at in range(place + 1, len(steps)) if steps[at].opname not in _ATTRIBUTE)
            path = tuple(each.argval for each in steps[place + 1 : end])
            yield "closure" if "DEREF" in step.opname else "global", step.argval, path
    if "__class__" in code.co_freevars:
        yield "closure", "__class__", ()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _uses(constant)
