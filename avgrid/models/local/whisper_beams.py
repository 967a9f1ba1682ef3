"""All the beams of a Whisper's search. Its own `generate` gives the best one, however many are asked for."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Beam(NamedTuple):
    tokens: list[int]  # after the prompt, and up to any end token
    score: float  # their mean log-probability, by which the search ranks its beams


def search(
    net: Any, heard: Any, languages: Sequence[str | None], options: Mapping[str, Any]
) -> list[list[Beam]]:
    """For each of the encoder's outputs, best first. `languages` are those that were detected, if any."""
    import torch
    from transformers import GenerationMixin
    from transformers.modeling_outputs import BaseModelOutput

    settings, width = copy.deepcopy(net.generation_config), options["num_beams"]
    settings.update(num_beams=width, num_return_sequences=width, do_sample=False, length_penalty=1.0)
    settings.update(max_new_tokens=options["max_new_tokens"], return_dict_in_generate=False)
    rows = [_prompt(settings, language or options.get("language")) for language in languages]
    prompts = torch.tensor(rows, device=heard.device)
    found = GenerationMixin.generate(
        net, generation_config=settings, encoder_outputs=BaseModelOutput(heard), decoder_input_ids=prompts
    )
    return [
        _scored(net, sound, beams, prompts.shape[1], settings.eos_token_id)
        for sound, beams in zip(heard, found.split(width), strict=True)
    ]


def _prompt(settings: Any, language: str | None) -> list[int]:
    told = [settings.lang_to_id[f"<|{language}|>"], settings.task_to_id["transcribe"]] if language else []
    return [settings.decoder_start_token_id, *told, settings.no_timestamps_token_id]


def _scored(net: Any, sound: Any, beams: Any, start: int, end: int | list[int]) -> list[Beam]:
    """The search could give these scores, but would keep all that it weighed, which can take gigabytes."""
    ends, kept = {end} if isinstance(end, int) else set(end), []
    for tokens in beams[:, start:].tolist():
        kept.append(tokens[: next((at + 1 for at, token in enumerate(tokens) if token in ends), None)])
    beams = beams[:, : start + max(map(len, kept))]
    sounds = (sound.expand(len(beams), -1, -1),)
    logits = net(encoder_outputs=sounds, decoder_input_ids=beams[:, :-1], use_cache=False).logits
    logits = logits[:, start - 1 :].float()
    chosen = logits.gather(2, beams[:, start:, None])[..., 0] - logits.logsumexp(2)
    return [Beam(tokens, float(own[: len(tokens)].mean())) for tokens, own in zip(kept, chosen, strict=True)]
