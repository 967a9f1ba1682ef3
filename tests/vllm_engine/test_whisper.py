"""The released whisper-tiny on the real engine, with real speech."""

from contextlib import closing
from pathlib import Path

import jiwer
import pytest

from avgrid.models.local.whisper import Whisper
from avgrid.stimuli.media import audio
from support import real
from support.on_vllm import WHISPER_ON_CPU, planned, request
from support.studies import avgrid_process, cells, write_study, write_table

pytestmark = pytest.mark.vllm

TINY = "openai/whisper-tiny"


def words(text):
    return jiwer.RemovePunctuation()(text.lower())


def test_avgrid_run_transcribes_real_clips(data, tmp_path):
    clips = real.common_voice_clips(data)[:2]
    write_table(tmp_path / "clips.csv", clips)
    model = {"type": "vllm", "model": TINY, "precision": "float32", "language": "en"}
    study = write_study(tmp_path, clips="clips.csv", models={"tiny": model | {"engine": WHISPER_ON_CPU}})
    result = avgrid_process("run", study, "--out", tmp_path / "run")
    assert result.code == 0, result.err
    answered = {cell["clip_id"]: cell for cell in cells(tmp_path / "run")}
    assert [cell["status"] for cell in answered.values()] == ["ok", "ok"]
    heard = [words(answered[clip["clip_id"]]["answer"]) for clip in clips]
    assert jiwer.wer([words(clip["text"]) for clip in clips], heard) < 0.4


@pytest.mark.slow
def test_each_clip_gets_the_language_and_words_that_type_whisper_gives(data):
    paths = [real.common_voice_clips(data, language)[0]["audio"] for language in ("en", "de")]
    requests = [request(None, audio=audio.to_float(audio.decode(Path(p).read_bytes(), p))) for p in paths]
    reference = Whisper(model=TINY, max_tokens=12)
    reference.identify({})
    transcriber = planned(TINY, WHISPER_ON_CPU, max_tokens=12).load("cpu")
    with closing(transcriber.engine):
        answers = transcriber(requests)
    assert [answer.language for answer in answers] == ["en", "de"]
    assert [answer.text for answer in answers] == [a.text for a in reference.load("cpu")(requests)]
