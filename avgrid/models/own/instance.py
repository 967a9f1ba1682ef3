"""An instance of a `Model` whose class no entry point names, such as one from a notebook."""

from collections.abc import Sequence, Set
from contextlib import suppress
from itertools import combinations
from typing import Any, Self

from pydantic import PrivateAttr, SerializerFunctionWrapHandler, model_serializer

from avgrid.hub import Pins, content
from avgrid.models.base import Answer, Answerer, Detail, Input, Model, Request
from avgrid.models.key_settings import by_content
from avgrid.models.loading import as_json
from avgrid.models.own.base import OwnModel
from avgrid.models.own.parcel import Live, Parcel

_VERSION = 'Give its class a field `version: str = "1"`'
_DEVICES = ("cpu", "cuda")


class Instance(OwnModel):
    """Stands in the study for the instance, and answers for it where only a parcel has arrived."""

    _live: Live = PrivateAttr()
    _parcel: Parcel = PrivateAttr()
    _said: dict[str, Any] = PrivateAttr()  # by its methods, once it was identified

    @staticmethod
    def of(model: Model, context: Any) -> "Instance":
        kind, names = Instance, [*Model.model_fields]
        if hasattr(model, "system"):
            kind, names = InstanceWithSystem, [*names, "system"]
        settings = {name: getattr(model, name) for name in names} | {"type": "python"}
        made = kind.model_validate(settings, context=context)
        made._live = Live(model.model_copy(), type(model).__name__)
        return made

    @model_serializer(mode="wrap")
    def _as_recorded(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """With what `show --export` needs to know of it."""
        found = dump(self) | {"function": repr(self._live)}
        with suppress(Exception):
            model = self._live.value
            found |= {"inputs": sorted(model.consumes()), "accepts": sorted(model.accepts())}
            found |= {"max_frames": model.most_frames()}
        return dict(found)

    def for_task(self, task: str) -> Self:
        made = self.model_copy()
        made._live = Live(self._live.value.for_task(task), self._live.name)
        return made

    def identify(self, pins: Pins) -> dict[str, Any]:
        model = self._live.value
        if isinstance(self, InstanceWithSystem) and self.system != model.system:
            model = model.model_copy(update={"system": self.system})
        self._files = {}
        fields = [name for name in type(model).model_fields if name not in Model.model_fields]
        settings = self._as_json(model, fields)
        counted = {name: value for name, value in vars(model).items() if name not in Model.model_fields}
        if type(model).identify is not Model.identify:  # it says which of its settings count
            counted = {name: value for name, value in counted.items() if name not in settings}
            settings = model.identify(pins)
            as_json(settings)  # or it raises
        counted |= {name: value for name, value in model.__pydantic_private__.items() if name != "_files"}
        counted |= (model.model_extra or {}) | {"": type(model)}
        homes = [kind.__module__ for kind in type(model).__mro__ if issubclass(kind, Model)]
        self._parcel = parcel = Parcel(model, counted, homes, self._files)
        self._said = _said_by(model)
        if not self._said["version"]:
            parcel.check_counted(_VERSION)
        self._secrets, self._unkeyed = parcel.secrets, parcel.unkeyed
        texts = parcel.texts - self._files.keys()
        named, environment = self._identify_surroundings(texts, [], has_version=self._said["version"])
        found = {path: content(path) for path in (*named, *parcel.modules.compiled)}
        self._files |= found
        identity = {
            "type": self.type,
            "class": self._live.name,
            "settings": settings,
            "code": parcel.digest(),
        }
        identity |= environment | ({"files": list(found.values())} if found else {})
        if self._said["version"]:
            return identity
        return self._with_reads(identity, parcel.folders, texts, parcel.modules.paths())

    def _as_json(self, model: Model, fields: list[str]) -> dict[str, Any]:
        """The fields that have such a form. The others, such as a function, count in the parcel alone."""

        def note(path: str) -> str:
            self._files[path] = content(path)
            return self._files[path]

        settings: dict[str, Any] = {}
        for name in fields:
            with suppress(ValueError, TypeError):
                if not hasattr(getattr(model, name), "__next__"):  # a dump would use it up
                    settings |= by_content(model, set(type(model).model_fields) - {name}, note)
        return settings

    def consumes(self) -> Set[Input]:
        return set(self._said["consumes"])

    def accepts(self) -> Set[Input]:
        return set(self._said["accepts"])

    def gives(self) -> Set[Detail]:
        return set(self._said["gives"])

    def most_frames(self) -> int:
        return int(self._said["most_frames"])

    def longest_audio_s(self) -> float | None:
        return self._said["longest_audio_s"]

    def key_recipe(self, sent: Set[Input]) -> int:
        return int(self._said["key_recipes"].get(frozenset(sent), 0))

    def default_batch_size(self, device: str) -> int | None:
        return self._said["batch_sizes"][device]

    def whole_gpus(self) -> int:
        return int((self.__pydantic_private__ or {}).get("_said", {}).get("whole_gpus", 0))

    def load(self, device: str) -> Answerer:
        running = self._running()
        with self._loading(), running():
            answerer = self._parcel.load().load(device)

        def answer(requests: Sequence[Request]) -> list[Answer]:
            with running():
                return list(answerer(requests))

        return answer


class InstanceWithSystem(Instance):
    system: str | None = None


def _said_by(model: Model) -> dict[str, Any]:
    inputs = sorted({*model.consumes(), *model.accepts(), "audio"})
    subsets = [frozenset(each) for size in range(len(inputs) + 1) for each in combinations(inputs, size)]
    return {
        "version": bool(getattr(model, "version", None)),
        "consumes": set(model.consumes()),
        "accepts": set(model.accepts()),
        "gives": set(model.gives()),
        "most_frames": model.most_frames(),
        "longest_audio_s": model.longest_audio_s(),
        "key_recipes": {each: model.key_recipe(each) for each in subsets},
        "batch_sizes": {device: model.default_batch_size(device) for device in _DEVICES},
        "whole_gpus": model.whole_gpus(),
    }
