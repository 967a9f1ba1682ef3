"""A batch job's record in the run folder, from its upload until its answers are stored."""

import hmac
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.services.charges import Charge
from avgrid.models.services.client import Size
from avgrid.models.services.gemini import Gemini

_LABEL = r"avgrid-[0-9a-f]{32}"
# What it takes to read and price its replies. None of them holds a secret.
_SETTINGS = {"model", "inputs", "api_key_env", "usd_per_million_tokens", "timeout_s", "poll_s"}


class Entry(NamedTuple):
    key: str
    partition: str
    size: Size


class Sender(BaseModel):
    """The model that made a job, for when the study no longer has it."""

    settings: dict[str, Any]
    origin: str  # of its address, whose path may hold a secret
    proof: str  # that this key has been sent to that address before

    @classmethod
    def of(cls, model: Gemini, key: str | None) -> "Sender":
        settings = model.model_dump(mode="json", include=_SETTINGS | model.SHAPING, exclude_none=True)
        return cls(settings=settings, origin=origin_of(model.address), proof=proof(key, model.address))


def origin_of(address: str) -> str:
    return urlsplit(address)._replace(path="", query="", fragment="").geturl()


def proof(key: str | None, address: str) -> str:
    return hmac.new((key or "").encode(), address.encode(), "sha256").hexdigest()[:32]


class Batch(BaseModel):
    label: str = Field(pattern=f"^{_LABEL}$")  # ours, by which it is found if the service's name is lost
    file: str
    uploads: list[str]  # to delete afterwards
    entries: list[Entry]
    tasked: bool  # whether the replies follow the task's schema
    name: str | None = None
    doubt_until: float | None = None  # set once it may have been submitted; seconds since 1970
    sender: Sender | None = None
    reserved: Charge | None = None
    tokens: float = 0  # of its input, by estimate
    bytes: int = 0  # of its uploads

    @property
    def sent(self) -> bool:
        return bool(self.name) or self.doubt_until is not None


def stage_keys(run: str) -> list[str]:
    return list(files.subfolders(files.join(run, "services", "batches")))


class Records:
    """Of one stage's key."""

    def __init__(self, run: str, key: str) -> None:
        self.run, self.key = run, key[:16]
        self._folder = files.join(run, "services", "batches", self.key)

    def labels(self) -> list[str]:
        names = files.listing(self._folder)
        return [name.removesuffix(".json") for name in names if re.fullmatch(rf"{_LABEL}\.json", name)]

    def read(self, label: str) -> Batch:
        try:
            return Batch.model_validate_json(files.read(self.path(label)))
        except ValidationError:
            raise InputError(
                f"{self.path(label)} is damaged. Restore it, or delete it to pay for that job's cells again."
            ) from None

    def all(self) -> list[Batch]:
        return [self.read(label) for label in self.labels()]

    def save(self, batch: Batch) -> None:
        files.write(self.path(batch.label), batch.model_dump_json().encode())

    def remove(self, batch: Batch) -> None:
        files.remove(self.path(batch.label))

    def path(self, label: str) -> str:
        return files.join(self._folder, f"{label}.json")
