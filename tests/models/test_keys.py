"""A key holds all that shapes an answer, and nothing else."""

import dataclasses
import sys
import zipfile
from typing import Literal

import pydantic
import pytest

import avgrid
from avgrid import files, hub
from avgrid.models import loading
from avgrid.models.local.transformers_model import HubModel
from avgrid.models.registry import BUILT_IN, find_kind
from avgrid.models.vllm import model as vllm
from avgrid.study.cells import cells_of
from avgrid.study.design import prepare
from support.model_folders import edit, hollow, linked, write_weights
from support.studies import cells, toy_study, write_study

CODE = {"auto_map": {"AutoModel": "net.Net"}}
FOLDERS = {
    "whisper": {"model_type": "whisper"},
    "chat": {"audio_config": {}, "vision_config": {}, **CODE},
    "qwen": {"model_type": "qwen2_5_omni", **CODE},
}
VENDORS = ("azure_speech", "google_speech", "deepgram", "elevenlabs")
PLAIN = {
    "whisper": {"model": "./whisper"},
    "whisper_flamingo": {"checkpoint": "a.pt", "tokenizer": "./words"},
    "transformers": {"model": "./chat"},
    "vllm": {"model": "./qwen"},
    "gemini": {"model": "a"},
    "openai": {"model": "a"},
    "http": {"url": "http://127.0.0.1:9/asr", "version": "1"},
    "azure_speech": {"language": "en-US", "region": "eastus"},
    **{kind: {"language": "en", "model": "a"} for kind in ("google_speech", "deepgram", "elevenlabs")},
    "omnivinci": {"model": "./chat", "trust_remote_code": True},
    "lfm2_audio": {"model": "./chat"},
    "cascade": {"first": {"type": "fake"}, "second": {"type": "transformers", "model": "./chat"}},
    "hybrid": {
        "first": {"type": "whisper", "model": "./whisper", "timestamps": True},
        "second": {"type": "fake"},
    },
    "python": {"function": "mine.py:one", "inputs": ["text", "audio"]},
    "command": {"run": ["echo", "{text}", "{audio}"], "version": "1"},
}
PAIR = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string"}}}
# Another value for each setting, or a pair of that and the settings that it needs. `type.setting` goes first.
SHAPING = {
    "alternatives": (True, {"beam_size": 2}),
    "answer_field": ("b", {"json_schema": PAIR, "answer_field": "a"}),
    "api": "transcription",
    "audio_only": True,
    "base_model": ("./other-whisper", {"model": "./lora", "base_model": "./whisper"}),
    "transformers.base_model": ("./other-chat", {"model": "./lora", "base_model": "./chat"}),
    "base_url": "http://127.0.0.1:9/v1",
    "beam_size": 2,
    "checkpoint": "b.pt",
    "engine": {"quantization": "fp8"},
    "extra_body": {"top_k": 1},
    "first": {"type": "fake", "bias": 1},
    "files": ["a.pt"],
    "hybrid.first": {"type": "whisper", "model": "./other-whisper", "timestamps": True},
    "hybrid.second": {"type": "fake", "bias": 1},
    "filler_rate": 60,
    "fillers": ["er"],
    "fps": 5,
    "function": "mine.py:other",
    "identity": "b",
    "inputs": ["audio"],
    "interleaved": True,
    "json_schema": {"type": "string"},
    "language": "de",
    "openai.language": ("de", {"api": "transcription"}),
    "transformers.language": ("de", {"model": "./whisper"}),
    "vllm.language": ("de", {"model": "./whisper"}),
    "max_frames": (3, {"inputs": ["audio", "frames"]}),
    "max_tokens": 7,
    "media_processing": "static",
    "media_resolution": "low",
    "model": "./other-chat",
    "whisper.model": "./other-whisper",
    "vllm.model": "./other-qwen",
    "precision": "float16",
    "omnivinci.precision": "float32",
    "processor": {"max_pixels": 9},
    "prompt": "Write {transcript}.",
    **{f"{kind}.prompt": "Write." for kind in PLAIN if kind != "cascade"},
    "reasoning_effort": "low",
    "revision": ("1" * 40, {"model": "a/b", "revision": "0" * 40}),
    "run": ["echo", "-n", "{text}", "{audio}"],
    "second": {"type": "transformers", "model": "./other-chat"},
    "seed": 1,
    "system": "Be brief.",
    "temperature": 1,
    "template": {"think": True},
    "thinking_budget": 9,
    "thinking_level": "low",
    "timestamps": True,
    "trust_remote_code": True,
    "version": "2",
    "vertex": {"project": "p"},
    # Over HTTP.
    "body": {"audio": "{audio}"},
    "empty_when": {"status": "NoMatch"},
    "form": {"file": "{audio}"},
    "headers": {"X-Model": "b"},
    "http.prompt": ("Write.", {"query": {"q": "{prompt}"}}),
    "join": "",
    "method": "PUT",
    "ok_when": {"code": 0},
    "options": {"diarize": True},
    "project": "p",  # which picks the version of the API
    "query": {"language": "de"},
    "region": "eu",
    "text": "transcript",
    "url": "http://127.0.0.1:9/other",
    "http.version": "2",
}
PRICES = {"usd_per_million_tokens": {"input": 1, "output": 1}}
INERT = {
    # Where and how fast it runs.
    "accelerator_type": "L4",
    "batch": True,
    "batch_jobs": 2,
    "batch_size": 2,
    "batch_tokens": 10**6,
    "concurrency": 2,
    "gpus": 0,
    "max_inline_mb": 1,
    "max_workers": 2,
    "min_workers": 2,
    "poll_s": 1,
    "python": "python3",
    "runtime_env": {"env_vars": {"A": "b"}},
    "wave_mb": 1,
    "workers": 2,
    # Who pays, and how much.
    "api_key_env": "OTHER",
    "billing_step_s": 15,
    "budget_usd": (1, PRICES),
    **{f"{kind}.budget_usd": (1, {"usd_per_call": 1}) for kind in ("http", *VENDORS)},
    "expected_output_tokens": 1,
    "quota": "q",
    "requests_per_minute": 1,
    "tokens_per_minute": 10**6,
    "usd_per_audio_minute": 1,
    "usd_per_call": 1,
    **PRICES,
    # Whether there is an answer at all.
    "attempts": 1,
    "backoff_s": 1,
    "max_audio_s": 20,
    "outage_s": 1,
    "timeout_s": 1,
    # It thins only a sample's video, whose own key holds it.
    "command.max_frames": 3,
    "python.max_frames": 3,
    # Any that is accepted numbers its tokens alike.
    "whisper_flamingo.tokenizer": "./other-words",
}
REFUSED = {
    "whisper.prompt": "Write.",
    "whisper_flamingo.prompt": "Write.",
    "omnivinci.trust_remote_code": False,
    "gemini.accelerator_type": "L4",
    "openai.accelerator_type": "L4",
    **{f"{kind}.accelerator_type": "L4" for kind in ("http", *VENDORS)},
    **{f"{kind}.prompt": "Write." for kind in VENDORS},
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = toy_study(tmp_path_factory.mktemp("keys"), face_count=1, clip_count=1).parent
    for seed, prefix in enumerate(("", "other-")):
        for name, config in FOLDERS.items():
            hollow(home / (prefix + name), seed, **config)
        linked(home / f"{prefix}words", "openai/whisper-tiny", ["tokenizer.json", "config.json"][: seed + 1])
        with zipfile.ZipFile(home / f"{'ab'[seed]}.pt", "w") as archive:
            archive.writestr("archive/data.pkl", prefix)
    write_weights(home / "lora" / "adapter_model.safetensors")
    (home / "lora" / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    rows = "face_id,image,landmarks\nf,f0.png,20 20 44 20 32 32 24 44 40 44\n"
    (home / "faces.csv").write_text(rows)
    (home / "mine.py").write_text("one, other = str, repr")
    return home


def keys(home, model):
    design = prepare(str(write_study(home, faces="faces.csv", clips="clips.csv", models={"m": model})))
    earlier = {("c0", "clean"): "one", ("c0", "clean#0"): '[[0, 1, "uh one"]]'}
    blocks = (cells_of(stage, design.materials).blocks(0, earlier) for stage in design.stages)
    return {cell.key for stage in blocks for block in stage for cell in block}


@pytest.mark.parametrize("kind", BUILT_IN)
def test_every_setting_changes_the_keys_or_cannot_change_an_answer(kind, home, monkeypatch):
    def on_the_hub(location, revision, pins, find=hub.find, **options):
        folder = str(home / PLAIN[kind]["model"]) if revision else location
        found = find(folder, None, pins, **options)
        return (
            dataclasses.replace(found, identity=find(location, revision, pins).identity)
            if revision
            else found
        )

    monkeypatch.setattr(hub, "find", on_the_hub)
    monkeypatch.setattr(vllm, "find_spec", lambda name: True)
    plain = {"type": kind, **PLAIN[kind]}
    usual = keys(home, plain)
    for setting in find_kind(kind).model_fields.keys() - {"type"}:
        names = (f"{kind}.{setting}", setting)
        listed = [
            (table, table[name]) for name in names for table in (REFUSED, SHAPING, INERT) if name in table
        ]
        assert listed, f"Add `{setting}` to SHAPING, or to INERT if it cannot change an answer."
        table, value = listed[0]
        value, beside = value if isinstance(value, tuple) else (value, {})
        changed = plain | beside | {setting: value}
        if table is REFUSED:
            with pytest.raises(avgrid.InputError):
                keys(home, changed)
        else:
            before = keys(home, plain | beside) if beside else usual
            assert (keys(home, changed) != before) == (table is SHAPING), setting


def add(folder, name, content="{}"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(content)


def identity(folder, pins=None):
    return hub.find(str(folder), None, {} if pins is None else pins).identity


LEFT_BY_TRAINING = [
    *("README.md", "LICENSE", "eval_results.json", "all_results.json", "trainer_state.json"),
    *("training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state_0.pth", "train.log", "loss.png"),
    *(
        "checkpoint-500/model.safetensors",
        "runs/x/events.out.tfevents.1",
        "__pycache__/net.pyc",
        ".git/index",
    ),
]


@pytest.mark.parametrize("config", [{}, CODE], ids=["transformers' code", "its own code"])
def test_a_folders_key_is_of_what_can_be_loaded(tmp_path, config):
    seen = [identity(hollow(tmp_path, **config))]
    for name in LEFT_BY_TRAINING + ([] if config else ["notes.txt", "train.py", "scores.json"]):
        add(tmp_path, name)
        assert identity(tmp_path) == seen[0], name
    loaded = ["llm/model.safetensors", "a/b/config.json", "merges.txt", "chat_template.jinja", "spiece.model"]
    for name in loaded + (["net.py", "lib/layers.py", "means.npy"] if config else []):
        add(tmp_path, name)
        seen.append(identity(tmp_path))
    assert len(set(seen)) == len(seen)


def test_a_run_folder_of_format_1_keeps_a_models_key_if_that_covered_all_that_is_loaded(tmp_path):
    def as_in_format_1():
        return files.digest({path.name: files.sha256(str(path)) for path in tmp_path.glob("*.*")})

    add(hollow(tmp_path), "training_args.bin")
    then, pins = as_in_format_1(), hub.Resumed()
    assert identity(tmp_path) != then == identity(tmp_path, pins)
    add(tmp_path, "eval_results.json")
    assert identity(tmp_path, pins) == then
    write_weights(tmp_path / "model.safetensors", 1)
    assert identity(tmp_path, pins) != then
    edit(tmp_path / "config.json", **CODE)
    add(tmp_path, "llm/model.safetensors")
    assert identity(tmp_path, hub.Resumed()) != as_in_format_1()


def test_a_folders_own_way_of_generating_is_in_its_key(tmp_path):
    add(hollow(tmp_path), "custom_generate/generate.py", "one")
    before = identity(tmp_path)
    add(tmp_path, "custom_generate/generate.py", "two")
    assert identity(tmp_path) != before


def test_code_from_another_repository_is_pinned(tmp_path):
    hollow(tmp_path, auto_map={"AutoModel": "a/b--net.Net"})
    model = HubModel(model=str(tmp_path), trust_remote_code=True)
    assert model.identify({"a/b@main": "0" * 40}) != model.identify({"a/b@main": "1" * 40})
    assert model._trust()["code_revision"] == "1" * 40


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "adapter_config.json"])
def test_a_folder_that_changes_after_planning_is_not_loaded(tmp_path, name):
    model = HubModel(model=str(hollow(tmp_path)))
    model.identify({})
    add(tmp_path, "eval_results.json")
    assert model._parts.own.location == str(tmp_path)
    add(tmp_path, name, "[]")
    with pytest.raises(avgrid.InputError, match=f"{name} changed after the run began"):
        model.load("cpu")


class Head(pydantic.BaseModel):
    weights: avgrid.File
    words: frozenset[str] = frozenset()


class Mine(avgrid.Model):
    one: avgrid.File | None = None
    some: list[avgrid.File] | None = None
    named: dict[str, avgrid.File] = {}
    either: Literal["auto"] | int | avgrid.File | tuple[avgrid.File, str] = "auto"
    heads: list[Head] = []
    words: set[str] = set()

    def consumes(self):
        return {"audio"}

    def load(self, device):
        return list


@pytest.mark.parametrize(
    "settings",
    [
        {"one": "w"},
        {"some": ["w"]},
        {"named": {"a": "w"}},
        {"either": "w"},
        {"either": ["w", "no file"]},
        {"heads": [{"weights": "w"}]},
        {"one": "."},
    ],
    ids=str,
)
def test_a_plug_ins_files_are_keyed_by_content_and_checked_on_loading(tmp_path, settings):
    def made(folder, content):
        add(tmp_path / folder, "w", content)
        model = Mine.model_validate({"type": "mine", **settings}, context={"folder": str(tmp_path / folder)})
        return model, loading.identify(model, {})

    (model, first), (_, moved) = made("here", "1"), made("there", "1")
    loading.load(model, "cpu")
    assert first == moved != made("here", "2")[1]
    with pytest.raises(avgrid.InputError, match="changed after the run began"):
        loading.load(model, "cpu")


def test_a_plug_ins_sets_are_keyed_in_one_order():
    letters = list("abcdefghij")
    model = Mine(type="mine", words=letters, heads=[{"weights": __file__, "words": letters}], some=None)
    found = model.identify({})
    assert found["words"] == found["heads"][0]["words"] == letters and found["either"] == "auto"


PLUG_IN = """
import avgrid

class Own(avgrid.Model):
    weights: avgrid.File

    def identify(self, pins):
        return {"weights": avgrid.files.sha256(self.weights)}

    def consumes(self):
        return {"audio"}

    def load(self, device):
        import own_net
        return lambda requests: [avgrid.Answer(open(own_net.__file__).read())] * len(requests)
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A plug-in in a working tree, as an editable install leaves it."""
    add(tmp_path, "src/own_audit.py", PLUG_IN)
    add(tmp_path, "src/own_net/__init__.py", "'one'")
    add(tmp_path, "src/own-1.dist-info/METADATA", "Name: own\nVersion: 1\n")
    add(tmp_path, "src/own-1.dist-info/entry_points.txt", "[avgrid.models]\nown = own_audit:Own\n")
    add(tmp_path, "w")
    monkeypatch.syspath_prepend(tmp_path / "src")
    yield toy_study(tmp_path, face_count=0, clip_count=1, models={"m": {"type": "own", "weights": "w"}})
    for name in ("own_audit", "own_net"):
        sys.modules.pop(name, None)


def test_a_plug_ins_version_and_code_are_in_its_keys(own, tmp_path):
    def key(pins=None):
        return prepare(str(own), pins).stages[0].key

    first, of_format_1 = key(), prepare(str(own), {})
    add(tmp_path, "src/notebook.py")
    add(tmp_path, "src/own_net/README.md")
    assert key() == first
    assert of_format_1.stages[0].identity == {"weights": files.sha256(str(tmp_path / "w"))}
    assert key(of_format_1.pins) == of_format_1.stages[0].key
    add(tmp_path, "src/own_net/layers.py")
    second = key()
    assert key(of_format_1.pins) == second
    add(tmp_path, "src/own-1.dist-info/METADATA", "Name: own\nVersion: 2\n")
    assert len({first, second, key(), of_format_1.stages[0].key}) == 4


def test_a_changed_plug_in_is_asked_again(own, tmp_path, without_ray):
    for word in ("'one'", "'two'"):
        add(tmp_path, "src/own_net/__init__.py", word)
        avgrid.run(own, tmp_path / "run", quiet=True)
        assert [cell["answer"] for cell in cells(tmp_path / "run")] == [word]


def test_a_file_that_is_replaced_after_planning_answers_nothing(own, tmp_path, without_ray, monkeypatch):
    def replace(self, device):
        add(tmp_path, "w", "retrained")
        return lambda requests: [avgrid.Answer("one")] * len(requests)

    monkeypatch.setattr(find_kind("own"), "load", replace)
    with pytest.raises(avgrid.InputError, match="w changed after the run began"):
        avgrid.run(own, tmp_path / "run", quiet=True)
