"""How far float16 moves frames and logits, and whether the tuned path in float32 moves them."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from avgrid.nets import tuning
from avgrid.nets.flamingo import WhisperFlamingo
from avgrid.nets.mel import whisper_mel
from avgrid.nets.tuning import Tuning
from avgrid.nets.wav2lip import Wav2Lip
from avgrid.nets.weights import read_state
from avgrid.stimuli.face import lipsync
from avgrid.stimuli.media import audio
from benchmarks.support import Bench, Figure, networks, studies
from benchmarks.support.plain import PROMPT, Plain


@torch.inference_mode()
def run(bench: Bench) -> Iterator[Figure]:
    device, size = networks.device(), bench.size("flamingo", "medium", "toy")
    torch.backends.cudnn.allow_tf32 = False  # as in the workers
    # Most CPUs emulate float16, hundreds of times slower.
    pcm = studies.sound(0, bench.size("seconds", 5.6 if device == "cuda" else 0.4, 0.19))
    wav2lip, flamingo = networks.wav2lip(bench.folder), networks.flamingo(bench.folder, size)
    image, box, landmarks = studies.photograph(0), studies.BOX, studies.LANDMARKS
    mel = torch.from_numpy(whisper_mel(audio.to_float(pcm)))[None]
    tokens = torch.tensor([[*PROMPT, *range(1000, 1020)]], device=device)

    def logits(net: WhisperFlamingo, crops: np.ndarray) -> torch.Tensor:
        return net.decoder.logits(net.decoder(tokens, net.hear(mel), net.watch([crops])))

    plain = Plain(wav2lip, flamingo, device, "float32")
    plain_crops = plain.lip_synced(image, box, landmarks, pcm)
    plain_logits = logits(plain.flamingo, plain_crops)
    net = plain.flamingo.tuned()
    for precision in bench.size("precisions", "float32,float16", "float32").split(","):
        sync = lipsync.LipSync(Wav2Lip.from_state(read_state(str(wav2lip))), device, precision)
        sync.check_tuning(Tuning(tuning.allowed(device), print), math.inf, mouths_only=True)
        (crops,) = sync.film([sync.encode_face(image, box, landmarks)], sync.encode_clip(pcm))
        moved = np.abs(crops.astype(int) - plain_crops)
        yield Figure(
            f"{precision} on {device}: largest move of a mouth crop's pixel",
            int(moved.max()),
            "of 255 levels",
            note=f"{100 * (moved > 0).mean():.3g}% of the pixels of {len(crops)} frames moved",
        )
        found = logits(net.to(getattr(torch, precision)), crops)
        kept = (found.argmax(-1) == plain_logits.argmax(-1)).sum().item()
        yield Figure(
            f"{precision} on {device}: largest move of a logit",
            ((found - plain_logits).abs().max() / plain_logits.std()).item(),
            "standard deviations",
            note=f"Flamingo {size}, seeded; the best token stays at {kept} of {tokens.numel()} places",
        )
