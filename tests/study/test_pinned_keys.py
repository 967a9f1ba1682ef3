"""An upgrade must not bill anyone again. Never change these keys to make a test pass."""

import zipfile

import pytest
from huggingface_hub import hf_hub_download

from avgrid import hub
from avgrid.study.cells import grid
from avgrid.study.design import prepare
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
KEYS = {
    "whisper": "43707ca71ed751ea8467369927ee116e",
    "flamingo": "357815ff8c69d31e7eda0b3fe1c55da5",
    "cascade": "d90e7ba9f22c99f84285d4fff12c1655",
    "gemini": "b3441cdec0ab6ef106314e37ec9bc101",
    "openai": "31bd19543cee0a18d18a9ecf9d71bb61",
    "classify": "53bc165308f3d9440464a1991523419a",
}


def xor_of_keys(folder, settings):
    # Formats without an encoder, so that no library's version changes their bytes.
    (folder / "a.ppm").write_bytes(b"P6 64 64 255 " + bytes(range(256)) * 48)
    header = b"".join(n.to_bytes(4, "big") for n in (0x2E736E64, 24, 10_240, 3, 16_000, 1))
    (folder / "a.au").write_bytes(header + bytes(range(256)) * 40)
    with zipfile.ZipFile(folder / "weights.pt", "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), b"")
    geometry = {"box": "8 8 56 56", "landmarks": "20 20 44 20 32 32 24 44 40 44"}
    write_table(folder / "faces.csv", [{"face_id": "f", "image": "a.ppm", **geometry}])
    write_table(folder / "clips.csv", [{"clip_id": "c", "audio": "a.au", "text": "one"}])
    truths = {"kind": "a", "age": 5, "same": "true", "text": "one"}
    write_table(folder / "samples.csv", [{"sample_id": "s", "image": "a.ppm", "audio": "a.au", **truths}])
    design = prepare(str(write_study(folder, **settings)))
    transcripts = {("c", "clean"): "one", ("c", "loud"): "won"}
    total = 0
    for block in grid.blocks(design.stages[-1], design.materials, 0, transcripts):
        for cell in block:
            total ^= int(cell.key, 16)
    return f"{total:032x}"


@pytest.mark.parametrize("name", STUDIES)
def test_known_keys_stay(tmp_path, monkeypatch, name):
    monkeypatch.setattr(hub.Repository, "file", lambda self, name: hf_hub_download(self.location, name))
    for variable in ("GOOGLE_GEMINI_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    assert xor_of_keys(tmp_path, STUDIES[name]) == KEYS[name]
