"""Each family of recogniser under `type: transformers`, beside transformers' own way of calling it."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import peft
import pytest
import soxr
import torch
import transformers as hf
from safetensors.torch import save_file
from transformers.models.auto import configuration_auto, modeling_auto

import avgrid
from avgrid.models.local.recognisers import catalogue, transducer
from avgrid.models.local.transformers_model import HubModel
from avgrid.models.local.whisper import Whisper
from avgrid.stimuli.media import audio
from avgrid.study.design import prepare
from support import tiny_recognisers as tiny
from support.model_folders import edit, hollow
from support.real import common_voice_clips
from support.studies import cells, toy_study, write_study, write_table

DEMO = Path(avgrid.__file__).parent / "demo" / "media" / "clip1.flac"
SPEECH = audio.to_float(audio.decode(DEMO.read_bytes(), "clip"))
CLIPS = [SPEECH[4_000:20_000], SPEECH[9_000:33_003]]
TOKENS = 12
GREEDY = {"do_sample": False, "max_new_tokens": TOKENS}
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A type's folder, processor and network."""

    @cache
    def build(model_type):
        folder = tmp_path_factory.mktemp(model_type)
        return folder, *tiny.build(model_type, folder)

    return build


def planned(folder, **settings):
    model = HubModel(model=str(folder), **settings).transcribing()
    model.identify({})
    return model


def answers(folder, clips=CLIPS, **settings):
    return planned(folder, **settings).load("cpu")([avgrid.Request(audio=clip) for clip in clips])


def texts(folder, clips=CLIPS, **settings):
    return [answer.text for answer in answers(folder, clips, **settings)]


# How transformers' manual calls each family.


def by_the_pipeline(processor, net, clip, **options):
    parts = {"feature_extractor": processor.feature_extractor, "tokenizer": processor.tokenizer}
    pipeline = hf.pipeline("automatic-speech-recognition", net, **parts, device="cpu")
    return pipeline(clip, generate_kwargs=options)["text"]


def by_generate(processor, net, clip, asked=None, rate=16_000, **options):
    clip = soxr.resample(clip, 16_000, rate) if rate != 16_000 else clip
    inputs = processor(audio=clip, sampling_rate=rate, return_tensors="pt", **asked or {})
    inputs.pop("audio_chunk_index", None)
    output = net.generate(**inputs, **options)
    return processor.batch_decode(getattr(output, "sequences", output), skip_special_tokens=True)[0]


def by_its_request(processor, net, clip, rate=16_000, decoding=None, **asked):
    clip = soxr.resample(clip, 16_000, rate) if rate != 16_000 else clip
    inputs = processor.apply_transcription_request(audio=clip, return_tensors="pt", **asked)
    inputs.pop("audio_chunk_index", None)
    output = net.generate(**inputs, **GREEDY)
    reply = output[:, inputs["input_ids"].shape[1] :] if "input_ids" in inputs else output
    return processor.decode(reply, skip_special_tokens=True, **decoding or {})[0]


def by_granites_prompt(processor, net, clip):
    prompt = "09 April 2025<|audio|>can you transcribe the speech into a written format?assistant:"
    inputs = processor(prompt, torch.tensor(clip)[None], return_tensors="pt")
    reply = net.generate(**inputs, **GREEDY)[0, inputs["input_ids"].shape[1] :]
    return processor.tokenizer.decode(reply, skip_special_tokens=True)


