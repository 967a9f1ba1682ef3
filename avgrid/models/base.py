"""The interface between avgrid and a model."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, TypeVar, get_args

import numpy as np
from pydantic import PrivateAttr

from avgrid.hub import Pins, content
from avgrid.models.key_settings import by_content
from avgrid.models.placement import Placement
from avgrid.tasks.prompts import Prompt

Input = Literal["text", "audio", "image", "frames", "mouth", "video"]
Status = Literal["ok", "empty", "refused", "truncated", "invalid", "failed"]
Detail = Literal["segments", "alternatives"]
STATUSES: tuple[Status, ...] = get_args(Status)
MOVING: frozenset[Input] = frozenset({"frames", "mouth", "video"})
VISUAL: frozenset[Input] = MOVING | {"image"}


@dataclass(frozen=True, kw_only=True)
class Request:
    """One cell as a model gets it. What the model does not consume, or the cell lacks, is None.

    The arrays are shared between requests, and are read-only.
    """

    text: str | None = None  # the prompt
    audio: np.ndarray | None = None  # float32 in [-1, 1], mono, 16 kHz, noise included
    image: np.ndarray | None = None  # height × width × 3, RGB, uint8. A face's height is 256
    image2: np.ndarray | None = None  # the second of a sample's pair
    frames: np.ndarray | None = None  # frames × height × width × 3, RGB, uint8
    fps: float = 25  # of `frames`; lower where a sample's video was thinned
    mouth: np.ndarray | None = None  # frames × 96 × 96, grey, uint8, 25 a second
    video: bytes | None = None  # an MP4 of H.264 and AAC
    json_schema: dict[str, Any] | None = None  # what decoding is to be constrained to
    repeat: int = 0  # a model that samples should draw anew for each
    # Equal keys mean equal content, so a model can encode each sound and each picture once.
    audio_key: str | None = None
    picture_key: str | None = None


class Segment(NamedTuple):
    """A part of a transcript, and when it was said."""

    start_s: float
    end_s: float
    text: str


class Alternative(NamedTuple):
    """One of the transcripts that a recogniser weighed."""

    text: str
    score: float  # its mean log-probability a token


@dataclass(frozen=True)
class Answer:
    """What a model said. Every status but `failed` is the model's behaviour, and is scored."""

    text: str = ""
    status: Status = "ok"
    error: str | None = None
    _: KW_ONLY
    # What a service says of its answer. None where it is not known.
    model_version: str | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None  # thinking included
    cost_usd: float | None = None
    latency_s: float | None = None
    language: str | None = None  # the code of the language that a recogniser detected
    # For a model that `gives` them. Plain tuples will do.
    segments: Sequence[Segment] | None = None  # all of `text`, in order
    alternatives: Sequence[Alternative] | None = None  # `text` first

    def __post_init__(self) -> None:
        self.validate()

    def validate(self) -> None:
        """Make each field fit its column in the store, or raise."""
        if not isinstance(self.text, str):
            raise TypeError(f"an answer's text must be a str, not {type(self.text).__name__}")
        if self.status not in STATUSES:
            raise ValueError(f"an answer's status must be one of {', '.join(STATUSES)}, not {self.status!r}")
        if self.status == "ok" and not self.text.strip():
            object.__setattr__(self, "status", "empty")
        if not self.text.isascii():
            object.__setattr__(self, "text", _as(str, self.text, "text"))
        for name, kind in _OPTIONAL.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _as(kind, value, name))
        if self.segments is not None:
            object.__setattr__(self, "segments", _rows(Segment, map(_ended, self.segments), "segments"))
        if self.alternatives is not None:
            object.__setattr__(self, "alternatives", _rows(Alternative, self.alternatives, "alternatives"))


_OPTIONAL: dict[str, type] = {
    **dict.fromkeys(("error", "model_version", "finish_reason", "language"), str),
    **dict.fromkeys(("input_tokens", "output_tokens"), int),
    **dict.fromkeys(("cost_usd", "latency_s"), float),
}


