"""A face's photograph, made to speak a clip by Wav2Lip. Only rendering imports torch."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from avgrid.nets.tuning import Tuning
from avgrid.settings import File, Precision
from avgrid.stimuli import checkpoints
from avgrid.stimuli.face import mouth
from avgrid.stimuli.items import Face, Item
from avgrid.stimuli.media import video
from avgrid.stimuli.media.cache import Media, read_only
from avgrid.stimuli.picture.base import Animator, Motion, Picture, Viewer, Visuals

if TYPE_CHECKING:
    from torch import Tensor

    from avgrid.stimuli.face import lipsync

_CACHED_FACES = 1024  # 1.2 GB of Wav2Lip's features


class LipSyncVideo(Picture):
    type: Literal["wav2lip"]
    checkpoint: File
    trust_torchscript: bool = False
    """Allow a TorchScript archive, which can run code."""
    precision: Precision = "float32"

    keyed_by_hand = ("type", "checkpoint", "trust_torchscript", "precision")
    moves = True
    animated = True

    def needed_table(self) -> Literal["faces"]:
        return "faces"

    def check(self, items: Collection[Item], longest_s: float) -> None:
        self.sources[self.checkpoint] = checkpoints.inspect(self.checkpoint, self.trust_torchscript)

    def face_key_parts(self, face: Face) -> dict[str, Any]:
        return {"wav2lip": [self.sources[self.checkpoint].sha256, self.precision, face.geometry.box]}

    def animator(self, viewer: Viewer, media: Media, device: str) -> Animator:
        from avgrid.nets.wav2lip import Wav2Lip
        from avgrid.stimuli.face.lipsync import LipSync

        net = checkpoints.load(self.sources[self.checkpoint], Wav2Lip.from_state)
        return _Wav2LipAnimator(LipSync(net, device, self.precision), viewer, media)

    def render_face(
        self, face_id: str, clip: Item, viewer: Viewer, media: Media, motion: Motion | None
    ) -> Visuals:
        assert motion
        visuals: Visuals = {}
        if motion.track:
            visuals["video"] = video.SilentVideo(lambda: bytes(motion.track))
        if motion.mouth:
            crops = np.frombuffer(motion.mouth, np.uint8).reshape(-1, mouth.SIDE, mouth.SIDE)
            visuals["mouth"] = read_only(crops)
        if motion.patches:
            from avgrid.stimuli.face.lipsync import SIDE, paste

            patches = np.frombuffer(motion.patches, np.uint8).reshape(-1, SIDE, SIDE, 3)
            box = media.faces[face_id].geometry.box
            assert box
            frames = read_only(np.stack(list(paste(media.photograph(face_id), box, patches))))
            visuals |= {"frames": frames, "image": frames[len(frames) // 2]}
        return {form: value for form, value in visuals.items() if form in viewer.forms}


class _Wav2LipAnimator:
    def __init__(self, network: "lipsync.LipSync", viewer: Viewer, media: Media) -> None:
        self.lipsync, self._viewer, self._media = network, viewer, media
        self._mouths_only = viewer.forms == {"mouth"}
        self._face = lru_cache(maxsize=_CACHED_FACES)(self._encode_face)
        self._clip = lru_cache(maxsize=1)(self._encode_clip)

    def check_tuning(self, tuning: Tuning, frames_left: float) -> None:
        self.lipsync.check_tuning(tuning, frames_left, self._mouths_only)

    def forget_faces(self) -> None:
        self._face.cache_clear()

    def animate(self, face_ids: Sequence[str], clip_id: str) -> list[Motion]:
        faces, clip = [self._face(face_id) for face_id in face_ids], self._clip(clip_id)
        if self._mouths_only:
            return [Motion(mouth=_flat(crops)) for crops in self.lipsync.film(faces, clip)]
        return list(map(self._motion, faces, self.lipsync.draw(faces, clip)))

    def _encode_face(self, face_id: str) -> "lipsync.EncodedFace":
        geometry = self._media.faces[face_id].geometry
        assert geometry.box
        return self.lipsync.encode_face(self._media.photograph(face_id), geometry.box, geometry.landmarks)

    def _encode_clip(self, clip_id: str) -> "Tensor":
        # Lips follow the clean audio, so one video serves every noise level.
        frames = self.lipsync.encode_clip(self._media.speech(self._media.items[clip_id]))
        return frames if self._viewer.sees_motion else frames[len(frames) // 2, None]

    def _motion(self, face: "lipsync.EncodedFace", patches: np.ndarray) -> Motion:
        from avgrid.stimuli.face.lipsync import paste

        motion, forms = Motion(), self._viewer.forms
        if "mouth" in forms:
            motion = motion._replace(mouth=_flat(face.crops(patches)))
        if "video" in forms:
            motion = motion._replace(track=video.encode_picture(paste(face.image, face.box, patches)))
        if "frames" in forms:
            return motion._replace(patches=_flat(patches))
        if "image" in forms:
            return motion._replace(patches=patches[len(patches) // 2].tobytes())
        return motion


def _flat(pixels: np.ndarray) -> memoryview:
    """Without a copy: the GPU would wait for it."""
    return pixels.reshape(-1).data
