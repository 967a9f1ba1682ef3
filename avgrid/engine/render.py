"""From cells to requests. Each piece is made once and shared, and only if the model consumes it."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from avgrid import files
from avgrid.errors import InputError, describe
from avgrid.models import secrets
from avgrid.models.base import Request, grouped
from avgrid.stimuli.media import audio, video
from avgrid.stimuli.media.cache import CACHED_PHOTOGRAPHS, Media, Spool, read_only
from avgrid.stimuli.picture.base import Motion, Visuals
from avgrid.study.cells.base import Cell
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage

_DEFAULT_FIELDS = vars(Request())
_SOUND_BYTES = 64 << 20
_CLIPS_AT_ONCE = 16

Made = TypeVar("Made")


class SoundFailed(InputError):
    """One level could not be made of one clip."""


def each_or_failure(make: Callable[[list[Cell]], list[Made]], scene: list[Cell]) -> list[Made | SoundFailed]:
    """What `make` gives for each cell. A level that fails does not take the scene's others with it."""
    try:
        return [*make(scene)]
    except SoundFailed as error:
        levels = [[*cells] for _, cells in groupby(scene, lambda cell: cell.noise)]
        if len(levels) == 1:
            return [error] * len(scene)
    return [made for cells in levels for made in each_or_failure(make, cells)]


