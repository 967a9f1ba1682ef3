"""The baseline: the same networks, cell by cell, as the original scripts run them.

Wav2Lip runs whole on every frame, once for each face and clip. Whisper-Flamingo encodes the sound and
the video for each cell, and decodes without a cache. The originals also write and read video files and
look for landmarks in every frame; that is left out, which favours the baseline.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from avgrid.nets import decoding, mel
from avgrid.nets.flamingo import WhisperFlamingo
from avgrid.nets.wav2lip import Wav2Lip
from avgrid.nets.weights import read_state
from avgrid.stimuli.face import lipsync, mouth
from avgrid.stimuli.media import audio, video
from avgrid.stimuli.media.images import Box, Landmarks

PROMPT = [50258, 50259, 50359, 50363]  # transcribe English, without timestamps


class Plain:
    def __init__(self, wav2lip: Path, flamingo: Path, device: str, precision: str) -> None:
        """The originals run Wav2Lip in float32, whatever Whisper-Flamingo's `precision`."""
        self._device = device
        self._wav2lip = Wav2Lip.from_state(read_state(str(wav2lip))).to(device)
        self.flamingo = WhisperFlamingo.from_state(read_state(str(flamingo)))
        self.flamingo.to(device, getattr(torch, precision))

    @torch.inference_mode()
    def lip_synced(self, image: np.ndarray, box: Box, landmarks: Landmarks, pcm: np.ndarray) -> np.ndarray:
        columns = mel.wav2lip_mel(audio.to_float(pcm))
        windows = np.stack([columns[None, :, s : s + 16] for s in mel.wav2lip_frame_starts(len(pcm))])
        face, patches = torch.from_numpy(lipsync.face_input(image, box)).to(self._device), []
        for part in torch.from_numpy(windows).to(self._device).split(16 if self._device == "cpu" else 128):
            features = self._wav2lip.encode_face(face.repeat(len(part), 1, 1, 1))
            bgr = self._wav2lip.decode(self._wav2lip.encode_audio(part), features)
            patches += list(
                (bgr * 255).to(torch.uint8).flip(1).permute(0, 2, 3, 1).contiguous().cpu().numpy()
            )
        return mouth.crops(lipsync.paste(image, box, patches), landmarks)

    def still(self, image: np.ndarray, landmarks: Landmarks, pcm: np.ndarray) -> np.ndarray:
        return mouth.crops([image] * video.frame_count(len(pcm)), landmarks)

    @torch.inference_mode()
    def transcribe(self, crops: np.ndarray, pcm: np.ndarray, count: int) -> list[int]:
        """Greedy tokens."""
        net, tokens = self.flamingo, list(PROMPT)
        heard = net.encoder.audio(torch.from_numpy(mel.whisper_mel(audio.to_float(pcm)))[None])
        seen = net.encoder.video([crops])
        for step in range(count):
            logits = self._logits(tokens, heard, seen)
            logits[[*decoding.NEVER, *(() if step else decoding.NEVER_FIRST)]] = -torch.inf
            if (token := int(logits.argmax())) == decoding.END:
                break
            tokens.append(token)
        return tokens[len(PROMPT) :]

    def _logits(self, tokens: list[int], heard: Tensor, seen: Tensor) -> Tensor:
        decoder = self.flamingo.decoder
        sound = [block.cross_attn.remember(heard) for block in decoder.blocks]
        lips = [block.gated_x_attn.remember(seen) for block in decoder.blocks]
        return decoder.logits(decoder(torch.tensor([tokens], device=self._device), sound, lips)[0, -1])
