import numpy as np
import torch
from numpy.testing import assert_allclose

from avgrid.nets.s3fd import S3FD
from support import weights

GOLDEN = weights.golden("s3fd")
IMAGE = np.ascontiguousarray(GOLDEN["image_bgr"][..., ::-1])


def test_tensors_have_the_released_names_and_shapes():
    with torch.device("meta"):
        shapes = {name: list(value.shape) for name, value in S3FD().state_dict().items()}
    assert shapes == weights.golden_json("keys_s3fd")


def test_every_scale_matches_the_original():
    scales = S3FD.from_state(weights.state("keys_s3fd"))(
        torch.from_numpy(IMAGE).permute(2, 0, 1)[None].float()
    )
    assert len(scales) == 6
    for index, (logits, offsets) in enumerate(scales):
        assert_allclose(logits[0], GOLDEN[f"conf{index}"], atol=1e-4, rtol=0)
        assert_allclose(offsets[0], GOLDEN[f"loc{index}"], atol=1e-4, rtol=0)


def test_the_best_boxes_match_the_original():
    boxes = S3FD.from_state(weights.state("keys_s3fd")).detect(IMAGE)
    assert_allclose(boxes[:5], GOLDEN["top_detections"], atol=1e-4, rtol=0)
