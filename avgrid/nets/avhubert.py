"""The video half of AV-HuBERT (Shi et al., 2022): Whisper-Flamingo's lip encoder."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from avgrid.nets import compiling
from avgrid.nets.tuning import Tuning

WIDTH = 1024
_HEADS = 16
SPAN = 5  # the frames that the ResNet sees at once


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1, self.relu1 = nn.BatchNorm2d(outputs), nn.PReLU(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2, self.relu2 = nn.BatchNorm2d(outputs), nn.PReLU(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu1(self.bn1(self.conv1(x)))
        return self.relu2(self.bn2(self.conv2(y)) + self.downsample(x))


class _ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frontend3D = nn.Sequential(
            nn.Conv3d(1, 64, (SPAN, 7, 7), (1, 2, 2), (2, 3, 3), bias=False),
            nn.BatchNorm3d(64),
            nn.PReLU(64),
        )
        self.trunk = nn.Sequential()
        for stage, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            blocks = nn.Sequential(_ResidualBlock(inputs, outputs), _ResidualBlock(outputs, outputs))
            self.trunk.add_module(f"layer{stage}", blocks)
        self.encode: Callable[..., Tensor] = self._encode

    def _encode(self, stacks: Tensor) -> Tensor:
        """The first convolution is over time. Given each frame's neighbours as channels, it is a flat one."""
        conv, norm, activation = self.frontend3D
        assert isinstance(conv, nn.Conv3d)
        x = F.conv2d(stacks, conv.weight[:, 0], conv.bias, stride=2, padding=3)
        x = F.max_pool2d(activation(norm(x[:, :, None])[:, :, 0]), 3, 2, 1)
        return self.trunk(x).mean(dim=(2, 3))

    def forward(self, video: Tensor) -> Tensor:
        """B × T × 88 × 88 to B × T × 512, a few frames at a time: one's activations take half a megabyte."""
        length, device = video.shape[1], video.device
        padded = F.pad(video, (0, 0, 0, 0, SPAN // 2, SPAN // 2)).flatten(0, 1)
        firsts = torch.arange(len(padded), device=device).view(len(video), -1)[:, :length].flatten()
        spans = firsts[:, None] + torch.arange(SPAN, device=device)
        features = [
            self.encode(padded[spans[part]].contiguous(memory_format=torch.channels_last))
            for part in compiling.batches(len(spans), 32 if video.is_cpu else 2048, device)
        ]
        return torch.cat(features)[: len(spans)].unflatten(0, (len(video), length))


class _PositionalConv(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(WIDTH))
        self.weight_g = nn.Parameter(torch.ones(1, 1, 128))
        self.weight_v = nn.Parameter(torch.ones(WIDTH, WIDTH // 16, 128))

    def forward(self, x: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(self.weight_v, dim=(0, 1), keepdim=True, dtype=torch.float32)
        weight = self.weight_v * (self.weight_g / norm).to(x.dtype)
        # An even kernel gives one output too many.
        y = F.conv1d(x.transpose(1, 2), weight, self.bias, padding=64, groups=16)[..., :-1]
        return F.gelu(y).transpose(1, 2)


class _SelfAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            p(x).unflatten(2, (_HEADS, -1)).transpose(1, 2) for p in (self.q_proj, self.k_proj, self.v_proj)
        )
        return self.out_proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class _Layer(nn.Module):
    def __init__(self, mlp_width: int) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = _SelfAttention(), nn.LayerNorm(WIDTH)
        self.fc1, self.fc2 = nn.Linear(WIDTH, mlp_width), nn.Linear(mlp_width, WIDTH)
        self.final_layer_norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.self_attn(self.self_attn_layer_norm(x))
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))


class _Transformer(nn.Module):
    def __init__(self, layers: int, mlp_width: int) -> None:
        super().__init__()
        self.pos_conv = nn.Sequential(_PositionalConv())
        self.layers = nn.Sequential(*(_Layer(mlp_width) for _ in range(layers)))
        self.layer_norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer_norm(self.layers(x + self.pos_conv(x)))


class LipEncoder(nn.Module):
    def __init__(self, layers: int, mlp_width: int) -> None:
        super().__init__()
        self.feature_extractor_video = nn.ModuleDict({"resnet": _ResNet(), "proj": nn.Linear(512, WIDTH)})
        self.layer_norm = nn.LayerNorm(2 * WIDTH)
        self.post_extract_proj = nn.Linear(2 * WIDTH, WIDTH)
        self.encoder = _Transformer(layers, mlp_width)

    @property
    def _resnet(self) -> _ResNet:
        resnet = self.feature_extractor_video["resnet"]
        assert isinstance(resnet, _ResNet)
        return resnet

    def fold_norms(self) -> None:
        compiling.fold_norms(self._resnet.float())

    @torch.inference_mode()
    def check_tuning(self, tuning: Tuning, frames_left: float) -> None:
        weight, resnet = self.layer_norm.weight, self._resnet
        resnet.encode = compiling.Compiled(resnet._encode, tuning)
        frames = 24 if weight.is_cpu else 1024
        video = torch.randn(1, frames, 88, 88, generator=torch.Generator().manual_seed(0)).to(weight)
        compiling.check(tuning, "lip-encoder", lambda: resnet(video), weight, frames_left / frames)

    def forward(self, crops: Tensor, still_frames: int | None = None) -> Tensor:
        """Grey uint8 mouth crops of B × T × 96 × 96 to features of B × T × 1024.

        Stills come as B × 1 × 96 × 96 and their length. Away from their ends the ResNet sees the same
        in every frame, so it runs on five.
        """
        if still_frames:
            crops = crops.expand(-1, min(still_frames, SPAN), -1, -1)
        video = ((crops[..., 4:92, 4:92] / 255 - 0.421) / 0.165).to(self.layer_norm.weight.dtype)
        x = self.feature_extractor_video["proj"](self._resnet(video))
        # The zeros stand for AV-HuBERT's audio branch, and take part in the norm.
        x = self.post_extract_proj(self.layer_norm(torch.cat([torch.zeros_like(x), x], dim=-1)))
        if still_frames and still_frames > SPAN:
            middle = x[:, SPAN // 2, None].expand(-1, still_frames - SPAN, -1)
            x = torch.cat([x[:, : SPAN // 2], middle, x[:, SPAN // 2 :]], dim=1)
        return self.encoder(x)
