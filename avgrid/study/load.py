"""Reading a study from its file or a dict, with errors that name the place."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from avgrid import files
from avgrid.errors import InputError, describe
from avgrid.settings import Settings, as_in_a_file
from avgrid.study.limits import study_file_limit
from avgrid.study.spec import Study
from avgrid.text import lines

Loaded = TypeVar("Loaded", bound=Settings)

_OWN = "and one of your own is {type: python, function: mine.py:name}."
# What someone who gave an unknown type there may have been after.
_OTHER_TYPES = {
    "noise": f" Effects on pictures go under `video`, {_OWN}",
    "effects": f" Effects on sound go under `noise`, {_OWN}",
    "video": " Effects go in a list, as in {type: still, effects: [grey]}.",
}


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


StudySource = files.Path | Mapping[str, Any]
IN_MEMORY = "the study"  # what messages call one that has no file


def place_of(study: StudySource) -> str:
    """The full name of its file, or IN_MEMORY."""
    if isinstance(study, Mapping):
        return IN_MEMORY
    if not isinstance(study, str | os.PathLike):
        raise InputError(f"a study is a file's path or a dict, and not a {type(study).__name__}.")
    return files.absolute(study)


def load_study(study: StudySource) -> Study:
    """In a dict, relative paths start at the working directory."""
    if not isinstance(study, Mapping):
        return load_settings(
            place_of(study), Study, "a study. It needs at least the keys name, clips and models."
        )
    given = as_in_a_file(study)
    try:
        return Study.model_validate(given, context={"folder": os.getcwd()})
    except ValidationError as error:
        raise InputError(*(_explain(detail, partial(_in_dict, given)) for detail in error.errors())) from None


def load_settings(path: str, kind: type[Loaded], wanted: str) -> Loaded:
    """Any YAML file of settings. `wanted` ends the sentence "<path> is not"."""
    text = _read(path)
    try:
        _check_expansion(text, path)
        loader = _Loader(text)
        root = loader.get_single_node()
        given = loader.construct_document(root) if root else None
    except yaml.YAMLError as error:
        raise InputError(_explain_yaml(path, text, error)) from error
    except (ValueError, KeyError, AttributeError, RecursionError) as error:  # such as `!!int ten`
        raise InputError(f"{path}: a value cannot be read ({describe(error)}). Correct the YAML.") from error
    if not isinstance(given, dict):
        raise InputError(f"{path} is not {wanted}")
    try:
        return kind.model_validate(given, context={"folder": files.parent(path)})
    except ValidationError as error:
        raise InputError(
            *(_explain(detail, partial(_in_file, path, root)) for detail in error.errors())
        ) from None


def _read(path: str) -> str:
    most = study_file_limit("AVGRID_MAX_STUDY_BYTES")
    with files.open_input(path) as file:
        if (size := file.seek(0, os.SEEK_END)) > most:
            raise InputError(
                f"{path} has {size:,} bytes, and the limit for a study file is {most:,}. "
                "Check that it is the study, or raise AVGRID_MAX_STUDY_BYTES."
            )
        return "".join(lines(file, path))


def _check_expansion(text: str, path: str) -> None:
    """Measure the study with its aliases written out, without building it: each line can double it."""
    most_bytes, most_depth = map(study_file_limit, ("AVGRID_MAX_STUDY_BYTES", "AVGRID_MAX_STUDY_DEPTH"))
    anchors: dict[str | None, tuple[int, int]] = {}  # the size and height of what each names
    unclosed: list[tuple[str | None, int]] = []  # each collection's anchor, and the size before it
    heights, size = [0], 0
    for event in yaml.parse(text, _Loader):
        place, height = f"{path}, line {event.start_mark.line + 1 if event.start_mark else 1}", 0
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, size))
            heights.append(0)
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), height = unclosed.pop(), heights.pop() + 1
            anchors[anchor] = size - before, height
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = len(event.value) + 1, 0
            size += len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unclosed):
                raise InputError(f"{place}: *{event.anchor} lies within what it names. Remove it.")
            added, height = anchors.get(event.anchor, (0, 0))
            size += added
        heights[-1] = max(heights[-1], height)
        if len(unclosed) + height > most_depth:
            raise InputError(
                f"{place}: the study is nested more than {most_depth} deep. "
                "Flatten it, or raise AVGRID_MAX_STUDY_DEPTH."
            )
        if size > most_bytes:
            raise InputError(
                f"{place}: with its aliases written out, the study has over {most_bytes:,} bytes. "
                "Use fewer, or raise AVGRID_MAX_STUDY_BYTES."
            )


def _explain_yaml(path: str, text: str, error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return f"{path}, line {line}: this holds a control character. Remove it."
    mark, remedy = error.problem_mark, "Correct the YAML."
    if text[mark.index : mark.index + 1] == "\t":
        remedy = "Use spaces, not tabs."
    elif "\xa0" in text:
        line = text.count("\n", 0, text.index("\xa0")) + 1
        remedy = f"Line {line} holds a no-break space, as text from web pages does. Type a plain one."
    elif "escape" in str(error.problem):
        remedy = "Write a Windows path without double quotes, or with forward slashes."
    elif re.search(r":\s+\{[\w. ]+\}[ \t]*$", text[: mark.index]):
        remedy = "Put a text that starts with a brace in quotes."
    elif error.context_mark and error.context_mark.line != mark.line:
        remedy = f"Correct the YAML, here or from line {error.context_mark.line + 1} on."
    return f"{path}, line {mark.line + 1}: {error.problem}. {remedy}"


def _explain(detail: Any, locate: Callable[[Sequence[str | int]], tuple[str, list[str]]]) -> str:
    message = detail["msg"].removeprefix("Value error, ")
    steps = list(detail["loc"])
    if detail["type"] == "missing":
        message = f"the key '{steps.pop()}' is missing. Add it."
    elif found := re.fullmatch(r"Input tag '(.*)' found using 'type' .* tags: (.*)", message, re.DOTALL):
        given, known = found[1], found[2].replace("'", "")
        axis = "effects" if "effects" in steps[2:] and steps[0] == "video" else next(iter(steps), "")
        message = f"unknown type '{given}'. Choose from: {known}.{_OTHER_TYPES.get(axis, '')}"
    elif detail["type"] != "value_error":
        message = f"{message[0].lower()}{message[1:]}."
    unknown = re.match(r"unknown key '(.*?)'", message)
    place, keys = locate([*steps, unknown[1]] if unknown else steps)
    section = ".".join(keys[:-1] if unknown else keys)
    return f"{place}: {section}: {message}" if section else f"{place}: {message}"


def _in_dict(given: Any, steps: Sequence[str | int]) -> tuple[str, list[str]]:
    keys = []
    for step in steps:
        children = dict(enumerate(given)) if isinstance(given, list) else given
        if isinstance(children, dict) and step in children:
            given = children[step]
            keys.append(str(step))
    return IN_MEMORY, keys


def _in_file(path: str, node: yaml.Node | None, steps: Sequence[str | int]) -> tuple[str, list[str]]:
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
    return f"{path}, line {line}", keys
