"""Which code a plug-in runs: its package's version, and a hash, since code changes under one version."""

import sys
from collections.abc import Iterable
from importlib.metadata import Distribution, entry_points
from pathlib import Path

from avgrid import files
from avgrid.models.base import Model
from avgrid.user_code.sources import CODE, LIBRARIES, code_files, hash_of, imports

ENTRY_POINT_GROUP = "avgrid.models"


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


def _roots(top: str) -> list[Path]:
    """The folders that hold a top-level module or package."""
    module = sys.modules.get(top)
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    return [Path(place).parent for place in places if place]


def _installed(root: Path, top: str, package: Distribution | None) -> set[Path]:
    """Among other people's libraries, the plug-in is what was installed with it."""
    listed = (package.files if package else None) or ()
    tops = {top, *(file.parts[0].partition(".")[0] for file in listed if file.name.endswith(CODE))}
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
