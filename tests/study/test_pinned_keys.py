"""An upgrade must not bill anyone again. Never change these keys to make a test pass."""

import json
import struct
import zipfile

import pytest
from huggingface_hub import hf_hub_download

from avgrid import hub
from avgrid.study.cells import cells_of
from avgrid.study.design import prepare
from support.real import YUNET
from support.studies import write_study, write_table

COMMIT = "0" * 40
WHISPER = {
    "type": "whisper",
    "model": "openai/whisper-tiny",
    "revision": COMMIT,
}
SMOLVLM = {
    "type": "transformers",
    "model": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    "revision": COMMIT,
}
GEMINI = {"type": "gemini", "model": "gemini-2.5-flash"}
CROSSED = {
    "faces": "faces.csv",
    "clips": "clips.csv",
    "noise": {"clean": None, "loud": {"file": "a.au", "snr_db": 5}},
    "video": {
        "lips": {"type": "wav2lip", "checkpoint": "weights.pt"},
        "still": {"type": "still"},
        "off": {"type": "none"},
    },
    "repeats": 2,
}
FIELDS = {
    "kind": {"type": "choice", "labels": ["a", "b"], "confidence": True},
    "age": {"type": "number", "min": 1, "max": 99, "question": "How old?"},
    "same": {"type": "boolean"},
    "transcript": {"type": "transcript"},
}
SAMPLES = {"samples": "samples.csv", "task": {"type": "classify", "fields": FIELDS, "constrained": True}}
STUDIES = {
    "whisper": CROSSED | {"models": {"m": WHISPER}},
    "flamingo": CROSSED | {"models": {"m": {"type": "whisper_flamingo", "checkpoint": "weights.pt"}}},
    "cascade": CROSSED | {"models": {"m": {"type": "cascade", "first": WHISPER, "second": SMOLVLM}}},
    "gemini": CROSSED | {"models": {"m": GEMINI}},
    "openai": CROSSED | {"models": {"m": {"type": "openai", "model": "gpt-audio"}}},
    "classify": SAMPLES | {"models": {"m": GEMINI}},
}

# Folders of these model types stand in for real ones. With a `runtime_env`, planning needs no vLLM here.
CONFIGS = {
    **{name: {"model_type": name} for name in ("qwen2_5_omni", "qwen3_omni_moe", "gemma3n", "llama")},
    "phi4mm": {
        "model_type": "phi4mm",
        "original_max_position_embeddings": 4096,
        "max_position_embeddings": 131_072,
        "rope_scaling": {"type": "longrope"},
    },
    "whisper": {"model_type": "whisper"},
    "guest": {},
    **{name: {"model_type": name} for name in ("parakeet_tdt", "moonshine")},
    **{name: {"architectures": ["Wav2Vec2ForCTC"]} for name in ("ctc", "mms")},
}
VLLM = {"type": "vllm", "runtime_env": {"env_vars": {"ELSEWHERE": "1"}}}
OMNI = VLLM | {"model": "./qwen2_5_omni"}
PHI = VLLM | {"model": "./phi4mm", "trust_remote_code": True}
LLAMA = VLLM | {"model": "./llama"}
LFM2 = {"type": "lfm2_audio", "model": "./guest"}
OMNIVINCI = {"type": "omnivinci", "model": "./guest", "trust_remote_code": True}
OPENAI = {"type": "openai", "model": "gpt-audio"}
HTTP = {"type": "http", "url": "http://127.0.0.1:9/asr?language=en", "version": "1"}
TUNED = {
    "precision": "float16",
    "system": "Be brief.",
    "max_tokens": 64,
    "temperature": 0.5,
    "fps": 4,
    "max_frames": 6,
    "processor": {"max_pixels": 4096},
    "template": {"enable_thinking": False},
    "engine": {"quantization": "fp8", "max_model_len": 2048},
}
LIPS = CROSSED["video"]["lips"]
VIEWS = {
    "natural": {"type": "natural"},
    "muted": {"type": "natural", "sound": False},
    "still": {"type": "still"},
    "muted_still": {"type": "still", "sound": False},
    "off": {"type": "none"},
}
KIND = {"type": "classify", "fields": {"kind": FIELDS["kind"]}}
SHOWN = {"task": KIND, "noise": CROSSED["noise"], "video": VIEWS, "repeats": 2}
VIDEOS = SHOWN | {"samples": "videos.csv"}
SEGMENTS = {"type": "classify", "fields": {"parts": {"type": "boolean", "segments": 2}}}
RESPOND = {"clips": "voices.csv", "task": {"type": "respond"}, "analysis": {"compare": ["accent"]}}
CONTROLLED = RESPOND | {
    "task": {"type": "respond", "text_control": True},
    "noise": CROSSED["noise"],
    "repeats": 2,
}
CASCADE = {"type": "cascade", "first": LFM2, "second": LLAMA}