def _as(kind: type, value: object, name: str) -> object:
    """What the store can hold. Any other value would fail there, and take its neighbours' answers with it."""
    if kind is str and isinstance(value, str):
        return value.encode(errors="replace").decode()  # half of a surrogate pair becomes '?'
    if kind is str or isinstance(value, bool) or not isinstance(value, Real | Decimal):
        wanted = {str: "a str", int: "an int", float: "a float"}[kind]
        raise TypeError(f"an answer's {name} must be {wanted} or None, not {type(value).__name__}")
    if not (abs(number := float(value)) < 2**63 and (kind is float or number.is_integer())):
        raise ValueError(f"an answer's {name} cannot be {value}")
    return kind(value)


def _ended(segment: Any) -> Any:
    """Recognisers give None for an end that they do not know. It is stored as the start."""
    if isinstance(segment, tuple | list) and len(segment) == len(Segment._fields) and segment[1] is None:
        return segment[0], segment[0], segment[2]
    return segment


def _rows(kind: Any, rows: Iterable[Sequence[object]], name: str) -> tuple[Any, ...]:
    types, found = list(kind.__annotations__.values()), []
    for row in rows:
        if not isinstance(row, tuple | list) or len(row) != len(types):
            raise TypeError(f"each of an answer's {name} must be ({', '.join(kind._fields)}), not {row!r}")
        found.append(kind(*(_as(each, value, name) for each, value in zip(types, row, strict=True))))
    return tuple(found)


Answerer = Callable[[Sequence[Request]], Sequence[Answer]]


class Model(Placement):
    """A kind of model. Its fields are its keys in the study file."""

    type: str = ""  # an instance that is given in Python needs none
    prompt: Prompt | None = None
    """Replaces the task's prompt, for a model that takes one."""

    _files: dict[str, str] = PrivateAttr(default_factory=dict)  # a plug-in's, with their hashes as planned

    def identify(self, pins: Pins) -> dict[str, Any]:
        """All that shapes this model's answers, as JSON values. It becomes part of every key.

        Called once while planning, before any other method. It checks the settings, raising `InputError`,
        and loads no weights. By default it gives the subclass's fields, with a hash for each `File`.
        """
        return by_content(self, set(Model.model_fields) - {"type"}, content)

    def for_task(self, task: str) -> Self:
        """The model as it is to run for `transcribe`, `classify` or `respond`."""
        return self

    def transcribing(self) -> Self:
        """The model as it is to run where it only has to write down what it hears, with no user's prompt."""
        return self

    def key_recipe(self, sent: Set[Input]) -> int:
        """Above 0 where cells that hold these inputs, a picture among them, were once answered wrongly."""
        return 0

    @abstractmethod
    def consumes(self) -> Set[Input]:
        """The fields of a `Request` that the model reads. Only these are made."""

    def accepts(self) -> Set[Input]:
        """All that the model could take. A study of samples sends whichever of these fits each sample."""
        return self.consumes()

    def gives(self) -> Set[Detail]:
        """What its answers hold beside text. A hybrid needs `segments`, and rescoring `alternatives`."""
        return set()

    def most_frames(self) -> int:
        """Of a sample's video, `frames` holds at most this many, evenly spaced."""
        return 32

    def images_seen(self, request: Request) -> list[np.ndarray]:
        """Those of the request's images and frames that reach the network, for `avgrid preview`."""
        frames = () if request.frames is None else request.frames
        return [image for image in (request.image, request.image2, *frames) if image is not None]

    def longest_audio_s(self) -> float | None:
        """A study with a longer clip is refused, so that none is cut."""
        return None

    @abstractmethod
    def load(self, device: str) -> Answerer:
        """Load the model in a worker, on `cpu` or `cuda`, and return a function from requests to answers.

        If that function raises, the batch is halved until the cells at fault fail alone.
        """


Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """The items with each key, in order of first appearance."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def answer_by_group(
    requests: Sequence[Request], key: Callable[[Request], Hashable], answer: Answerer
) -> list[Answer]:
    """Answer alike requests together, and return the answers in the order asked."""
    answers: dict[int, Answer] = {}
    for places in grouped(range(len(requests)), lambda place: key(requests[place])):
        answers.update(zip(places, answer([requests[place] for place in places]), strict=True))
    return [answers[place] for place in range(len(requests))]
