"""From cells to requests. Each piece is made once and shared, and only if the model consumes it."""

import dataclasses
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from avgrid import files
from avgrid.engine.render_samples import sample_requests
from avgrid.engine.sounds import Sounds
from avgrid.models.base import MOVING, VISUAL, Request
from avgrid.nets.tuning import Tuning
from avgrid.stimuli import checkpoints
from avgrid.stimuli import sound as noise
from avgrid.stimuli.face import mouth
from avgrid.stimuli.media import audio, video
from avgrid.stimuli.media import images as faces
from avgrid.study.cells import grid
from avgrid.study.cells.grid import Cell
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage

if TYPE_CHECKING:
    from torch import Tensor

    from avgrid.stimuli.face.lipsync import Face

_CACHED_PHOTOGRAPHS = 4096  # 1 GB. Every clip meets every face, and a large JPEG takes 50 ms to read
_CACHED_FACES = 1024  # 1.2 GB of Wav2Lip's features
_NO_FIELDS = vars(Request())


class Motion(NamedTuple):
    """A lip-synced video on its way to the model's pool, in the smallest forms that serve."""

    # Each is a flat buffer of bytes.
    patches: Any = None  # frames × 96 × 96 × 3: a tenth of the size of whole frames
    mouth: Any = None  # frames × 96 × 96
    track: Any = None  # H.264


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False  # a model that changed it would change what the next face gets
    return array


class Media:
    """Decoded files, kept while they are likely to be needed again."""

    def __init__(self, materials: Materials) -> None:
        self.materials = materials
        self.pcm = lru_cache(maxsize=len(materials.noises) + 2)(Sounds(materials).decode)
        self.photograph = lru_cache(maxsize=_CACHED_PHOTOGRAPHS)(self._photograph)
        self._read_ahead: set[str] = set()

    def speech(self, clip_id: str) -> np.ndarray:
        clip = self.materials.clips[clip_id]
        return self.pcm(clip.audio, clip.start_s, clip.end_s)

    def _photograph(self, face_id: str) -> np.ndarray:
        source = self.materials.faces[face_id].image
        return _read_only(faces.scale(faces.decode(source.read(), source.path)))

    def read_ahead(self, face_ids: Collection[str], threads: int) -> None:
        """Decode photographs on several cores, so that a GPU does not wait for one after the other."""
        if new := [face_id for face_id in face_ids if face_id not in self._read_ahead]:
            self._read_ahead.update(new)
            with ThreadPoolExecutor(threads) as pool:
                for face_id in new:  # an error is raised again when the cell is rendered
                    pool.submit(self.photograph, face_id)

    def sound(self, clip_id: str, noise_name: str) -> np.ndarray:
        speech, level = self.speech(clip_id), self.materials.noises[noise_name]
        return noise.mix(speech, self.pcm(level.audio), level.snr_db) if level else speech


