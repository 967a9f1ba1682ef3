"""Making a photograph speak, with Wav2Lip."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from avgrid.nets import mel
from avgrid.nets.wav2lip import SIDE, WHOLE, Wav2Lip, Window
from avgrid.stimuli import audio
from avgrid.stimuli.camera import Camera
from avgrid.stimuli.faces import Box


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


class LipSync:
    """Wav2Lip on a device. Encode each face and each clip once, then `draw` any pair of them."""

    def __init__(self, net: Wav2Lip, device: str, precision: str = "float32") -> None:
        self._device, self._dtype = device, getattr(torch, precision)
        self._net = net.tuned().to(device, self._dtype)
        self._batch = 16 if device == "cpu" else 256  # a CPU is fastest within its cache

    @torch.inference_mode()
    def encode_face(self, image: np.ndarray, box: Box) -> list[Tensor]:
        return self._net.encode_face(self._tensor(face_input(image, box)[None]))

    @torch.inference_mode()
    def encode_clip(self, pcm: np.ndarray) -> Tensor:
        """One embedding for each video frame."""
        columns = mel.wav2lip_mel(audio.to_float(pcm))
        starts = mel.wav2lip_frame_starts(len(pcm))
        windows = self._tensor(np.stack([columns[None, :, s : s + mel.WAV2LIP_WINDOW] for s in starts]))
        return torch.cat([self._net.encode_audio(part) for part in windows.split(self._batch)])

    @torch.inference_mode()
    def draw(self, face: Sequence[Tensor], clip: Tensor, window: Window = WHOLE) -> np.ndarray:
        """RGB patches of frames × 96 × 96 × 3, to be pasted over the face's box. Black outside the window."""
        return self._patches(face, clip, window).permute(0, 2, 3, 1).contiguous().cpu().numpy()

    @torch.inference_mode()
    def film(self, face: Sequence[Tensor], clip: Tensor, window: Window, camera: Camera) -> np.ndarray:
        """Mouth crops, made without leaving the device."""
        parts = self._patches(face, clip, window).split(self._batch)
        return torch.cat([camera.crops(part) for part in parts]).cpu().numpy()

    def _patches(self, face: Sequence[Tensor], clip: Tensor, window: Window) -> Tensor:
        bgr = torch.cat([self._net.decode(part, face, window) for part in clip.split(self._batch)]).float()
        if bgr.isnan().any():
            raise FloatingPointError("Wav2Lip gave NaN; if precision is float16, try float32")
        patches = bgr.new_zeros(len(bgr), 3, SIDE, SIDE, dtype=torch.uint8)
        patches[:, :, window[0], window[1]] = (bgr * 255).to(torch.uint8).flip(1)
        return patches

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device, self._dtype)