ONLY_WORDS = {"decoding": {"return_format": "transcription_only"}}
# The settings in a study, the way to call it, and that way's options.
FAMILIES = {
    **dict.fromkeys(
        ("parakeet_ctc", "lasr_ctc", "omniasr_ctc", "granite_speech5_ctc"), ({}, by_generate, {})
    ),
    **dict.fromkeys(("parakeet_tdt", "parakeet_rnnt"), ({}, by_the_pipeline, {})),
    "nemotron_asr_streaming": ({}, by_generate, {}),
    "nemotron3_5_asr": ({"language": "de"}, by_generate, {"asked": {"language": "de"}}),
}
WRITERS = {
    **dict.fromkeys(
        ("moonshine", "speech_to_text", "speecht5", "speech-encoder-decoder"),
        ({}, by_the_pipeline, GREEDY | {"num_beams": 1}),
    ),
    "moonshine_streaming": ({}, by_generate, GREEDY),
    **dict.fromkeys(
        ("seamless_m4t", "seamless_m4t_v2"), ({"language": "deu"}, by_generate, GREEDY | {"tgt_lang": "deu"})
    ),
    "kyutai_speech_to_text": ({}, by_generate, GREEDY | {"rate": 24_000}),
    "cohere_asr": ({"language": "de"}, by_generate, GREEDY | {"asked": {"language": "de"}}),
    "canary": ({"language": "de"}, by_its_request, {"source_language": "de", "target_language": "de"}),
    "cohere_asr_v2": ({"language": "de"}, by_its_request, {"language": "de"}),
    "qwen3_asr": ({"language": "de"}, by_its_request, ONLY_WORDS | {"language": "German"}),
    "omniasr": ({"language": "de"}, by_its_request, {"language": "deu_latn"}),
    **dict.fromkeys(("fun_asr_nano", "glmasr", "audioflamingo3", "nemo_speechlm"), ({}, by_its_request, {})),
    "moss_transcribe_diarize": ({}, by_its_request, ONLY_WORDS),
    "vibevoice_asr": ({}, by_its_request, ONLY_WORDS | {"rate": 24_000}),
    **dict.fromkeys(("granite_speech", "granite_speech_plus"), ({}, by_granites_prompt, {})),
}
QUICK = ("parakeet_tdt", "moonshine", "qwen3_asr", "granite_speech")


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
@pytest.mark.parametrize(
    "model_type",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES | WRITERS],
)
def test_it_says_what_transformers_says_clip_by_clip(built, model_type):
    folder, processor, net = built(model_type)
    settings, call, options = (FAMILIES | WRITERS)[model_type]
    expected = []
    for clip in CLIPS:
        torch.manual_seed(0)
        expected.append(call(processor, net, clip.copy(), **options).strip())
    torch.manual_seed(1)
    assert texts(folder, **settings, **{"max_tokens": TOKENS} if model_type in WRITERS else {}) == expected
    assert all(expected) and expected[0] != expected[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_type", ["parakeet_tdt", "moonshine", "granite_speech", "kyutai_speech_to_text"]
)
def test_it_runs_in_half_precision(built, model_type):
    limit = {"max_tokens": TOKENS} if model_type in WRITERS else {}
    assert all(texts(built(model_type)[0], precision="bfloat16", **limit))


def test_parakeet_ctc_writes_nothing_for_its_padding(built):
    folder, processor, net = built("parakeet_ctc")
    clips = [SPEECH[4_000 : 4_000 + 1_280 * frames] for frames in (9, 10, 11, 12)]  # one more is padding
    expected = [by_generate(processor, net, clip).strip() for clip in clips]
    assert (
        texts(folder, clips) == expected != [by_the_pipeline(processor, net, clip).strip() for clip in clips]
    )
    assert planned(folder).identify({})["padding"] == "unread"


def test_the_mappings_are_read_as_transformers_has_them():
    tables = [*catalogue._RECOGNISERS, "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES"]
    for name in (*tables, "MODEL_FOR_TEXT_TO_WAVEFORM_MAPPING_NAMES"):
        assert catalogue.mapping(name) == getattr(modeling_auto, name)
    for name in ("CONFIG_MAPPING_NAMES", "SPECIAL_MODEL_TYPE_TO_MODULE_NAME"):
        assert catalogue.mapping(name) == getattr(configuration_auto, name)
    asked = {"qwen3_asr": True, "glmasr": True, "nemo_speechlm": True, "qwen2_audio": False, "t5": False}
    assert {
        name: bool(catalogue.kind_of("m", {"model_type": name}, has_code=False)) for name in asked
    } == asked


def transducer_of(folder):
    net = getattr(hf, planned(folder)._kind.loader).from_pretrained(folder)
    return transducer.load(net, planned(folder)._request(), "cpu"), net


