"""Model folders as training leaves them: in part, with an adapter, or from an older transformers."""

import copy
import json
import os
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import avgrid
from avgrid.models.local import adapters
from avgrid.models.local.transformers_model import HubModel
from avgrid.models.local.whisper import Whisper
from avgrid.stimuli.media import audio
from support import tiny_chat
from support.model_folders import WHISPER_FILES, edit, hollow, linked, write_weights
from support.studies import toy_study

TINY = "openai/whisper-tiny"
SPEECH = Path(avgrid.__file__).parent / "demo" / "media" / "clip1.flac"
HEARD = avgrid.Request(audio=audio.to_float(audio.decode(SPEECH.read_bytes(), "clip"))[:24_000], text="Say")
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def planned(kind, folder, **settings):
    model = kind(model=str(folder), **settings)
    model.identify({})
    return model


def said(kind, folder, request=HEARD, **settings):
    return planned(kind, folder, **settings).load("cpu")([request])[0].text


def sharded(folder):
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    places = {"weight": "model-1.safetensors", "bias": "model-2.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def cut_pickle(folder):
    (folder / "model.safetensors").unlink()
    torch.save({"weight": torch.zeros(999)}, folder / "pytorch_model.bin")
    os.truncate(folder / "pytorch_model.bin", 999)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer"),
        (lambda folder: (folder / "tokenizer.json").rename(folder / "vocab.json"), "no merges.txt"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "has no processor"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no weights"),
        (sharded, "lacks model-2.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text(POINTER), "git lfs pull"),
        (lambda folder: (folder / "tokenizer.json").write_text(POINTER), "git lfs pull"),
        (lambda folder: (folder / "tokenizer.json").write_text('{"a'), "tokenizer.json is damaged"),
        (lambda folder: os.truncate(folder / "model.safetensors", 200), "bytes early"),
        (lambda folder: os.truncate(folder / "model.safetensors", 0), "is empty"),
        (cut_pickle, "pytorch_model.bin is damaged"),
        (lambda folder: write_weights(folder / "adapter_model.safetensors"), "no adapter_config.json"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "no adapter_model.safetensors"),
    ],
)
@pytest.mark.parametrize("kind", ["whisper", "transformers"])
def test_plan_refuses_a_folder_that_is_not_whole(tmp_path, kind, spoil, message):
    folder = hollow(
        tmp_path / "model", model_type=kind.replace("transformers", "qwen2_audio"), audio_config={}
    )
    write_weights(folder / "other" / "model.bin")
    (folder / "other" / "model.bin").write_text(POINTER)  # which nothing opens
    study = toy_study(tmp_path, face_count=0, models={"m": {"type": kind, "model": "./model"}})
    assert avgrid.plan(study).cells == 2
    spoil(folder)
    with pytest.raises(avgrid.InputError, match=message):
        avgrid.plan(study)


def test_a_chat_model_needs_its_template(tmp_path):
    edit(hollow(tmp_path) / "tokenizer_config.json", chat_template=None)
    with pytest.raises(avgrid.InputError, match="has no chat template"):
        planned(HubModel, tmp_path)


def ctc(folder, letters=("<pad>", "<s>", "</s>", "<unk>", "|", "N", "O")):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({letter: n for n, letter in enumerate(letters)}))
    tokenizer = hf.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    hf.Wav2Vec2Processor(hf.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    net = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**sizes, conv_dim=[8] * 7, vocab_size=len(letters)))
    net.save_pretrained(folder)
    return net.eval()


def whisper(folder):
    linked(folder, TINY, WHISPER_FILES[2:])
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 1), ("ffn_dim", 8))
    }
    torch.manual_seed(0)
    net = hf.WhisperForConditionalGeneration(
        hf.WhisperConfig.from_pretrained(TINY, d_model=8, init_std=0.5, **sizes)
    )
    net.save_pretrained(folder / "saved")
    for name in WHISPER_FILES[:2]:
        (folder / "saved" / name).rename(folder / name)
    return net.eval()


