"""The `datasets` library writes the inputs."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

import avgrid
import datasets
from avgrid import files
from avgrid.errors import InputError
from datasets import Audio, ClassLabel, Dataset, DatasetDict
from support.corpora import cut, imported, record, write_files
from support.studies import write_study, write_table

COMMIT = "c0ffee" + "0" * 34
ROWS = [("001", "NA", "07", "Welsh"), ("002", "None", "7", "Irish"), ("003", "Three", "07", "")]
CARD = """---
language: [no]
configs:
- config_name: no
  data_files:
  - {split: train, path: no/train-*}
  - {split: test.clean, path: [no/held/*.parquet]}
- config_name: sv
  data_dir: sv
---
"""


def speech(folder, embedded=True, seed=0):
    paths = [folder / "originals" / f"{seed}" / f"{row[0]}.flac" for row in ROWS]
    sounds = [record(path, seed + n) for n, path in enumerate(paths)]
    columns = {
        "audio": [{"bytes": p.read_bytes(), "path": p.name} if embedded else {"path": str(p)} for p in paths],
        "sentence": [row[1] for row in ROWS],
        "client_id": [row[2] for row in ROWS],
        "id": [5, 5, 6],
        "accent": [1, 0, -1],
        "phones": [["a"], [], ["b"]],
    }
    found = Dataset.from_dict(columns).cast_column("audio", Audio(decode=False))
    return found.cast_column("accent", ClassLabel(names=["Irish", "Welsh"])), sounds


def check(found, sounds):
    assert found.column("clip_id", "text", "speaker", "accent") == ROWS
    found.hears(*sounds)


@pytest.fixture(autouse=True)
def private_caches(tmp_path, monkeypatch):
    datasets.disable_progress_bars()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("embedded", [True, False])
def test_parquet(tmp_path, embedded):
    data, sounds = speech(tmp_path, embedded)
    data.to_parquet(path := tmp_path / "set" / "mine.parquet", batch_size=2)
    for source in (path, path.parent):
        check(found := imported("huggingface", source, tmp_path), sounds)
    assert found.column("id") == ["5", "5", "6"] and "lists or bytes: phones" in found.notes
    assert (tmp_path / "out" / "clips_audio").exists() == embedded


def test_save_to_disk(tmp_path):
    (test, sounds), (train, _) = speech(tmp_path, embedded=False), speech(tmp_path, seed=10)
    train.save_to_disk(tmp_path / "set" / "edge")  # an earlier save, whose shard stays
    DatasetDict(train=train, edge=test).save_to_disk(tmp_path / "set", num_shards={"train": 1, "edge": 2})
    with pytest.raises(InputError, match=r"several splits: edge, train. Name one with --split"):
        imported("huggingface", tmp_path / "set", tmp_path)
    check(imported("huggingface", tmp_path / "set", tmp_path, split="edge"), sounds)
    check(imported("huggingface", tmp_path / "set" / "edge", tmp_path), sounds)


@pytest.mark.slow
def test_the_library_is_not_needed(tmp_path):
    speech(tmp_path)[0].save_to_disk(tmp_path / "set")
    code = "import sys, avgrid; sys.modules['datasets'] = None\n"
    code += "avgrid.import_dataset('huggingface', 'set', 'c.csv')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("c_audio/*.flac"))) == 3


@pytest.mark.slow
def test_corpora_in_a_bucket(tmp_path, monkeypatch):
    from support.s3 import serve

    speech(tmp_path)[0].save_to_disk(tmp_path / "up/set")
    record(tmp_path / "up/wav/anna/a.wav", 0, channels=2)
    write_files(tmp_path / "up/wav/anna", **{"a.txt": "Hello"})
    write_files(tmp_path / "up/data/test", wav_scp="a sox wav/anna/a.wav -t wav - remix 2 |", text="a Hello")
    with serve(monkeypatch) as s3:
        for path in filter(lambda path: path.is_file(), (tmp_path / "up").rglob("*")):
            files.write(s3.uri(path.relative_to(tmp_path).as_posix()), path.read_bytes())
        for kind, source, clips in (("huggingface", "set", 3), ("kaldi", "data", 1), ("folder", "wav", 1)):
            table = avgrid.import_dataset(kind, s3.uri(f"up/{source}"), s3.uri(f"{kind}.csv")).path
            assert (
                avgrid.plan(write_study(tmp_path, clips=table, models={"m": {"type": "fake"}})).clips == clips
            )


def test_other_columns_and_arrays_of_samples(tmp_path):
    sounds = [record(tmp_path / "a.wav", seed) for seed in range(2)]
    arrays = [{"array": pcm / 32768, "sampling_rate": 16_000} for pcm in sounds]
    columns = {
        "speech": arrays,
        "said": ["A", "B"],
        "who": [{"id": "01", "sex": "f"}, {"id": "1", "sex": "m"}],
    }
    Dataset.from_dict(columns).to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"no column of text, but .*said.* --column text=NAME"):
        imported("huggingface", path, tmp_path)
    found = imported("huggingface", path, tmp_path, columns={"text": "said", "speaker": "who.id"})
    assert found.column("text", "speaker", "who_sex") == [("A", "01", "f"), ("B", "1", "m")]
    found.hears(*sounds)


def test_two_columns_of_recordings(tmp_path):
    (noisy, _), (clean, sounds) = speech(tmp_path, seed=10), speech(tmp_path)
    both = [
        noisy.rename_column("audio", "noisy"),
        clean.select_columns("audio").rename_column("audio", "clean"),
    ]
    datasets.concatenate_datasets(both, axis=1).to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"noisy and clean. Name one with --column audio="):
        imported("huggingface", path, tmp_path)
    check(imported("huggingface", path, tmp_path, columns={"audio": "clean"}), sounds)


def test_times_of_origin_do_not_cut_a_clip_again(tmp_path):
    data, sounds = speech(tmp_path)
    data = data.add_column("offset", [0.0, 0.2, 90.0]).add_column("duration", [0.5] * 3)
    data.to_parquet(path := tmp_path / "a.parquet")
    imported("huggingface", path, tmp_path).hears(*sounds)


@pytest.mark.parametrize("at_the_top", [True, False])
def test_an_audio_folder(tmp_path, at_the_top):
    folder, sounds, rows = tmp_path / "set", {}, {}
    for seed, split in enumerate(["train", "test"]):
        sounds[split] = record(folder / split / "1.wav", seed, seconds=1)
        name = f"{split}/1.wav" if at_the_top else "1.wav"
        rows[split] = {"file_name": name, "transcription": split, "speaker_id": "001", "start_s": 0.25}
        if not at_the_top:
            write_table(folder / split / "metadata.csv", [rows[split]])
    if at_the_top:
        (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows.values())))
    with pytest.raises(InputError, match="several splits"):
        imported("huggingface", folder, tmp_path)
    found = imported("huggingface", folder, tmp_path, split="test")
    assert found.column("text", "speaker") == [("test", "001")]
    found.hears(cut(sounds["test"], 0.25))


@pytest.fixture
def repository(tmp_path):
    folder, (test, sounds), (other, _) = tmp_path / "repository", speech(tmp_path), speech(tmp_path, seed=10)
    write_files(folder, **{"README.md": CARD})
    for n in range(2):
        test.shard(2, n).to_parquet(folder / f"no/held/part-0000{n}-of-00002.parquet")
    for name in ("no/train-00000-of-00001", "no/held/old/part"):
        other.to_parquet(folder / f"{name}.parquet")
    record(folder / "sv/clips/1.wav", 20)
    record(folder / "sv/clips/spare.wav", 21)
    write_table(folder / "sv/metadata.csv", [{"file_name": "clips/1.wav", "text": "Hej"}])
    return folder, sounds


def test_a_snapshot_with_a_card(tmp_path, repository):
    folder, sounds = repository
    with pytest.raises(InputError, match=r"several configurations: no, sv. Name one with --config"):
        imported("huggingface", folder, tmp_path)
    with pytest.raises(InputError, match=r"Did you mean 'test.clean'"):
        imported("huggingface", folder, tmp_path, config="no", split="test.clea")
    check(imported("huggingface", folder, tmp_path, config="no", split="test.clean"), sounds)
    shard = folder / "no/held/part-00001-of-00002.parquet"
    for content, cause in (
        (shard.read_bytes()[:-9], "is damaged"),
        (b"version https://git-lfs.github", "lfs pull"),
    ):
        shard.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            imported("huggingface", folder, tmp_path, config="no", split="test.clean")
    shard.unlink()
    with pytest.raises(InputError, match="lacks 1 of the split's files: no/held/part-00001-of-00002"):
        imported("huggingface", folder, tmp_path, config="no", split="test.clean")


@pytest.mark.parametrize(
    "pattern", ["{config}/{split}-00000-of-00001", "{config}/{split}/0000", "data/{config}/{split}"]
)
def test_a_snapshot_without_a_card(tmp_path, pattern):
    (wanted, sounds), (other, _) = speech(tmp_path), speech(tmp_path, seed=10)
    for config, split in (("cy", "test"), ("cy", "train"), ("en", "test")):
        path = tmp_path / "set" / f"{pattern.format(config=config, split=split)}.parquet"
        (wanted if (config, split) == ("cy", "test") else other).to_parquet(path)
    check(imported("huggingface", tmp_path / "set", tmp_path, config="cy", split="test"), sounds)


@pytest.fixture
def hub(repository, monkeypatch):
    """Serves the repository as `lab/speech` on loopback, and lists the files that are fetched."""
    folder, fetched = repository[0], []
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, body, status = unquote(urlsplit(self.path).path), b"{}", 200
            if path in ("/api/datasets/lab/speech", "/api/datasets/lab/speech/revision/v2"):
                info = {
                    "id": "lab/speech",
                    "sha": COMMIT,
                    "siblings": [{"rfilename": name} for name in names],
                }
                body = json.dumps(info).encode()
            elif path.startswith("/datasets/lab/speech/resolve/"):
                body = (folder / (name := path.split("/", 6)[6])).read_bytes()
                fetched.extend([name] * (self.command == "GET"))
            else:
                status = 404
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield fetched
        server.shutdown()


def test_a_name_on_the_hub(tmp_path, repository, hub, monkeypatch):
    chosen = {"config": "no", "split": "test.clean"}
    check(found := imported("huggingface", "lab/speech", tmp_path, **chosen), repository[1])
    assert COMMIT in found.notes
    assert sorted(hub) == ["README.md", *(f"no/held/part-0000{n}-of-00002.parquet" for n in range(2))]
    assert imported("huggingface", "lab/speech@v2", tmp_path, config="sv").column("text") == ["Hej"]
    assert hub[3:] == ["sv/metadata.csv", "sv/clips/1.wav"]
    with pytest.raises(InputError, match="lab/peach is no folder here, and could not be fetched"):
        imported("huggingface", "lab/peach", tmp_path)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for source in ("lab/speech", tmp_path / "cache" / "datasets--lab--speech"):
        check(imported("huggingface", source, tmp_path, **chosen), repository[1])
        with pytest.raises(InputError, match=r"files of the split 'train'. Download them"):
            imported("huggingface", source, tmp_path, config="no", split="train")
