"""A level that is a list of effects, and the forms in which a study may write a level."""

import math
from collections import Counter
from collections.abc import Collection
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    SerializerFunctionWrapHandler,
    Tag,
    model_serializer,
    model_validator,
)

from avgrid import files
from avgrid.errors import Problems
from avgrid.stimuli.items import Item
from avgrid.stimuli.media import audio
from avgrid.stimuli.media.cache import Media, read_only
from avgrid.stimuli.sound import codecs
from avgrid.stimuli.sound.base import Sound, SoundEffect
from avgrid.stimuli.sound.codecs import Codec, Telephone
from avgrid.stimuli.sound.effects import Band, Clipping, Gain, PacketLoss, Pitch, Speed
from avgrid.stimuli.sound.noise import Noise
from avgrid.stimuli.sound.own import OwnSoundEffect
from avgrid.stimuli.sound.surroundings import AddedNoise, Reverb

AnyEffect = Annotated[
    AddedNoise
    | Telephone
    | Codec
    | PacketLoss
    | Reverb
    | Band
    | Clipping
    | Gain
    | Speed
    | Pitch
    | OwnSoundEffect,
    Field(discriminator="type"),
]


class Chain(Sound):
    """Effects, applied in order."""

    effects: list[AnyEffect]

    keyed_by_hand = ("effects",)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        """A study gives the list alone, or one effect, or `effects` as for a picture."""
        given = given["effects"] if isinstance(given, dict) and given.keys() == {"effects"} else given
        listed = given if isinstance(given, list) else [given]
        return {"effects": [*map(_as_meant, listed)]}

    @model_serializer(mode="wrap")
    def _as_a_list(self, dump: SerializerFunctionWrapHandler) -> Any:
        return dump(self).get("effects", [])

    def prepared(self, items: Collection[Item], longest_s: float) -> Self:
        effects, problems = [], Problems()
        for effect in self.effects:
            with problems.at(effect.type):
                effects.append(effect.prepared(items, longest_s))
        for item in items:
            if (lasts_s := self.length(item.samples) / audio.RATE_HZ) > max(longest_s, item.duration_s):
                problems.append(
                    f"{item.place}: {item.audio.path} would last {lasts_s:.1f} s, and the limit is "
                    f"{longest_s:g} s. Cut it, or raise `limits.clip_s`."
                )
        problems.raise_any()
        ready = self.model_copy(update={"effects": effects}, deep=True)
        ready.sources.clear()
        for effect in effects:
            ready.sources.update(effect.sources)
        return ready

    @property
    def speed(self) -> float:
        return math.prod(effect.speed for effect in self.effects)

    def length(self, samples: int) -> int:
        for effect in self.effects:
            samples = effect.length(samples)
        return samples

    def key_parts(self, item: Item) -> dict[str, Any]:
        parts = [effect.key_parts() for effect in self._acting()]
        return {"effects": parts} if parts else {}

    def _acting(self) -> list[SoundEffect]:
        return [effect for effect in self.effects if not effect.is_idle()]

    def apply(self, pcm: np.ndarray, media: Media) -> np.ndarray:
        if not self._acting():
            return pcm
        sound, origin, earlier = audio.to_float(pcm), media.origin(pcm), Counter[str]()
        for effect in self._acting():
            # Other effects and settings leave the draws alone, and two of one type get different ones.
            rng = np.random.default_rng(int(files.digest([origin, effect.type, earlier[effect.type]]), 16))
            earlier[effect.type] += 1
            changed = np.asarray(effect.apply(read_only(sound), rng, media), np.float32)
            peak = float(np.abs(changed).max(initial=1.0))
            if changed.shape != (effect.length(len(sound)),) or not math.isfinite(peak):
                raise ValueError(f"the effect '{effect.type}' gave another length, or not numbers")
            sound = changed / peak
        return audio.to_pcm(sound)


def _as_meant(effect: Any) -> Any:
    """A type alone is an effect, a codec's name is a type, and a noise needs none."""
    effect = {"type": effect} if isinstance(effect, str) else effect
    if not isinstance(effect, dict):
        raise ValueError("this is no effect. Write one as in {type: telephone}, or null for clean speech.")
    if not isinstance(kind := effect.get("type", "noise" if "snr_db" in effect else None), str):
        likely = "python" if "function" in effect else "telephone"
        raise ValueError(f"an effect has no type. Add one, as in {{type: {likely}}}.")
    effect = effect | {"type": kind.strip().lower().replace("-", "_").replace(" ", "_")}
    if effect["type"] == "noise" and "color" in effect and "colour" not in effect:
        effect["colour"] = effect.pop("color")
    if codecs.codec_name(kind) in codecs.NAMES and "codec" not in effect:
        effect |= {"type": "codec", "codec": kind}
    return effect


def _form(level: Any) -> str:
    if isinstance(level, dict) and not level.keys() & {
        "type",
        "colour",
        "color",
        "folder",
        "effects",
        "function",
    }:
        return "(noise)"
    return "(noise)" if isinstance(level, Noise) else "(effects)"


AnySound = Annotated[
    Annotated[Annotated[Noise, Tag("(noise)")] | Annotated[Chain, Tag("(effects)")], Discriminator(_form)]
    | None,
    BeforeValidator(lambda level: None if level == [] else level),
]
