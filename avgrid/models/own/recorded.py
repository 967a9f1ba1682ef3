"""A user's model as run.json describes it: enough to make its stimuli again, without its code."""

from collections.abc import Set
from typing import Any

from avgrid.errors import InputError
from avgrid.hub import Pins
from avgrid.models.base import Answerer, Detail, Input, Model
from avgrid.models.own import arguments


class Recorded(Model):
    settings: dict[str, Any]

    @staticmethod
    def of(settings: dict[str, Any]) -> "Recorded":
        given = {"type": settings["type"], "prompt": settings.get("prompt"), "settings": settings}
        if "system" in settings:
            return _WithSystem.model_validate(given | {"system": settings["system"]})
        return Recorded.model_validate(given)

    def identify(self, pins: Pins) -> dict[str, Any]:
        return {"entry": id(self)}  # two models can be recorded alike, as two lambdas are

    def consumes(self) -> Set[Input]:
        return set(self.settings.get("inputs") or arguments.inputs(self.settings.get("run", [])))

    def accepts(self) -> Set[Input]:
        return set(self.settings.get("accepts") or self.consumes())

    def gives(self) -> Set[Detail]:
        """It was checked for what the study needs when it ran."""
        return {"segments", "alternatives"}

    def most_frames(self) -> int:
        return int(self.settings.get("max_frames") or super().most_frames())

    def load(self, device: str) -> Answerer:
        raise InputError("a run folder holds no model. Run the study that made it.")


class _WithSystem(Recorded):
    system: str | None
