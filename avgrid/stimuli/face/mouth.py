"""Grey 96 × 96 crops of the mouth, aligned to the mean face on which AV-HuBERT was trained."""

from collections.abc import Iterable

import numpy as np

from avgrid.stimuli.media.images import Landmarks

SIDE = 96
_CANVAS = 256
# Of dlib's 68 points: the base of the nose and the corners of the eyes.
_STABLE_68 = [33, 36, 39, 42, 45]
_MEAN_68 = np.array(
    [(128.8702, 137.3025), (92.5225, 94.3688), (112.7724, 94.9436), (145.5251, 94.5350), (166.6771, 93.5656)]
)
# YuNet's five: the centres of the eyes, the tip of the nose and the corners of the mouth.
_MEAN_5 = np.array([(102.07, 94.27), (156.36, 93.58), (128.27, 127.70), (107.17, 157.20), (152.19, 156.99)])


def _similarity(points: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The least-squares rotation, scale and shift. On complex numbers that is a straight-line fit."""
    z, w = points @ (1, 1j), target @ (1, 1j)
    slope = np.vdot(z - z.mean(), w - w.mean()) / np.vdot(z - z.mean(), z - z.mean())
    shift = w.mean() - slope * z.mean()
    return np.array([[slope.real, -slope.imag, shift.real], [slope.imag, slope.real, shift.imag]])


def transform(landmarks: Landmarks | np.ndarray, pose: np.ndarray | None = None) -> np.ndarray:
    """The 2 × 3 map from a frame to its crop. A moving face gives its smoothed landmarks as `pose`."""
    points = np.asarray(landmarks, dtype=float)
    pose = points if pose is None else pose
    if len(points) == 68:
        matrix, lips = _similarity(pose[_STABLE_68], _MEAN_68), points[48:]
    else:
        matrix, lips = _similarity(pose, _MEAN_5), points[3:]
    centre = np.rint(np.clip(matrix @ (*lips.mean(axis=0), 1), SIDE // 2, _CANVAS - SIDE // 2))
    matrix[:, 2] -= centre - SIDE // 2
    return matrix


def from_mean_face(landmarks: np.ndarray, part: str) -> np.ndarray:
    """The 2 × 3 map from the mean face to a frame. It is exact at the middle of the "mouth" or "eyes"."""
    if len(landmarks) == 68:
        eyes = landmarks[36:48].reshape(2, 6, 2).mean(axis=1)
        landmarks = np.concatenate([eyes, landmarks[[30, 48, 54]]])
    matrix, pair = _similarity(_MEAN_5, landmarks), slice(3, 5) if part == "mouth" else slice(2)
    matrix[:, 2] += landmarks[pair].mean(axis=0) - matrix @ (*_MEAN_5[pair].mean(axis=0), 1)
    return matrix


def interpolated(landmarks: np.ndarray, detected: np.ndarray) -> np.ndarray:
    frames = np.arange(len(landmarks))
    series = landmarks[detected].reshape(int(detected.sum()), -1).T
    filled = np.stack([np.interp(frames, frames[detected], values) for values in series], axis=1)
    return filled.reshape(landmarks.shape)


def track(landmarks: np.ndarray, detected: np.ndarray) -> list[np.ndarray]:
    """A transform for each frame of a moving face: gaps interpolated, the pose averaged over 12 frames."""
    frames, filled = np.arange(len(landmarks)), interpolated(landmarks, detected)
    window = min(12, len(filled))
    starts = np.minimum(frames, len(filled) - window)
    return [transform(filled[t], filled[s : s + window].mean(axis=0)) for t, s in enumerate(starts)]


def warp(frame: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    import cv2

    return cv2.warpAffine(frame, matrix, (SIDE, SIDE), flags=cv2.INTER_LINEAR)


def crops(frames: Iterable[np.ndarray], landmarks: Landmarks) -> np.ndarray:
    """Frames × 96 × 96, from RGB frames of a head that does not move."""
    import cv2

    matrix = transform(landmarks)
    return np.stack([cv2.cvtColor(warp(frame, matrix), cv2.COLOR_RGB2GRAY) for frame in frames])
