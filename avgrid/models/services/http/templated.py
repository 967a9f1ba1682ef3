"""`type: http`: any service that answers one request with its text."""

import re
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from avgrid.errors import InputError
from avgrid.hub import Pins
from avgrid.models import redaction
from avgrid.models.base import Answer, Input
from avgrid.models.services.base import checked_address
from avgrid.models.services.client import Attachment, Message, Size
from avgrid.models.services.http import blanks, paths
from avgrid.models.services.http.base import HttpService, joined
from avgrid.models.services.http.exchange import Incoming, Outgoing
from avgrid.settings import Name

_INPUTS: dict[str, Input] = {"audio": "audio", "image": "image", "prompt": "text"}
_IN_AN_ADDRESS = ("key", "prompt")
_Header = Annotated[
    str,
    BeforeValidator(
        lambda given: str(given).lower() if isinstance(given, bool) else given,
        json_schema_input_type=str | float | bool,
    ),
]


class Http(HttpService):
    """A request with blanks: {audio}, {image}, {image2}, {prompt} and {key}."""

    type: Literal["http"] = "http"
    url: str = Field(repr=False)
    version: Name
    """Of what answers there, which avgrid cannot see. Changing it asks every cell again."""
    method: Literal["POST", "PUT", "PATCH", "GET"] = "POST"
    query: dict[str, JsonValue] = Field({}, repr=False)
    headers: dict[str, _Header] = Field({}, repr=False)
    body: str | dict[str, JsonValue] | list[JsonValue] | None = Field(None, repr=False)
    """A mapping or list is sent as JSON, with media in base64. By default "{audio}", the WAV file itself."""
    form: dict[str, JsonValue] | None = Field(None, repr=False)
    """A multipart form in place of `body`, with media as files."""
    text: Name = "text"
    """The path to the answer in a JSON reply, such as `segments[*].text`. `.` is the whole reply."""
    join: str = " "
    """What goes between the texts that `[*]` finds."""
    empty_when: dict[str, JsonValue] = {}
    """Paths, each with a value or a list of values, by any of which a reply says that nothing was heard."""
    ok_when: dict[str, JsonValue] = {}
    """The same, all of which an answer has. It replaces the usual signs of an error in a 200."""
    max_audio_s: float | None = Field(None, gt=0)
    """The most that the service hears. A study with a longer clip is refused."""

    @model_validator(mode="before")
    @classmethod
    def _has_a_version(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("version") is None:
            raise ValueError(
                'add `version`, as in version: "1", and change it whenever the service\'s model changes. '
                "avgrid cannot see that, and would keep the old answers."
            )
        return given

    @field_validator("version", mode="before", json_schema_input_type=str | int)
    @classmethod
    def _is_as_written(cls, version: Any) -> Any:
        if isinstance(version, float):
            raise ValueError("put it in quotes. As numbers, 1.1 and 1.10 are one version.")
        return version

    @field_validator("method", mode="before")
    @classmethod
    def _in_capitals(cls, method: Any) -> Any:
        return method.upper() if isinstance(method, str) else method

    @field_validator("url", "query", "headers", "body", "form", mode="before")
    @classmethod
    def _has_known_blanks(cls, template: Any, info: ValidationInfo) -> Any:
        allowed = {"url": _IN_AN_ADDRESS, "query": _IN_AN_ADDRESS, "headers": ("key",)}
        blanks.check(template, allowed.get(info.field_name or "", blanks.NAMES))
        return template

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        address = re.sub(r"\s", lambda space: quote(space[0]), url.strip().partition("#")[0])
        if blanks.names(urlsplit(checked_address(address.partition("?")[0])).netloc):
            raise ValueError("a placeholder stands in the host's name. Write the host out.")
        return address

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
                raise ValueError("a header holds what HTTP does not allow. Write each as Name: plain ASCII.")
            if name.lower() in ("content-length", "transfer-encoding"):
                raise ValueError(f"{name} follows from the body. Remove it.")
        return {name: value.strip() for name, value in headers.items()}

    @field_validator("text", "empty_when", "ok_when")
    @classmethod
    def _are_paths(cls, given: str | dict[str, JsonValue]) -> Any:
        for path in [given] if isinstance(given, str) else given:
            paths.steps(path)
        return given

    @model_validator(mode="after")
    def _is_one_request(self) -> Self:
        if self.form is not None and self.body is not None:
            raise ValueError("give `body` or `form`, not both.")
        if self.form is not None and "content-type" in map(str.lower, self.headers):
            raise ValueError("a form's Content-Type names its boundary, and is set for you. Remove it.")
        if isinstance(self.body, str) and self.body not in ("{audio}", "{image}", "{prompt}"):
            raise ValueError(
                '`body` is "{audio}", "{image}", "{prompt}", or a mapping to send as JSON. Give one of those.'
            )
        if not self.consumes():
            raise ValueError(
                'the request holds nothing of a cell. Give the sound a place, as in form: {file: "{audio}"}.'
            )
        if "key" in self._blanks() and not self.api_key_env:
            raise ValueError("{key} needs `api_key_env`. Add the name of the variable that holds the key.")
        unplaced = self.api_key_env and "key" not in self._blanks()
        if unplaced and "authorization" in map(str.lower, self.headers):
            raise ValueError("the key of `api_key_env` has no place. Write {key} where it goes.")
        return self

    def identify(self, pins: Pins) -> dict[str, Any]:
        self._address = self.url
        address, _, options = self.url.partition("?")
        named: dict[str, Any] = {"endpoint": address}
        if self.identity:
            named = {"model": self.identity, "declared": True}
        if options:  # they shape the answers wherever the service moves
            named["url"] = f"http://host?{options}"
        # Only what is set, so that a later release's new setting changes no key.
        shaping = ("version", "method", "query", "form", "text", "join", "empty_when", "ok_when")
        settings = {
            name: it for name in shaping if (it := getattr(self, name)) != Http.model_fields[name].default
        }
        headers = {name.lower(): value for name, value in self.headers.items() if not blanks.names(value)}
        settings |= {name: part for name, part in (("headers", headers), ("body", self._body())) if part}
        return dict(redaction.for_key({"type": self.type, **named, **settings}))

    def consumes(self) -> Set[Input]:
        return {_INPUTS[name] for name in self._blanks() if name in _INPUTS}

    def longest_audio_s(self) -> float | None:
        return self.max_audio_s

    def check_call(self, size: Size) -> None:
        if size.pictures > 1 and "image2" not in self._blanks():
            raise InputError(
                "the samples are pairs of pictures. Add {image2} to the request, for the second."
            )

    @property
    def called(self) -> str:
        return self.shown_address

    def sent(self) -> dict[str, Any]:
        parts = {"headers": self.headers, "query": self.query, "body": self._body(), "form": self.form}
        return super().sent() | parts

    def request(self, message: Message, key: str | None) -> Outgoing:
        values = _values(message) | ({"key": key} if key else {})
        bearer = {"Authorization": f"Bearer {key}"} if key and "key" not in self._blanks() else {}
        in_url = {name: quote(str(values.get(name, "")), safe="") for name in _IN_AN_ADDRESS}
        return Outgoing(
            url=blanks.filled(self.url, in_url),
            method=self.method,
            query=blanks.filled(self.query, values),
            headers=bearer | blanks.filled(self.headers, values),
            body=_with_files(self._body(), values),
            form=self.form and {name: _field(value, values) for name, value in self.form.items()},
        )

    def read(self, reply: Incoming) -> Answer:
        # A service may say with a 400 or a 422 that it heard nothing.
        if reply.status in (200, 201, 400, 422) and any(_matches(reply, self.empty_when)):
            return Answer(status="empty")
        if error := reply.refusal():
            raise error
        if not paths.steps(self.text) and not reply.is_json and not reply.is_page and not self.ok_when:
            return Answer(reply.text().strip())
        if reply.json is None:
            if reply.is_json or reply.is_page or not reply.content.strip():
                raise reply.garbled()
            raise reply.unreadable(f"is not JSON. If it is the answer itself, set `text: {paths.WHOLE}`")
        if not all(_matches(reply, self.ok_when)):
            raise reply.hidden_error(self.text) or reply.as_error()
        if not self.ok_when and (error := reply.hidden_error(self.text)):
            raise error
        try:
            answer = Answer(joined(paths.texts(reply.json, self.text), self.join))
        except paths.Lacks as lack:
            raise reply.unreadable(f"has no answer at `text: {self.text}` ({lack})") from None
        if answer.status == "empty" and not self.ok_when and (error := reply.excuse(self.text)):
            raise error
        return answer

    def _body(self) -> Any:
        return "{audio}" if self.body is None and self.form is None and self.method != "GET" else self.body

    def _blanks(self) -> set[str]:
        return blanks.names([self.url, self.query, self.headers, self._body(), self.form])

    def _needs_key(self) -> bool:
        return False


def _values(message: Message) -> dict[str, str | Attachment]:
    pictures = [part for part in message.attachments if part.mime_type.startswith("image/")]
    values: dict[str, str | Attachment] = dict(zip(("image", "image2"), pictures, strict=False))
    if sounds := [part for part in message.attachments if part.mime_type.startswith("audio/")]:
        values["audio"] = sounds[0]
    return values if message.text is None else values | {"prompt": message.text}


def _with_files(template: Any, values: blanks.Values) -> Any:
    return blanks.attachment(template, values) or blanks.filled(template, values)


def _field(template: Any, values: blanks.Values) -> Any:
    """Of a form, where a list of plain values repeats its name."""
    if isinstance(template, list) and all(isinstance(item, str) for item in template):
        return [_with_files(item, values) for item in template]
    return _with_files(template, values)


def _matches(reply: Incoming, wanted: Mapping[str, JsonValue]) -> list[bool]:
    """For each path, whether the reply has one of its values there."""
    matches = []
    for path, given in wanted.items():
        choices, found = given if isinstance(given, list) and given else [given], []
        with suppress(paths.Lacks):
            found = paths.values(reply.shown if reply.json is None else reply.json, path)
        matches.append(bool(found) and all(value in choices for value in found))
    return matches
