"""A face's photograph, made to speak a clip by Wav2Lip. Only rendering imports torch."""

from collections.abc import Collection, Iterator, Sequence, Set
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from avgrid import files
from avgrid.nets.tuning import Tuning
from avgrid.settings import File, Precision
from avgrid.stimuli import checkpoints
from avgrid.stimuli.face import mouth
from avgrid.stimuli.items import Face, Item
from avgrid.stimuli.media import video
from avgrid.stimuli.media.cache import Media, read_only
from avgrid.stimuli.picture.affected import AffectedPicture
from avgrid.stimuli.picture.base import Animator, Form, Motion, Viewer, Visuals

if TYPE_CHECKING:
    from torch import Tensor

    from avgrid.stimuli.face import lipsync

_CACHED_FACES = 1024  # 1.2 GB of Wav2Lip's features


class LipSyncVideo(AffectedPicture):
    type: Literal["wav2lip"]
    checkpoint: File
    trust_torchscript: bool = False
    """Allow a TorchScript archive, which can run code."""
    precision: Precision = "float32"

    keyed_by_hand = ("type", "checkpoint", "trust_torchscript", "precision", "effects")
    moves = True
    animated = True

    def needed_table(self) -> Literal["faces"]:
        return "faces"

    def check(self, items: Collection[Item], longest_s: float) -> None:
        self.sources[self.checkpoint] = checkpoints.inspect(self.checkpoint, self.trust_torchscript)

    def face_key_parts(self, face: Face) -> dict[str, Any]:
        return {"wav2lip": [self.sources[self.checkpoint].sha256, self.precision, face.geometry.box]}

    def network_key(self) -> str:
        checkpoint = self.sources[self.checkpoint].sha256
        return files.digest([self.type, checkpoint, self.precision, self._keyed_settings])

    def drawn_forms(self, viewer: Viewer, speeds: Set[float]) -> Set[Form]:
        """Mouth crops can be put into another order as they are. All else is made again from frames."""
        if self._retouches():
            return {"frames" if viewer.sees_motion else "image"}
        if "video" not in viewer.forms:
            return viewer.forms
        sources: set[Form] = {"frames" if self._retimes(speed) else "video" for speed in speeds}
        return viewer.forms - {"video"} | sources

    def animator(self, viewer: Viewer, media: Media, device: str, drawn: Set[Form] | None = None) -> Animator:
        from avgrid.nets.wav2lip import Wav2Lip
        from avgrid.stimuli.face.lipsync import LipSync

        net = checkpoints.load(self.sources[self.checkpoint], Wav2Lip.from_state)
        drawn = drawn or self.drawn_forms(viewer, {1, 2})
        return _Wav2LipAnimator(LipSync(net, device, self.precision), viewer, media, drawn)

    def render_face(
        self, face_id: str, clip: Item, viewer: Viewer, media: Media, motion: Motion | None, speed: float = 1
    ) -> Visuals:
        assert motion
        visuals: Visuals = {}
        geometry, retouched, retimed = media.faces[face_id].geometry, self._retouches(), self._retimes(speed)

        def frames(middle_only: bool = False) -> Iterator[np.ndarray]:
            from avgrid.stimuli.face.lipsync import SIDE, paste

            assert geometry.box
            patches = np.frombuffer(motion.patches, np.uint8).reshape(-1, SIDE, SIDE, 3)
            numbers = [len(patches) // 2] if middle_only else self._timeline(len(patches), clip, speed)
            pasted = paste(media.photograph(face_id), geometry.box, (patches[number] for number in numbers))
            return (self._retouched(frame, geometry.landmarks) for frame in pasted)

        if "image" in viewer.forms:
            visuals["image"] = read_only(next(frames(middle_only=True)))
        if "frames" in viewer.forms:
            visuals["frames"] = read_only(np.stack(list(frames())))
        if "mouth" in viewer.forms and retouched:
            assert geometry.landmarks
            visuals["mouth"] = read_only(mouth.crops(frames(), geometry.landmarks))
        elif "mouth" in viewer.forms:
            crops = np.frombuffer(motion.mouth, np.uint8).reshape(-1, mouth.SIDE, mouth.SIDE)
            visuals["mouth"] = read_only(crops[self._timeline(len(crops), clip, speed)] if retimed else crops)
        if "video" in viewer.forms:
            visuals["video"] = video.SilentVideo(
                lambda: video.encode_picture(frames()) if retouched or retimed else bytes(motion.track)
            )
        return visuals


class _Wav2LipAnimator:
    def __init__(self, network: "lipsync.LipSync", viewer: Viewer, media: Media, drawn: Set[Form]) -> None:
        self.lipsync, self._viewer, self._media = network, viewer, media
        # A model of mouths alone gets them by the quick way, whatever else other conditions need.
        self._films = viewer.forms == {"mouth"} and "mouth" in drawn
        self._from_patches = drawn - viewer.forms if self._films else drawn
        self._face = lru_cache(maxsize=_CACHED_FACES)(self._encode_face)
        self._clip = lru_cache(maxsize=1)(self._encode_clip)

    def check_tuning(self, tuning: Tuning, frames_left: float) -> None:
        if self._films:
            self.lipsync.check_tuning(tuning, frames_left, mouths_only=True)
        if self._from_patches:
            self.lipsync.check_tuning(tuning, frames_left, mouths_only=False)

    def forget_faces(self) -> None:
        self._face.cache_clear()

    def animate(self, face_ids: Sequence[str], clip_id: str) -> list[Motion]:
        faces, clip = [self._face(face_id) for face_id in face_ids], self._clip(clip_id)
        motions = [Motion()] * len(faces)
        if self._from_patches:
            motions = list(map(self._motion, faces, self.lipsync.draw(faces, clip)))
        if not self._films:
            return motions
        filmed = zip(motions, self.lipsync.film(faces, clip), strict=True)
        return [motion._replace(mouth=_flat(crops)) for motion, crops in filmed]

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

        motion, forms = Motion(), self._from_patches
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
