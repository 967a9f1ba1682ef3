"""Tokens for Google Cloud, from the one file that the user names.

Google's own search for credentials ends by probing a metadata server, and so it is not used.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from avgrid.errors import InputError
from avgrid.models.services.client import CallError, Message
from avgrid.models.services.http.base import HttpClient, HttpService

VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_TOKEN_ADDRESS = "https://oauth2.googleapis.com/token"
_REMEDY = (
    "Set it to the path of a service account's key file, or of the file that `gcloud auth "
    "application-default login` writes. Or name a variable that holds an access token in `api_key_env`."
)


def read_file() -> str:
    """Its text, which reaches the workers as a key does."""
    if not (path := os.environ.get(VARIABLE, "").strip()):
        raise InputError(f"{VARIABLE} is not set. {_REMEDY}")
    try:
        text = json.dumps(json.loads(Path(path).expanduser().read_bytes()))
        _credentials(text)
    except (OSError, ValueError, KeyError, TypeError):  # their words may quote a secret
        raise InputError(f"{VARIABLE} names no file of credentials that can be used. {_REMEDY}") from None
    return text


def _credentials(text: str) -> Any:
    from google.auth import jwt
    from google.oauth2.credentials import Credentials

    info = json.loads(text)
    if info["type"] == "service_account":  # it signs its own tokens, without a call
        return jwt.Credentials.from_service_account_info(
            info, audience=None, additional_claims={"scope": _SCOPE}
        )
    if info["type"] != "authorized_user":
        raise ValueError
    needed = {name: info[name] for name in ("refresh_token", "client_id", "client_secret")}
    return Credentials(None, token_uri=info.get("token_uri", _TOKEN_ADDRESS), **needed)


class SignedIn(HttpClient):
    def __init__(self, model: HttpService, text: str) -> None:
        super().__init__(model, None)
        info = json.loads(text)
        self._keys |= {
            info[name] for name in ("private_key", "refresh_token", "client_secret") if name in info
        }
        if project := info.get("quota_project_id"):
            self._http.headers["x-goog-user-project"] = project
        self._credentials, self._renewing = _credentials(text), asyncio.Lock()

    @asynccontextmanager
    async def uploaded(self, message: Message) -> AsyncIterator[Message]:
        """Before the call's turn, so that a failure to sign in is not counted as a call."""
        await self._credential()
        yield message

    async def _credential(self) -> str:
        async with self._renewing:
            if not self._credentials.valid:
                await asyncio.to_thread(self._renew)
        token = self._credentials.token
        token = token.decode() if isinstance(token, bytes) else token
        self._keys.add(token)
        self._secrets.add(token)
        return str(token)

    def _renew(self) -> None:
        from google.auth import exceptions
        from google.auth.transport.requests import Request

        try:
            self._credentials.refresh(Request())
        except exceptions.GoogleAuthError as error:
            passing = isinstance(error, exceptions.TransportError) or error.retryable
            raise CallError("transient" if passing else "denied", f"signing in failed: {error}") from None
