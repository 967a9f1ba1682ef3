"""All that a study's stimuli are made from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from avgrid import files
from avgrid.stimuli.items import Face, Item
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.picture.base import Picture
from avgrid.stimuli.sound import Sound


@dataclass
class Materials:
    """Every worker gets a copy."""

    faces: dict[str, Face] = field(default_factory=dict)
    items: dict[str, Item] = field(default_factory=dict)  # clips or samples, never both
    sounds: dict[str, Sound] = field(default_factory=dict)  # by a cell's `noise`
    pictures: dict[str, Picture] = field(default_factory=dict)  # by a cell's `video`

    @property
    def has_samples(self) -> bool:
        return bool(self.items) and next(iter(self.items.values())).is_sample

    def animated(self, videos: Iterable[str]) -> list[str]:
        """Those of the video conditions that need a GPU pool."""
        return [name for name in videos if self.pictures[name].animated]

    def condition_sources(self) -> list[files.Source]:
        """The files that sounds and pictures read, besides those of faces and items."""
        conditions = [*self.sounds.values(), *self.pictures.values()]
        return [source for condition in conditions for source in condition.sources.values()]

    def new_cache(self) -> Media:
        return Media(self.faces, self.items, len(self.sounds))

    # Temporary, until the engine asks the pictures and materials themselves.
    @property
    def clips(self) -> dict[str, Item]:
        return {} if self.has_samples else self.items

    @property
    def samples(self) -> dict[str, Item]:
        return self.items if self.has_samples else {}

    @property
    def noises(self) -> dict[str, Any]:
        first = {name: next(iter(sound.sources.values()), None) for name, sound in self.sounds.items()}
        return {name: source and SimpleNamespace(audio=source) for name, source in first.items()}

    @cached_property
    def lipsync(self) -> dict[str, Any]:
        animated = ((name, picture) for name, picture in self.pictures.items() if picture.animated)
        return {name: SimpleNamespace(checkpoint=next(iter(p.sources.values()))) for name, p in animated}

    @property
    def views(self) -> dict[str, Any]:
        return {n: SimpleNamespace(still=p.animated or not p.moves) for n, p in self.pictures.items()}