def chat(folder):
    return tiny_chat.text_only(folder)[1]


def tuned(net, folder, **config):
    """Save a random adapter, and give the network with it merged in."""
    torch.manual_seed(1)
    wrapped = peft.get_peft_model(copy.deepcopy(net), peft.LoraConfig(target_modules=["v_proj"], **config))
    for weight in wrapped.parameters():
        if weight.requires_grad:
            weight.data.normal_()
    wrapped.save_pretrained(folder)
    return wrapped.merge_and_unload()


@pytest.mark.parametrize(
    ("kind", "make", "settings", "config"),
    [
        (Whisper, whisper, {"language": "en", "max_tokens": 6}, {}),
        (HubModel, ctc, {}, {"modules_to_save": ["lm_head"]}),
        (HubModel, chat, {"max_tokens": 6}, {"use_dora": True}),
    ],
    ids=["whisper", "ctc", "chat"],
)
def test_an_adapter_answers_as_its_merged_weights_do(tmp_path, kind, make, settings, config):
    base, alone = tmp_path / "base", tmp_path / "alone"
    merged = tuned(make(base), alone, **config)
    edit(alone / "adapter_config.json", base_model_name_or_path="./base")
    untuned, found = said(kind, base, **settings), [said(kind, alone, **settings)]
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (alone / name).rename(base / name)
    found.append(said(kind, base, **settings))
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (base / name).unlink()
    merged.save_pretrained(tmp_path / "merged")
    (tmp_path / "merged" / "model.safetensors").replace(base / "model.safetensors")
    assert found == [said(kind, base, **settings)] * 2 and untuned != found[0]


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    ("kind", "make", "saved"), [(Whisper, whisper, None), (HubModel, chat, ["embed_tokens", "lm_head"])]
)
def test_an_adapter_may_have_added_tokens(tmp_path, kind, make, saved):
    net = make(tmp_path / "base")
    net.resize_token_embeddings(net.config.vocab_size + 2, mean_resizing=False)
    net.name_or_path = net.config._name_or_path = str(tmp_path / "base")
    merged = tuned(net, tmp_path / "lora", modules_to_save=saved).eval()
    answer = planned(kind, tmp_path / "lora").load("cpu")
    tokens = torch.tensor([[1, 5, net.config.vocab_size - 1]])
    inputs = {"input_ids": tokens}
    if kind is Whisper:
        answer, inputs = (
            answer._halves[0],
            {"decoder_input_ids": tokens, "input_features": torch.ones(1, 80, 3000)},
        )
    torch.testing.assert_close(answer._net(**inputs).logits, merged(**inputs).logits, atol=0.01, rtol=0.01)


def test_an_adapter_in_a_subfolder_is_pointed_to(tmp_path):
    write_weights(tmp_path / "tuned" / "adapter_model.safetensors")
    (tmp_path / "tuned" / "adapter_config.json").write_text("{}")
    with pytest.raises(avgrid.InputError, match="but an adapter in tuned"):
        planned(Whisper, tmp_path)


@pytest.mark.parametrize(
    ("language", "remedy"), [("de-AT", "mean 'de'"), ("DE", "mean 'de'"), ("den", "de, en")]
)
def test_no_other_language_is_suggested(tmp_path, language, remedy):
    with pytest.raises(avgrid.InputError, match=remedy):
        planned(Whisper, hollow(tmp_path, model_type="whisper"), language=language)


@pytest.fixture
def lora(tmp_path):
    """A chat model's adapter, saved alone."""
    tuned(chat(tmp_path / "base"), tmp_path / "lora")
    edit(tmp_path / "lora" / "adapter_config.json", base_model_name_or_path=str(tmp_path / "base"))
    return tmp_path / "lora"


def rewrite(path, change):
    save_file(
        {name: tensor.clone() for name, tensor in change(load_file(path)).items()}, path, {"format": "pt"}
    )