def test_a_transducer_is_planned_without_torch(tmp_path):
    hollow(tmp_path, model_type="parakeet_tdt")
    code = (
        "import sys; from avgrid.models.local.transformers_model import HubModel\n"
        "(model := HubModel(model=sys.argv[1])).identify({})\n"
        "print(*model.consumes(), model.longest_audio_s(), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path]).split() == [
        b"audio",
        b"399",
        b"False",
    ]


@pytest.mark.parametrize(
    "model_type", ["parakeet_tdt", pytest.param("parakeet_rnnt", marks=pytest.mark.slow)]
)
def test_a_transducers_batch_answers_as_its_clips_do_alone(built, model_type):
    rng = np.random.default_rng(0)
    clips = [SPEECH[start : start + rng.integers(14_000, 24_000)] for start in rng.integers(9_000, size=12)]
    requests = [avgrid.Request(audio=clip) for clip in clips]
    (transcribe, net), sizes = transducer_of(built(model_type)[0]), []
    net.encoder.register_forward_hook(lambda _, __, output: sizes.append(len(output[0])))
    together = transcribe(requests)
    assert max(sizes) > 2 and len({answer.text for answer in together}) > 6
    assert together == [transcribe([request])[0] for request in requests]


def test_a_transducer_that_is_stuck_is_truncated_whatever_its_neighbours(built):
    transcribe, net = transducer_of(built("parakeet_tdt")[0])
    net.joint.head.bias.data[[5, -5]] = 99  # one letter, and a duration of no frames
    requests = [avgrid.Request(audio=SPEECH[:length]) for length in (16_000, 16_000, 14_500, 14_500)]
    together = transcribe(requests)
    assert [answer.status for answer in together] == ["truncated"] * 4
    assert together == [transcribe([request])[0] for request in requests]
    assert len(together[0].text) > len(together[2].text)


def reciting(transcribe, tokenizer, text):
    """Make a network write this text, and then end."""
    tokens = iter([*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id])

    def write(_, __, logits):
        return torch.zeros_like(logits).index_fill(-1, torch.tensor(next(tokens)), 99)

    transcribe._net.get_output_embeddings().register_forward_hook(write)
    return transcribe([avgrid.Request(audio=CLIPS[0])])[0]


@pytest.mark.parametrize(
    ("saved", "positions", "settings", "written"),
    [
        ({"max_length": 9, "max_new_tokens": 5}, 512, {}, 40),
        ({}, 512, {"max_tokens": 41}, 40),
        ({"forced_eos_token_id": 96}, 512, {"max_tokens": 30}, 30),
        ({}, 21, {}, 20),
    ],
)
def test_only_a_limit_that_is_reported_cuts_a_transcript(tmp_path, saved, positions, settings, written):
    tokenizer = tiny.build("moonshine", tmp_path).processor.tokenizer
    edit(tmp_path / "generation_config.json", **saved)
    edit(tmp_path / "config.json", max_position_embeddings=positions)
    answer = reciting(planned(tmp_path, **settings).load("cpu"), tokenizer, "noon" * 10)
    assert answer == avgrid.Answer(("noon" * 10)[:written], "ok" if written == 40 else "truncated")


@pytest.mark.parametrize(
    ("model_type", "reply", "words", "language"),
    [
        ("qwen3_asr", "language Dutch<asr_text>Hello.", "Hello.", "nl"),
        *(
            pytest.param(*case, None, marks=pytest.mark.slow)
            for case in [
                ("vibevoice_asr", '[{"Start":0,"End":1,"Speaker":0,"Content":"Hello."}]', "Hello."),
                ("moss_transcribe_diarize", "[0.0][S01]Hello.[1.0]", "Hello."),
                ("audioflamingo3", "The spoken content of the audio is 'Hello'.", "Hello"),
                ("glmasr", "Hello.", "Hello."),
                ("nemo_speechlm", "<spk:0> Hello. <spk:1> Hi.", "Hello. Hi."),
            ]
        ),
    ],
)
def test_a_replys_own_format_is_not_taken_for_words(built, model_type, reply, words, language):
    folder, processor, _ = built(model_type)
    answer = reciting(planned(folder).load("cpu"), processor.tokenizer, reply)
    assert answer == avgrid.Answer(words, language=language)


