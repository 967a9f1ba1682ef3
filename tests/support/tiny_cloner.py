"""The real Pocket TTS, as a tiny random network. It makes noise that depends on the reference and text."""

import string

import yaml


def write_cloner(folder, seed=0, deaf=False):
    """`deaf` zeroes the encoder, as in the weights that Kyutai publishes without cloning."""
    import safetensors.torch
    import tokenizers
    import torch

    threads = torch.get_num_threads()
    from pocket_tts import TTSModel

    torch.set_num_threads(threads)
    folder.mkdir(exist_ok=True)
    pieces = ["<unk>", "▁", *string.ascii_letters, *string.digits, *string.punctuation]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        tokenizers.pre_tokenizers.Metaspace(),
        tokenizers.decoders.Metaspace(),
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = yaml.safe_load(f"""
        default_eos_threshold: -1000  # each sentence ends as soon as it may
        flow_lm:
          insert_bos_before_voice: true
          dtype: float32
          flow: {{depth: 1, dim: 16}}
          transformer: {{d_model: 16, hidden_scale: 2, max_period: 10000, num_heads: 2, num_layers: 1}}
          lookup_table: {{dim: 16, n_bins: {len(pieces)}, tokenizer: tokenizers}}
        mimi:
          dtype: float32
          sample_rate: 24000
          inner_dim: 8
          outer_dim: 16
          channels: 1
          frame_rate: 12.5
          seanet: {{dimension: 16, channels: 1, n_filters: 2, n_residual_layers: 1, ratios: [6, 5, 4],
            kernel_size: 7, residual_kernel_size: 3, last_kernel_size: 3, dilation_base: 2,
            pad_mode: constant, compress: 2}}
          transformer: {{d_model: 16, num_heads: 2, num_layers: 1, layer_scale: 0.01, context: 250,
            dim_feedforward: 32, input_dimension: 16, output_dimensions: [16]}}
          quantizer: {{dimension: 8, output_dimension: 16}}
    """)
    path, table = folder / "model.yaml", config["flow_lm"]["lookup_table"]
    table["tokenizer_path"] = str(folder / "tokenizer.json")
    path.write_text(yaml.safe_dump(config))
    torch.manual_seed(seed)
    weights = TTSModel.load_model(config=path).state_dict()
    for name, tensor in weights.items():
        if tensor.dim() > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        if (deaf and name.startswith("mimi.encoder")) or (
            name.startswith("mimi.") and name.endswith(".bias")
        ):
            tensor.zero_()
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    table["tokenizer_path"] = "tokenizer.json"
    path.write_text(yaml.safe_dump(config | {"weights_path": "model.safetensors"}))
    return path