def without(word):
    return lambda tensors: {name: tensor for name, tensor in tensors.items() if word not in name}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ts: {name.replace("layers.1", "layers.7"): t for name, t in ts.items()}, "have no place"),
        (lambda ts: {name.removeprefix("base_model."): t for name, t in ts.items()}, "have no place"),
        (lambda ts: {name: t[:2, :2] for name, t in ts.items()}, "does not fit"),
        (without("layers.1.self_attn.v_proj.lora_A"), "lacks 1 tensors"),
        (without("lora"), "lacks 4 tensors"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(lora, change, message):
    rewrite(lora / "adapter_model.safetensors", change)
    with pytest.raises(avgrid.InputError, match=message):
        said(HubModel, lora)


def test_a_layer_that_an_adapter_leaves_out_is_unchanged(lora):
    path = lora / "adapter_model.safetensors"
    rewrite(path, lambda ts: {name: t * ("layers.1" not in name) for name, t in ts.items()})
    zeroed = said(HubModel, lora, max_tokens=6)
    rewrite(path, without("layers.1"))
    assert said(HubModel, lora, max_tokens=6) == zeroed != said(HubModel, lora.parent / "base", max_tokens=6)


@pytest.mark.parametrize("name", ["base", "lora"])
def test_a_missing_tensor_is_never_made_up(lora, name):
    rewrite(lora.parent / "base" / "model.safetensors", without("layers.1.mlp.up_proj"))
    with pytest.raises(avgrid.InputError, match=r"lacks 1 tensors \(first: model.layers.1.mlp.up_proj"):
        said(HubModel, lora.parent / name)


def test_an_adapters_base_is_named_found_and_in_its_key(lora, monkeypatch):
    before = planned(HubModel, lora).identify({})
    moved = (lora.parent / "base").rename(lora.parent / "moved")
    with pytest.raises(avgrid.InputError, match=r"needs its base model.*`base_model`"):
        planned(HubModel, lora)
    assert planned(HubModel, lora, base_model=str(moved)).identify({}) == before
    write_weights(moved / "model.safetensors")
    assert planned(HubModel, lora, base_model=str(moved)).identify({}) != before
    monkeypatch.setattr(adapters, "find_spec", lambda name: None)
    with pytest.raises(avgrid.InputError, match=r"pip install '\.\[peft\]'"):
        planned(HubModel, lora, base_model=str(moved))


def test_an_adapter_that_is_a_prompt_is_refused(lora):
    edit(lora / "adapter_config.json", peft_type="PREFIX_TUNING")
    with pytest.raises(avgrid.InputError, match="cannot apply it"):
        planned(HubModel, lora)


@pytest.mark.slow
def test_an_adapter_alone_finds_its_base_on_the_hub(tmp_path):
    layer = "base_model.model.model.decoder.layers.0.self_attn.v_proj"
    halves = torch.randn(2, 4, 384, generator=torch.Generator().manual_seed(0))
    tensors = {
        f"{layer}.lora_A.weight": halves[0].clone(),
        f"{layer}.lora_B.weight": halves[1].T.contiguous(),
    }
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "base_model_name_or_path": TINY, "r": 4, "target_modules": ["v_proj"]}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    settings = {"language": "en", "max_tokens": 4}
    assert said(Whisper, tmp_path, **settings) != said(Whisper, TINY, **settings)


@pytest.fixture(scope="module")
def small_whisper(tmp_path_factory):
    whisper(folder := tmp_path_factory.mktemp("whisper"))
    return folder


@pytest.mark.parametrize(
    "changes",
    [None, {"lang_to_id": None, "task_to_id": None}, {"is_multilingual": None}, {"_from_model_config": True}],
    ids=str,
)
def test_an_older_whisper_is_still_told_its_language(small_whisper, tmp_path, changes):
    for name in WHISPER_FILES:
        (tmp_path / name).symlink_to(small_whisper / name)
    if changes:
        edit(tmp_path / "generation_config.json", **changes)
    else:
        (tmp_path / "generation_config.json").unlink()
    model, prompts = planned(Whisper, tmp_path, language="de", max_tokens=1), []
    transcribe = model.load("cpu")
    words = transcribe._halves[0]._net.model.decoder.embed_tokens
    words.register_forward_pre_hook(lambda _, tokens: prompts.append(tokens[0].tolist()))
    transcribe([HEARD])
    assert prompts == [[[50258, 50261, 50359, 50363]]]  # start, German, transcribe, no timestamps
    assert "prompt" in model.identify({}) and "prompt" not in Whisper(model=str(small_whisper)).identify({})


