"""What all models behind an API share: their address, key, quota, budget and patience."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Set
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, PrivateAttr, model_validator

from avgrid.errors import InputError
from avgrid.models import redaction
from avgrid.models.base import Answerer, Input, Model
from avgrid.models.services.client import Client, Size
from avgrid.settings import Name


class Usage(NamedTuple):
    input_tokens: float
    output_tokens: float
    audio_tokens: float = 0  # among the input
    audio_s: float = 0
    calls: float = 0  # of a service that may bill by the call

    @property
    def tokens(self) -> float:
        return self.input_tokens + self.output_tokens


class Service(Model):
    """A model behind an API. The engine calls it under a limiter, instead of loading it."""

    identity: Name | None = None
    """Stands for the address and `model` in the cells' keys, so that answers outlive a move."""
    api_key_env: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the key."""

    requests_per_minute: int | None = Field(None, ge=1)
    quota: Name | None = None
    """Models that give one name share a limit. By default, those with one address and `model` do."""
    budget_usd: float | None = Field(None, ge=0)
    """The model stops before its calls cost more than this, over all runs into one folder."""

    concurrency: int | None = Field(None, ge=1, le=1000)
    """Calls in flight from each worker. By default 32, or enough to fill the quota with 15-second calls."""
    timeout_s: float = Field(120, gt=0, le=86_400)
    attempts: int = Field(8, ge=1)
    """Tries of one cell in one run."""
    backoff_s: float = Field(0.5, ge=0)
    """The wait after a first failure. It doubles with each of the next four."""
    outage_s: float = Field(60, gt=0)
    """The model stops when nothing but failures has come back for this long."""
    wave_mb: float = Field(4096, gt=0)
    """Of lip-synced videos rendered at a time. The run folder holds up to three waves a model."""

    KEY_VARIABLE: ClassVar[str] = ""
    PRICES: ClassVar[str]  # the settings that give them, for messages
    _address: str = PrivateAttr()
    _origin: list[None] = PrivateAttr(default_factory=list)  # one object, in every copy of this model

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.budget_usd is not None and self.cost_usd(Usage(0, 0)) is None:
            raise ValueError(f"`budget_usd` needs prices. Add {self.PRICES}.")
        if self.gpus or self.accelerator_type:
            raise ValueError("a service uses none of your GPUs. Remove `gpus` and `accelerator_type`.")
        return self

    def load(self, device: str) -> Answerer:
        raise TypeError(f"{self.called} is called through its API, and cannot be loaded")

    @property
    def address(self) -> str:
        """The one that is called. Its path may hold a secret."""
        return self._address

    @property
    def shown_address(self) -> str:
        return str(redaction.without_secrets(self._located())["base_url"])

    def _located(self) -> dict[str, Any]:
        return {"base_url": self._address}

    def sent(self) -> dict[str, Any]:
        """The settings that go out with each call and may hold a secret."""
        return self._located()

    @property
    def batched(self) -> bool:
        return False

    def shares_budget(self, other: Model) -> bool:
        """Whether both come from one entry of the study, as in a cascade or a text control."""
        return isinstance(other, Service) and other._origin is self._origin

    def quota_name(self, key: str | None) -> list[str | None]:
        """What the service counts calls under. Another job's key is taken to be another project's."""
        return [self.quota] if self.quota else [self.address, self.called, key]

    def token_limit(self) -> int | None:
        """Tokens a minute."""
        return None

    def limits_among(self, models: Iterable[Model]) -> tuple[int | None, int | None]:
        """Requests and tokens a minute: the lowest that any model of this quota gives."""

        def quota(model: Service) -> list[str | None]:
            return model.quota_name(os.environ.get(model.api_key_env or model.KEY_VARIABLE))

        peers = [self, *(m for m in models if isinstance(m, Service) and quota(m) == quota(self))]
        return (
            min(filter(None, (peer.requests_per_minute for peer in peers)), default=None),
            min(filter(None, (peer.token_limit() for peer in peers)), default=None),
        )

    def read_key(self) -> str | None:
        name = self.api_key_env or self.KEY_VARIABLE
        key = os.environ.get(name, "").strip()
        if not key and (self.api_key_env or self._needs_key()):
            raise InputError(f"{name} is not set. Export the service's key under that name.")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{name} holds characters that no key has. Export it again.")
        return key or None

    def notes(self, inputs: Set[Input], lipsync: bool) -> list[str]:
        """What a user should know before paying. Each follows the stage's name."""
        if self.identity or not redaction.secrets_of(self._located(), surely=True):
            return []
        return [
            f"has what looks like a secret in its address, {self.shown_address}. Changing that part asks "
            "nothing again, so if it picks the model, name the model with `identity`."
        ]

    def check_call(self, size: Size) -> None:
        """Raise `InputError` if part of such a call could not be sent."""

    @property
    @abstractmethod
    def called(self) -> str:
        """What the model goes by, in quotas, budgets and messages. It holds no secret."""

    @abstractmethod
    def estimate(self, size: Size) -> Usage: ...

    @abstractmethod
    def cost_usd(self, usage: Usage) -> float | None:
        """None without prices. It is linear in each part of the usage."""

    @abstractmethod
    def _needs_key(self) -> bool: ...

    @abstractmethod
    def connect(self, key: str | None) -> Client: ...


def clashes(stages: Iterable[tuple[str, str, Model]]) -> list[str]:
    """Of stages, each a name, a key and a model: those that would share answers and may be two models."""
    first: dict[str, tuple[str, Service]] = {}
    problems = []
    for name, key, model in stages:
        if isinstance(model, Service) and not model.identity:
            other_name, other = first.setdefault(key, (name, model))
            if other.sent() != model.sent():
                problems.append(
                    f"'{other_name}' and '{name}' differ only in what looks like a secret, in the address "
                    "or the request, and so would share their answers. Give each an `identity`."
                )
    return problems


def checked_address(url: str) -> str:
    """One to which a client adds its own path."""
    try:
        parts = urlsplit(url.strip())
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its words would quote what may be a password
        whole = False
    if not whole:
        raise ValueError("give a whole address, such as http://localhost:8000/v1.")
    if parts.username is not None or parts.query:  # the SDKs add their paths after it
        raise ValueError("an address may hold no password or options. Keys come from the environment.")
    return parts.geturl().rstrip("/")
