"""A recogniser as the Trainer sees it: a batch goes in, and its loss comes out."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from avgrid.models.local.recognisers import processors
from avgrid.stimuli.media import audio
from avgrid.tuning.job import Job

_UNTAUGHT = -100


class Learner(nn.Module):
    """Its loss is a sum over tokens, divided by a constant. So it is the same however a batch is cut up."""

    _keys_to_ignore_on_save = None  # the Trainer reads this when it resumes

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.net, self.processor = job.model.network()
        self._mean_tokens = sum(map(len, job.targets.values())) / len(job.targets)
        self._merge: Any = None
        self.net.requires_grad_(True)
        for module in self._fixed():
            module.requires_grad_(False)
        # SpecAugment stays off: it fails on short clips, and well-known checkpoints lack its embedding,
        # which would then hold whatever was in memory.
        self._augmented = getattr(self.net.config, "apply_spec_augment", None)
        if self._augmented:
            self.net.config.apply_spec_augment = False
        for name, parameter in self.net.named_parameters():
            if name.endswith("masked_spec_embed"):
                parameter.requires_grad_(False).zero_()
        if not job.options.whole:
            self._add_lora(job.options.rank)

    def _fixed(self) -> list[nn.Module]:
        """The parts that are never trained."""
        raise NotImplementedError

    def batch(self, sounds: Sequence[np.ndarray], targets: Sequence[list[int]]) -> dict[str, Any]:
        raise NotImplementedError

    def _summed_loss(self, **batch: Any) -> Tensor:
        raise NotImplementedError

    def _add_lora(self, rank: int) -> None:
        import peft

        vocabulary = self.net.config.get_text_config().vocab_size
        linear = [name for name, module in self.net.named_modules() if isinstance(module, nn.Linear)]
        head = next((n for n in linear[::-1] if self.net.get_submodule(n).out_features == vocabulary), None)
        names = [name for name in linear if name != head]
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names)
        self._merge = peft.get_peft_model(self.net, config).merge_and_unload  # it changes the net in place

    def forward(self, tokens: Tensor, **batch: Any) -> dict[str, Tensor]:
        for module in self.net.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):  # padding would enter its statistics
                module.eval()
        return {"loss": self._summed_loss(tokens=tokens, **batch) / (len(tokens) * self._mean_tokens)}

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """A checkpoint holds only what is trained."""
        return {name: value.detach() for name, value in self.named_parameters() if value.requires_grad}

    def save(self, folder: str) -> None:
        """As a whole model that needs no peft. The learner cannot be trained after this."""
        net = self._merge() if self._merge else self.net
        if self._augmented:
            net.config.apply_spec_augment = True
        net.save_pretrained(folder)
        whole = hasattr(self.processor, "save_pretrained")
        for part in (
            [self.processor] if whole else [self.processor.feature_extractor, self.processor.tokenizer]
        ):
            part.save_pretrained(folder)
        for name in os.listdir(folder):  # safetensors makes its files private
            os.chmod(os.path.join(folder, name), os.stat(os.path.join(folder, "config.json")).st_mode)


def _padded(rows: Sequence[list[int]], fill: int) -> Tensor:
    return nn.utils.rnn.pad_sequence([*map(torch.tensor, rows)], batch_first=True, padding_value=fill)


class WhisperLearner(Learner):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._prompt = job.model.prompt()

    def _fixed(self) -> list[nn.Module]:
        return [self.net.get_encoder().embed_positions]

    def batch(self, sounds: Sequence[np.ndarray], targets: Sequence[list[int]]) -> dict[str, Any]:
        heard = self.processor.feature_extractor(
            list(sounds), sampling_rate=audio.RATE_HZ, return_tensors="pt"
        )
        end, given = self.processor.tokenizer.eos_token_id, [_UNTAUGHT] * (len(self._prompt) - 1)
        return {
            "features": heard["input_features"],
            "so_far": _padded([self._prompt + tokens[:-1] for tokens in targets], end),
            "tokens": _padded([given + tokens for tokens in targets], _UNTAUGHT),
        }

    def _summed_loss(self, **batch: Any) -> Tensor:
        output = self.net(
            input_features=batch["features"], decoder_input_ids=batch["so_far"], use_cache=False
        )
        logits = output.logits.float().flatten(0, 1)
        return functional.cross_entropy(logits, batch["tokens"].flatten(), reduction="sum")


class CtcLearner(Learner):
    def _fixed(self) -> list[nn.Module]:
        """wav2vec2's convolutions, as in its paper."""
        if hasattr(self.net, "freeze_feature_encoder"):
            self.net.freeze_feature_encoder()
        return []

    def batch(self, sounds: Sequence[np.ndarray], targets: Sequence[list[int]]) -> dict[str, Any]:
        """Clips are not padded: wav2vec2's group norm takes padding for signal, and an audit has none."""
        rate_hz = processors.rate_hz(self.processor)
        heard = [
            dict(
                self.processor(
                    audio=audio.at_rate(sound, rate_hz), sampling_rate=rate_hz, return_tensors="pt"
                )
            )
            for sound in sounds
        ]
        return {"clips": heard, "tokens": _padded(targets, _UNTAUGHT)}

    def _summed_loss(self, **batch: Any) -> Tensor:
        scores = [self.net(**clip).logits[0].float().log_softmax(-1) for clip in batch["clips"]]
        tokens = batch["tokens"].cpu()
        # On the CPU, because CUDA's gradient of this loss differs from run to run.
        loss = functional.ctc_loss(
            nn.utils.rnn.pad_sequence(scores).cpu(),
            tokens[tokens != _UNTAUGHT],
            torch.tensor([*map(len, scores)]),
            (tokens != _UNTAUGHT).sum(1),
            blank=self.processor.tokenizer.pad_token_id,
            reduction="sum",
            zero_infinity=True,  # a clip with more letters than frames teaches nothing
        )
        return loss.to(scores[0].device)


def of(job: Job) -> Learner:
    return WhisperLearner(job) if job.model.is_whisper else CtcLearner(job)
