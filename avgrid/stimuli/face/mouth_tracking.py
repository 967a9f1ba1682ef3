"""Mouth crops of a real talking head, which moves, and so needs landmarks in every frame."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from avgrid import files
from avgrid.errors import InputError
from avgrid.stimuli.face import mouth
from avgrid.stimuli.face.detect import Detector
from avgrid.stimuli.media import footage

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


class Track(NamedTuple):
    filled: np.ndarray  # frames × 5 × 2, interpolated where no face was found
    detected: np.ndarray


@lru_cache(maxsize=8)  # a sample's conditions and speeds come one after the other
def track(video: files.Source, start_s: float | None, end_s: float | None, detector: Detector) -> Track:
    """It decodes the video for itself, because the frames may not fit in memory."""
    found = [landmarks(frame, detector) for frame in footage.frames(video.read(), video.path, start_s, end_s)]
    detected = np.array([points is not None for points in found])
    if not detected.any():
        raise InputError("no face was found in any frame. Leave the sample out.")
    points = np.stack([np.zeros((5, 2)) if points is None else points for points in found])
    return Track(mouth.interpolated(points, detected), detected)


def crops(frames: Iterable[np.ndarray], track: Track) -> np.ndarray:
    """Frames × 96 × 96."""
    import cv2

    warped = (mouth.warp(frame, matrix) for frame, matrix in zip(frames, mouth.track(*track), strict=True))
    return np.stack([cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) for crop in warped])
