"""Tiny random recognisers and a small table to tune them on."""

import json
import string

import numpy as np
import soundfile
from safetensors.numpy import load_file

from avgrid.engine.training import Member
from avgrid.tuning import start
from support.studies import write_table

WORDS = ("b", "k", "z")
_HZ = (300, 1100, 3000)


def tiny_whisper(folder, dropout=0.1):
    """It has Whisper's own tokenizer, and a window of one second."""
    import torch
    import transformers as hf

    name = "openai/whisper-tiny"
    sizes = {"d_model": 16, "max_source_positions": 50, "dropout": dropout}
    for half in ("encoder", "decoder"):
        sizes |= {f"{half}_layers": 1, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 32}
    torch.manual_seed(0)
    net = hf.WhisperForConditionalGeneration(hf.WhisperConfig.from_pretrained(name, **sizes))
    net.generation_config = hf.GenerationConfig.from_pretrained(name)
    net.save_pretrained(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    hf.WhisperProcessor(hf.WhisperFeatureExtractor(chunk_length=1), tokenizer).save_pretrained(folder)
    return folder


def tiny_ctc(folder, dropout=0.1, head_scale=1):
    """A wav2vec2 that writes capitals, as the released one does."""
    import torch
    import transformers as hf

    folder.mkdir(parents=True)
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    dropouts = ("hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout", "layerdrop")
    config = hf.Wav2Vec2Config(
        vocab_size=len(tokens),
        hidden_size=48,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        conv_dim=(32, 32),
        conv_kernel=(32, 20),
        conv_stride=(16, 20),
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
        **dict.fromkeys(dropouts, dropout),
    )
    torch.manual_seed(0)
    net = hf.Wav2Vec2ForCTC(config)
    net.lm_head.weight.data *= head_scale
    net.save_pretrained(folder)
    tokenizer = hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    hf.Wav2Vec2Processor(hf.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    return folder


def write_tone(path, word, seed, seconds=0.4):
    """Each word is a pitch, which a tiny network can learn."""
    rng, time = np.random.default_rng(seed), np.arange(int(16_000 * seconds)) / 16_000
    tone = 0.3 * np.sin(2 * np.pi * _HZ[WORDS.index(word)] * time) * np.hanning(len(time))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tone + rng.normal(0, 0.003, len(time)), 16_000)


def corpus(folder, speakers=8, seed=0, accents="ab"):
    """Writes clips.csv, in which speakers 1, 2, … say each word once. Gives its rows."""
    rows = []
    for speaker in range(1, speakers + 1):
        for word in WORDS:
            name = f"{speaker}-{word}"
            write_tone(folder / "audio" / f"{name}.wav", word, [seed, len(rows)])
            row = {"clip_id": name, "audio": f"audio/{name}.wav", "text": word, "speaker": str(speaker)}
            rows.append(row | {"accent": accents[speaker % len(accents)]})
    write_table(folder / "clips.csv", rows)
    return rows


def in_this_process(monkeypatch, on_message=lambda message: None):
    """Tunings call the real worker without Ray. `on_message` may raise, as if the worker had died."""

    def train(job, gpus, hear):
        import torch

        from avgrid import signals
        from avgrid.tuning import worker

        def tell(message):
            hear(message)
            on_message(message)
            return bool(signals.reason())

        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # more only wait for each other, on so small a network
        try:
            worker.work(job, Member(0, 1, False, tell))
        finally:
            torch.set_num_threads(threads)

    monkeypatch.setattr(start, "train", train)


def weights(out):
    return load_file(out / "model" / "model.safetensors")


def largest_difference(one, other):
    assert one.keys() == other.keys()
    return max(float(np.abs(one[name] - other[name]).max()) for name in one)
