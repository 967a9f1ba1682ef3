"""Files and models' folders on a real S3 server."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from avgrid import files, hub, storage_retry
from avgrid.errors import InputError
from avgrid.runs.store import Store, Stored
from support import s3 as s3_server
from support.studies import avgrid_cli, toy_study


@pytest.fixture(scope="module")
def s3():
    with pytest.MonkeyPatch.context() as patch, s3_server.serve(patch) as server:
        yield server


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AVGRID_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetched(source):
    with source.on_disk() as path:
        return Path(path).read_bytes()


def test_weights_are_fetched_once_and_again_if_the_copy_rots(s3, cache):
    files.write(s3.uri("once.pt"), b"weights")
    source = files.Source.of(s3.uri("once.pt"), b"weights")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fetched, [source] * 4)) == [b"weights"] * 4
    assert s3.requests.count(("GET", f"/{s3.bucket}/once.pt")) == 1
    (cache / f"{source.sha256}.pt").write_bytes(b"wei")
    assert fetched(source) == b"weights"


def test_weights_that_changed_are_refused_and_not_kept(s3, cache):
    files.write(s3.uri("changed.pt"), b"new")
    with pytest.raises(InputError, match="changed after the run began"):
        fetched(files.Source.of(s3.uri("changed.pt"), b"old"))
    assert not any(path.stat().st_size for path in cache.iterdir())


def test_a_models_folder_is_the_same_model_on_a_disk_and_in_a_bucket(s3, tmp_path):
    content = {"config.json": b"{}", "model.safetensors": b"w", "speech/adapter_config.json": b"[]"}
    for name, data in (content | {"README.md": b"r", "checkpoint-5/model.safetensors": b"c"}).items():
        files.write(str(tmp_path / "model" / name), data)
        files.write(s3.uri(f"model/{name}"), data)
    local, remote = hub.find(str(tmp_path / "model"), None, {}), hub.find(s3.uri("model"), None, {})
    assert local.identity == remote.identity and remote.config() == {}
    assert {name: Path(remote.location, name).read_bytes() for name in remote.hashes} == content

    (tmp_path / "model/model.safetensors").write_bytes(b"retrained")
    with pytest.raises(InputError, match="changed after the run began"):
        os.listdir(local.location)


def test_parts_in_a_bucket_are_merged_and_all_counted(s3):
    run, stage = s3.uri("merged"), "0123456789abcdef"
    stored = [Stored(f"k{number % 5}", "ok", "words", None, number) for number in range(7)]
    for answer in stored:
        Store(run).commit(f"{stage}/{'many' if answer.answered_ns else 'one'}", [answer])
    Store(run).compact(stage)
    assert [len(names) for names in files.subfolders(files.join(run, "answers", stage)).values()] == [1, 1]
    assert sorted(Store(run).history(stage)) == sorted(stored)


def test_a_missing_bucket_or_a_key_in_the_uri_is_bad_input(s3, tmp_path):
    study = toy_study(tmp_path)
    result = avgrid_cli("run", study, "--out", s3.uri("run").replace(s3.bucket, "mistyped"))
    assert result.code == 2 and "s3://mistyped/run" in result.err
    result = avgrid_cli("run", study, "--out", s3.uri("run").replace("s3://", "s3://id:hush@"))
    assert result.code == 2 and "environment" in result.err and "hush" not in result.err


def test_an_outage_of_gcs_comes_back_to_us_to_be_waited_out(monkeypatch):
    """Left to pyarrow, this one call would take 15 minutes."""
    monkeypatch.setattr(files, "_GCS_RETRY_S", 1)
    monkeypatch.setenv("AVGRID_STORAGE_PATIENCE_S", "0")
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        uri = f"gs://anonymous@bucket/part?scheme=http&endpoint_override=127.0.0.1:{down.getsockname()[1]}"
        for action in (lambda: files.read(uri), lambda: files.write(uri, b"."), lambda: files.listing(uri)):
            with pytest.raises((OSError, InputError)) as raised:
                files.patiently(uri, action)
            assert storage_retry.cause_of(raised.value)
