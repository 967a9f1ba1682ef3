"""Users' own modules, as opposed to libraries: found without being run, and carried to workers."""

import ast
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from avgrid import files
from avgrid.errors import InputError
from avgrid.user_code import sources as source_files

_HOMES = tuple(
    os.path.join(form(folder), "")
    for folder in (
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("platstdlib"),
        Path(files.__file__).parent,
    )
    for form in (os.path.abspath, os.path.realpath)
)


def is_library(path: str) -> bool:
    """Installed, or part of Python or of avgrid."""
    return path.startswith(_HOMES) or not set(source_files.LIBRARIES).isdisjoint(path.split(os.sep))


def is_users(module: str | None) -> bool:
    """Of a module that this process has imported or made."""
    top = (module or "__main__").partition(".")[0]
    known = getattr(sys.modules.get(top), "__dict__", {})
    places = [known["__file__"]] if known.get("__file__") else list(known.get("__path__", ()))
    if top == "__main__" or not places:
        return top == "__main__" or top not in {*sys.stdlib_module_names, *sys.builtin_module_names}
    return not is_library(os.path.abspath(places[0]))


def parse(path: str, source: bytes) -> ast.Module:
    try:
        if b"\0" in source:
            raise InputError(f"{path} is not text in UTF-8. Save it as UTF-8.")
        compile(source, path, "exec", dont_inherit=True)  # which finds more than parsing does
        return ast.parse(source, path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno or 1}: {error.msg}. Correct it.") from error


def imports(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The top-level names that these statements import."""
    for node in nodes:
        match node:
            case ast.Import(names):
                yield from (each.name.partition(".")[0] for each in names)
            case ast.ImportFrom(str(name), _, 0):
                yield name.partition(".")[0]
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module"),
                [ast.Constant(str(name)), *_],
            ):
                yield name.partition(".")[0]


def _find(top: str, beside: Sequence[str], script: str | None) -> ModuleSpec | None:
    """As Python would for a script, but that a script named `whisper.py` can import the library."""
    near = PathFinder.find_spec(top, list(beside))
    if near and near.origin and near.origin != script and top not in sys.builtin_module_names:
        return near
    for finder in sys.meta_path:
        if not isinstance(finder, Modules) and (far := finder.find_spec(top, None)):
            return far if far.origin or not near else near
    return near


@dataclass(eq=False)
class Modules:
    """Sources as they were when the run was planned. Once installed, they are imported in place of files."""

    sources: dict[str, tuple[str, bytes]] = field(default_factory=dict)  # by name: the path and its content
    compiled: list[str] = field(default_factory=list)  # which only a disk can supply
    missing: set[str] = field(default_factory=set)

    @classmethod
    def find(cls, names: Iterable[str], beside: Sequence[str] = (), script: str | None = None) -> "Modules":
        """Those of these names that are no library, each package whole, and those that they import."""
        PathFinder.invalidate_caches()
        found, waiting, seen = cls(), sorted(set(names)), {"", "avgrid", "__main__"}
        while waiting:
            if (top := waiting.pop()) in seen:
                continue
            seen.add(top)
            if not (spec := _find(top, beside, script)):
                found.missing.add(top)
                continue
            places = list(
                spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else ())
            )
            for place in map(os.path.abspath, places):
                if not is_library(place):
                    waiting += found._add(top, Path(place))
        return found

    def _add(self, top: str, place: Path) -> list[str]:
        """Returns the names that it imports."""
        names: list[str] = []
        whole = place.is_dir()
        for path in sorted(source_files.code_files(place.parent, place.name)) if whole else [place]:
            if path.suffix != ".py":
                self.compiled.append(str(path))
            elif not whole:
                self.sources[top] = str(path), (source := files.read(str(path)))
                names += imports(ast.walk(parse(str(path), source)))
            elif place in path.parents:
                parts = [top, *path.relative_to(place).with_suffix("").parts]
                self.sources[".".join(parts).removesuffix(".__init__")] = str(path), files.read(str(path))
                names += source_files.imports(path)
        return names

    def hashes(self) -> dict[str, str]:
        return {name: source_files.hash_of(source) for name, (_, source) in self.sources.items()}

    def paths(self) -> list[str]:
        return [path for path, _ in self.sources.values()]

    def install(self) -> None:
        """What the process has imported under these names is another file, or another state of this one."""
        earlier = [finder for finder in sys.meta_path if isinstance(finder, Modules)]
        tops = {name.partition(".")[0] for each in (self, *earlier) for name in each.sources}
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder not in earlier)]

    @contextmanager
    def visiting(self, imported: dict[str, ModuleType]) -> Iterator[None]:
        """Installed for a while, in a process that has other code of the user's.

        `imported` keeps these modules from one visit to the next.
        """
        tops = tuple({f"{name.partition('.')[0]}." for name in self.sources})

        def taken_out() -> dict[str, ModuleType]:
            names = [name for name in list(sys.modules) if f"{name}.".startswith(tops)] if tops else []
            return {name: sys.modules.pop(name) for name in names}

        displaced = taken_out()
        sys.modules.update(imported)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            imported.update(taken_out())
            sys.modules.update(displaced)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self.sources:
            return spec_from_file_location(
                name, self.sources[name][0], loader=_Loader(name, *self.sources[name])
            )
        with suppress(StopIteration):  # a package without `__init__.py`
            inner = next(each for each in self.sources if each.startswith(f"{name}."))
            file = Path(self.sources[inner][0])
            depth = inner.count(".") - name.count(".") - (file.name != "__init__.py")
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(file.parents[depth])]
            return spec
        return None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        """Never from `__pycache__`, which goes by a file's size and time."""
        return compile(self._source, self.path, "exec", dont_inherit=True)
