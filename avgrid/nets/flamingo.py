"""Whisper-Flamingo (Rouditchenko et al., 2024 and 2025): Whisper with gated attention to the lips.

Audio and video meet only in the decoder, so each is encoded once, into a `Memory`, and shared.
Nothing is padded or masked: a batch holds videos of one length.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from avgrid.nets import avhubert
from avgrid.nets.streams import Streams
from avgrid.nets.weights import CheckpointError, load_strictly

KeysValues = tuple[Tensor, Tensor]  # each batch × heads × length × 64
Memory = list[KeysValues]  # one pair per decoder layer

AUDIO_POSITIONS = 1500  # 30 s
TEXT_POSITIONS = 448
VOCABULARY = 51_865
_HEAD_WIDTH = 64
_FRAMES_AT_ONCE = 8192  # in the lip encoder, so that its memory does not grow with the batch
_VIDEO = "encoder.video_model."
# Left from AV-HuBERT's pre-training. The released files hold them and never use them.
UNUSED = tuple(
    _VIDEO + name for name in ("mask_emb", "label_embs_concat", "final_proj.", "feature_extractor_audio.")
)


@dataclass(frozen=True)
class Sizes:
    width: int
    layers: int
    video_layers: int = 24  # 0 in the audio-only checkpoints
    video_mlp_width: int = 4096


class Seats(NamedTuple):
    """Lets any rows share the entries of a memory: each entry gets a bench of equal length for its rows."""

    places: Tensor  # of each row
    rows: Tensor  # in each place. An empty place repeats row 0, and its result is dropped

    @classmethod
    def of(cls, owners: np.ndarray, entries: int, device: torch.device) -> Self | None:
        """Row i attends to entry `owners[i]`. None if the rows already lie in full benches."""
        taken, order = np.bincount(owners, minlength=entries), np.argsort(owners, kind="stable")
        seats = np.arange(len(owners)) - np.repeat(np.cumsum(taken) - taken, taken)
        places, rows = np.empty_like(order), np.zeros(entries * taken.max(), dtype=np.int64)
        places[order] = owners[order] * taken.max() + seats
        if np.array_equal(places, np.arange(len(rows))):
            return None
        rows[places] = np.arange(len(owners))
        return cls(torch.tensor(places, device=device), torch.tensor(rows, device=device))


class Step(NamedTuple):
    """What the decoder needs to go on from earlier tokens. No shape in it changes from token to token."""

    cache: Memory  # of self-attention, with room to spare; written in place
    positions: Tensor  # of the tokens in hand
    audio_seats: Seats | None
    video_seats: Seats | None


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width)

    @staticmethod
    def _heads(x: Tensor) -> Tensor:
        return x.unflatten(2, (-1, _HEAD_WIDTH)).transpose(1, 2)

    def remember(self, source: Tensor) -> KeysValues:
        return self._heads(self.key(source)), self._heads(self.value(source))

    def forward(
        self, x: Tensor, source: KeysValues, seats: Seats | None = None, mask: Tensor | None = None
    ) -> Tensor:
        # Rows that share a source (faces on one audio, beams on one video) become one long row of
        # queries, so that its keys and values are never copied.
        queries = self.query(x)[seats.rows] if seats else self.query(x)
        queries = self._heads(queries.reshape(len(source[0]), -1, x.shape[-1]))
        mixed = F.scaled_dot_product_attention(queries, *source, attn_mask=mask)
        mixed = mixed.transpose(1, 2).reshape(-1, *x.shape[1:])
        return self.out(mixed[seats.places] if seats else mixed)


def _mlp(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class _EncoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attn, self.attn_ln = _Attention(width), nn.LayerNorm(width)
        self.mlp, self.mlp_ln = _mlp(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.attn_ln(x)
        x = x + self.attn(normed, self.attn.remember(normed))
        return x + self.mlp(self.mlp_ln(x))


class _DecoderBlock(nn.Module):
    def __init__(self, width: int, gated: bool) -> None:
        super().__init__()
        self.attn, self.attn_ln = _Attention(width), nn.LayerNorm(width)
        self.cross_attn, self.cross_attn_ln = _Attention(width), nn.LayerNorm(width)
        self.mlp, self.mlp_ln = _mlp(width), nn.LayerNorm(width)
        if gated:
            self.gated_x_attn, self.gated_x_attn_ln = _Attention(width), nn.LayerNorm(width)
            self.ff, self.ff_ln = _mlp(width), nn.LayerNorm(width)
            self.attn_gate, self.ff_gate = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))

    def forward(
        self, x: Tensor, audio: KeysValues, video: KeysValues | None, mask: Tensor, step: Step, layer: int
    ) -> Tensor:
        # Without video both gated steps go, which leaves the Whisper that training started from.
        if video is not None:
            x = x + self.attn_gate.tanh() * self.gated_x_attn(
                self.gated_x_attn_ln(x), video, step.video_seats
            )
            x = x + self.ff_gate.tanh() * self.ff(self.ff_ln(x))
        normed = self.attn_ln(x)
        for cached, new in zip(step.cache[layer], self.attn.remember(normed), strict=True):
            cached.index_copy_(2, step.positions, new)
        x = x + self.attn(normed, step.cache[layer], mask=mask)
        x = x + self.cross_attn(self.cross_attn_ln(x), audio, step.audio_seats)
        return x + self.mlp(self.mlp_ln(x))


class _Encoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.width
        self.conv1, self.conv2 = nn.Conv1d(80, width, 3, 1, 1), nn.Conv1d(width, width, 3, 2, 1)
        self.positional_embedding = nn.Parameter(torch.zeros(AUDIO_POSITIONS, width))
        self.blocks = nn.Sequential(*(_EncoderBlock(width) for _ in range(sizes.layers)))
        self.ln_post = nn.LayerNorm(width)
        if sizes.video_layers:
            self.video_model = avhubert.LipEncoder(sizes.video_layers, sizes.video_mlp_width)
            self.video_projection = nn.Linear(avhubert.WIDTH, width)
            self.video_projection_scalar = nn.Parameter(torch.ones(()))

    def audio(self, mel: Tensor) -> Tensor:
        if mel.shape[-1] > 2 * AUDIO_POSITIONS:
            raise ValueError(f"Whisper-Flamingo hears at most 30 s, and got {mel.shape[-1] / 100:.1f} s")
        x = F.gelu(self.conv2(F.gelu(self.conv1(mel.to(self.conv1.weight))))).transpose(1, 2)
        return self.ln_post(self.blocks(x + self.positional_embedding[: x.shape[1]]))

    def video(
        self, crops: Sequence[np.ndarray], still_frames: int | None = None, streams: Streams | None = None
    ) -> Tensor:
        streams = streams or Streams(self.conv1.weight.device)
        videos = max(1, _FRAMES_AT_ONCE // (still_frames or len(crops[0])))
        features = [
            self.video_model(streams.upload(crops[start : start + videos]), still_frames)
            for start in range(0, len(crops), videos)
        ]
        return self.video_projection_scalar * self.video_projection(torch.cat(features))


class _Decoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        # Given a weight, the layer skips its random start, which is slow on the meta device.
        self.token_embedding = nn.Embedding(
            VOCABULARY, sizes.width, _weight=torch.zeros(VOCABULARY, sizes.width)
        )
        self.positional_embedding = nn.Parameter(torch.zeros(TEXT_POSITIONS, sizes.width))
        self.blocks = nn.ModuleList(
            _DecoderBlock(sizes.width, sizes.video_layers > 0) for _ in range(sizes.layers)
        )
        self.ln = nn.LayerNorm(sizes.width)

    def empty_cache(self, rows: int, length: int) -> Memory:
        weight = self.positional_embedding
        shape = (rows, weight.shape[1] // _HEAD_WIDTH, length, _HEAD_WIDTH)
        return [(weight.new_zeros(shape), weight.new_zeros(shape)) for _ in self.blocks]

    def forward(
        self, tokens: Tensor, audio: Memory, video: Memory | None, step: Step | None = None
    ) -> Tensor:
        """The final states of `tokens`. Without a `step`, these are whole sequences."""
        if step is None:
            positions = torch.arange(tokens.shape[1], device=tokens.device)
            step = Step(self.empty_cache(*tokens.shape), positions, None, None)
        x = self.token_embedding(tokens) + self.positional_embedding[step.positions]
        mask = torch.arange(step.cache[0][0].shape[2], device=x.device) <= step.positions[:, None]
        for layer, block in enumerate(self.blocks):
            x = block(x, audio[layer], video[layer] if video else None, mask, step, layer)
        return self.ln(x)

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.token_embedding.weight).float()


class WhisperFlamingo(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.encoder, self.decoder = _Encoder(sizes), _Decoder(sizes)

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> Self:
        """Build the network of the size that the tensors have: small, medium or any other."""
        # The English checkpoints keep the same video encoder one level deeper.
        state = {name.replace(_VIDEO + "w2v_model.", _VIDEO): value for name, value in state.items()}
        state = {name: value for name, value in state.items() if not name.startswith(UNUSED)}
        if "encoder.conv1.weight" not in state:
            raise CheckpointError("it holds no Whisper encoder (encoder.conv1.weight)")

        def layers(prefix: str) -> int:
            return len(
                {found[1] for name in state if (found := re.match(re.escape(prefix) + r"(\d+)\.", name))}
            )

        sizes = Sizes(
            width=len(state["encoder.conv1.weight"]),
            layers=layers("encoder.blocks."),
            video_layers=layers(_VIDEO + "encoder.layers."),
            video_mlp_width=len(state.get(_VIDEO + "encoder.layers.0.fc1.weight", ())),
        )
        with torch.device("meta"):
            net = cls(sizes)
        return load_strictly(net, state)

    def tuned(self) -> Self:
        """The same function, made faster in place. Its tensors are then no longer a checkpoint's."""
        if self.sizes.video_layers:
            self.encoder.video_model.fold_norms()
        return self

    def hear(self, mel: Tensor) -> Memory:
        """What the decoder needs of a log-mel of sounds × 80 × columns."""
        features = self.encoder.audio(mel)
        return [cast(_DecoderBlock, block).cross_attn.remember(features) for block in self.decoder.blocks]

    def watch(
        self, crops: Sequence[np.ndarray], still_frames: int | None = None, streams: Streams | None = None
    ) -> Memory:
        """What the decoder needs of grey uint8 mouth crops on the host, each of frames × 96 × 96.

        Of stills, give one frame each and their length.
        """
        features = self.encoder.video(crops, still_frames, streams)
        return [cast(_DecoderBlock, block).gated_x_attn.remember(features) for block in self.decoder.blocks]
