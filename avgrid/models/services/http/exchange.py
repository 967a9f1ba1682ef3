"""One HTTP request, and what its reply says of trouble."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from avgrid.models.services import client
from avgrid.models.services.client import Attachment, CallError
from avgrid.models.services.http import paths

_MARKUP = re.compile(r"\s*<(!doctype|\?xml|html|head|body|title|h1|p>)", re.IGNORECASE)
_STRUCTURED = re.compile(r'(\[\s*)?\{\s*"|\{\s*\}$|\[\s*\]$')
_NOT_AN_ANSWER = re.compile(
    r"(.*_)?(error|fail(ed|ure)?)|aborted|cancell?ed|time_?out|accepted|pending|processing|queued|running"
    r"|in_(progress|queue)|starting",
    re.IGNORECASE,
)
_ERROR_FIELD = re.compile(r"err(or)?_?(code|no|msg|message)?|exception", re.IGNORECASE)
_ALL_IS_WELL = re.compile(r"(0+|200|none|ok|success|no.?error)\.?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Outgoing:
    url: str
    method: str = "POST"
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Any = None  # an `Attachment` or a text as it is, and anything else as JSON
    form: Mapping[str, Any] | None = None

    def arguments(self) -> dict[str, Any]:
        """For httpx. A list in a query or a form repeats its name, and a mapping goes as JSON."""
        query = urlencode([(name, _as_text(value)) for name, value in _pairs(self.query)], quote_via=quote)
        url = f"{self.url}{'&' if '?' in self.url else '?'}{query}" if query else self.url
        headers = {name.lower(): value for name, value in self.headers.items()}
        found: dict[str, Any] = {"method": self.method, "url": url, "headers": headers}
        if self.form is not None:
            found["files"] = [(name, _part(value)) for name, value in _pairs(self.form)]
        elif self.body is not None:
            kind, found["content"] = _content(self.body)
            headers.setdefault("content-type", kind)
        return found


def _pairs(fields: Mapping[str, Any]) -> list[tuple[str, Any]]:
    def repeats(value: Any) -> bool:
        return isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)

    each = ((name, item) for name, value in fields.items() for item in (value if repeats(value) else [value]))
    return [(name, item) for name, item in each if item is not None]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _part(value: Any) -> tuple[str | None, bytes, str | None]:
    if isinstance(value, Attachment):
        return value.mime_type.replace("/", "."), value.data, value.mime_type
    return None, _as_text(value).encode(), "application/json" if isinstance(value, dict | list) else None


def _content(body: Any) -> tuple[str, bytes]:
    if isinstance(body, Attachment):
        return body.mime_type, body.data
    return "text/plain; charset=utf-8" if isinstance(body, str) else "application/json", _as_text(
        body
    ).encode()


@dataclass(frozen=True)
class Incoming:
    status: int
    headers: Mapping[str, str]
    content: bytes
    charset: str | None = None

    @cached_property
    def shown(self) -> str:
        """For a message. It is cut short only after its secrets are struck out."""
        return self.content.decode("utf-8-sig", errors="replace").strip() or "(nothing)"

    @cached_property
    def json(self) -> Any:
        """None if it is not JSON."""
        with suppress(ValueError, CallError):
            return json.loads(self.text())
        return None

    @property
    def is_json(self) -> bool:
        """Whether it is meant to be. Some servers give plain text that type, and some give JSON none."""
        declared = "json" in self.headers.get("content-type", "")
        may_be = self.content.strip()[:1] in b'{["' or self.shown == "null"
        return (declared and may_be) or bool(_STRUCTURED.match(self.shown))

    @property
    def is_page(self) -> bool:
        return bool(_MARKUP.match(self.shown))

    def text(self) -> str:
        try:
            return self.content.decode(self.charset or "utf-8").removeprefix("\ufeff")
        except (UnicodeDecodeError, LookupError):
            raise self.unreadable(f"is not text in {self.charset or 'UTF-8'}") from None

    def unreadable(self, why: str) -> CallError:
        """Another call would be paid for, and read no better."""
        return CallError("unreadable", f"the reply {why}. It was: {self.shown}", billed=True)

    def garbled(self) -> CallError:
        return CallError(
            "transient", f"the reply is not the service's answer. It was: {self.shown}", billed=True
        )

    def refusal(self) -> CallError | None:
        """What a status other than success means."""
        if 300 <= self.status < 400:
            target = urlsplit(self.headers.get("location", ""))
            where = target._replace(netloc=target.netloc.rpartition("@")[2], query="", fragment="").geturl()
            return CallError("denied", f"{self.status}: it redirects to {where}, and no redirect is followed")
        if self.status == 202:
            return self.unreadable("is a 202, which promises an answer for later and holds none")
        if self.status < 300 and "event-stream" in self.headers.get("content-type", ""):
            return self.unreadable("is a stream of events. Ask the service for one whole reply")
        if self.status < 300:
            return None
        text = f"{self.status}: {self.shown}"
        if self.status == 405:
            return CallError("denied", text)
        return client.http_error(self.status, text, self.shown, client.retry_after_s(self.headers))

    def hidden_error(self, path: str = paths.WHOLE) -> CallError | None:
        """Of a success whose body says otherwise, in any of the usual ways, on the way to the answer."""
        for part in paths.objects_along(self.json, path):
            inner = part["error"] if isinstance(part.get("error"), dict) else {}
            codes = [str(it.get(name)) for it in (inner, part) for name in ("code", "status", "status_code")]
            code = next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), None)
            if code or part.get("errors") or any(_says_error(*pair) for pair in part.items()):
                return self.as_error(code)
        return None

    def excuse(self, path: str) -> CallError | None:
        """Beside no text, an unknown code or a remark may as well be an error as mean silence."""
        parts = paths.objects_along(self.json, path)
        remarks = (
            value
            for part in parts
            for name, value in part.items()
            if name in ("code", "detail", "message", "msg") and not any(value is other for other in parts)
        )
        if all(not remark or _ALL_IS_WELL.fullmatch(str(remark)) for remark in remarks):
            return None
        return self.unreadable(
            "has no text, and a code or remark that may be an error. If it means that nothing was heard, "
            "name it in `empty_when`, or say what an answer has in `ok_when`"
        )

    def as_error(self, code: int | None = None) -> CallError:
        text = f"the reply held an error: {self.shown}"
        found = client.http_error(code or 400, text, self.shown, None)
        kind = "transient" if found.kind == "rejected" and not code else found.kind
        return CallError(kind, found.text, billed=kind in ("transient", "rejected"))


def _says_error(name: str, value: Any) -> bool:
    if _ERROR_FIELD.fullmatch(name):
        return bool(value) and not _ALL_IS_WELL.fullmatch(str(value))
    if name.lower() in ("ok", "success"):
        return value is False
    of_the_call = name.lower().endswith("status") or name in ("state", "type", "object")
    return of_the_call and isinstance(value, str) and bool(_NOT_AN_ANSWER.fullmatch(value))
