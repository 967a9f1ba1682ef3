"""The files that make up a module or package, read as text."""

import hashlib
import re
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

CODE = (".py", *EXTENSION_SUFFIXES)
LIBRARIES = ("site-packages", "dist-packages")
_IMPORT = re.compile(
    r"""(?:^|[;:])[ \t]*(?:from (\w+)|import (\w[\w., ]*))|import_module\(["'](\w+)""", re.MULTILINE
)


def hash_of(code: bytes) -> str:
    return hashlib.sha256(code.replace(b"\r\n", b"\n")).hexdigest()  # a checkout on Windows


def code_files(root: Path, top: str) -> list[Path]:
    alone = [root / (top + suffix) for suffix in CODE]
    within = (root / top).rglob("*")
    return [
        path
        for path in (*alone, *within)
        if path.name.endswith(CODE)
        and path.is_file()
        and not any(part.startswith(".") or part == "tests" for part in path.relative_to(root).parts[1:])
    ]


def imports(path: Path) -> Iterator[str]:
    """Top-level names. To parse a large package would take seconds, and a name too many does no harm."""
    for named in _IMPORT.findall(path.read_text("utf-8", "replace") if path.suffix == ".py" else ""):
        yield from (part.split()[0].partition(".")[0] for part in "".join(named).split(",") if part.strip())
