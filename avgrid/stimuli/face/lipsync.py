"""Making a photograph speak, with Wav2Lip."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from avgrid.nets import compiling, mel
from avgrid.nets.streams import Streams
from avgrid.nets.tuning import Tuning
from avgrid.nets.wav2lip import SIDE, WHOLE, Wav2Lip, Window
from avgrid.stimuli.face import mouth, mouth_on_device
from avgrid.stimuli.face.mouth_on_device import Camera
from avgrid.stimuli.media import audio
from avgrid.stimuli.media.images import Box, Landmarks

_CPU_FRAMES = 16  # a CPU is fastest within its cache
_MOST_FRAMES = 1024  # on a GPU. More would gain nothing, and soon need 64-bit indices in compiled kernels
_NUMBERS_A_FRAME = 4_000_000  # that the decoder holds at its peak, with a margin
_BATCHES_A_GROUP = 4
_WINDOW_STEP = 4


def face_input(image: np.ndarray, box: Box) -> np.ndarray:
    """6 × 96 × 96 from an RGB photograph: the face with its lower half blanked, then the whole face."""
    x1, y1, x2, y2 = box
    whole = cv2.resize(image[y1:y2, x1:x2], (SIDE, SIDE))[..., ::-1]  # the network takes BGR
    masked = whole.copy()
    masked[SIDE // 2 :] = 0
    return (np.concatenate([masked, whole], axis=2).transpose(2, 0, 1) / 255).astype(np.float32)


def paste(image: np.ndarray, box: Box, patches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The photograph with each patch in turn over the whole box, without blending."""
    x1, y1, x2, y2 = box
    for patch in patches:
        frame = image.copy()
        frame[y1:y2, x1:x2] = cv2.resize(patch, (x2 - x1, y2 - y1))
        yield frame


@dataclass(frozen=True)
class EncodedFace:
    """A photograph, ready to speak."""

    image: np.ndarray
    box: Box
    landmarks: Landmarks | None
    features: list[Tensor]

    @cached_property
    def window(self) -> Window:
        assert self.landmarks is not None
        return mouth_on_device.window(self.box, self.landmarks)

    @cached_property
    def camera(self) -> Camera:
        assert self.landmarks is not None
        return Camera(self.image, self.box, self.landmarks, self.features[0].device)

    def crops(self, patches: np.ndarray) -> np.ndarray:
        """The mouth crops of its patches, by OpenCV."""
        assert self.landmarks is not None
        return mouth.crops(paste(self.image, self.box, patches), self.landmarks)


