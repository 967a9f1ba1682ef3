"""Whisper on real clips, beside a loop over transformers' pipeline and beside faster-whisper."""

import importlib.util
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import jiwer
import numpy as np

from avgrid.models.base import Request
from avgrid.models.local.whisper import Whisper
from avgrid.stimuli.media import audio
from avgrid.tasks.transcribe.wer import words
from benchmarks.support import Bench, Figure, apart, networks, speech, timed

Transcribe = Callable[[list[np.ndarray]], list[str]]


def load_ours(name: str, device: str, language: str | None) -> Transcribe:
    model = Whisper(model=name, language=language)
    model.identify({})
    answer, size = model.load(device), model.default_batch_size(device)

    def transcribe(sounds: list[np.ndarray]) -> list[str]:
        requests = [Request(audio=sound) for sound in sounds]
        return [
            a.text for start in range(0, len(sounds), size) for a in answer(requests[start : start + size])
        ]

    return transcribe


def _pipeline(name: str, device: str, language: str | None) -> Transcribe:
    import transformers

    pipeline = transformers.pipeline("automatic-speech-recognition", name, device=device, dtype="float32")
    options = {"language": language, "task": "transcribe", "num_beams": 1, "max_new_tokens": 224}
    return lambda sounds: [pipeline(sound, generate_kwargs=options)["text"] for sound in sounds]


def _convert(name: str, folder: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(name, copy_files=["tokenizer.json"]).convert(str(folder), force=True)


def _faster(folder: str, device: str, language: str | None, precision: str) -> Transcribe:
    import torch
    from faster_whisper import WhisperModel

    model = WhisperModel(folder, device, compute_type=precision, cpu_threads=torch.get_num_threads())
    options = {"language": language, "beam_size": 1, "temperature": 0, "without_timestamps": True}
    return lambda sounds: ["".join(s.text for s in model.transcribe(sound, **options)[0]) for sound in sounds]


def time_of(load: Callable[[], Transcribe], sounds: list[np.ndarray]) -> tuple[float, list[str]]:
    transcribe = load()
    if len(sounds) > 1:
        transcribe(sounds[:1])  # warms up
    return timed(lambda: [text.strip() for text in transcribe(sounds)])


def run(bench: Bench) -> Iterator[Figure]:
    os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    name, device = bench.size("model", "openai/whisper-tiny", "openai/whisper-tiny"), networks.device()
    language = bench.size("language", "en", "en") or None
    kind, clips = speech.clips()
    clips = clips[: bench.size("clips", 16 if device == "cpu" else 256, 1)]
    sounds = [audio.to_float(audio.decode(Path(c["audio"]).read_bytes(), c["audio"])) for c in clips]

    def measure(load: Callable[[], Transcribe]) -> tuple[float, list[str], str]:
        seconds, texts = apart(time_of, load, sounds)
        said, heard = (
            [" ".join(words(text)) for text in side] for side in ([c["text"] for c in clips], texts)
        )
        wer = 100 * jiwer.wer(said, heard)
        return len(sounds) / seconds, texts, f"{wer:.1f}%"

    rate, ours, our_wer = measure(partial(load_ours, name, device, language))

    def beside(title: str, load: Callable[[], Transcribe], at_least: float | None = None) -> Figure:
        baseline, theirs, their_wer = measure(load)
        same = sum(a == b for a, b in zip(ours, theirs, strict=True))
        return Figure(
            f"{name} on {device}, float32, greedy, {len(sounds)} {kind}",
            rate,
            "clips/s",
            beside=title,
            baseline=baseline,
            at_least=at_least,
            note=f"WER {our_wer} against {their_wer}; {same} of {len(ours)} transcripts are equal",
        )

    yield beside("a loop over transformers' pipeline", partial(_pipeline, name, device, language), at_least=1)
    if not importlib.util.find_spec("faster_whisper"):
        print("  faster-whisper is not installed, so it is left out")
        return
    if not (converted := bench.folder / name.replace("/", "--")).exists():
        apart(_convert, name, converted)
    for precision in ("float32", "int8"):
        load = partial(_faster, str(converted), device, language, precision)
        yield beside(f"faster-whisper, {precision}", load)
