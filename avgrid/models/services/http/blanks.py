"""The blanks of a request's template, such as `{audio}`. They are filled in as values, once."""

import base64
import re
from collections.abc import Collection, Mapping
from typing import Any

from avgrid.errors import suggestion
from avgrid.models.services.client import Attachment
from avgrid.settings import texts_in

MEDIA = ("audio", "image", "image2")
NAMES = (*MEDIA, "prompt", "key")
Values = Mapping[str, str | Attachment]  # without what the cell lacks

_BLANK = re.compile(rf"\{{({'|'.join(NAMES)})\}}")
_LOOKS_BLANK = re.compile(r"\$?\{+\s*([A-Za-z_][\w.:-]*)\s*\}+|\$([A-Z][A-Z\d_]{2,}$)")
_LEFT_OUT = object()


def names(template: Any) -> set[str]:
    return {name for text in texts_in(template) for name in _BLANK.findall(text)}


def check(template: Any, allowed: Collection[str]) -> None:
    """Raise `ValueError` for whatever would be sent with its braces, or pasted into JSON."""
    if isinstance(template, dict):
        if len(template) == 1 and (name := next(iter(template))) in NAMES and template[name] is None:
            raise ValueError(f'put {{{name}}} in quotes, as in "{{{name}}}".')
        if names(list(template)):
            raise ValueError("a placeholder stands in a field's name. Move it to the value.")
        template = list(template.values())
    if isinstance(template, list):
        for item in template:
            check(item, allowed)
    elif isinstance(template, str):
        _check_text(template, allowed)


def _check_text(text: str, allowed: Collection[str]) -> None:
    if names(text) and re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"', text):
        raise ValueError("this is JSON in a string. Write it without the quotes around it, as a mapping.")
    for found in _LOOKS_BLANK.finditer(text):
        name = found[1] or found[2]
        if name.lower() not in NAMES and (found[0][0] == "$" or name.isupper() or name.startswith("env")):
            raise ValueError(
                "variables are not filled in here. For a key, name its variable in `api_key_env`, and "
                "write {key} where it goes."
            )
        if not _BLANK.fullmatch(found[0]):
            blanks = [f"{{{each}}}" for each in NAMES]
            raise ValueError(f"{found[0]} is no placeholder. {suggestion(f'{{{name.lower()}}}', blanks)}")
        if name not in allowed:
            raise ValueError(f"{found[0]} cannot go here. Put it in `body` or `form`.")


def filled(template: Any, values: Values) -> Any:
    """Media become base64. A field whose value the cell lacks is left out, and so is a list's item for it."""
    found = _filled(template, values)
    return ({} if isinstance(template, dict) else None) if found is _LEFT_OUT else found


def attachment(template: Any, values: Values) -> Attachment | None:
    """The file, where the template is its blank and nothing else."""
    found = isinstance(template, str) and _BLANK.fullmatch(template)
    return value if found and isinstance(value := values.get(found[1]), Attachment) else None


def _filled(template: Any, values: Values) -> Any:
    def lacking(part: Any) -> bool:
        return bool(wanted := names(part)) and not wanted & values.keys()

    if isinstance(template, list):
        items = (_filled(item, values) for item in template if not lacking(item))
        return [item for item in items if item is not _LEFT_OUT]
    if isinstance(template, dict):
        fields = {name: _filled(item, values) for name, item in template.items()}
        kept = {name: item for name, item in fields.items() if item is not _LEFT_OUT}
        return kept if kept or not fields else _LEFT_OUT
    if not isinstance(template, str):
        return template
    if lacking(template):
        return _LEFT_OUT
    return _BLANK.sub(lambda blank: _as_text(values.get(blank[1], "")), template)


def _as_text(value: str | Attachment) -> str:
    return value if isinstance(value, str) else base64.b64encode(value.data).decode()
