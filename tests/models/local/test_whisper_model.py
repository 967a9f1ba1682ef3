from pathlib import Path
from types import SimpleNamespace

import jiwer
import numpy as np
import pytest

from avgrid.errors import InputError
from avgrid.models.base import Request
from avgrid.models.local import whisper_segments
from avgrid.models.local.whisper import Whisper
from avgrid.stimuli.media import audio
from avgrid.study.cells.segments import starts
from support import real

TINY = "openai/whisper-tiny"


def whisper(**settings):
    model = Whisper(model=TINY, **settings)
    model.identify({})
    return model.load("cpu")


def heard(clips):
    return [Request(audio=audio.to_float(audio.decode(Path(c["audio"]).read_bytes(), "clip"))) for c in clips]


def words(text):
    return jiwer.RemovePunctuation()(text.lower())


@pytest.mark.parametrize("beam_size", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_batch_is_transcribed_as_each_clip_is_alone(data, beam_size, monkeypatch):
    monkeypatch.setattr("avgrid.models.local.whisper._TOKENS_A_SECOND", 1.5)  # forces a second pass
    clips, transcribe = real.common_voice_clips(data)[:2], whisper(language="en", beam_size=beam_size)
    together = transcribe(heard(clips))
    assert together == [transcribe([request])[0] for request in heard(clips)]
    assert {answer.status for answer in together} == {"ok"}
    assert jiwer.wer([words(clip["text"]) for clip in clips], [words(a.text) for a in together]) < 0.4


def test_each_clip_of_a_batch_gets_its_own_language(data):
    english, german = heard([real.common_voice_clips(data, language)[0] for language in ("en", "de")])
    detect, as_english = whisper(), whisper(language="en")
    together = detect([english, german])
    assert [answer.language for answer in together] == ["en", "de"]
    told = as_english([english]) + whisper(language="de")([german])
    assert [(answer.text, answer.language) for answer in told] == [(a.text, None) for a in together]


@pytest.mark.slow
def test_audio_past_30_s_is_heard_to_its_end(data):
    clips = real.common_voice_clips(data)[:8]
    parts = heard(clips)
    long = Request(audio=np.concatenate([part.audio for part in parts]))
    assert len(long.audio) - len(parts[-1].audio) > 30 * audio.RATE_HZ
    transcribe = whisper()
    whole, last = transcribe([long, parts[-1]])
    assert (whole.status, whole.language) == ("ok", "en") and last == transcribe(parts[-1:])[0]
    assert jiwer.wer(words(" ".join(clip["text"] for clip in clips)), words(whole.text)) < 0.4
    ending = words(whole.text).split()[-len(last.text.split()) :]
    assert jiwer.wer(words(last.text), " ".join(ending)) < 0.5


def test_reaching_the_token_limit_is_reported(data):
    (answer,) = whisper(language="en", max_tokens=3)(heard(real.common_voice_clips(data)[:1]))
    assert answer.status == "truncated" and 0 < len(answer.text.split()) <= 3


def test_a_beam_that_is_cut_off_is_no_alternative(data):
    model = whisper(language="en", beam_size=3, alternatives=True, max_tokens=3)
    (answer,) = model(heard(real.common_voice_clips(data)[:1]))
    assert answer.status == "truncated" and [each.text for each in answer.alternatives] == [answer.text]


def test_an_unknown_language_is_refused_while_planning():
    with pytest.raises(InputError, match=r"no language 'eng'\. Choose from: .* en,"):
        Whisper(model=TINY, language="eng").identify({})


@pytest.mark.slow
@pytest.mark.parametrize("language", ["en", None])
def test_the_first_alternative_is_the_beam_searchs_own_answer(data, language):
    requests = heard(real.common_voice_clips(data)[:3])
    answers = whisper(language=language, beam_size=3, alternatives=True)(requests)
    usual = whisper(language=language, beam_size=3)(requests)
    assert [(a.text, a.status, a.language) for a in answers] == [
        (a.text, a.status, a.language) for a in usual
    ]
    for answer in answers:
        texts, scores = zip(*answer.alternatives, strict=True)
        assert texts[0] == answer.text and len(texts) == 3 and len(set(texts)) > 1
        assert -3 < scores[2] <= scores[1] <= scores[0] < 0  # as the search ranked them


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 8], ids=["one window", "past 30 s"])
def test_each_segments_sound_says_its_words(data, count):
    sound = np.concatenate([part.audio for part in heard(real.common_voice_clips(data)[:count])])
    (whole,) = whisper(language="en", timestamps=True)([Request(audio=sound)])
    assert len(whole.segments) > 1 and "".join(each.text for each in whole.segments).strip() == whole.text
    parts = whisper(language="en")([Request(audio=x) for x in np.split(sound, starts(whole.segments)[1:])])
    assert jiwer.wer([words(x.text.strip()) for x in whole.segments], [words(x.text) for x in parts]) < 0.35


@pytest.mark.parametrize(
    ("tokens", "segments", "rest_s"),
    [
        ([100, 1, 150, 160, 2, 3, 900, 50], [(0, 1, "1"), (1.2, 5, "2 3")], None),
        ([100, 1, 150, 160, 50, 50], [(0, 1, "1")], 1.2),
        ([100, 1, 150, 150, 2], [(0, 1, "1"), (1, 5, "2")], None),
        ([100, 50], [], None),
    ],
)
def test_segments_are_read_from_between_timestamps(tokens, segments, rest_s):
    tokenizer = SimpleNamespace(eos_token_id=50, decode=lambda some: " ".join(map(str, some)))
    assert whisper_segments.read([51, *tokens], tokenizer, 100, 5) == (segments, rest_s)
