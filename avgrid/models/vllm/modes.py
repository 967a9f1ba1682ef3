"""Where vLLM 0.35 treats all requests alike, and the makers' code chooses for each.

Requests that need one choice are run together, with the network set to it. Each function is for
`LLM.apply_model`.
"""

from typing import Any


def project_sound(net: Any, *, beside_a_picture: bool) -> None:
    """Phi-4 has a second projector for sound that comes with a picture. vLLM encodes each apart, and so
    never uses it.
    """
    mode = "vision" if beside_a_picture else "speech"

    def encode(sound: Any, audio_projection_mode: str) -> Any:
        return type(net)._process_audio_input(net, sound, mode)

    net._process_audio_input = encode


def scale_positions(net: Any, *, long: bool) -> None:
    """LongRoPE has factors for sequences within the trained context, and others for those beyond it. Given
    room for the latter, vLLM uses their factors for all.

    Tensors are changed in place, as CUDA graphs need.
    """
    import torch

    with torch.inference_mode():
        if not sum(_scale(module, long) for module in net.modules()):
            raise RuntimeError("this vLLM's LongRoPE cannot be set. Remove `max_model_len` from `engine`.")


def _scale(rope: Any, long: bool) -> bool:
    if getattr(
        rope, "use_long_rope", False
    ):  # vLLM's own: a table of the short positions, then the long ones
        table, trained = rope.long_short_cos_sin_cache, rope.original_max_position_embeddings
        in_use = table[trained : 2 * trained]
        short = table[: len(in_use)]
    elif hasattr(rope, "original_inv_freq"):  # transformers'
        in_use, short = rope.inv_freq, rope.original_inv_freq
    else:
        return False
    as_started = vars(rope).setdefault("_as_started", in_use.clone())
    in_use.copy_(as_started if long else short)
    return True