class Renderer:
    def __init__(self, stage: Stage, materials: Materials, media: Media) -> None:
        self._stage, self._materials, self._media = stage, materials, media
        self._sound = lru_cache(maxsize=_sounds_kept(materials))(self._make_sound)
        # With pictures, a clip can come back after all the others: first alone, and then with its faces.
        self._earlier_sounds = Spool() if stage.videos else None
        self._speeds = {name: sound.speed for name, sound in materials.sounds.items() if sound.speed != 1}
        self._face_key = cache(self._make_face_key)
        # Where neither the picture nor the model has motion, a face looks the same with any clip.
        self._motionless = {name for name in stage.videos if not self._follows_clip(name)}
        any_clip = next(iter(materials.items))
        self._motionless_face = lru_cache(maxsize=CACHED_PHOTOGRAPHS)(partial(self._face, any_clip, None))

    def requests(self, cells: Sequence[Cell], motion: Motion | None) -> list[Request]:
        """The requests for cells that differ only in their noise and repeat."""
        try:
            return self._at_each_speed(cells, motion)
        except InputError as error:  # a user's effect may quote its arguments
            conditions = [*self._materials.sounds.values(), *self._materials.pictures.values()]
            given = [condition.model_dump(mode="json") for condition in conditions]
            if (safe := secrets.struck_for_effects(str(error), given)) != str(error):
                raise type(error)(safe) from None
            raise

    def _at_each_speed(self, cells: Sequence[Cell], motion: Motion | None) -> list[Request]:
        if not (self._speeds and self._takes_speed(cells[0])):
            return self._requests(cells, motion, 1)
        made: dict[Cell, Request] = {}
        for some in grouped(cells, lambda cell: self._speeds.get(cell.noise, 1)):
            made.update(
                zip(some, self._requests(some, motion, self._speeds.get(some[0].noise, 1)), strict=True)
            )
        return [made[cell] for cell in cells]

    def _takes_speed(self, cell: Cell) -> bool:
        if not cell.item_id or cell.video not in self._stage.videos:
            return False
        item, picture = self._materials.items[cell.item_id], self._materials.pictures[cell.video]
        return picture.takes_speed(item, self._stage.viewer, self._stage.hears)

    def _requests(self, cells: Sequence[Cell], motion: Motion | None, speed: float) -> list[Request]:
        stage, item_id, condition, face_id = self._stage, cells[0].item_id, cells[0].video, cells[0].face_id
        if not face_id:
            visuals, heard = self._without_face(item_id, condition, speed)
        elif condition in self._motionless:
            visuals, heard = self._motionless_face(condition, face_id), stage.hears
        else:
            visuals, heard = self._face(item_id, motion, condition, face_id, speed), stage.hears
        if speed != 1:
            visuals = visuals | {"picture_key": files.digest([visuals["picture_key"], speed])}
        if silent_video := visuals.get("video"):
            sends_audio = stage.viewer.audio_beside_video
        else:  # without a picture, a model of video files gets plain audio
            sends_audio = "audio" in stage.inputs or not visuals
        requests = []
        for cell in cells:
            fields = {"text": cell.prompt, "repeat": cell.repeat, "json_schema": stage.json_schema, **visuals}
            soundtrack = None
            if heard:
                fields["audio_key"], samples, soundtrack = self._sound(item_id, cell.noise)
                if cell.start or cell.end:
                    samples = samples[cell.start : cell.end]
                    fields["audio_key"] = files.digest([fields["audio_key"], cell.start, cell.end])
                if sends_audio:
                    fields["audio"] = samples
            if silent_video:
                fields["video"] = silent_video.with_sound(soundtrack)
            requests.append(_request(fields))
        return requests

    def _without_face(self, item_id: str, condition: str, speed: float) -> tuple[Visuals, bool]:
        """Any pictures of a sample, and whether the item is heard."""
        if not item_id:  # a judge's trial
            return {}, False
        item, picture = self._materials.items[item_id], self._materials.pictures[condition]
        visuals, viewer = {}, self._stage.viewer
        if picture.forms(item, viewer):
            key = picture.sample_key(item, viewer)
            visuals = picture.render_sample(item, viewer, speed) | {"picture_key": key}
        return visuals, self._stage.hears and picture.plays_sound(item)

    def _face(
        self, clip_id: str, motion: Motion | None, condition: str, face_id: str, speed: float = 1
    ) -> Visuals:
        clip, picture = self._materials.items[clip_id], self._materials.pictures[condition]
        key = self._face_key(condition, face_id)
        if self._follows_clip(condition):
            key = files.digest([key, clip.content])
        visuals = picture.render_face(face_id, clip, self._stage.viewer, self._media, motion, speed)
        return visuals | {"picture_key": key}

    def _follows_clip(self, condition: str) -> bool:
        """Any video of a face does, if only in length."""
        return self._materials.pictures[condition].moves or self._stage.viewer.sees_motion

    def _make_face_key(self, condition: str, face_id: str) -> str:
        picture, face = self._materials.pictures[condition], self._materials.faces[face_id]
        return picture.face_key(face, self._stage.viewer)

    def _make_sound(self, item_id: str, noise: str) -> tuple[str, np.ndarray, video.Soundtrack]:
        item, sound = self._materials.items[item_id], self._materials.sounds[noise]
        key, speech, earlier = sound.key(item), None, self._earlier_sounds
        if (pcm := earlier.get(key) if earlier else None) is None:
            speech = self._media.speech(item)
            try:
                pcm = sound.apply(speech, self._media)
            except (InputError, ValueError) as error:
                raise SoundFailed(f"'{noise}' cannot be made of {item_id}: {describe(error)}") from error
            if earlier and pcm is not speech:
                earlier.put(key, pcm)
        return key, read_only(audio.to_float(pcm)), video.Soundtrack(pcm, is_original=pcm is speech)


def _sounds_kept(materials: Materials) -> int:
    """All of one clip's, and of a few more if they fit: a service's worker has several blocks at once."""
    a_clip = 6 * max(item.samples for item in materials.items.values()) * len(materials.sounds)  # in bytes
    return len(materials.sounds) * min(_CLIPS_AT_ONCE, max(1, _SOUND_BYTES // max(1, a_clip)))


def _request(fields: dict[str, Any]) -> Request:
    """`Request(**fields)`, in a third of the time that a frozen class takes to set each field."""
    request = object.__new__(Request)
    object.__setattr__(request, "__dict__", _DEFAULT_FIELDS | fields)
    return request
