from pathlib import Path

import numpy as np
import pytest
import torch

from avgrid.errors import InputError
from avgrid.stimuli.face import mouth
from avgrid.stimuli.face.detect import Detector, DetectorSettings
from avgrid.stimuli.media import images
from support import real, weights
from support.studies import read_csv


def photograph(path):
    return images.scale(images.decode(Path(path).read_bytes(), str(path)))


def yunet(data, **settings):
    return Detector(DetectorSettings(yunet=str(data(real.YUNET)), **settings))


def test_crops_match_the_original():
    golden = weights.golden("mouth_crop")
    matrices = mouth.track(golden["landmarks"], golden["detected"])
    crops = np.stack([mouth.warp(np.roll(golden["image_bgr"], t, axis=1), m) for t, m in enumerate(matrices)])
    assert np.abs(crops.astype(int) - golden["crops_bgr"]).max() <= 1


def test_crops_are_centred_on_the_mouth_of_every_london_face(data):
    """Judged by the data set's own pupils and by the pixels, not by the detector's landmarks."""
    pupils = {row.pop("face_id"): row for row in read_csv(data("london-faces/pupils.csv"))}
    detector, rows, crops = yunet(data), real.london_faces(data), []
    assert len(rows) == 102
    for row in rows:
        image = photograph(row["image"])
        found = detector.find(image, box=True, landmarks=True)
        eyes = np.array([float(value) for value in pupils[row["face_id"]].values()]).reshape(2, 2) * 256 / 450
        left, right = np.c_[eyes, [1, 1]] @ mouth.transform(found.landmarks).T
        # The mean face has its pupils 54 pixels apart, level, and a little more than that above the mouth.
        assert abs((left[0] + right[0]) / 2 - 48) < 7, row
        assert 46 < right[0] - left[0] < 67 and abs(right[1] - left[1]) < 5, row
        assert 0.85 < (48 - (left[1] + right[1]) / 2) / (right[0] - left[0]) < 1.35, row
        crops.append(mouth.crops([image], found.landmarks)[0])
        x1, y1, x2, y2 = found.box
        assert ((x1, y1) < eyes).all() and (eyes < (x2, (y1 + y2) / 2)).all(), row
    # The dark line between the lips shows in the average only if the crops agree on where it is.
    shades = np.mean(crops, axis=0)[:, 34:62].mean(axis=1)
    line = 36 + shades[36:72].argmin()
    assert abs(line - 48) <= 3 and shades[line] < 0.9 * shades[line - 14]


def test_a_picture_without_a_face_has_no_geometry(data):
    assert yunet(data).find(np.full((256, 256, 3), 128, np.uint8), box=True, landmarks=True) is None


def test_s3fd_gives_the_box_with_wav2lips_padding(tmp_path):
    golden = weights.golden("s3fd")
    torch.save(weights.state("keys_s3fd"), tmp_path / "s3fd.pth")
    detector = Detector(DetectorSettings(type="s3fd", s3fd=str(tmp_path / "s3fd.pth")))
    found = detector.find(golden["image_bgr"][..., ::-1], box=True, landmarks=False)
    x1, y1, x2, y2 = golden["top_detections"][0, :4].clip(0).astype(int)
    assert found == images.Geometry((x1, y1, min(x2, 160), min(y2 + 10, 128)), None)


def test_a_file_that_is_not_yunet_is_named(tmp_path):
    (tmp_path / "y.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    detector = Detector(DetectorSettings(yunet=str(tmp_path / "y.onnx")))
    with pytest.raises(InputError, match=r"y\.onnx is not YuNet's"):
        detector.find(np.zeros((256, 256, 3), np.uint8), box=True, landmarks=True)
