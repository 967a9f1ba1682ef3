"""A command's arguments: their placeholders, and their secrets."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

from avgrid.errors import suggestion
from avgrid.models import redaction
from avgrid.models.base import Input
from avgrid.models.own.base import is_replaceable_secret, secrets_in

PLACEHOLDERS: dict[str, Input | None] = {
    "audio": "audio",
    "text": "text",
    "text_file": "text",
    "image": "image",
    "image2": "image",
    "frames": "frames",
    "mouth": "mouth",
    "video": "video",
    "fps": None,
    "json_schema": None,
    "repeat": None,
}
_BRACES = re.compile(r"\{(\{[A-Za-z]\w*\})\}|\{([A-Za-z]\w*)\}")
_INTERPRETER = re.compile(r"(ba|da|z|k|fi)?sh|python[\d.]*|perl|ruby|node")
_NAMED = re.compile(r"(-{0,2}[\w.-]+)(=|: +)(.+)", re.DOTALL)
_FILE_NAME = re.compile(r"[\w./~-]+\.[A-Za-z]\w{0,10}")
_CHOICE = re.compile(r"m|model([_-](name|size|id|type))?|language|lang|device|(compute[_-]|d)type|revision")
_SHORT_FOR = {"-u": "password", "--user": "password"}  # as curl takes `name:password`


def placeholders(run: Sequence[str]) -> list[str]:
    return [found[2] for argument in run for found in _BRACES.finditer(argument) if found[2]]


def inputs(run: Sequence[str]) -> set[Input]:
    return {each for name in placeholders(run) if (each := PLACEHOLDERS.get(name))}


def is_interpreter(program: str) -> bool:
    return bool(_INTERPRETER.fullmatch(os.path.basename(program)))


def check(run: Sequence[str]) -> None:
    for name in placeholders(run):
        if name not in PLACEHOLDERS:
            raise ValueError(
                f"there is no placeholder {{{name}}}. {suggestion(name, PLACEHOLDERS)} "
                f"For the braces themselves, write {{{{{name}}}}}."
            )
    if placeholders(run[:1]):
        raise ValueError(
            'the first item is the program alone, as in [my-asr, "{audio}"]. Part the items with commas.'
        )
    if not inputs(run):
        raise ValueError('the command is given nothing. Add a placeholder, as in [my-asr, "{audio}"].')
    interpreted = False
    for before, argument in pairwise(run):
        interpreted = interpreted or is_interpreter(before)
        is_code = interpreted and re.fullmatch(r"-[a-z]{0,3}[ce]", before)
        if is_code and {"text", "json_schema"} & set(placeholders([argument])):
            raise ValueError(
                f"the text would be run as code, after {before}. "
                "Pass it as a later argument, or use {text_file}."
            )
        interpreted = interpreted and (argument.startswith("-") or before.startswith("-")) and not is_code


def filled(run: Sequence[str], values: Mapping[str, str]) -> Iterator[str]:
    """Each is read once, so braces in a value stay as they are."""
    for place, argument in enumerate(run):
        text = _BRACES.sub(lambda found: found[1] or values[found[2]], argument)
        # A program would take it for an option, or for a file of options.
        misread = argument.startswith("{text}") and text.startswith(("-", "@")) and "--" not in run[:place]
        yield f" {text}" if misread else text


def for_key(run: Sequence[str]) -> list[str]:
    """Without what surely is a secret, so that rotating one asks nothing again."""

    def swap(name: str, value: str) -> str:
        for secret in sorted(secrets_in(name, value), key=len, reverse=True):
            if is_replaceable_secret(name if secret == value else "secret", secret):
                value = value.replace(secret, redaction.SECRET)
        return value

    return _swapped(run, swap)


def without_secrets(run: Sequence[str]) -> list[str]:
    def swap(name: str, value: str) -> str:
        for secret in sorted(_suspects(name, value), key=len, reverse=True):
            value = value.replace(secret, redaction.SECRET if secrets_in(name, value) else redaction.HIDDEN)
        return value

    return _swapped(run, swap)


def secrets(run: Sequence[str]) -> set[str]:
    found: set[str] = set()

    def note(name: str, value: str) -> str:
        found.update(_suspects(name, value))
        return value

    _swapped(run, note)
    return found


def _suspects(name: str, value: str) -> set[str]:
    if _BRACES.fullmatch(value):
        return set()
    found = secrets_in(name, value)
    is_a_path = _FILE_NAME.fullmatch(value) or value.startswith(("./", "../")) or os.path.exists(value)
    if not (is_a_path or value.startswith("--") or (_CHOICE.fullmatch(name) and "://" not in value)):
        found |= redaction.secrets_of({"extra_body": {name: value}})
    if len(words := value.split()) > 1:  # such as a line for a shell
        found |= secrets(["", *(word.strip("'\"") for word in words)])
    return {secret for secret in found if not placeholders([secret])}


def _swapped(run: Sequence[str], swap: Callable[[str, str], str]) -> list[str]:
    """`swap` gets each value with its name: `--name=value`, `NAME=value`, `Name: value` or `--name value`."""
    swapped = list(run[:1])
    for before, argument in pairwise(run):
        is_name = (before.startswith("-") and "=" not in before) or before.endswith(":")
        name = _SHORT_FOR.get(before, before.strip("-:")) if is_name and not argument.startswith("--") else ""
        if (named := _NAMED.fullmatch(argument)) and not secrets_in(name, "any") and named[3].strip("="):
            swapped.append(named[1] + named[2] + swap(named[1].lstrip("-"), named[3]))
        else:
            swapped.append(swap(name, argument))
    return swapped
