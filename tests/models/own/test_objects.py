"""Functions and instances of `Model`, in a study that is given in Python."""

import importlib
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pydantic
import pytest

import avgrid
from avgrid import files
from avgrid.engine.local import warm_process
from avgrid.models.local.whisper import Whisper
from avgrid.study.spec import Study
from fake_models import Fake
from support.cells_of_notebooks import CELLS, MODEL
from support.own import answer, design, exported, key, said, session, write
from support.studies import avgrid_process, toy_study, write_table

TESTS = str(Path(__file__).parents[2])
IDENTIFY = """
import json, sys
from avgrid.study.spec import Study
from support.own import session

def identity(cell):
    study = Study.model_validate({"name": "a", "clips": "a", "models": {"m": session(cell)["model"]}})
    return study.models["m"].identify({})
"""
identity = session(IDENTIFY)["identity"]


def in_another_process(cells, seed):
    code = f"{IDENTIFY}\nprint(json.dumps([*map(identity, json.load(sys.stdin))]))"
    paths = os.pathsep.join([TESTS, os.environ["PYTHONPATH"]])
    environment = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONPATH": paths}
    return json.loads(
        subprocess.check_output(
            [sys.executable, "-c", code], input=json.dumps(cells).encode(), env=environment
        )
    )


@pytest.mark.parametrize("name", CELLS)
def test_an_edit_changes_the_key_and_the_answer(name):
    seen = []
    for word in ("one", "two"):
        cell = CELLS[name].replace("'one'", repr(word))
        study = Study.model_validate({"name": "a", "clips": "a", "models": {"m": session(cell)["model"]}})
        seen.append((model := study.models["m"]).identify({}))
        assert model.identify({}) == seen[-1] == identity(f"# A comment\n\nUNUSED = object()\n{cell}")
        assert model.load("cpu")([avgrid.Request()])[0].text == word
    assert seen[0] != seen[1]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="each Python has its own bytecode")
def test_the_known_keys_stay():
    """An upgrade must not bill anyone again. Never change these to make a test pass."""
    names = ("helper", "closure", "partial", "bound object", "Model's field")
    assert files.digest([identity(CELLS[name]) for name in names]) == "7475e0ae475c924093e791372371cbaf"


def test_another_process_has_the_same_keys():
    assert in_another_process([*CELLS.values()], seed=1) == [*map(identity, CELLS.values())]


NETWORK = """
import torch
torch.manual_seed({})
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.GRU(2, 2), torch.nn.BatchNorm1d(2)).bfloat16()
net = Net()
@torch.no_grad()
def model(request): return str(net)
"""
PIPELINE = """
from transformers import pipeline
asr = pipeline("automatic-speech-recognition", "openai/whisper-tiny")
def model(request): return asr(request.audio)["text"]
"""


@pytest.mark.slow
def test_a_loaded_network_counts_by_its_weights():
    cells = [
        NETWORK.format(0),
        NETWORK.format(1),
        PIPELINE,
        PIPELINE + "asr.model.generation_config.num_beams = 2",
    ]
    found = in_another_process(cells, seed=1)
    assert found == in_another_process(cells, seed=2) and len({each["code"] for each in found}) == 4


def test_a_module_counts_as_it_is_in_memory_and_as_far_as_it_is_used(tmp_path, without_ray, monkeypatch):
    source = "import threading\nLOCK, WORD, OTHER = threading.Lock(), 'one', 1\ndef say(): return WORD"
    write(tmp_path, "my_helpers.py", source)
    write(tmp_path, "my_late.py", "WORD = 'two'")
    monkeypatch.syspath_prepend(tmp_path)
    helpers = importlib.import_module("my_helpers")
    cell = (
        "import my_helpers\ndef f(request):\n  import my_late\n  return f'{my_helpers.say()} {my_late.WORD}'"
    )
    function = session(cell)["f"]
    seen = [key(tmp_path, function)]
    helpers.OTHER = 2
    write(tmp_path, "my_helpers.py", "edited, and not reloaded")
    assert key(tmp_path, function) == seen[0]
    helpers.WORD = "won"
    seen.append(key(tmp_path, function))
    write(tmp_path, "my_late.py", "WORD = 'too'")
    planned = design(tmp_path, function)
    del sys.modules["my_helpers"]
    helpers.WORD = "changed during the run"
    (tmp_path / "my_late.py").unlink()
    assert answer(planned, tmp_path / "run")["m"][0].answer == "won too"
    assert len({*seen, planned.stages[0].key}) == 3


def test_an_object_that_may_differ_in_each_process_needs_a_version(tmp_path):
    cell = """
        import tenacity
        def word(_): return {!r}
        helper = tenacity.retry_if_result(word)
        helper.session = {}
        def f(request): return helper.predicate(0)
    """

    def model(word="one", number=1, version="1"):
        return {"type": "python", "function": session(cell.format(word, number))["f"], "version": version}

    with pytest.raises(avgrid.InputError, match=r"uses `helper`, which holds a tenacity .* Give a `version`"):
        key(tmp_path, model(version=None))
    assert key(tmp_path, model()) == key(tmp_path, model(number=2))
    assert len({key(tmp_path, each) for each in (model(), model("two"), model(version="2"))}) == 3
    with pytest.raises(avgrid.InputError, match="would share their answers"):
        design(tmp_path, models={"a": model(), "b": model(number=2)})


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (
            "import ssl\nclient = [ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)]\nmodel = lambda r: client",
            "uses `client`, which cannot be",
        ),
        ("model = lambda request: globals().get('WORD')", r"uses `globals\(\)`.*Give a `version`"),
        ("model = lambda audio, rate: ''", "must take one argument"),
        (CELLS["Model's code"] + "model = Mine", "Mine is a class. Give an instance"),
    ],
)
def test_what_cannot_be_run_is_refused(tmp_path, cell, message):
    with pytest.raises((avgrid.InputError, pydantic.ValidationError), match=message):
        key(tmp_path, session(cell)["model"])


