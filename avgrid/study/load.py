"""Reading a study file, with errors that name the line."""

import re
from collections.abc import Sequence
from typing import Any

import yaml
from pydantic import ValidationError

from avgrid import files
from avgrid.errors import InputError
from avgrid.study.spec import Study
from avgrid.study.tables import decode_text


class _Loader(yaml.SafeLoader):
    """YAML without its guesses: `no` is Norwegian, `010` is an id, and a repeated key is a mistake."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|[1-9][0-9]*[eE][-+][0-9]+)",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def load_study(path: str) -> Study:
    loader = None
    try:
        loader = _Loader(decode_text(files.read(path), path))
        root = loader.get_single_node()
        given = loader.construct_document(root) if root else None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(
            f"{place}: {getattr(error, 'problem', 'this is not text')}. Correct the YAML."
        ) from error
    if not isinstance(given, dict):
        raise InputError(f"{path} is not a study. It needs at least the keys name, clips and models.")
    try:
        return Study.model_validate(given, context={"folder": files.parent(path)})
    except ValidationError as error:
        raise InputError(*(_explain(path, root, detail) for detail in error.errors())) from None


def _explain(path: str, root: yaml.Node | None, detail: Any) -> str:
    message = detail["msg"].removeprefix("Value error, ")
    steps = list(detail["loc"])
    if detail["type"] == "missing":
        message = f"the key '{steps.pop()}' is missing. Add it."
    elif detail["type"] != "value_error":
        message = f"{message[0].lower()}{message[1:]}."
    unknown = re.match(r"unknown key '(.*?)'", message)
    line, keys = _locate(root, [*steps, unknown[1]] if unknown else steps)
    section = ".".join(keys[:-1] if unknown else keys)
    return f"{path}, line {line}: {section}: {message}" if section else f"{path}, line {line}: {message}"


def _locate(node: yaml.Node | None, steps: Sequence[str | int]) -> tuple[int, list[str]]:
    """Follow pydantic's path through the file. Steps that only name a union's branch are skipped."""
    line, keys = 1, []
    for step in steps:
        if isinstance(node, yaml.MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        else:
            break
        if str(step) in children:
            start, node = children[str(step)]
            line = start.start_mark.line + 1
            keys.append(str(step))
    return line, keys