PICTURE_EFFECTS = [
    {"type": "cover", "part": "mouth"},
    {"type": "exposure", "stops": -2},
    {"type": "blur", "sigma": 2},
    {"type": "low_resolution", "height": 64},
    {"type": "compression", "quality": 20},
    {"type": "grey"},
    {"type": "dropped_frames", "rate": 0.2},
    {"type": "shift", "ms": 80},
]


def asking(model, study):
    return study | {"models": {"m": model}}


def only(view):
    """Noise is refused where nothing has sound."""
    noise = CROSSED["noise"] if VIEWS[view].get("sound", True) else None
    return VIDEOS | {"video": {view: VIEWS[view]}, "noise": noise}


def judging(method, study=RESPOND, **settings):
    return asking(GEMINI, study) | {"judges": {"j": {"model": GEMINI, "methods": [method], **settings}}}


HUB = VLLM | {"type": "transformers"}
STUDIES |= {
    "ctc": asking(HUB | {"model": "./ctc"}, CROSSED),
    "mms": asking(HUB | {"model": "./mms", "language": "deu"}, CROSSED),
    "transducer": asking(HUB | {"model": "./parakeet_tdt"}, CROSSED),
    "generative": asking(HUB | {"model": "./moonshine", "language": "de", "max_tokens": 9}, CROSSED),
    "vllm whisper": asking(VLLM | {"model": "./whisper", "language": "en"}, CROSSED),
    "vllm qwen2.5": asking(OMNI, CROSSED),
    "vllm qwen3": asking(VLLM | {"model": "./qwen3_omni_moe"}, CROSSED),
    "vllm gemma": asking(VLLM | {"model": "./gemma3n"}, CROSSED),
    "vllm phi": asking(PHI, CROSSED),
    "vllm settings": asking(OMNI | TUNED, CROSSED),
    "vllm image and frames": asking(OMNI | {"inputs": ["audio", "image", "frames"]}, CROSSED),
    "vllm cascade": asking(CASCADE, CROSSED),
    "vllm classify": asking(OMNI, SAMPLES),
    "vllm respond": asking(OMNI, RESPOND),
    "lfm2 transcribe": asking(LFM2, CROSSED),
    "lfm2 respond": asking(LFM2, RESPOND),
    "omnivinci transcribe": asking(OMNIVINCI, CROSSED),
    "omnivinci respond": asking(OMNIVINCI, RESPOND),
    "text control": asking(GEMINI, CONTROLLED),
    "text control with a prompt": asking(LFM2 | {"prompt": "Advise."}, CONTROLLED),
    "text control of a cascade": asking(CASCADE, CONTROLLED),
    "text control of samples": asking(GEMINI, {"samples": "sounds.csv", "task": CONTROLLED["task"]}),
    **{f"video {name}": asking(GEMINI, only(name)) for name in VIEWS},
    "video part": asking(GEMINI, VIDEOS | {"samples": "video_parts.csv"}),
    "video segments": asking(GEMINI, VIDEOS | {"task": SEGMENTS}),
    "video as a file": asking(OPENAI | {"inputs": ["video"]}, VIDEOS),
    "video as a file and audio": asking(OPENAI | {"inputs": ["video", "audio"]}, VIDEOS),
    "video as frames": asking(OMNI | {"inputs": ["frames"]}, VIDEOS),
    "video as frames and audio": asking(OMNI, VIDEOS),
    "video as an image": asking(OMNI | {"inputs": ["image"]}, VIDEOS),
    "video as an image and audio": asking(OMNI | {"inputs": ["image", "audio"]}, VIDEOS),
    "video as audio": asking(LFM2, VIDEOS),
    "video for phi": asking(PHI, VIDEOS),
    "video for a cascade": asking(CASCADE | {"second": OMNI}, VIDEOS),
    "image and sound": asking(GEMINI, SHOWN | {"samples": "samples.csv"}),
    "two images": asking(GEMINI, {"samples": "pairs.csv", "task": KIND}),
    "sound alone": asking(GEMINI, {"samples": "sounds.csv", "task": KIND, "noise": CROSSED["noise"]}),
    "clip part": asking(GEMINI, CROSSED | {"clips": "clip_parts.csv"}),
    "joined clip": asking(GEMINI, CROSSED | {"clips": "joined_clips.csv"}),
    "joined noise": asking(GEMINI, CROSSED | {"noise": {"n": {"file": "joined.au", "snr_db": 5}}}),
    "noise level": asking(GEMINI, CROSSED | {"noise": {"n": {"file": "b.au", "snr_db": -2.5}}}),
    "lip-sync precision": asking(GEMINI, CROSSED | {"video": {"lips": LIPS | {"precision": "float16"}}}),
    "picture effects": asking(GEMINI, CROSSED | {"video": {"lips": LIPS | {"effects": PICTURE_EFFECTS}}}),
    "picture effects on a video": asking(
        GEMINI, VIDEOS | {"video": {"v": {"type": "natural", "effects": PICTURE_EFFECTS[1:]}}}
    ),
    **{method: judging(method) for method in ("pointwise", "pairwise", "best_worst")},
    **{
        f"{method} constrained": judging(method, constrained=True, rubric={"warmth": "How kind it is."})
        for method in ("pointwise", "pairwise", "best_worst")
    },
    "pointwise of a text control": judging("pointwise", CONTROLLED),
    "pairwise on vllm": judging("pairwise", model=LLAMA),
    "http": asking(HTTP, CROSSED),
    "http form": asking(
        HTTP | {"form": {"a": "{audio}", "i": "{image}", "p": "{prompt}"}, "text": "."}, CROSSED
    ),
    "azure_speech": asking({"type": "azure_speech", "language": "en-US", "region": "eastus"}, CROSSED),
    "google_speech": asking({"type": "google_speech", "language": "en-US", "model": "latest_long"}, CROSSED),
    "deepgram": asking({"type": "deepgram", "language": "en", "model": "nova-3"}, CROSSED),
    "elevenlabs": asking({"type": "elevenlabs", "language": "en", "model": "scribe_v2"}, CROSSED),
    "python": asking({"type": "python", "function": "mine.py:hear", "files": ["a.au"]}, CROSSED),
    "command": asking({"type": "command", "run": ["echo", "mine.py", "{audio}"], "version": "3"}, CROSSED),
}
KEYS = {
    "python": "fc0d858b89692ae713bbd60e9efb843d",
    "command": "fff96ceba40e73f7db834204105a4b27",
    "whisper": "43707ca71ed751ea8467369927ee116e",
    "ctc": "87aa16209c0930f5f1def7ba7d91474a",
    "mms": "6d4bed6c4404169ac7ee51c84b66c344",
    "transducer": "b17f4f6ff3fdc19a16d031a4143f389f",
    "generative": "7f2f1a7a264679c549fcb93d5df7ac74",
    "flamingo": "357815ff8c69d31e7eda0b3fe1c55da5",
    "cascade": "d90e7ba9f22c99f84285d4fff12c1655",
    "gemini": "b3441cdec0ab6ef106314e37ec9bc101",
    "openai": "31bd19543cee0a18d18a9ecf9d71bb61",
    "classify": "53bc165308f3d9440464a1991523419a",
    "vllm whisper": "ca36aa12420fd232fde2b691e4a69ab5",
    "vllm qwen2.5": "f422ef0e3e75cb5f9001c4458663fbd1",
    "vllm qwen3": "51309a1305859884c5149bd4cd8de63b",
    "vllm gemma": "a7a52542f6b9afa2aeb50553ca7cb8c8",
    "vllm phi": "543a01d89900c27571c741c01ddc67de",
    "vllm settings": "157f06ec8aa373fc3d7c264d8989a982",
    "vllm image and frames": "6c21d7aa45d588db9f090542fe1681a8",
    "vllm cascade": "470a96499adfd73ff3e9463e9f895418",
    "vllm classify": "c18b09ce1b360862c0828ed728e7a7ef",
    "vllm respond": "995b136b4bda4a2e159b436734b9fd0c",
    "lfm2 transcribe": "ee97f46932958e4939660d9afae5c00e",
    "lfm2 respond": "ca14c3559efb378707d709d50dc070c0",
    "omnivinci transcribe": "26f4432a48099f014e7cc2d6561447f3",
    "omnivinci respond": "a2e2d36876feb47cfaad07105bc48ad7",
    "text control": "f9d28276c41631f5b4c7f4f68aa6145c",
    "text control with a prompt": "2496e62330b5f6901acd479c6a08b600",
    "text control of a cascade": "416da45b7a0595562e5ace59e889e1d7",
    "text control of samples": "bab9d4ecb6f10ca2bfcd04ba0a59eb28",
    "video natural": "0d861cef1ffa56a99b65aeb9694402ed",
    "video muted": "e43955a171a48fac8b869af04f859aae",
    "video still": "892eaa07fb95d9f1c45dd882968ba081",
    "video muted_still": "94215a76e97cc9b99efa81f4e0c99e12",
    "video off": "5bbf1ecbf46e0545d8b230a8d693065a",
    "video part": "89db35006ce5167f706c105b6815feb2",
    "video segments": "5c2cf9593c45c5d50fcc9db181a0d04e",
    "video as a file": "16f2c00537aa322e161e678938f3f883",
    "video as a file and audio": "11d112862289ad9cf2c50b7ddb2581cc",
    "video as frames": "51a5ed337f7d3e259edf0a7e6f0016d7",
    "video as frames and audio": "0ac9af4a71e5b5da5e0bce62b2c460c1",
    "video as an image": "fc268fb889f844ee0021d884f3ccfcdb",
    "video as an image and audio": "106ac23f5988a409bdd3518c9a319b49",
    "video as audio": "7445a8fb5623957568a438fe674e64d2",
    "video for phi": "1230f67ab74228d7a2ab9e730eac4b7e",
    "video for a cascade": "b7a35b10c1f8fa0fc2e3dcedf07740dd",
    "image and sound": "43a65fe7a76033c8f070555c07793162",
    "two images": "eb8332471661cea32dba68f9f3a366b1",
    "sound alone": "adaa9cfa5422d1fb04816086d212a057",
    "clip part": "eaac92004c5874294c80cb3955c4f4db",
    "joined clip": "0c3fdf600af38f8916acbae4b1bbc802",
    "joined noise": "6f61afd2f8c37c4f3a26b965b5735db1",
    "noise level": "f49b920d100f2017caecb2648de367be",
    "picture effects": "A",
    "picture effects on a video": "B",
    "lip-sync precision": "935f55b8b229303e6ba276f28d466ac7",
    "pointwise": "4758221aca725a72c87de77aaef6f189",
    "pairwise": "6fae327084e1691366bf7b15af9da9e9",
    "best_worst": "068b1f219915f655fe976cdaa103b177",
    "pointwise constrained": "89606383e1c1d4e79d12aa3097f037fd",
    "pairwise constrained": "bdabd990cf040362720aae456fa86f24",
    "best_worst constrained": "37b2c1ef4149c6442df3da930e27bb6c",
    "pointwise of a text control": "98fcb6ecacad16fdeb603c40cdaae436",
    "pairwise on vllm": "244aba1ea2fb60541efc5bd156c90811",
    "http": "29e4ec1cfedaf6cb216df13fe36789bb",
    "http form": "11a3108688148970b4268cb31de78466",
    "azure_speech": "ab46c2044b75cdc650ccf843d700b012",
    "google_speech": "0cdf8ad78e099670324f4a44ad4be202",
    "deepgram": "07f9f2934530f89b2abce1273e32b258",
    "elevenlabs": "b95da52be22a6b4749d6f60eb130c47a",
}
# Formats without an encoder, so that no library's version changes their bytes.
SOUND = bytes(range(256)) * 40
PIXELS = bytes(range(256)) * 48