@pytest.mark.slow
def test_an_older_whisper_detects_languages_and_hears_long_clips(tmp_path, data):
    from support.real import common_voice_clips

    linked(tmp_path, TINY, (name for name in WHISPER_FILES if name != "generation_config.json"))
    german = audio.to_float(audio.decode(Path(common_voice_clips(data, "de")[0]["audio"]).read_bytes(), "x"))
    requests = [
        avgrid.Request(audio=german),
        avgrid.Request(audio=np.concatenate([german, np.zeros(480_000, "f4")])),
    ]
    older = planned(Whisper, tmp_path).load("cpu")(requests)
    assert older == planned(Whisper, TINY).load("cpu")(requests) and older[0].language == "de"


def test_a_language_that_cannot_be_forced_is_refused(tmp_path):
    hollow(tmp_path, model_type="whisper", decoder_start_token_id=50257)
    edit(tmp_path / "generation_config.json", is_multilingual=False)
    planned(Whisper, tmp_path, language="en")
    with pytest.raises(avgrid.InputError, match="no language 'de'"):
        planned(Whisper, tmp_path, language="de")
    edit(tmp_path / "config.json", decoder_start_token_id=50258)
    (tmp_path / "generation_config.json").unlink()
    with pytest.raises(avgrid.InputError, match="Copy those files from the Whisper"):
        planned(Whisper, tmp_path)


@pytest.mark.parametrize("blank", ["<pad>", "<s>"])
@pytest.mark.parametrize("processor", ["Wav2Vec2Processor", "Wav2Vec2ProcessorWithLM"])
def test_a_ctc_recogniser_spells_words_whatever_its_blank_and_processor(tmp_path, blank, processor):
    letters = [*sorted(["<pad>", "<s>"], key=lambda token: token != blank), "</s>", "<unk>", "|", "N", "O"]
    ctc(tmp_path, letters)
    for path in (*tmp_path.glob("*processor_config.json"), tmp_path / "tokenizer_config.json"):
        edit(path, processor_class=processor)
    recognise = planned(HubModel, tmp_path).load("cpu")
    frames = [letters.index({"_": blank, "$": "</s>"}.get(c, c)) for c in "__NNO_OON_||_O_N|$"]
    recognise._net.lm_head.register_forward_hook(lambda *_: torch.eye(len(letters))[frames][None])
    assert recognise([HEARD])[0].text == "NOON ON"


def test_a_recogniser_with_a_vocabulary_for_each_language_needs_one_named(tmp_path):
    hollow(tmp_path, architectures=["Wav2Vec2ForCTC"])
    (tmp_path / "vocab.json").write_text(json.dumps({"eng": {"a": 0}}))
    planned(HubModel, tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps({"eng": {"a": 0}, "rus": {"б": 0}}))
    with pytest.raises(avgrid.InputError, match="adapters for 2 languages"):
        planned(HubModel, tmp_path)


def test_marks_of_reasoning_are_stored_though_they_are_special_tokens(tmp_path):
    chat(tmp_path)
    answer = planned(HubModel, tmp_path).load("cpu")
    answer._tokenizer.add_tokens(["[THINK]", "[/THINK]"], special_tokens=True)
    prompt, reply = answer._tokenizer(
        ["Say[THINK]", "no[/THINK]yes<|end|>"], add_special_tokens=False
    ).input_ids
    assert answer._answer(prompt, reply).text == "[THINK]no[/THINK]yes"
