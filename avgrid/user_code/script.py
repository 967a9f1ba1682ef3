"""A function in a file, checked and read without running it."""

import ast
import os
import symtable
import sys
from collections.abc import Callable
from importlib.util import decode_source
from typing import Any

from avgrid import files
from avgrid.errors import InputError, suggestion
from avgrid.user_code import modules
from avgrid.user_code.functions import load_function, split_reference
from avgrid.user_code.sources import hash_of


class Script:
    def __init__(self, reference: str, check_imports: bool) -> None:
        self.path, self.name = split_reference(reference)
        self.source = files.read(self.path)
        tree = modules.parse(self.path, self.source)
        self.definition = self._definition(tree)  # None if only running the file can tell
        self.folders = [] if files.is_uri(self.path) else _import_roots(self.path)
        self.modules = modules.Modules.find(modules.imports(ast.walk(tree)), self.folders, self.path)
        self._check_imports(tree, check_imports and b"sys.path" not in self.source)
        self.texts: set[str] = set()
        self.named_texts: set[tuple[str, str]] = set()  # of variables and keyword arguments
        beside = [each for name, each in self.modules.sources.items() if "." not in name]
        for each in (tree, *(modules.parse(*module) for module in beside)):
            self._note_texts(each)

    def digest(self) -> str:
        return files.digest([hash_of(self.source), self.modules.hashes()])

    def load(self) -> Callable[..., Any]:
        self.modules.install()
        sys.path += [folder for folder in self.folders if folder not in sys.path]  # for computed imports
        return load_function(self.path, self.source, self.name)

    def _definition(self, tree: ast.Module) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        symbols = symtable.symtable(decode_source(self.source), self.path, "exec").get_symbols()
        bound = [
            s.get_name() for s in symbols if s.is_assigned() or s.is_imported() or s.is_declared_global()
        ]
        defined = {n.name: n for n in tree.body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
        starred = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
        if self.name not in bound and not starred:
            raise InputError(f"{self.path} has no function '{self.name}'. {suggestion(self.name, defined)}")
        replaced = any(
            isinstance(node, ast.Name) and node.id == self.name and isinstance(node.ctx, ast.Store)
            for node in ast.walk(tree)
        )
        node = defined.get(self.name)
        return node if node and not (node.decorator_list or replaced) else None

    def _check_imports(self, tree: ast.Module, must_be_found: bool) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level and node in tree.body:
                raise InputError(
                    f"{self.path}, line {node.lineno}: the file is run as a script is, where a relative "
                    "import fails. Import the module by its name."
                )
        for node in tree.body if must_be_found else ():
            if missing := sorted(self.modules.missing.intersection(modules.imports([node]))):
                raise InputError(
                    f"{self.path}, line {node.lineno}: there is no module '{missing[0]}'. "
                    "Install it, or put it beside the file."
                )

    def _note_texts(self, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            match node:
                case ast.Constant(str(text)):
                    self.texts.add(text)
                case ast.Assign([ast.Name(name)], ast.Constant(str(text))) | ast.keyword(
                    str(name), ast.Constant(str(text))
                ):
                    self.named_texts.add((name, text))


def _import_roots(path: str) -> list[str]:
    """The file's folder, and the one that holds its package, if it is in one."""
    root = folder = os.path.dirname(path)
    while os.path.isfile(os.path.join(root, "__init__.py")) and root != os.path.dirname(root):
        root = os.path.dirname(root)
    return list(dict.fromkeys([folder, root]))
