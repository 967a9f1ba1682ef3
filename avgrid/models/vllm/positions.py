"""A repair of the positions that vLLM 0.35 gives to a video with sound in Qwen2.5-Omni.

The sound's opening and closing tokens should share the positions of the video's. vLLM overlooks them, so
each patch and each 40 ms of sound gets the place and time of the next.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np


def repair(net: Any) -> None:
    """For `LLM.apply_model`."""
    by_vllm = net.get_mrope_input_positions
    opening = [net.config.vision_start_token_id, net.config.audio_start_token_id]
    closing = net.config.audio_end_token_id

    def positions(tokens: Sequence[int], *media: Any, **options: Any) -> tuple[Any, int]:
        found, _ = by_vllm(tokens, *media, **options)  # (time, height, width) × tokens
        tokens = list(tokens)
        start = next((n for n in range(1, len(tokens)) if tokens[n - 1 : n + 1] == opening), None)
        if start and found[0, start] != found[0, start - 1]:  # or else this vLLM has it right
            places = np.arange(len(tokens))
            found = found[:, places - (places >= start) - (places > tokens.index(closing, start))]
        return found, int(found.max()) + 1 - len(tokens)

    net.get_mrope_input_positions = positions
