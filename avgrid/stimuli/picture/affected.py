"""A picture that takes a list of effects."""

from collections import Counter
from collections.abc import Collection, Set
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import field_validator, model_validator

from avgrid import files
from avgrid.errors import Problems
from avgrid.stimuli.items import Item
from avgrid.stimuli.media.images import Landmarks
from avgrid.stimuli.picture.base import Picture
from avgrid.stimuli.picture.effect import PictureEffect
from avgrid.stimuli.picture.effects import AnyEffect

_UNLESS = "If the face does stay in place, give that effect `moves_face: false`"


class AffectedPicture(Picture):
    effects: list[AnyEffect] = []
    """Applied in order. A list of values in one of their settings is a sweep."""

    @field_validator("effects", mode="before")
    @classmethod
    def _as_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | dict) else [] if given is None else given

    @model_validator(mode="after")
    def _effects_can_act(self) -> Self:
        for place, effect in enumerate(self.effects):
            if effect.needs_landmarks and any(earlier.displaces() for earlier in self.effects[:place]):
                raise ValueError(
                    f"an earlier effect moves or mirrors the face, so `{effect.type}` would miss it. "
                    f"Put `{effect.type}` first. {_UNLESS}."
                )
            if effect.in_time and not self.moves:
                raise ValueError(
                    f"`{effect.type}` does nothing to a still. Remove it, or give a video that moves."
                )
            if effect.needs_sound and not self.keeps_sound():
                raise ValueError(f"`{effect.type}` needs the sound. Remove it, or `sound: false`.")
        return self

    def prepared(self, items: Collection[Item], longest_s: float) -> Self:
        effects, problems = [], Problems()
        for effect in self.effects:
            with problems.at(effect.type):
                effects.append(effect.prepared(items, longest_s))
        problems.raise_any()
        if not any(item.is_sample for item in items):
            effects = [effect for effect in effects if not effect.is_idle_on_faces()]
        ready = super().prepared(items, longest_s).model_copy(update={"effects": effects})
        vars(ready).pop("_acting", None)
        for effect in effects:
            ready.sources.update(effect.sources)
        return ready

    def paths(self) -> list[str]:
        """Its effects read their own files."""
        theirs = Counter(path for effect in self.effects for path in effect.paths())
        return list(Counter(super().paths()) - theirs)

    def needs_landmarks(self) -> bool:
        return any(effect.needs_landmarks for effect in self._acting)

    def lost_on(self, forms: Set[str], hears: bool) -> str | None:
        for effect in self.effects:
            if effect.in_time and forms <= {"image"}:
                return f"`{effect.type}` does nothing to a single image"
            if effect.needs_sound and not hears:
                return f"`{effect.type}` does nothing where no sound is heard"
        if "mouth" in forms and any(effect.displaces() for effect in self.effects):
            return f"an effect moves or mirrors the face, so crops of the mouth would miss it. {_UNLESS}"
        if self.effects and forms == {"mouth"} and not any(e.shows_in_mouth_crops() for e in self.effects):
            return "its effects do not show in grey crops of the mouth"
        return None

    def effect_keys(self) -> list[dict[str, Any]]:
        return [effect.key() for effect in self._acting]

    @cached_property
    def _acting(self) -> list[PictureEffect]:
        return [effect for effect in self.effects if not effect.is_idle()]

    def _retouches(self) -> bool:
        return any(not effect.in_time for effect in self._acting)

    def _retimes(self, speed: float) -> bool:
        return speed != 1 or any(effect.in_time for effect in self._acting)

    def _retouched(self, frame: np.ndarray, landmarks: Landmarks | np.ndarray | None) -> np.ndarray:
        for effect in self._acting:
            if not effect.in_time:
                frame = effect.apply(frame, np.asarray(landmarks) if effect.needs_landmarks else None)
        return frame

    def _timeline(self, frames: int, item: Item, speed: float) -> np.ndarray:
        """Which of so many frames is on screen at each tick. The numbers never fall.

        The speed is the speaker's, and so comes before what a camera or a network does.
        """
        middles = np.arange(max(1, round(frames / speed))) + 0.5
        shown, earlier = np.minimum(middles * speed, frames - 1).astype(int), Counter[str]()
        recording = [(item.media.get("video") or item.audio).sha256, item.start_s or 0, item.end_s or 0]
        for effect in self._acting:
            if effect.in_time:  # no setting enters the seed, so that the levels of a sweep are paired
                seed = int(files.digest([recording, effect.type, earlier[effect.type]]), 16)
                shown = effect.reorder(shown, np.random.default_rng(seed))
                earlier[effect.type] += 1
        return shown
