"""Which code a plug-in runs: its package's version, and a hash, since code changes under one version."""

import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import Distribution, entry_points
from pathlib import Path

from avgrid import files
from avgrid.models.base import Model

ENTRY_POINT_GROUP = "avgrid.models"
_CODE = (".py", *EXTENSION_SUFFIXES)
LIBRARIES = ("site-packages", "dist-packages")
_IMPORT = re.compile(
    r"""(?:^|[;:])[ \t]*(?:from (\w+)|import (\w[\w., ]*))|import_module\(["'](\w+)""", re.MULTILINE
)


def version_of(model: Model) -> str | None:
    """Such as `1.2+0f3a…`. None for avgrid's own models."""
    modules = [kind.__module__ for kind in type(model).__mro__ if issubclass(kind, Model)]
    if not (tops := {name.partition(".")[0] for name in modules} - {"avgrid"}):
        return None
    entry = next(iter(entry_points(group=ENTRY_POINT_GROUP, name=model.type)), None)
    package = entry.dist if entry else None
    code: dict[str, Path] = {}
    for top in sorted(tops):
        for root in _roots(top):
            found = _installed(root, top, package) if root.name in LIBRARIES else _imported(root, top)
            code |= {path.relative_to(root).as_posix(): path for path in found}
    hashes = {name: hash_of(path.read_bytes()) for name, path in code.items()}
    return f"{package.version if package else 0}+{files.digest(hashes)[:16]}"


def type_of(kind: type[Model]) -> str | None:
    """The name under which an entry point gives this class."""
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if entry.attr and getattr(sys.modules.get(entry.module), entry.attr, None) is kind:
            return entry.name
    return None


def hashes_of(tops: Iterable[str]) -> dict[str, str]:
    """Of the code of top-level modules and packages that have been imported."""
    paths = ((root, path) for top in tops for root in _roots(top) for path in code_files(root, top))
    return {path.relative_to(root).as_posix(): hash_of(path.read_bytes()) for root, path in paths}


def hash_of(code: bytes) -> str:
    return hashlib.sha256(code.replace(b"\r\n", b"\n")).hexdigest()  # a checkout on Windows


def _roots(top: str) -> list[Path]:
    """The folders that hold a top-level module or package."""
    module = sys.modules.get(top)
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    return [Path(place).parent for place in places if place]


def code_files(root: Path, top: str) -> list[Path]:
    alone = [root / (top + suffix) for suffix in _CODE]
    within = (root / top).rglob("*")
    return [
        path
        for path in (*alone, *within)
        if path.name.endswith(_CODE)
        and path.is_file()
        and not any(part.startswith(".") or part == "tests" for part in path.relative_to(root).parts[1:])
    ]


def _installed(root: Path, top: str, package: Distribution | None) -> set[Path]:
    """Among other people's libraries, the plug-in is what was installed with it."""
    listed = (package.files if package else None) or ()
    tops = {top, *(file.parts[0].partition(".")[0] for file in listed if file.name.endswith(_CODE))}
    return {path for name in tops - {"", "tests"} for path in code_files(root, name)}


def _imported(root: Path, top: str) -> set[Path]:
    """In a working tree, it is the package and those beside it that it imports, at once or later."""
    found: set[Path] = set()
    waiting, seen = [top], {top, "avgrid", ""}
    while waiting:
        for path in code_files(root, waiting.pop()):
            found.add(path)
            waiting += (new := set(imports(path)) - seen)
            seen |= new
    return found


def imports(path: Path) -> Iterator[str]:
    """Top-level names. To parse a large package would take seconds, and a name too many does no harm."""
    for named in _IMPORT.findall(path.read_text("utf-8", "replace") if path.suffix == ".py" else ""):
        yield from (part.split()[0].partition(".")[0] for part in "".join(named).split(",") if part.strip())
