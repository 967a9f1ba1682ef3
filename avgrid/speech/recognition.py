"""Hearing each clip with Whisper, since a synthesiser's failures would pass for the audited model's bias."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from avgrid import files
from avgrid.errors import Problems
from avgrid.models.base import Answerer, Request
from avgrid.models.local.whisper import Whisper
from avgrid.models.placement import Placement
from avgrid.speech.mismatch import Mismatch, closest
from avgrid.speech.script import Check, Speech
from avgrid.speech.takes import Take
from avgrid.speech.workers import Workers
from avgrid.stimuli.media import audio


class Verdict(NamedTuple):
    take: Take
    heard: str
    mismatch: Mismatch
    mark: str  # names this very sound as this line, for `accept`
    recognised: bool
    accepted: bool  # by a person, against the recogniser

    @property
    def says_line(self) -> bool:
        return self.recognised or self.accepted


class Recogniser:
    def __init__(self, check: Check, language: str) -> None:
        """Checks the model, and loads nothing."""
        self.language, self.wants_ray = language, bool(check.workers or check.gpus)
        self._model = Whisper(model=check.model, language=language, workers=check.workers, gpus=check.gpus)
        self.identity = self._model.identify({})

    def placement(self, cores: int) -> Placement:
        return Placement(workers=self._model.workers, gpus=self._model.gpus)

    def load(self, device: str) -> Callable[[np.ndarray], str]:
        with _quietly():
            return partial(_transcript, self._model.load(device))


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers warns for each clip, and this may be the user's own process."""
    from transformers.utils import logging

    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


@_quietly()
def _transcript(answer: Answerer, pcm: np.ndarray) -> str:
    """Each clip alone, so that no verdict depends on its neighbours. Engines differ in level."""
    sound = audio.to_float(pcm)
    return answer([Request(audio=0.5 * sound / np.abs(sound).max())])[0].text


def judge(
    takes: Sequence[Take], speech: Speech, check: Check, recogniser: Recogniser, workers: Workers
) -> list[Verdict]:
    """Transcripts are kept in `heard/`, by sound and recogniser."""
    problems, sounds, heard, unheard = Problems(), [], dict[str, str](), dict[str, np.ndarray]()

    def kept(sound: str) -> str:
        return files.join(takes[0].out, "heard", files.digest([recogniser.identity, sound]))

    for take in takes:
        with problems.at(take.clip_id):
            pcm = take.pcm()
            sounds.append(sound := hashlib.sha256(pcm.tobytes()).hexdigest())
            if audio.is_silent(pcm):  # Whisper would make words up
                heard[sound] = ""
            elif files.exists(kept(sound)):
                heard[sound] = files.read(kept(sound)).decode(errors="replace")
            else:
                unheard[sound] = pcm
    problems.raise_any()
    waiting = list(unheard)
    for place, text in workers.map("checking", recogniser, list(unheard.values())):
        heard[waiting[place]] = text
        files.write(kept(waiting[place]), text.encode())
    verdicts = []
    for take, sound in zip(takes, sounds, strict=True):
        line, hesitant = take.prompt.line.text, take.prompt.attributes["hesitation"] == "hesitant"
        fillers = speech.hesitation.fillers if speech.hesitation and hesitant else ()
        found = closest(
            [line, take.prompt.attributes["question"]], heard[sound], fillers, recogniser.language
        )
        mark = f"take-{files.digest([sound, line])[:12]}"
        near = found.wer <= check.most_wer and found.in_a_row <= check.most_in_a_row
        recognised = bool(heard[sound]) and near and not found.other_number
        accepted = not recognised and mark in check.accept
        verdicts.append(Verdict(take, heard[sound], found, mark, recognised, accepted))
    return verdicts
