"""The interface between avgrid and a model."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from avgrid import files
from avgrid.hub import Pins
from avgrid.models.placement import Placement
from avgrid.settings import FROM_STUDY_FOLDER, File
from avgrid.tasks.prompts import Prompt

Input = Literal["text", "audio", "image", "frames", "mouth", "video"]
Status = Literal["ok", "empty", "refused", "truncated", "invalid", "failed"]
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

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"an answer's text must be a str, not {type(self.text).__name__}")
        if self.status not in STATUSES:
            raise ValueError(f"an answer's status must be one of {', '.join(STATUSES)}, not {self.status!r}")
        if self.status == "ok" and not self.text.strip():
            object.__setattr__(self, "status", "empty")


Answerer = Callable[[Sequence[Request]], Sequence[Answer]]


class Model(Placement):
    """A kind of model. Its fields are its keys in the study file."""

    type: str
    prompt: Prompt | None = None
    """Replaces the task's prompt, for a model that takes one."""

    def identify(self, pins: Pins) -> dict[str, Any]:
        """All that shapes this model's answers, as JSON values. It becomes part of every key.

        Called once while planning, before any other method. It checks the settings, raising `InputError`,
        and loads no weights. By default it gives the subclass's fields, with a hash for each `File`.
        """
        identity = self.model_dump(mode="json", exclude=set(Model.model_fields) - {"type"})
        for name, field in type(self).model_fields.items():
            if identity.get(name) and (
                FROM_STUDY_FOLDER in field.metadata or File in get_args(field.annotation)
            ):
                paths = identity[name]
                identity[name] = (
                    files.sha256(paths) if isinstance(paths, str) else [*map(files.sha256, paths)]
                )
        return identity

    @abstractmethod
    def consumes(self) -> Set[Input]:
        """The fields of a `Request` that the model reads. Only these are made."""

    def accepts(self) -> Set[Input]:
        """All that the model could take. A study of samples sends whichever of these fits each sample."""
        return self.consumes()

    def most_frames(self) -> int:
        """Of a sample's video, `frames` holds at most this many, evenly spaced."""
        return 32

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
