"""All that a study's stimuli are made from."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from avgrid import files
from avgrid.stimuli.items import Face, Item
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.picture.base import Form, Picture, Viewer
from avgrid.stimuli.sound import Sound

_KEPT_NOISES = 8  # decoded, besides one for each level


class Animation(NamedTuple):
    """What is drawn once for each face and clip, for all the conditions that have the same network."""

    videos: tuple[str, ...]
    forms: Set[Form]


@dataclass
class Materials:
    """Every worker gets a copy."""

    faces: dict[str, Face] = field(default_factory=dict)
    items: dict[str, Item] = field(default_factory=dict)  # clips or samples, never both
    sounds: dict[str, Sound] = field(default_factory=dict)  # by a cell's `noise`
    pictures: dict[str, Picture] = field(default_factory=dict)  # by a cell's `video`
    # For `prompts`: by table and id, the attributes that a row spells otherwise than the rest of its group.
    spellings: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)

    @property
    def has_samples(self) -> bool:
        return bool(self.items) and next(iter(self.items.values())).is_sample

    def as_written(self, kind: str, name: str) -> dict[str, str]:
        """The columns of a face, a clip or a sample, by their full names."""
        owner = self.faces[name] if kind == "face" else self.items[name]
        text = {f"{kind}.text": owner.text} if isinstance(owner, Item) else {}
        return {**owner.attributes, **text, **self.spellings.get((kind, name), {})}

    def animated(self, videos: Iterable[str]) -> list[str]:
        """Those of the video conditions that need a GPU pool."""
        return [name for name in videos if self.pictures[name].animated]

    def animations(self, videos: Iterable[str], viewer: Viewer) -> dict[str, Animation]:
        """By the name of each condition that is animated."""
        sharing: dict[str, list[str]] = {}
        for name in self.animated(videos):
            sharing.setdefault(self.pictures[name].network_key(), []).append(name)
        found: dict[str, Animation] = {}
        for names in sharing.values():
            forms = (
                form for name in names for form in self.pictures[name].drawn_forms(viewer, self.speeds())
            )
            found |= dict.fromkeys(names, Animation(tuple(names), frozenset(forms)))
        return found

    def speeds(self) -> set[float]:
        return {sound.speed for sound in self.sounds.values()}

    def condition_sources(self) -> list[files.Source]:
        """The files that sounds and pictures read, besides those of faces and items."""
        conditions = [*self.sounds.values(), *self.pictures.values()]
        return [source for condition in conditions for source in condition.sources.values()]

    def new_cache(self) -> Media:
        noises = {source for sound in self.sounds.values() for source in sound.sources.values()}
        return Media(self.faces, self.items, len(self.sounds) + min(len(noises), _KEPT_NOISES))