@pytest.mark.slow
def test_a_streaming_model_is_truncated_only_if_it_stops_before_the_sound(built):
    folder = built("kyutai_speech_to_text")[0]
    assert [answers(folder, CLIPS[:1], **limit)[0].status for limit in ({}, {"max_tokens": 5})] == [
        "ok",
        "truncated",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["cohere_asr", "cohere_asr_v2"])
def test_the_parts_of_a_clip_that_its_processor_splits_are_joined(built, model_type):
    folder, processor, net = built(model_type)
    clip = np.resize(SPEECH, 50 * 16_000)
    ask = getattr(processor, "apply_transcription_request", None)
    inputs = ask(clip, "de") if ask else processor(clip, "de", sampling_rate=16_000)
    del inputs["audio_chunk_index"]
    parts = processor.tokenizer.decode(net.generate(**inputs, **GREEDY), skip_special_tokens=True)
    assert len(parts) == 2
    found = texts(folder, [clip], language="de", max_tokens=TOKENS, max_audio_s=50)
    assert found == [" ".join(part.strip() for part in parts)]


def test_a_long_clip_is_refused_unless_all_of_it_is_heard(built, tmp_path):
    (tmp_path / "long.wav").write_bytes(audio.wav_file(np.resize(SPEECH * 2**15, 31 * 16_000).astype("i2")))
    write_table(tmp_path / "clips.csv", [{"clip_id": "c", "audio": "long.wav", "text": "a"}])

    def plan(folder, **settings):
        model = {"type": "transformers", "model": str(folder), **settings}
        return avgrid.plan(write_study(tmp_path, clips="clips.csv", models={"m": model}))

    folder = built("moonshine")[0]
    with pytest.raises(avgrid.InputError, match=r"hears at most 30 s.*raise its `max_audio_s`"):
        plan(folder)
    assert plan(folder, max_audio_s=31).cells == 1
    # Whisper's feature extractor drops all after 30 s.
    cutting = tiny.build("moonshine", tmp_path / "cuts").processor
    tiny.save(
        tiny.Tiny(
            hf.Wav2Vec2Processor(hf.WhisperFeatureExtractor(), cutting.tokenizer), built("moonshine")[2]
        ),
        tmp_path / "cuts",
    )
    planned(tmp_path / "cuts")
    with pytest.raises(avgrid.InputError, match="would cut a clip of 31 s short"):
        plan(tmp_path / "cuts", max_audio_s=31)


@pytest.mark.parametrize(
    ("model_type", "settings", "message"),
    [
        ("seamless_m4t_v2", {}, "may translate.*Set `language`.*deu, eng"),
        ("seamless_m4t_v2", {"language": "de"}, "no language 'de'"),
        ("canary", {}, "may translate.*Set `language`"),
        ("qwen3_asr", {"language": "xx"}, "Unsupported language: 'xx'.*Check `language`"),
        ("moonshine", {"language": "en"}, "cannot be told a language"),
        ("moonshine", {"system": "Hi"}, "no use for `system`"),
        ("parakeet_tdt", {"language": "en"}, "cannot be told a language"),
        ("parakeet_tdt", {"max_tokens": 9}, "no use for `max_tokens`"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("cohere_asr", {}, "Set `language`"),
                ("cohere_asr_v2", {"language": "xx"}, "no language 'xx'"),
                ("nemotron3_5_asr", {"language": "xx"}, "Check `language`"),
                ("glmasr", {"max_audio_s": 700}, "would cut a clip of 700 s"),
            ]
        ),
    ],
)
def test_settings_that_would_give_a_wrong_transcript_are_refused(built, model_type, settings, message):
    with pytest.raises(avgrid.InputError, match=message):
        planned(built(model_type)[0], **settings)


