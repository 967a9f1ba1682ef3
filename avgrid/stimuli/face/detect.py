"""Finding the face in a scaled photograph."""

from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from avgrid import files, hub
from avgrid.errors import InputError
from avgrid.settings import File, Settings
from avgrid.stimuli import checkpoints
from avgrid.stimuli.media.images import Box, Geometry

_YUNET = hub.Repository("opencv/face_detection_yunet", "main", "")
_YUNET_FILE = "face_detection_yunet_2023mar.onnx"
_YUNET_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
_CHIN_PIXELS = 10  # Wav2Lip adds these below a detected box


class DetectorSettings(Settings):
    type: Literal["yunet", "s3fd"] = "yunet"
    """Which detector gives the box. Landmarks always come from YuNet."""
    yunet: File | None = None
    """YuNet's ONNX file. By default it is fetched from the hub."""
    s3fd: File | None = None
    """S3FD's weights."""
    threshold: float = Field(0.7, gt=0, lt=1)
    """The lowest YuNet score that counts as a face."""

    @model_validator(mode="after")
    def _weights_match_type(self) -> Self:
        if (self.type == "s3fd") != (self.s3fd is not None):
            raise ValueError("`type: s3fd` and `s3fd: <weights file>` go together. Give both or neither.")
        return self


class Detector:
    """Loads each network on first use, so that a resumed run, whose faces are on record, loads none."""

    def __init__(self, settings: DetectorSettings) -> None:
        self._threshold = settings.threshold
        self._yunet_file = files.Source.of(settings.yunet) if settings.yunet else None
        self._s3fd_file = checkpoints.inspect(settings.s3fd) if settings.s3fd else None
        self.identity = {
            "yunet": self._yunet_file.sha256 if self._yunet_file else _YUNET_SHA256,
            "s3fd": self._s3fd_file.sha256 if self._s3fd_file else None,
            "threshold": settings.threshold,
        }

    def __getstate__(self) -> dict[str, Any]:
        """Workers get a copy, and OpenCV's network cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name not in ("_yunet", "_s3fd")}

    def find(self, image: np.ndarray, *, box: bool, landmarks: bool) -> Geometry | None:
        """The parts asked for, of the most certain face. None if there is no face."""
        corners = points = None
        if landmarks or not self._s3fd_file:
            self._yunet.setInputSize(image.shape[1::-1])
            found = self._yunet.detect(np.ascontiguousarray(image[..., ::-1]))[1]
            if found is None:
                return None
            best = found[found[:, -1].argmax()].astype(float)
            corners = np.concatenate([best[:2], best[:2] + best[2:4]])
            points = tuple((round(x, 2), round(y, 2)) for x, y in best[4:14].reshape(5, 2).tolist())
        if box and self._s3fd_file:
            corners = next(iter(self._s3fd.detect(image)), None)
        padded = None if corners is None else _with_chin(corners, image)
        if box and padded is None:
            return None
        return Geometry(padded if box else None, points if landmarks else None)

    @cached_property
    def _yunet(self) -> Any:
        import cv2

        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        try:
            source = self._yunet_file or files.Source(_YUNET.file(_YUNET_FILE), _YUNET_SHA256)
        except InputError as error:
            raise InputError(f"{error} The setting is `detector: {{yunet: <path>}}`.") from error
        with source.on_disk() as path:
            try:
                return cv2.FaceDetectorYN.create(path, "", (320, 320), self._threshold)
            except cv2.error as error:
                raise InputError(f"{source.path} is not YuNet's ONNX file. Give {_YUNET_FILE}.") from error

    @cached_property
    def _s3fd(self) -> Any:
        from avgrid.nets.s3fd import S3FD

        assert self._s3fd_file
        return checkpoints.load(self._s3fd_file, S3FD.from_state).float()


def _with_chin(corners: np.ndarray, image: np.ndarray) -> Box | None:
    x1, y1, x2, y2 = (max(0, int(value)) for value in corners[:4])
    x2, y2 = min(x2, image.shape[1]), min(y2 + _CHIN_PIXELS, image.shape[0])
    return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None
