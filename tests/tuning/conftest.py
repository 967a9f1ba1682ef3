import pytest

from support import tuning


@pytest.fixture(scope="session")
def ctc(tmp_path_factory):
    return tuning.tiny_ctc(tmp_path_factory.mktemp("base") / "ctc")


@pytest.fixture(scope="session")
def decisive_ctc(tmp_path_factory):
    """A LoRA leaves the output layer alone, and one with small weights can never be sure of a letter."""
    return tuning.tiny_ctc(tmp_path_factory.mktemp("base") / "ctc", head_scale=10)


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return tuning.tiny_whisper(tmp_path_factory.mktemp("base") / "whisper")


@pytest.fixture
def rows(tmp_path):
    """Those of tmp_path/clips.csv."""
    return tuning.corpus(tmp_path)


@pytest.fixture
def here(monkeypatch):
    tuning.in_this_process(monkeypatch)