@pytest.mark.slow
def test_a_decoder_of_several_languages_is_told_which_to_write(tmp_path):
    processor, net = tiny.save(tiny.speech_to_text(tmp_path, lang_codes="mustc"), tmp_path)
    with pytest.raises(avgrid.InputError, match="may translate"):
        planned(tmp_path)
    first = {"forced_bos_token_id": processor.tokenizer.lang_code_to_id["de"]}
    expected = [by_generate(processor, net, clip, **GREEDY, **first).strip() for clip in CLIPS]
    assert texts(tmp_path, language="de", max_tokens=TOKENS) == expected
    assert expected != [by_generate(processor, net, clip, **GREEDY).strip() for clip in CLIPS]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "dia"}, "makes sound"),
        ({"model_type": "vibevoice"}, "makes sound"),
        ({"model_type": "speecht5", "architectures": ["SpeechT5ForTextToSpeech"]}, "does not transcribe"),
        (
            {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForPreTraining"]},
            "trained as Wav2Vec2ForCTC",
        ),
        ({"model_type": "hubert", "architectures": ["HubertModel"]}, "does not transcribe"),
        ({"model_type": "of_next_year"}, "Upgrade transformers"),
        ({"model_type": "own", "auto_map": {"AutoModelForSpeechSeq2Seq": "a.B"}}, "trust_remote_code"),
        ({"model_type": "qwen3_asr", "thinker_config": {"audio_config": {}}}, "Qwen3-ASR-1.7B-hf"),
        ({"model_type": "granite_speech", "has_lora_adapter": True}, "lacks adapter_config.json"),
        ({"model_type": "moonshine"}, "processor of .* cannot be loaded"),
        ({"model_type": "granite_speech5_ctc"}, r"needs torchaudio.*\[recognisers\]"),
    ],
)
def test_plan_refuses_what_cannot_transcribe(tmp_path, monkeypatch, config, message):
    find = catalogue.find_spec
    monkeypatch.setattr(catalogue, "find_spec", lambda name: name != "torchaudio" and find(name))
    hollow(tmp_path / "model", **config)
    with pytest.raises(avgrid.InputError, match=message):
        avgrid.plan(toy_study(tmp_path, models={"m": {"type": "transformers", "model": "./model"}}))


def test_a_tokenizer_in_sentencepieces_format_names_the_extra(tmp_path, monkeypatch):
    (hollow(tmp_path, model_type="seamless_m4t_v2") / "tokenizer.json").rename(tmp_path / "tokenizer.model")
    monkeypatch.setattr("avgrid.models.local.transformers_model.find_spec", lambda name: None)
    with pytest.raises(avgrid.InputError, match=r"needs sentencepiece.*\[recognisers\]"):
        planned(tmp_path, language="eng")


def test_a_transducer_needs_its_settings_for_decoding(tmp_path):
    (hollow(tmp_path, model_type="parakeet_tdt") / "generation_config.json").unlink()
    with pytest.raises(avgrid.InputError, match=r"lacks generation_config\.json"):
        planned(tmp_path)


def test_a_language_model_gets_its_own_request_unless_it_is_asked_in_words(built, tmp_path):
    qwen = {"type": "transformers", "model": str(built("qwen3_asr")[0])}
    toy_study(tmp_path, face_count=0)

    def inputs(model, **study):
        stages = prepare(str(write_study(tmp_path, clips="clips.csv", models={"m": model}, **study))).stages
        return [sorted(stage.inputs) for stage in stages]

    assert inputs(qwen) == [["audio"]]
    assert inputs({"type": "cascade", "first": qwen, "second": qwen}) == [["audio"], ["text"]]
    chats = [["audio", "text"]]
    assert inputs(qwen | {"inputs": ["audio"]}) == inputs(qwen | {"prompt": "Write."}) == chats
    assert inputs(qwen, task={"type": "transcribe", "prompt": "Write."}) == chats