def test_a_worker_has_its_own_lock_and_appends_to_an_open_log(tmp_path, without_ray):
    cell = """
        import threading
        LOCK, MINE = threading.Lock(), threading.local()
        def model(request):
            with LOCK:
                MINE.word = "one"
                print(MINE.word, file=LOG)
            return MINE.word
    """
    for _ in range(2):
        with open(tmp_path / "calls.log", "a") as log:
            (variables := session(cell))["LOG"] = log
            assert said(tmp_path, variables["model"]) == ["one"] * 2
    assert (tmp_path / "calls.log").read_text() == "one\none\n"


def test_a_secret_is_in_no_key_and_no_file(tmp_path, without_ray):
    cell = "API_KEY = {!r}\ndef model(request): raise ValueError(API_KEY)"
    secrets = "Zq8x1Lw0Pv7Ty3Nb5Kd2", "Yb2m9Rc4Hs6Jf1Wg8Qe3"
    assert identity(cell.format(secrets[0])) == identity(cell.format(secrets[1]))
    assert said(tmp_path, session(cell.format(secrets[0]))["model"]) == ["ValueError: [secret]"] * 2
    instance = MODEL.format("api_key: str; beam: int = 77", "int(self.api_key)", f"api_key={secrets[1]!r}")
    assert said(tmp_path, session(instance)["model"], "other")[0].endswith("'[secret]'")
    record = (tmp_path / "other/run.json").read_text()
    assert secrets[1] not in record and '"beam": 77' in record


def test_an_instances_file_counts_by_its_content(tmp_path):
    def of(name, content):
        path = str(write(tmp_path, name, content))
        return identity(MODEL.format("weights: avgrid.File", "''", f"weights={path!r}"))

    assert of("a.txt", "1") == of("b.txt", "1") != of("b.txt", "2")


def test_an_instance_of_a_known_kind_is_as_in_a_study_file(tmp_path):
    assert key(tmp_path, Fake(bias=1)) == key(tmp_path, {"type": "fake", "bias": 1})
    given = {"name": "a", "clips": "a", "models": {"m": Whisper(model="openai/whisper-tiny")}}
    assert warm_process.suits(Study.model_validate(given).models["m"])


CONVERSATION = """
import avgrid

class Chat(avgrid.Model):
    system: str | None = None
    def consumes(self): return {"text", "audio"}
    def load(self, device):
        return lambda requests: [avgrid.Answer(f"{self.system} {len(r.audio)}") for r in requests]

models = {
    "chat": Chat(),
    "a": {"type": "cascade", "first": lambda request: "alpha", "second": lambda request: request.text},
    "b": {"type": "cascade", "first": lambda request: "beta", "second": lambda request: request.text},
}
judges = {"j": {"model": lambda request: '{"kind": %d}' % (3 + request.text.count("beta")),
                "methods": ["pointwise"], "rubric": {"kind": "Is it kind?"}}}
task = {"type": "respond", "system": "Be kind."}
"""


def converse(folder):
    variables = session(CONVERSATION)
    toy_study(folder, 0)
    write_table(
        folder / "clips.csv", [{"clip_id": n, "audio": f"c{n}.wav", "text": "Help?"} for n in range(2)]
    )
    planned = design(folder, **{name: variables[name] for name in ("models", "judges", "task")})
    found = {
        name: {each.answer for each in stored} for name, stored in answer(planned, folder / "run").items()
    }
    assert found["chat"] == {"Be kind. 4800"} and found["j.pointwise"] == {'{"kind": 3}', '{"kind": 4}'}
    assert all("alpha" in text for text in found["a"]) and all("beta" in text for text in found["b"])


def test_objects_converse_and_judge_and_their_folder_opens_without_them(tmp_path, without_ray):
    converse(tmp_path)
    assert all(b"beta" in data for data in exported(tmp_path, "b"))


@pytest.mark.slow
def test_so_they_do_on_ray_and_in_another_process(tmp_path):
    converse(tmp_path)
    run = tmp_path / "run"
    assert avgrid_process("status", run).code == avgrid_process("report", run).code == 0
    shown = avgrid_process("show", run, "--where", "stage=chat", "--export", tmp_path / "heard")
    assert shown.code == 0 and len(list((tmp_path / "heard").glob("*.wav"))) == 2


@pytest.mark.slow
def test_every_cell_loads_in_a_process_that_never_ran_it(tmp_path):
    models = []
    for cell in CELLS.values():
        study = Study.model_validate({"name": "a", "clips": "a", "models": {"m": session(cell)["model"]}})
        models.append(study.models["m"])
        models[-1].identify({})
    code = (
        "import avgrid, pickle, sys\n"
        "print(*(model.load('cpu')([avgrid.Request()])[0].text for model in pickle.load(sys.stdin.buffer)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(models))
    assert printed.split() == [b"one"] * len(CELLS)
