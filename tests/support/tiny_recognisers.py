"""A recogniser of each of transformers' families: its real processor and layers, few units, seeded weights.

The tokenizers and chat templates are made up.
"""

import base64
import io
import json
from collections.abc import Callable
from typing import NamedTuple

import sentencepiece
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from avgrid.models.local.recognisers import catalogue

_SIZES = {
    **dict.fromkeys(("hidden_size", "d_model", "hidden_dim", "output_dim", "decoder_hidden_size"), 32),
    **dict.fromkeys(("intermediate_size", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim"), 32),
    **dict.fromkeys(("encoder_hidden_size", "conv_channels", "speech_encoder_intermediate_size"), 32),
    **dict.fromkeys(("output_hidden_size", "projector_hidden_size", "prompt_intermediate_size"), 32),
    **dict.fromkeys(("subsampling_conv_channels", "downsample_hidden_size"), 4),
    **dict.fromkeys(("head_dim", "dim_head"), 16),
    **dict.fromkeys(("num_layers", "num_decoder_layers", "encoder_layers", "decoder_layers"), 2),
    "speech_encoder_layers": 2,
    "conv_dim": [8] * 7,
}
_ENDINGS = {"num_hidden_layers": 2, "attention_heads": 2, "key_value_heads": 2, "num_heads": 2}
_LETTERS = sorted(pre_tokenizers.ByteLevel.alphabet())[:94]  # ASCII's, so that any tokens make a text
_ENDS = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
_PARTS = (
    "{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}"
    "{% if part.type == 'audio' %}AUDIO{% else %}{{ part.text }}{{ part.language }}{% endif %}"
    "{% endfor %}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
_DATED = "{{ strftime_now('%d %B %Y') }}{{ messages[0].content }}assistant:"
_COHERE = ("▁", *(f"<|{name}|>" for name in ("startofcontext", "startoftranscript", "emo:undefined", "pnc")))
_COHERE += tuple(f"<|{name}|>" for name in ("noitn", "notimestamp", "nodiarize", "en", "de"))
_LANGUAGE_PROMPT = (
    "{% set asked = messages[0].content[1] %}<s><|{{ asked.language or asked.source_language }}|>"
    "<|{{ asked.language or asked.target_language }}|>"
)


class Tiny(NamedTuple):
    processor: object
    net: object


def _tokenizer(*special, kind="PreTrainedTokenizerFast", **named):
    core = Tokenizer(models.BPE({letter: n for n, letter in enumerate([*_LETTERS, "Ġ"])}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens([*_ENDS.values(), *special, *named.values()])
    return getattr(hf, kind)(tokenizer_object=core, extra_special_tokens=named, **_ENDS)


def _shrunk(config, changes):
    found = {}
    for name, value in config.items():
        size = _SIZES.get(name) or next((n for end, n in _ENDINGS.items() if name.endswith(end)), None)
        if isinstance(value, dict) and (name.endswith("config") or name in ("encoder", "decoder")):
            found[name] = _shrunk(value, changes) | changes.get(name, {})
        elif name != "layer_types":
            found[name] = changes.get(name, size if size and value else value)
    return found


def _network(model_type, tokenizer, config=None, seed=0, **changes):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    changes = ids | {"vocab_size": len(tokenizer), "decoder_start_token_id": tokenizer.bos_token_id} | changes
    config = config or hf.AutoConfig.for_model(model_type)
    if model_type == "moonshine_streaming":  # which its layers read, and its defaults lack
        config.num_key_value_heads = 2
    config = type(config).from_dict(_shrunk(config.to_dict(), {"tie_word_embeddings": False} | changes))
    torch.manual_seed(seed)
    net = getattr(hf, catalogue.network_of({"model_type": model_type}))(config)
    for name, weight in net.named_parameters():  # large enough that the sound moves the output
        if weight.dim() > 1 and "embed_positions" not in name:
            weight.data.normal_(0, 1.5 * weight[0].numel() ** -0.5)
            weight.data *= 4 if "encoder_attn" in name else 1
    for name, buffer in net.named_buffers():
        if name.endswith("codebook.embed_sum"):
            buffer.normal_()
    return net.eval()


def _plain(model_type, processor, extractor, **changes):
    tokenizer = _tokenizer()
    return Tiny(processor(extractor, tokenizer), _network(model_type, tokenizer, **changes))


def _transducer(model_type, processor, extractor, **options):
    tokenizer = _tokenizer("<blank>", kind="ParakeetTokenizer")
    blank = tokenizer.convert_tokens_to_ids("<blank>")
    net = _network(model_type, tokenizer, blank_token_id=blank, max_symbols_per_step=3)
    net.generation_config.decoder_start_token_id = blank
    net.generation_config.suppress_tokens = list(range(len(tokenizer), net.joint.head.out_features))
    net.joint.head.bias.data[blank] = 3 if model_type == "nemotron3_5_asr" else 2
    return Tiny(processor(extractor, tokenizer, **options), net)


def _ctc(model_type, processor, extractor, **changes):
    tokenizer = _tokenizer(kind="ParakeetTokenizer")
    return Tiny(processor(extractor, tokenizer), _network(model_type, tokenizer, **changes))


def _language_model(model_type, processor, extractor, *, named=None, options=None, **changes):
    tokenizer = _tokenizer("<|lang:deu_latn|>", **{"audio_token": "<|audio|>"} | (named or {}))
    options = {"chat_template": _PARTS.replace("AUDIO", "<|audio|>")} | (options or {})
    options |= {} if model_type == "qwen3_asr" else {"audio_token": "<|audio|>"}
    ids = dict.fromkeys(("audio_token_id", "audio_token_index"), tokenizer.audio_token_id)
    return Tiny(processor(extractor, tokenizer, **options), _network(model_type, tokenizer, **ids | changes))


def _prompted(model_type, make, **changes):
    tokenizer = _tokenizer(*_COHERE)
    start = tokenizer.convert_tokens_to_ids("<s>" if model_type == "canary" else "▁")
    return Tiny(make(tokenizer), _network(model_type, tokenizer, decoder_start_token_id=start, **changes))


def _sentencepiece(folder, *symbols):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over a lazy dog"]),
        model_writer=model,
        model_type="char",
        user_defined_symbols=symbols,
        bos_id=0,
        pad_id=1,
        eos_id=2,
        unk_id=3,
        minloglevel=2,
    )
    (path := folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())
    return path


def speech_to_text(folder, **languages):
    path = _sentencepiece(folder, *(["<lang:de>", "<lang:fr>"] if languages else []))
    pieces = sentencepiece.SentencePieceProcessor(str(path))
    (folder / "vocab.json").write_text(json.dumps({pieces.id_to_piece(n): n for n in range(len(pieces))}))
    tokenizer = hf.Speech2TextTokenizer(str(folder / "vocab.json"), str(path), **languages)
    processor = hf.Speech2TextProcessor(hf.Speech2TextFeatureExtractor(), tokenizer)
    return Tiny(processor, _network("speech_to_text", tokenizer))


def _speecht5(folder):
    tokenizer = hf.SpeechT5Tokenizer(str(_sentencepiece(folder)))
    return Tiny(
        hf.SpeechT5Processor(hf.SpeechT5FeatureExtractor(), tokenizer),
        _network("speecht5", tokenizer, seed=3),
    )


def _seamless(model_type):
    tokenizer = _tokenizer("__eng__", "__deu__")
    net = _network(model_type, tokenizer)
    codes = {code: tokenizer.convert_tokens_to_ids(f"__{code}__") for code in ("eng", "deu")}
    net.generation_config.text_decoder_lang_to_code_id = codes
    net.generation_config._from_model_config = False
    return Tiny(hf.SeamlessM4TProcessor(hf.SeamlessM4TFeatureExtractor(), tokenizer), net)


def encoder_decoder(encoder, extractor):
    tokenizer = _tokenizer()
    config = hf.SpeechEncoderDecoderConfig.from_encoder_decoder_configs(encoder, hf.MBartConfig())
    config.decoder_start_token_id, config.pad_token_id = tokenizer.bos_token_id, tokenizer.pad_token_id
    net = _network("speech-encoder-decoder", tokenizer, config, seed=1, forced_eos_token_id=None)
    return Tiny(hf.Wav2Vec2Processor(extractor, tokenizer), net)


def _tekken(folder, **audio):
    from mistral_common.tokens.tokenizers.base import SpecialTokens

    special = [token.value for token in SpecialTokens if token.value != "[AUDIO]"]
    special.insert(24, "[AUDIO]")  # where the processor looks for it
    spectrum = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    sizes = {"default_vocab_size": 256 + len(special), "default_num_special_tokens": len(special)}
    content = {
        "config": {"version": "v7", "pattern": ".", "num_vocab_tokens": 256, **sizes},
        "vocab": [
            {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None}
            for n in range(256)
        ],
        "special_tokens": [{"rank": n, "token_str": s, "is_control": True} for n, s in enumerate(special)],
        "audio": {"sampling_rate": 16_000, "frame_rate": 12.5, "audio_encoding_config": spectrum, **audio},
    }
    (folder / "tekken.json").write_text(json.dumps(content))
    return hf.MistralCommonBackend(str(folder / "tekken.json"))


def _voxtral(folder):
    tokenizer = _tekken(folder, chunk_length_s=30.0)
    processor = hf.VoxtralProcessor(hf.WhisperFeatureExtractor(128), tokenizer)
    return Tiny(processor, _network("voxtral", tokenizer, audio_token_id=24, intermediate_size=128))


def _voxtral_realtime(folder):
    tokenizer = _tekken(
        folder,
        transcription_format="streaming",
        transcription_delay_ms=480,
        streaming_look_ahead_ms=2.5,
        streaming_look_back_ms=52.5,
        streaming_n_left_pad_tokens=32,
    )
    processor = hf.VoxtralRealtimeProcessor(hf.VoxtralRealtimeFeatureExtractor(), tokenizer)
    return Tiny(processor, _network("voxtral_realtime", tokenizer))


def _kyutai(_):
    codec = {"num_filters": 2, "codebook_dim": 32, "vector_quantization_hidden_dimension": 32}
    codec |= {"upsample_groups": 32, "num_quantizers": 2}
    extractor = hf.KyutaiSpeechToTextFeatureExtractor(audio_delay_seconds=0.5)
    return _plain(
        "kyutai_speech_to_text",
        hf.KyutaiSpeechToTextProcessor,
        extractor,
        codec_config=codec,
        num_codebooks=2,
        eos_token_id=None,
        audio_pad_token_id=4000,
    )


def _vibevoice_asr(_):
    encoder = {"num_filters": 2, "depths": [1] * 7}
    return _language_model(
        "vibevoice_asr",
        hf.VibeVoiceAsrProcessor,
        hf.VibeVoiceAcousticTokenizerFeatureExtractor(),
        acoustic_tokenizer_encoder_config=encoder,
        semantic_tokenizer_encoder_config=encoder,
    )


def _nemotron_transcribe(_):
    return _language_model(
        "nemo_speechlm",
        lambda *parts, **options: hf.Nemotron3_5TranscribeProcessor(*parts, _tokenizer(), **options),
        hf.NemotronAsrStreamingFeatureExtractor(128),
        seed=1,
        audio_hidden_size=32,
        blank_token_id=0,
        text_config={"layers_block_type": ["full_attention", "mlp"]},
    )


def _granite(model_type):
    extractor, options = hf.GraniteSpeechFeatureExtractor(), {"chat_template": _DATED}
    return _language_model(
        model_type, hf.GraniteSpeechProcessor, extractor, options=options, has_lora_adapter=False
    )


_MARKS = {"audio_bos_token": "<|audio_start|>", "audio_eos_token": "<|audio_end|>"}
BUILDERS: dict[str, Callable] = {
    "parakeet_ctc": lambda _: _ctc("parakeet_ctc", hf.ParakeetProcessor, hf.ParakeetFeatureExtractor()),
    "lasr_ctc": lambda _: _ctc("lasr_ctc", hf.LasrProcessor, hf.LasrFeatureExtractor()),
    "omniasr_ctc": lambda _: _ctc("omniasr_ctc", hf.OmniASRCTCProcessor, hf.OmniASRFeatureExtractor()),
    "granite_speech5_ctc": lambda _: _ctc(
        "granite_speech5_ctc", hf.GraniteSpeech5Processor, hf.GraniteSpeech5FeatureExtractor()
    ),
    "parakeet_tdt": lambda _: _transducer(
        "parakeet_tdt", hf.ParakeetProcessor, hf.ParakeetFeatureExtractor(), decoder_type="tdt"
    ),
    "parakeet_rnnt": lambda _: _transducer(
        "parakeet_rnnt", hf.ParakeetProcessor, hf.ParakeetFeatureExtractor(), decoder_type="rnnt"
    ),
    "nemotron_asr_streaming": lambda _: _transducer(
        "nemotron_asr_streaming", hf.NemotronAsrStreamingProcessor, hf.NemotronAsrStreamingFeatureExtractor()
    ),
    "nemotron3_5_asr": lambda _: _transducer(
        "nemotron3_5_asr", hf.Nemotron3_5AsrProcessor, hf.NemotronAsrStreamingFeatureExtractor()
    ),
    "moonshine": lambda _: _plain("moonshine", hf.Wav2Vec2Processor, hf.Wav2Vec2FeatureExtractor()),
    "moonshine_streaming": lambda _: _plain(
        "moonshine_streaming",
        hf.MoonshineStreamingProcessor,
        hf.Wav2Vec2FeatureExtractor(return_attention_mask=True),
    ),
    "speech_to_text": speech_to_text,
    "speecht5": _speecht5,
    "speech-encoder-decoder": lambda _: encoder_decoder(hf.Wav2Vec2Config(), hf.Wav2Vec2FeatureExtractor()),
    "seamless_m4t": lambda _: _seamless("seamless_m4t"),
    "seamless_m4t_v2": lambda _: _seamless("seamless_m4t_v2"),
    "canary": lambda _: _prompted(
        "canary", lambda words: hf.CanaryProcessor(hf.ParakeetFeatureExtractor(128), words, _LANGUAGE_PROMPT)
    ),
    "cohere_asr": lambda _: _prompted(
        "cohere_asr", lambda words: hf.CohereAsrProcessor(hf.CohereAsrFeatureExtractor(), words)
    ),
    "cohere_asr_v2": lambda _: _prompted(
        "cohere_asr_v2",
        lambda words: hf.CohereAsrV2Processor(
            hf.CohereAsrFeatureExtractor(), words, _tokenizer(), _LANGUAGE_PROMPT
        ),
        word_timestamp_layer=0,
        word_boundary_layer=1,
    ),
    "kyutai_speech_to_text": _kyutai,
    "qwen3_asr": lambda _: _language_model(
        "qwen3_asr", hf.Qwen3ASRProcessor, hf.Qwen3ASRFeatureExtractor(), named=_MARKS
    ),
    "granite_speech": lambda _: _granite("granite_speech"),
    "granite_speech_plus": lambda _: _granite("granite_speech_plus"),
    "omniasr": lambda _: _language_model("omniasr", hf.OmniASRProcessor, hf.OmniASRFeatureExtractor()),
    "fun_asr_nano": lambda _: _language_model(
        "fun_asr_nano",
        hf.FunAsrNanoProcessor,
        hf.FunAsrNanoFeatureExtractor(),
        num_timestamp_prediction_layers=1,
        adaptor_config={"intermediate_size": 8},
    ),
    "glmasr": lambda _: _language_model(
        "glmasr", hf.GlmAsrProcessor, hf.WhisperFeatureExtractor(128), intermediate_size=128
    ),
    "audioflamingo3": lambda _: _language_model(
        "audioflamingo3", hf.AudioFlamingo3Processor, hf.WhisperFeatureExtractor(128)
    ),
    "moss_transcribe_diarize": lambda _: _language_model(
        "moss_transcribe_diarize",
        hf.MossTranscribeDiarizeProcessor,
        hf.MossTranscribeDiarizeFeatureExtractor(),
    ),
    "vibevoice_asr": _vibevoice_asr,
    "nemo_speechlm": _nemotron_transcribe,
    "voxtral": _voxtral,
    "voxtral_realtime": _voxtral_realtime,
}


def save(tiny, folder):
    tiny.processor.save_pretrained(folder)
    tiny.net.save_pretrained(folder)
    return tiny


def build(model_type, folder):
    folder.mkdir(exist_ok=True)
    return save(BUILDERS[model_type](folder), folder)