@pytest.mark.slow
def test_granites_adapter_is_on_while_it_hears(tmp_path):
    processor, net = tiny.build("granite_speech", tmp_path)
    before = texts(tmp_path, max_tokens=TOKENS)
    wrapped = peft.get_peft_model(net, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    wrapped.save_pretrained(tmp_path)
    expected = [by_granites_prompt(processor, wrapped.base_model.model, clip).strip() for clip in CLIPS]
    assert texts(tmp_path, max_tokens=TOKENS) == expected != before


def test_a_whisper_has_the_keys_and_answers_of_its_own_type():
    settings = {"model": "openai/whisper-tiny", "language": "en", "max_tokens": 3}
    model, own = HubModel(**settings), Whisper(**settings)
    assert model.identify({}) == own.identify({}) and model.longest_audio_s() is None
    requests = [avgrid.Request(audio=SPEECH)]
    assert model.load("cpu")(requests) == own.load("cpu")(requests)


@pytest.fixture(scope="module")
def mms(tmp_path_factory):
    """The languages differ in their number of letters. English, the last, is the default."""
    folder, letters = tmp_path_factory.mktemp("mms"), {"rus": "|абвгдеж", "eng": "|abcd"}
    vocabularies = {
        language: {token: n for n, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", *own])}
        for language, own in letters.items()
    }
    (folder / "vocab.json").write_text(json.dumps(vocabularies))
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    sizes |= {"conv_dim": [8] * 7, "adapter_attn_dim": 4, "do_stable_layer_norm": True}
    for seed, (language, vocabulary) in enumerate(vocabularies.items()):
        torch.manual_seed(seed)
        net = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**sizes, vocab_size=len(vocabulary)))
        net.lm_head.bias.data[1:4] = -9
        adapter = {name: weight.detach() for name, weight in net._get_adapters().items()}
        save_file(adapter, folder / f"adapter.{language}.safetensors")
    tokenizer = hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), target_lang="eng")
    tiny.save(tiny.Tiny(hf.Wav2Vec2Processor(hf.Wav2Vec2FeatureExtractor(), tokenizer), net), folder)
    return folder


@pytest.mark.parametrize(("language", "letters"), [("rus", " абвгдеж"), ("eng", " abcd")])
def test_mms_hears_through_the_adapter_of_its_language(mms, language, letters):
    processor, net = hf.AutoProcessor.from_pretrained(mms), hf.Wav2Vec2ForCTC.from_pretrained(mms)
    processor.tokenizer.set_target_lang(language)
    net.load_adapter(language)
    found = texts(mms, language=language)
    assert found == [by_the_pipeline(processor, net, clip) for clip in CLIPS]
    assert all(found) and set("".join(found)) <= set(letters)


def test_the_adapter_of_a_language_is_checked_and_in_the_key(mms, tmp_path):
    for path in mms.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    adapter = tmp_path / "adapter.rus.safetensors"
    keys = [HubModel(model=str(tmp_path), language=code).identify({}) for code in ("eng", "rus")]
    save_file({"other": torch.zeros(9)}, adapter)
    assert keys[0] != keys[1] != planned(tmp_path, language="rus").identify({})
    for language, spoil, message in [
        (None, bool, "adapters for 2 languages. Set `language`.*eng, rus"),
        ("ru", bool, "no language 'ru'. Choose from: eng, rus"),
        ("rus", bool, "does not fit"),
        ("rus", lambda: adapter.write_bytes(adapter.read_bytes()[:-9]), "9 bytes early"),
        ("rus", adapter.unlink, "lacks adapter.rus.safetensors"),
    ]:
        spoil()
        with pytest.raises(avgrid.InputError, match=message):
            texts(tmp_path, language=language)


@pytest.mark.slow
def test_parakeets_transcripts_are_those_of_the_pipeline(tmp_path, data, without_ray):
    clips = common_voice_clips(data)[:20] + common_voice_clips(data, "de")[:4]
    write_table(tmp_path / "clips.csv", clips)
    study = write_study(
        tmp_path, clips="clips.csv", models={"m": {"type": "transformers", "model": PARAKEET}}
    )
    avgrid.run(study, tmp_path / "run", quiet=True)
    pipeline = hf.pipeline("automatic-speech-recognition", PARAKEET, device="cpu")
    sounds = {
        clip["clip_id"]: audio.to_float(audio.decode(Path(clip["audio"]).read_bytes(), "clip"))
        for clip in clips
    }
    found = {cell["clip_id"]: (cell["answer"], cell["status"]) for cell in cells(tmp_path / "run")}
    assert found == {name: (pipeline(sound)["text"].strip(), "ok") for name, sound in sounds.items()}
