"""What a mouth crop sees of the face that Wav2Lip draws."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from avgrid.nets import wav2lip
from avgrid.nets.wav2lip import Window
from avgrid.stimuli.face import mouth
from avgrid.stimuli.media.images import Box, Landmarks

_GREY = (9798, 19235, 3735)  # OpenCV's weights of red, green and blue, in 15 bits


def _sample_points(landmarks: Landmarks) -> np.ndarray:
    """96 × 96 × (x, y): where in the frame each pixel of the crop lies."""
    inverse = cv2.invertAffineTransform(mouth.transform(landmarks))
    rows, columns = np.mgrid[: mouth.SIDE, : mouth.SIDE]
    return np.stack([columns, rows], axis=-1) @ inverse[:, :2].T + inverse[:, 2]


def _taps(size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel along a box's side: the first drawn pixel that it mixes, and the share of the next."""
    places = ((np.arange(size) + 0.5) * (wav2lip.SIDE / size) - 0.5).astype(np.float32)
    return np.floor(places).astype(int), places - np.floor(places)


def window(box: Box, landmarks: Landmarks) -> Window:
    """The drawn pixels on which the crop depends, after they are stretched over the box and warped."""
    points, spans = _sample_points(landmarks), []
    for axis in (1, 0):
        start, size = box[axis], box[axis + 2] - box[axis]
        # Some versions of OpenCV round a sample's place to 1/32 of a pixel.
        ends = np.floor([points[..., axis].min() - 0.1, points[..., axis].max() + 1.1]).astype(int)
        first, last = _taps(size)[0][np.clip(ends - start, 0, size - 1)].tolist()
        spans.append(slice(max(first, 0), min(last + 2, wav2lip.SIDE)))
    return spans[0], spans[1]


class Camera:
    """Paste-back, warp and grey for all frames at once, on the device. It rounds where OpenCV does."""

    def __init__(self, image: np.ndarray, box: Box, landmarks: Landmarks, device: torch.device | str) -> None:
        self._box, self._image = box, torch.tensor(image, device=device).permute(2, 0, 1)
        grid = (2 * _sample_points(landmarks) + 1) / image.shape[1::-1] - 1
        self._grid = torch.tensor(grid[None], dtype=torch.float32, device=device)
        self._mixes = []
        for axis in (0, 1):
            first, share = _taps(box[axis + 2] - box[axis])
            if axis == 0:  # OpenCV treats the edges of columns and of rows differently
                share[(first < 0) | (first >= wav2lip.SIDE - 1)] = 0
            pixels = np.clip([first, first + 1], 0, wav2lip.SIDE - 1)
            weights = np.rint(np.array([1 - share, share]) * 2048).astype(np.int32)
            self._mixes.append((torch.tensor(pixels, device=device), torch.tensor(weights, device=device)))

    def crops(self, patches: Tensor) -> Tensor:
        """Frames × 96 × 96 from RGB patches of frames × 3 × 96 × 96. Both are uint8."""
        (columns, across), (rows, down) = self._mixes
        wide = (patches[..., columns[0]] * across[0] + patches[..., columns[1]] * across[1]) >> 4
        upper, lower = ((wide[:, :, rows[tap]] * down[tap, :, None]) >> 16 for tap in (0, 1))
        x1, y1, x2, y2 = self._box
        frames = self._image.float().repeat(len(patches), 1, 1, 1)
        frames[:, :, y1:y2, x1:x2] = (upper + lower + 2) >> 2
        warped = F.grid_sample(frames, self._grid.expand(len(frames), -1, -1, -1), align_corners=False)
        red, green, blue = warped.round().int().unbind(1)
        return ((red * _GREY[0] + green * _GREY[1] + blue * _GREY[2] + (1 << 14)) >> 15).to(torch.uint8)
