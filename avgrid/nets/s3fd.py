"""S3FD (Zhang et al., 2017): the face detector whose boxes Wav2Lip was trained on."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from avgrid.nets.weights import load_strictly

_VGG = ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512))  # convolutions and channels of each stage
_TAPS = {
    "conv3_3_norm": 256,
    "conv4_3_norm": 512,
    "conv5_3_norm": 512,
    "fc7": 1024,
    "conv6_2": 512,
    "conv7_2": 256,
}
_MEAN_RGB = (104, 117, 123)


class _L2Norm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x / (x.norm(dim=1, keepdim=True) + 1e-10) * self.weight[:, None, None]


class S3FD(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = 3
        for stage, (count, channels) in enumerate(_VGG, 1):
            for index in range(1, count + 1):
                self.add_module(f"conv{stage}_{index}", nn.Conv2d(width, channels, 3, 1, 1))
                width = channels
        self.fc6, self.fc7 = nn.Conv2d(512, 1024, 3, 1, 3), nn.Conv2d(1024, 1024, 1)
        self.conv6_1, self.conv6_2 = nn.Conv2d(1024, 256, 1), nn.Conv2d(256, 512, 3, 2, 1)
        self.conv7_1, self.conv7_2 = nn.Conv2d(512, 128, 1), nn.Conv2d(128, 256, 3, 2, 1)
        for index, (tap, channels) in enumerate(_TAPS.items()):
            if tap.endswith("_norm"):
                self.add_module(tap, _L2Norm(channels))
            self.add_module(f"{tap}_mbox_conf", nn.Conv2d(channels, 2 if index else 4, 3, 1, 1))
            self.add_module(f"{tap}_mbox_loc", nn.Conv2d(channels, 4, 3, 1, 1))

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Self:
        with torch.device("meta"):
            net = cls()
        return load_strictly(net, state)

    def forward(self, rgb: Tensor) -> list[tuple[Tensor, Tensor]]:
        """(background, face) logits and box offsets at six scales, for B × 3 × H × W in 0..255."""
        x = rgb - rgb.new_tensor(_MEAN_RGB)[:, None, None]
        taps = []
        for stage, (count, _) in enumerate(_VGG, 1):
            for index in range(1, count + 1):
                x = self.get_submodule(f"conv{stage}_{index}")(x).relu()
            if stage >= 3:
                taps.append(self.get_submodule(f"conv{stage}_3_norm")(x))
            x = F.max_pool2d(x, 2)
        for first, second in (
            (self.fc6, self.fc7),
            (self.conv6_1, self.conv6_2),
            (self.conv7_1, self.conv7_2),
        ):
            x = second(first(x).relu()).relu()
            taps.append(x)
        outputs = []
        for name, tap in zip(_TAPS, taps, strict=True):
            logits = self.get_submodule(f"{name}_mbox_conf")(tap)
            # The finest scale has three background classes, of which the strongest counts.
            logits = torch.stack([logits[:, :-1].amax(dim=1), logits[:, -1]], dim=1)
            outputs.append((logits, self.get_submodule(f"{name}_mbox_loc")(tap)))
        return outputs

    @torch.inference_mode()
    def detect(self, rgb: np.ndarray) -> np.ndarray:
        """The faces in one H × W × 3 picture, best first, as rows of x1, y1, x2, y2, score."""
        image = torch.from_numpy(rgb.astype(np.float32)).permute(2, 0, 1)[None]
        found = []
        for scale, (logits, offsets) in enumerate(self(image)):
            stride = 4 << scale
            scores = logits[0].softmax(dim=0)[1]
            rows, columns = torch.where(scores > 0.5)
            moves = offsets[0][:, rows, columns].T
            centres = (torch.stack([columns, rows], dim=1) + 0.5 + 0.4 * moves[:, :2]) * stride
            halves = 2 * stride * (0.2 * moves[:, 2:]).exp()
            found.append(torch.cat([centres - halves, centres + halves, scores[rows, columns, None]], dim=1))
        return _suppress_overlaps(torch.cat(found).numpy())


def _suppress_overlaps(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes[np.argsort(-boxes[:, 4], kind="stable")]
    kept = []
    while len(boxes):
        best, boxes = boxes[0], boxes[1:]
        kept.append(best)
        sides = np.minimum(best[2:4], boxes[:, 2:4]) - np.maximum(best[:2], boxes[:, :2]) + 1
        shared = np.maximum(sides, 0).prod(axis=1)
        both = (best[2:4] - best[:2] + 1).prod() + (boxes[:, 2:4] - boxes[:, :2] + 1).prod(axis=1)
        boxes = boxes[shared / (both - shared) <= 0.3]
    return np.array(kept).reshape(-1, 5)
