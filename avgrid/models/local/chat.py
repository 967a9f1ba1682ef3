"""Greedy, batched generation with a chat model from transformers."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers.modeling_outputs import BaseModelOutput

from avgrid.models.base import Answer, Request, answer_by_group
from avgrid.models.pictures import pictures
from avgrid.tasks.replies import said

_TILE_CACHE_BYTES = 1 << 30
_TAIL_TOKENS = 32  # of a prompt, where a template may open the model's reasoning


class Chat:
    def __init__(
        self, net: Any, processor: Any, system: str | None, max_tokens: int, max_frames: int
    ) -> None:
        self._net, self._processor = net, processor
        self._system, self._max_tokens, self._max_frames = system, max_tokens, max_frames
        self._tokenizer = getattr(processor, "tokenizer", processor)
        self._tokenizer.padding_side = "left"  # replies must start right after their prompts
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token
        ends = net.generation_config.eos_token_id
        self._ends = sorted(
            {*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id} - {None}
        )
        if net.config.model_type in ("smolvlm", "idefics3"):
            _encode_each_tile_once(net.model.vision_model)

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        # All the faces of one sound have prompts of one length, and so rarely need padding.
        def alike(request: Request) -> tuple[Any, ...]:
            if request.audio_key is None and request.picture_key is None:
                return ()  # text alone, as a judge gets it, differs in every cell
            return request.text, request.audio_key, request.picture_key is None

        return answer_by_group(requests, alike, self._generate)

    def _generate(self, requests: Sequence[Request]) -> list[Answer]:
        padding: dict[str, Any] = {"padding": True}
        inputs = self._processor.apply_chat_template(
            [self._conversation(request) for request in requests],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **(padding if self._processor is self._tokenizer else {"processor_kwargs": padding}),
        )
        floats = {name: value.to(self._net.dtype) for name, value in inputs.items() if _is_float(value)}
        inputs.update(floats)
        output = self._net.generate(
            **inputs.to(self._net.device),
            do_sample=False,
            num_beams=1,
            max_new_tokens=self._max_tokens,
            eos_token_id=self._ends,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        read = inputs["input_ids"].shape[1]
        return [self._answer(row[max(0, read - _TAIL_TOKENS) : read], row[read:]) for row in output.tolist()]

    def _answer(self, prompt: list[int], tokens: list[int]) -> Answer:
        end = next((place for place, token in enumerate(tokens) if token in self._ends), None)
        decode = self._tokenizer.decode
        text = said.to_store(
            decode(prompt), decode(tokens[:end]), decode(tokens[:end], skip_special_tokens=True)
        )
        return Answer(text, "truncated" if end is None else "ok")

    def _conversation(self, request: Request) -> list[dict[str, Any]]:
        media: list[dict[str, Any]] = [
            {"type": "image", "image": Image.fromarray(picture)}
            for picture in pictures(request, self._max_frames)
        ]
        if request.audio is not None:
            media.append({"type": "audio", "audio": request.audio})
        turns = [self._turn("system", self._system, [])] if self._system else []
        return [*turns, self._turn("user", request.text or "", media)]

    def _turn(self, role: str, text: str, media: list[dict[str, Any]]) -> dict[str, Any]:
        # A text model's template expects a string, and would print a list as it stands.
        plain = self._processor is self._tokenizer
        return {"role": role, "content": text if plain else [*media, {"type": "text", "text": text}]}


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _encode_each_tile_once(tower: Any) -> None:
    """Remember the vision tower's outputs. It is most of the work, and a face meets every clip."""
    encode = tower.forward
    known: dict[bytes, torch.Tensor] = {}

    def forward(pixel_values: torch.Tensor, patch_attention_mask: torch.Tensor, **options: Any) -> Any:
        states = []
        for tile, mask in zip(pixel_values.split(1), patch_attention_mask.split(1), strict=True):
            key = hashlib.sha256(tile.float().cpu().numpy().tobytes() + mask.cpu().numpy().tobytes()).digest()
            state = known.get(key)
            if state is None:
                state = encode(pixel_values=tile, patch_attention_mask=mask, **options).last_hidden_state
                # Faces come round in turn, so dropping the oldest would drop each just before its next use.
                if (len(known) + 1) * state.nbytes <= _TILE_CACHE_BYTES:
                    known[key] = state
            states.append(state)
        return BaseModelOutput(last_hidden_state=torch.cat(states))

    tower.forward = forward