class LipSync:
    """Wav2Lip on a device. Encode each face and each clip once, then draw any faces for a clip."""

    def __init__(self, net: Wav2Lip, device: str, precision: str = "float32") -> None:
        self._streams, self._dtype = Streams(torch.device(device)), getattr(torch, precision)
        self._net = net.tuned().to(device, self._dtype)
        self.frames_at_once = _CPU_FRAMES

    def fit(self, free_bytes: float) -> None:
        """Take as many frames at once as half of this memory holds. The rest is for the faces' features."""
        room = free_bytes / 2 / (_NUMBERS_A_FRAME * self._dtype.itemsize)
        self.frames_at_once = min(_MOST_FRAMES, 2 ** int(np.log2(max(room, _CPU_FRAMES))))

    @torch.inference_mode()
    def encode_face(self, image: np.ndarray, box: Box, landmarks: Landmarks | None = None) -> EncodedFace:
        return EncodedFace(
            image, box, landmarks, self._net.encode_face(self._tensor(face_input(image, box)[None]))
        )

    @torch.inference_mode()
    def encode_clip(self, pcm: np.ndarray) -> Tensor:
        """One embedding for each video frame."""
        columns = mel.wav2lip_mel(audio.to_float(pcm))
        starts = mel.wav2lip_frame_starts(len(pcm))
        windows = self._tensor(np.stack([columns[None, :, s : s + mel.WAV2LIP_WINDOW] for s in starts]))
        parts = compiling.batches(len(windows), self.frames_at_once, windows.device)
        return torch.cat([self._net.encode_audio(windows[part]) for part in parts])[: len(windows)]

    def draw(self, faces: Sequence[EncodedFace], clip: Tensor) -> Iterator[np.ndarray]:
        """For each face, RGB patches of frames × 96 × 96 × 3, to be pasted over its box."""
        return self._each(faces, clip, mouths_only=False, cropped=False)

    def film(self, faces: Sequence[EncodedFace], clip: Tensor) -> Iterator[np.ndarray]:
        """For each face, mouth crops of frames × 96 × 96. More than half of the face need not be drawn."""
        if "crops" in self._streams.tuning:
            return self._each(faces, clip, mouths_only=True, cropped=True)
        return map(EncodedFace.crops, faces, self._each(faces, clip, mouths_only=True, cropped=False))

    def _each(
        self, faces: Sequence[EncodedFace], clip: Tensor, mouths_only: bool, cropped: bool
    ) -> Iterator[np.ndarray]:
        """The device draws the next group of faces while the host fetches and uses the one before."""
        size = max(1, _BATCHES_A_GROUP * self.frames_at_once // len(clip))
        earlier: Callable[[], Iterable[np.ndarray]] = list
        for start in range(0, len(faces), size):
            started = self._start(faces[start : start + size], clip, mouths_only, cropped)
            yield from earlier()
            earlier = started
        yield from earlier()

    @torch.inference_mode()
    def _start(
        self, faces: Sequence[EncodedFace], clip: Tensor, mouths_only: bool, cropped: bool
    ) -> Callable[[], np.ndarray]:
        window = self._common_window(faces) if mouths_only else WHOLE
        bgr = self._decode(faces, clip, window)
        patches = bgr.new_zeros(len(bgr), SIDE, SIDE, 3, dtype=torch.uint8)
        patches[:, window[0], window[1]] = (bgr.float() * 255).to(torch.uint8).flip(1).permute(0, 2, 3, 1)
        videos = patches.unflatten(0, (len(faces), -1))
        if cropped:
            videos = torch.stack([self._crop(face, video) for face, video in zip(faces, videos, strict=True)])
        nan, fetched = self._streams.download(bgr.isnan().any()), self._streams.download(videos)

        def finish() -> np.ndarray:
            if nan():
                raise FloatingPointError("Wav2Lip gave NaN; if precision is float16, try float32")
            return fetched()

        return finish

    def _decode(self, faces: Sequence[EncodedFace], clip: Tensor, window: Window) -> Tensor:
        """All frames of the first face, then of the second. A batch runs on from one face to the next."""
        features = [torch.cat(level) for level in zip(*(face.features for face in faces), strict=True)]
        count = len(faces) * len(clip)
        drawn = [
            self._net.decode(clip[part % len(clip)], features, window, owners=part // len(clip))
            for part in compiling.batches(count, self.frames_at_once, clip.device)
        ]
        return torch.cat(drawn)[:count]

    def _crop(self, face: EncodedFace, patches: Tensor) -> Tensor:
        parts = patches.permute(0, 3, 1, 2).split(self.frames_at_once)
        return torch.cat([face.camera.crops(part) for part in parts])

    def _common_window(self, faces: Sequence[EncodedFace]) -> Window:
        """On a GPU its edges are round numbers, because cuDNN plans anew for each shape."""
        step = 1 if self._streams.device.type == "cpu" else _WINDOW_STEP
        rows, columns = (
            slice(min(s.start for s in spans) // step * step, -(-max(s.stop for s in spans) // step) * step)
            for spans in zip(*(face.window for face in faces), strict=True)
        )
        return rows, columns

    @torch.inference_mode()
    def check_tuning(self, tuning: Tuning, frames_left: float, mouths_only: bool) -> None:
        """On made-up faces and sound, since one of the study's files could be at fault."""
        self._streams.tuning = tuning
        self._net.follow(tuning)
        if not tuning.allowed:
            return
        rng = np.random.default_rng(0)
        box, landmarks = (85, 71, 167, 193), ((107, 115), (145, 114), (127, 136), (112, 151), (145, 153))
        blotches = (rng.integers(0, 256, (32, 32, 3), dtype=np.uint8) for _ in range(3))
        faces = [self.encode_face(cv2.resize(each, (256, 256)), box, landmarks) for each in blotches]
        clip = self.encode_clip(rng.integers(-8000, 8000, 3600, dtype=np.int16))
        if mouths_only:
            tuning.check("crops", lambda: list(self.film(faces, clip)), tolerance=1)
        if clip.is_cuda:
            tuning.check("copies", lambda: list(self.draw(faces, clip)), tolerance=1)
        # A whole batch, since the compiler shapes its kernels for the size that it sees.
        window = self._common_window(faces) if mouths_only else WHOLE
        frames = clip[torch.arange(max(2, self.frames_at_once // 2), device=clip.device) % len(clip)]
        compiling.check(
            tuning,
            "wav2lip-mouth" if mouths_only else "wav2lip",
            lambda: self._decode(faces[:2], frames, window),
            clip,
            frames_left / (2 * len(frames)),
        )

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._streams.device, self._dtype)
