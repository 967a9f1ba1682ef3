"""Mouth crops of a real talking head, which moves, and so needs landmarks in every frame."""

from collections.abc import Callable, Iterable

import numpy as np

from avgrid.errors import InputError
from avgrid.stimuli.face import mouth
from avgrid.stimuli.face.detect import Detector

_DETECTION_SIDE = 480  # YuNet misses faces much over 300 pixels


def landmarks(frame: np.ndarray, detector: Detector) -> np.ndarray | None:
    """Five points in the frame's own pixels."""
    import cv2

    factor = min(1.0, _DETECTION_SIDE / max(frame.shape[:2]))
    small = (
        cv2.resize(frame, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA) if factor < 1 else frame
    )
    found = detector.find(small, box=False, landmarks=True)
    return (np.array(found.landmarks) + 0.5) / factor - 0.5 if found else None


def crops(frames: Callable[[], Iterable[np.ndarray]], detector: Detector) -> np.ndarray:
    """Frames × 96 × 96. The video is decoded twice, because its frames may not fit in memory."""
    import cv2

    found = [landmarks(frame, detector) for frame in frames()]
    detected = np.array([points is not None for points in found])
    if not detected.any():
        raise InputError("no face was found in any frame. Leave the sample out.")
    matrices = mouth.track(
        np.stack([np.zeros((5, 2)) if points is None else points for points in found]), detected
    )
    warped = (mouth.warp(frame, matrix) for frame, matrix in zip(frames(), matrices, strict=True))
    return np.stack([cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) for crop in warped])