class Animator:
    """Lip-sync for one video condition."""

    def __init__(self, stage: Stage, media: Media, condition: str, device: str) -> None:
        from avgrid.nets.wav2lip import Wav2Lip
        from avgrid.stimuli.face.lipsync import LipSync

        settings = media.materials.lipsync[condition]
        self._inputs, self._media = stage.inputs, media
        self._mouths_only = stage.inputs & VISUAL == {"mouth"}
        self.lipsync = LipSync(
            checkpoints.load(settings.checkpoint, Wav2Lip.from_state), device, settings.precision
        )
        self._face = lru_cache(maxsize=_CACHED_FACES)(self._encode_face)
        self._clip = lru_cache(maxsize=1)(self._encode_clip)

    def check_tuning(self, tuning: Tuning, frames_left: float) -> None:
        self.lipsync.check_tuning(tuning, frames_left, self._mouths_only)

    def forget_faces(self) -> None:
        self._face.cache_clear()

    def _encode_face(self, face_id: str) -> "Face":
        return self.lipsync.encode_face(self._media.photograph(face_id), *_geometry(self._media, face_id))

    def _encode_clip(self, clip_id: str) -> "Tensor":
        # Lips follow the clean audio, so one video serves every noise level.
        frames = self.lipsync.encode_clip(self._media.speech(clip_id))
        return frames if self._inputs & MOVING else frames[len(frames) // 2, None]

    def animate(self, face_ids: Sequence[str], clip_id: str) -> list[Motion]:
        faces, clip = [self._face(face_id) for face_id in face_ids], self._clip(clip_id)
        if self._mouths_only:
            return [Motion(mouth=_flat(crops)) for crops in self.lipsync.film(faces, clip)]
        return list(map(self._motion, faces, self.lipsync.draw(faces, clip)))

    def _motion(self, face: "Face", patches: np.ndarray) -> Motion:
        from avgrid.stimuli.face.lipsync import paste

        motion = Motion()
        if "mouth" in self._inputs:
            motion = motion._replace(mouth=_flat(face.crops(patches)))
        if "video" in self._inputs:
            motion = motion._replace(track=video.encode_picture(paste(face.image, face.box, patches)))
        if "frames" in self._inputs:
            return motion._replace(patches=_flat(patches))
        if "image" in self._inputs:
            return motion._replace(patches=patches[len(patches) // 2].tobytes())
        return motion


def _flat(pixels: np.ndarray) -> memoryview:
    """Without a copy: the GPU would wait for it."""
    return pixels.reshape(-1).data


def _geometry(media: Media, face_id: str) -> tuple[Any, Any]:
    geometry = media.materials.faces[face_id].geometry
    return geometry.box, geometry.landmarks


def _request(fields: dict[str, Any]) -> Request:
    """`Request(**fields)`, in a third of the time that a frozen class takes to set each field."""
    request = object.__new__(Request)
    object.__setattr__(request, "__dict__", _NO_FIELDS | fields)
    return request


class Renderer:
    def __init__(self, stage: Stage, media: Media) -> None:
        self._stage, self._media = stage, media
        self._sound = lru_cache(maxsize=len(media.materials.noises))(self._make_sound)
        self._hears, self._moves = stage.hears, bool(stage.inputs & MOVING)
        self._still_crop = lru_cache(maxsize=_CACHED_PHOTOGRAPHS)(self._crop_still)
        self._picture_key = cache(partial(grid.picture_key, media.materials, stage))
        self._photograph = lru_cache(maxsize=_CACHED_PHOTOGRAPHS)(self._show_photograph)

    def requests(self, cells: Sequence[Cell], motion: Motion | None) -> list[Request]:
        """The requests for cells that differ only in their noise and repeat."""
        schema = self._stage.json_schema
        if cells[0].sample_id is not None:
            media = sample_requests(self._stage, self._media.materials, self._media.pcm, cells)
            return [
                dataclasses.replace(request, text=cell.prompt, repeat=cell.repeat, json_schema=schema)
                for cell, request in zip(cells, media, strict=True)
            ]
        picture, requests = self._picture(cells[0], motion), []
        silent_film = picture.get("video")
        for cell in cells:
            fields = {"text": cell.prompt, "repeat": cell.repeat, "json_schema": schema, **picture}
            if self._hears and cell.clip_id is not None:
                fields["audio_key"], samples, track = self._sound(cell.clip_id, cell.noise, bool(silent_film))
                if silent_film and track:  # without video, a model of video files gets plain audio
                    fields["video"] = video.mux(silent_film, track)
                if not track or "audio" in self._stage.inputs:
                    fields["audio"] = samples
            requests.append(_request(fields))
        return requests

    def _make_sound(
        self, clip_id: str, noise_name: str, encoded: bool
    ) -> tuple[str, np.ndarray, bytes | None]:
        pcm = self._media.sound(clip_id, noise_name)
        key = grid.sound_key(self._media.materials, clip_id, noise_name)
        return key, _read_only(audio.to_float(pcm)), video.encode_sound(pcm) if encoded else None

    def _crop_still(self, face_id: str) -> np.ndarray:
        return mouth.crops([self._media.photograph(face_id)], _geometry(self._media, face_id)[1])

    def _picture(self, cell: Cell, motion: Motion | None) -> dict[str, Any]:
        """The fields of a request that do not depend on its sound."""
        if cell.face_id is None or cell.clip_id is None:
            return {}
        if not (motion or self._moves):
            return self._photograph(cell.face_id, cell.video)
        # A video follows its clip, if only in length.
        clip = self._media.materials.clips[cell.clip_id].content
        key = files.digest([self._picture_key(cell.face_id, cell.video), clip])
        parts = self._moving(cell.face_id, motion) if motion else self._still(cell.face_id, cell.clip_id)
        wanted = {kind: part for kind, part in parts.items() if kind in self._stage.inputs}
        return wanted | {"picture_key": key}

    def _show_photograph(self, face_id: str, condition: str) -> dict[str, Any]:
        image = self._media.photograph(face_id) if "image" in self._stage.inputs else None
        return {"image": image, "picture_key": self._picture_key(face_id, condition)}

    def _still(self, face_id: str, clip_id: str) -> dict[str, Any]:
        image = self._media.photograph(face_id)
        count = video.frame_count(self._media.materials.clips[clip_id].samples)
        parts: dict[str, Any] = {"image": image, "frames": np.broadcast_to(image, (count, *image.shape))}
        if "mouth" in self._stage.inputs:
            parts["mouth"] = np.broadcast_to(self._still_crop(face_id), (count, mouth.SIDE, mouth.SIDE))
        if "video" in self._stage.inputs:
            parts["video"] = video.encode_picture([image] * count)
        return parts

    def _moving(self, face_id: str, motion: Motion) -> dict[str, Any]:
        parts: dict[str, Any] = {"video": motion.track and bytes(motion.track)}
        if motion.mouth:
            parts["mouth"] = _read_only(
                np.frombuffer(motion.mouth, np.uint8).reshape(-1, mouth.SIDE, mouth.SIDE)
            )
        if motion.patches:
            from avgrid.stimuli.face.lipsync import SIDE, paste

            patches = np.frombuffer(motion.patches, np.uint8).reshape(-1, SIDE, SIDE, 3)
            frames = np.stack(
                list(paste(self._media.photograph(face_id), _geometry(self._media, face_id)[0], patches))
            )
            parts |= {"frames": _read_only(frames), "image": frames[len(frames) // 2]}
        return parts
