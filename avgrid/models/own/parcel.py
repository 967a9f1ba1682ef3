"""A live function or object, packed once while planning: what workers unpack is what the key names."""

import functools
import io
import os
import pickle
import sys
import threading
from collections.abc import Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any, Self

import cloudpickle

from avgrid import files
from avgrid.errors import InputError, describe
from avgrid.models import plugin_code
from avgrid.models.own.fingerprint import CACHED_FUNCTION, Fingerprint, made_anew
from avgrid.user_code.modules import Modules, is_users

_packing = threading.Lock()  # cloudpickle has one list of the modules that go by value


class Live:
    """Holds an object in the driver. Only its name goes to a file, or with the settings to a worker."""

    def __init__(self, value: Any, name: str) -> None:
        self.value, self.name = value, name

    def __reduce__(self) -> tuple[Any, ...]:
        return Live, (None, self.name)

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{self.name}>"


class Parcel:
    def __init__(
        self,
        value: Any,
        counted: Mapping[str, Any],
        homes: Iterable[str],
        replaced: Mapping[str, str] | None = None,
    ) -> None:
        """`counted` is what of `value` shapes its answers. `homes` are the modules that define it."""
        found = Fingerprint(replaced)
        try:
            found.add_named(counted)
            self._pickled = _pickled(value, found.attributes)
        except Exception as error:
            what = f"it uses `{found.name}`, which" if found.name else "it"
            raise InputError(
                f"{what} cannot be sent to a worker ({describe(error)}). Make such things where they are "
                "used: in a function under `functools.cache`, or in a Model's `load`. Or put the code in a "
                "file, and write {type: python, function: mine.py:transcribe}."
            ) from error
        self.modules = Modules.find(found.imports)
        self.unsure, self.texts, self.secrets = found.unsure, found.texts, found.secrets
        self.folders = sorted(found.folders)
        self._keyed, self.unkeyed = found.digests()
        # An installed model changes with its package, as a plug-in does.
        tops = {home.partition(".")[0] for home in homes if not is_users(home)}
        self._installed = plugin_code.hashes_of(tops - {"avgrid", *sys.stdlib_module_names})

    def digest(self) -> str:
        return files.digest([self._keyed, self.modules.hashes(), self._installed])

    def check_counted(self, remedy: str) -> None:
        if self.unsure:
            raise InputError(
                f"it uses {self.unsure[0]}, and avgrid cannot tell whether that is the same from one run to "
                f"the next. {remedy}, and change it whenever the answers would change."
            )

    def load(self) -> Any:
        self.modules.install()
        return pickle.loads(self._pickled)


def _pickled(value: Any, attributes: Mapping[ModuleType, set[str]]) -> bytes:
    """Users' code goes by value: a worker may lack its file, and the file may not be what was imported."""
    registered: list[ModuleType] = []

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, found: Any) -> Any:
            if found is os.environ:
                return getattr, (os, "environ")
            if anew := made_anew(found):
                return anew
            if type(found) is CACHED_FUNCTION and is_users(found.__module__):
                return _cached, (found.__wrapped__, found.cache_parameters())
            if type(found) is functools.cached_property:
                return functools.cached_property, (found.func,), {"attrname": found.attrname}
            if isinstance(found, ModuleType) and _is_source(found.__name__):
                used = {name: vars(found)[name] for name in attributes.get(found, ())}
                return ModuleType, (found.__name__,), used
            if isinstance(found, type | FunctionType) and _is_source(found.__module__):
                module = sys.modules.get(found.__module__)
                if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    registered.append(module)
            reduced = super().reducer_override(found)
            if isinstance(found, type) and reduced is not NotImplemented and len(reduced) > 2:
                # pydantic keeps all the variables of a function in which a class was defined.
                reduced[2][0].pop("__pydantic_parent_namespace__", None)
            return reduced

    with _packing:
        try:
            Pickler(data := io.BytesIO()).dump(value)
        finally:
            for module in registered:
                cloudpickle.unregister_pickle_by_value(module)
    return data.getvalue()


def _is_source(module: str) -> bool:
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    return is_users(module) and not file.endswith((".so", ".pyd"))


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
