"""Wav2Lip's generator (Prajwal et al., 2020), in three parts so that a grid can share the first two."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from avgrid.nets import compiling
from avgrid.nets.tuning import Tuning
from avgrid.nets.weights import load_strictly

SIDE = 96
Window = tuple[slice, slice]  # rows and columns of the face that is drawn
WHOLE: Window = (slice(0, SIDE), slice(0, SIDE))
_DOUBLINGS = 5  # the decoder's last stages: 3, 6, 12, 24, 48 and 96 pixels


class _Unit(nn.Module):
    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d, residual: bool = False) -> None:
        super().__init__()
        self.conv_block = nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels))
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv_block(x)
        return (y.add_(x) if self.residual else y).relu_()


def _with_residuals(conv: nn.Conv2d | nn.ConvTranspose2d, count: int) -> nn.Sequential:
    width = conv.out_channels
    residuals = (_Unit(nn.Conv2d(width, width, 3, 1, 1), residual=True) for _ in range(count))
    return nn.Sequential(_Unit(conv), *residuals)


def _down(inputs: int, outputs: int, residuals: int, stride: int | tuple[int, int] = 2) -> nn.Sequential:
    return _with_residuals(nn.Conv2d(inputs, outputs, 3, stride, 1), residuals)


def _up(inputs: int, outputs: int) -> nn.Sequential:
    return _with_residuals(nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, 1), 2)


def _bottleneck(inputs: int) -> nn.Sequential:
    return nn.Sequential(_Unit(nn.Conv2d(inputs, 512, 3)), _Unit(nn.Conv2d(512, 512, 1)))


def _stage(block: nn.Module, x: Tensor, skip: Tensor) -> Tensor:
    return torch.cat([block(x), skip], dim=1).contiguous(memory_format=torch.channels_last)


def _sources(wanted: slice) -> list[slice]:
    """Along one axis, the part of each doubling stage's input on which the wanted pixels depend."""
    spans = []
    for stage in range(_DOUBLINGS):
        reach = 2 if stage else 3  # a pixel for each 3 × 3 convolution after the doubling
        # The transposed convolution makes pixel 2i from pixel i, and 2i + 1 from i and i + 1.
        wanted = slice(
            max(0, wanted.start - reach) // 2, min((wanted.stop + reach) // 2 + 1, SIDE // 2 ** (stage + 1))
        )
        spans.append(wanted)
    return spans[::-1]


def _cut(x: Tensor, held: Window, wanted: Window) -> Tensor:
    rows, columns = (slice(w.start - h.start, w.stop - h.start) for h, w in zip(held, wanted, strict=True))
    return x[..., rows, columns]


class Wav2Lip(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.face_encoder_blocks = nn.ModuleList(
            [
                _with_residuals(nn.Conv2d(6, 16, 7, 1, 3), 0),
                _down(16, 32, 2),
                _down(32, 64, 3),
                _down(64, 128, 2),
                _down(128, 256, 2),
                _down(256, 512, 1),
                _bottleneck(512),
            ]
        )
        self.audio_encoder = nn.Sequential(
            *_down(1, 32, 2, stride=1),
            *_down(32, 64, 2, stride=(3, 1)),
            *_down(64, 128, 2, stride=3),
            *_down(128, 256, 1, stride=(3, 2)),
            *_bottleneck(256),
        )
        self.face_decoder_blocks = nn.ModuleList(
            [
                _with_residuals(nn.Conv2d(512, 512, 1), 0),
                _with_residuals(nn.ConvTranspose2d(1024, 512, 3), 1),
                _up(1024, 512),
                _up(768, 384),
                _up(512, 256),
                _up(320, 128),
                _up(160, 64),
            ]
        )
        self.output_block = nn.Sequential(_Unit(nn.Conv2d(80, 32, 3, 1, 1)), nn.Conv2d(32, 3, 1))
        self._stage: Callable[..., Tensor] = _stage

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Self:
        with torch.device("meta"):
            net = cls()
        return load_strictly(net, state)

    def tuned(self) -> Self:
        """The same function, made faster in place. Its tensors are then no longer a checkpoint's."""
        compiling.fold_norms(self.float())
        return self

    def follow(self, tuning: Tuning) -> None:
        """Compile the large stages, while `tuning` says so."""
        self._stage = compiling.Compiled(_stage, tuning)

    def encode_face(self, faces: Tensor) -> list[Tensor]:
        """Every block's output, for faces of B × 6 × 96 × 96: masked, then whole; BGR in [0, 1]."""
        features = []
        for block in self.face_encoder_blocks:
            faces = block(faces)
            features.append(faces)
        return features

    def encode_audio(self, windows: Tensor) -> Tensor:
        """Mel windows of frames × 1 × 80 × 16 to embeddings of frames × 512 × 1 × 1."""
        return self.audio_encoder(windows)

    def decode(
        self, audio: Tensor, faces: Sequence[Tensor], window: Window = WHOLE, owners: Tensor | None = None
    ) -> Tensor:
        """Frames × 3 × the window's rows × columns, BGR in (0, 1). Frame i shows the face `owners[i]`.

        Without `owners`, there is one encoded face for all the frames, or one for each.
        Each stage draws only what the window depends on. The margins that a cut spoils are never used.
        """

        def for_each_frame(skip: Tensor) -> Tensor:
            skip = skip.expand(len(audio), -1, -1, -1) if owners is None else skip[owners]
            return skip.contiguous(memory_format=torch.channels_last)

        stages = list(zip(self.face_decoder_blocks, reversed(faces), strict=True))
        x, held = audio, WHOLE
        for block, skip in stages[:-_DOUBLINGS]:
            x = _stage(block, x, for_each_frame(skip))
        for (block, skip), rows, columns in zip(stages[-_DOUBLINGS:], *map(_sources, window), strict=True):
            x = _cut(x, held, (rows, columns)).contiguous(memory_format=torch.channels_last)
            held = slice(2 * rows.start, 2 * rows.stop), slice(2 * columns.start, 2 * columns.stop)
            x = self._stage(block, x, for_each_frame(_cut(skip, WHOLE, held)))
        return _cut(self.output_block(x), held, window).sigmoid()