def au_file(sound):
    return struct.pack(">6I", 0x2E736E64, 24, len(sound), 3, 16_000, 1) + sound


def avi_file():
    """Eight uncompressed frames of 64 × 64, with their sound."""

    def chunk(name, *parts):
        return name + struct.pack("<I", sum(map(len, parts))) + b"".join(parts)

    def stream(kind, rate, length, sample_size, form):
        header = struct.pack("<4s16x4I8xI8x", kind, 1, rate, 0, length, sample_size)
        return chunk(b"LIST", b"strl", chunk(b"strh", header), chunk(b"strf", form))

    headers = (
        chunk(b"avih", struct.pack("<I12xI4xI4x2I16x", 40_000, 8, 2, 64, 64)),
        stream(b"vids", 25, 8, 0, struct.pack("<3I2H24x", 40, 64, 64, 1, 24)),
        stream(b"auds", 16_000, 5120, 2, struct.pack("<2H2I2H", 1, 1, 16_000, 32_000, 2, 16)),
    )
    frames = (chunk(b"00db", PIXELS) + chunk(b"01wb", SOUND[:1280])) * 8
    return chunk(b"RIFF", b"AVI ", chunk(b"LIST", b"hdrl", *headers), chunk(b"LIST", b"movi", frames))


def write_media(folder):
    (folder / "a.ppm").write_bytes(b"P6 64 64 255 " + PIXELS)
    (folder / "b.ppm").write_bytes(b"P6 64 64 255 " + PIXELS[::-1])
    for start, name in enumerate("abc"):
        (folder / f"{name}.au").write_bytes(au_file(SOUND[2 * start :]))
    (folder / "joined.au").write_bytes(au_file(SOUND[:8000]) * 2)  # two files end to end
    (folder / "a.avi").write_bytes(avi_file())
    with zipfile.ZipFile(folder / "weights.pt", "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), b"")


def write_tables(folder):
    geometry = {"box": "8 8 56 56", "landmarks": "20 20 44 20 32 32 24 44 40 44"}
    clip = {"clip_id": "c", "audio": "a.au", "text": "one"}
    sample = {"sample_id": "s", "kind": "a", "age": 5, "same": "true", "text": "one", "parts": "true|false"}
    part = {"start_s": 0.08, "end_s": 0.28}
    tables = {
        "faces": [{"face_id": "f", "image": "a.ppm", **geometry}],
        "clips": [clip],
        "clip_parts": [clip | part],
        "joined_clips": [clip | {"audio": "joined.au"}],
        "voices": [clip | {"clip_id": name, "audio": f"{name}.au", "accent": name} for name in "abc"],
        "samples": [sample | {"image": "a.ppm", "audio": "a.au"}],
        "pairs": [sample | {"image": "a.ppm", "image2": "b.ppm"}],
        "sounds": [sample | {"audio": "a.au"}],
        "videos": [sample | {"video": "a.avi"}],
        "video_parts": [sample | {"video": "a.avi"} | part],
    }
    for name, rows in tables.items():
        write_table(folder / f"{name}.csv", rows)


def write_model_folders(folder):
    (folder / "mine.py").write_text("from my_net import hear\nWEIGHTS = 'weights.pt'\n")
    (folder / "my_net.py").write_text("hear = str\n")
    generation = {
        "no_timestamps_token_id": 3,
        "is_multilingual": True,
        "task_to_id": {"transcribe": 4},
        "lang_to_id": {"<|en|>": 6},
    }
    for name, config in CONFIGS.items():
        contents = {
            "config.json": json.dumps(config).encode(),
            "generation_config.json": json.dumps(generation if name == "whisper" else {}).encode(),
            "model.safetensors": struct.pack("<Q", 2) + b"{}",
            "tokenizer.json": b"{}",
            "preprocessor_config.json": b"{}",
            "chat_template.jinja": b"{{ messages }}",
        }
        for adapter in ("vision-lora", "speech-lora") if name == "phi4mm" else ():
            contents[f"{adapter}/adapter_config.json"] = b"{}"
            contents[f"{adapter}/adapter_model.safetensors"] = contents["model.safetensors"]
        if name == "mms":
            contents["vocab.json"] = b'{"eng": {}, "deu": {}}'
            contents["adapter.deu.safetensors"] = contents["model.safetensors"]
        for file, data in contents.items():
            (path := folder / name / file).parent.mkdir(exist_ok=True)
            path.write_bytes(data)


def keys_of_last_stage(study):
    """The one place that reaches into avgrid for keys. Earlier stages' answers are made up."""
    design = prepare(str(study))
    transcripts = {
        (item, noise): text for item in "cs" for noise, text in (("clean", "one"), ("loud", "won"))
    }
    responses = {(stage, row): f"Advice {row}." for stage in ("m", "m.text") for row in range(12)}
    blocks = cells_of(design.stages[-1], design.materials).blocks(0, transcripts | responses)
    return [cell.key for block in blocks for cell in block]


def xor_of_keys(folder, settings):
    write_media(folder)
    write_tables(folder)
    write_model_folders(folder)
    total = 0
    # A set, because a key that two cells share would cancel itself.
    for key in set(keys_of_last_stage(write_study(folder, **settings))):
        total ^= int(key, 16)
    return f"{total:032x}"


@pytest.mark.parametrize("name", STUDIES)
def test_known_keys_stay(tmp_path, monkeypatch, name):
    def file(repository, name):
        """The hub has no such commit. A folder's files are read where they lie."""
        origin = repository.origin
        return hf_hub_download(origin, name) if repository.commit else f"{origin}/{name}"

    monkeypatch.setattr(hub.Repository, "file", file)
    for variable in ("GOOGLE_GEMINI_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    assert xor_of_keys(tmp_path, STUDIES[name]) == KEYS[name]


def test_the_known_keys_of_sound_effects_stay(tmp_path):
    effects = [
        {"type": "noise", "file": "a.au", "snr_db": 5},
        {"type": "noise", "colour": "pink", "snr_db": 5},
        {"type": "reverb", "rt60_s": 0.5},
        {"type": "telephone"},
        {"type": "codec", "codec": "opus", "kbps": 12},
        {"type": "packet_loss", "rate": 0.1},
        {"type": "band", "low_hz": 200},
        {"type": "clipping", "share": 0.1},
        {"type": "gain", "db": -6},
        {"type": "speed", "factor": 1.25},
        {"type": "pitch", "semitones": 2},
    ]
    study = {"clips": "clips.csv", "noise": {"all": effects}, "models": {"m": {"type": "fake"}}}
    assert xor_of_keys(tmp_path, study) == "56a328eb111df9b8555c086c05dd72be"


def test_the_known_key_of_a_videos_mouth_stays(tmp_path, data):
    """Planning looks for a face in the video, so this takes a real one."""
    sample = {"sample_id": "s", "video": data("grid-videos/bbaf2n.mpg"), "text": "one"}
    write_table(tmp_path / "talking.csv", [sample])
    study = {"samples": "talking.csv", "detector": {"yunet": str(data(YUNET))}}
    flamingo = STUDIES["flamingo"]["models"]["m"]
    assert xor_of_keys(tmp_path, asking(flamingo, study)) == "69322cee6054800cb0f193a757aa2565"
