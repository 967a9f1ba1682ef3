"""Plain PyTorch in place of the CPU kernels that vLLM's CUDA wheel lacks. For tests only.

The scheduler, caches, media processors, model code and sampler stay vLLM's own. The names patched here
are private, which is one reason why requirements.txt pins vLLM.
"""

import torch
from torch.nn.functional import scaled_dot_product_attention


def _store(key, value, key_cache, value_cache, slots, *_, **__):
    keep = (slots >= 0).nonzero()[:, 0]
    block, offset = slots[keep] // key_cache.shape[2], slots[keep] % key_cache.shape[2]
    key_cache[block, :, offset], value_cache[block, :, offset] = key[keep], value[keep]


def _attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **options):
    assert not options["softcap"] and options["alibi_slopes"] is None and options["s_aux"] is None
    starts, window = query_start_loc.tolist(), options["sliding_window"]
    for row, (start, end, length) in enumerate(zip(starts, starts[1:], seq_lens.tolist(), strict=False)):
        blocks = block_table[row, : -(-length // key_cache.shape[2])].long()
        key, value = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache)
        )
        mask = None
        if options["causal"]:
            behind = torch.arange(length - (end - start), length)[:, None] - torch.arange(length)
            mask = (behind >= 0) & (behind < (length if window == -1 else window))
        output[start:end] = scaled_dot_product_attention(
            query[start:end].transpose(0, 1), key, value, mask, scale=options["scale"], enable_gqa=True
        ).transpose(0, 1)


def register():
    from vllm import _cpu_ops
    from vllm.model_executor.models import registry

    _cpu_ops.cpu_attn_reshape_and_cache = _store
    _cpu_ops.cpu_attention_with_kv_cache = _attend
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    # vLLM inspects each architecture in a new process, to spare CUDA. That only costs time here.
    registry._run_in_subprocess = lambda inspect: inspect()
