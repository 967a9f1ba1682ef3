"""A server on 127.0.0.1 that takes any request, and keeps it as it came."""

import email.parser
import email.policy
import json
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qsl, unquote, urlsplit

from support.loopback import Loopback, Raw


@dataclass
class Received:
    method: str
    target: str
    headers: dict  # with names in lower case
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return sorted(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)

    @cached_property
    def parts(self):
        """Of a form: each part's name, file name, type and bytes."""
        head = f"Content-Type: {self.headers['content-type']}\r\n\r\n".encode()
        form = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + self.body)
        return [
            (
                part.get_param("name", header="content-disposition"),
                part.get_filename(),
                part.get("content-type"),
                part.get_payload(decode=True),
            )
            for part in form.iter_parts()
        ]

    @property
    def form(self):
        return {name: data for name, *_, data in self.parts}


def plain(body, kind="text/plain", status=200):
    return Raw(status, body if isinstance(body, bytes) else body.encode(), {"content-type": kind})


class Endpoint(Loopback):
    """`respond` turns a `Received` into a `Raw`, or into the JSON of a 200."""

    def __init__(self):
        super().__init__(lambda request: {"text": "hello"})

    def serve(self, method, path, headers, body, at):
        request = Received(method, path, {name.lower(): value for name, value in headers.items()}, body)
        with self._lock:
            self.calls.append(request)
            reply = self.respond(request)
        return reply if isinstance(reply, Raw) else Raw(200, reply)

    def model(self, **settings):
        """For a study file."""
        return {"type": "http", "url": f"{self.url}/asr", "version": "1", "backoff_s": 0.001} | settings
