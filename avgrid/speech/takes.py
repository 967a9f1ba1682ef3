"""One line in one voice, and where its files lie."""

from typing import NamedTuple

import numpy as np

from avgrid import files
from avgrid.speech.script import Prompt, Speaker, file_name
from avgrid.stimuli.media import audio

LONGEST_S = 600


class Take(NamedTuple):
    speaker: Speaker
    prompt: Prompt
    out: str
    number: int = 1  # above 1 where a cloned voice says its line again

    @property
    def clip_id(self) -> str:
        return f"{self.speaker.attributes['speaker']}/{self.prompt.line.name}"

    @property
    def characters(self) -> int:
        return len(self.prompt.line.text)

    @property
    def is_cloned(self) -> bool:
        return self.speaker.voice.reference is not None

    @property
    def voice_folder(self) -> str:
        return file_name(self.speaker.attributes["speaker"])

    @property
    def clone_folder(self) -> str:
        """Each recording has its own in `originals/`, to delete if consent is withdrawn."""
        assert self.speaker.voice.reference
        return f"clone-{self.speaker.voice.reference.sha256[:12]}"

    def name_in(self, folder: str) -> str:
        return f"{folder}/{self.voice_folder}/{self.prompt.line.name}.wav"

    @property
    def name(self) -> str:
        return self.name_in("audio")

    @property
    def path(self) -> str:
        return files.join(self.out, self.name)

    @property
    def original(self) -> str | None:
        """Where the engine's own file is kept. Speech costs money, and is seldom the same twice."""
        return self._kept(self.speaker.voice.identity)

    @property
    def former(self) -> str | None:
        """Where it may be, under an identity that held a secret."""
        return self._kept(self.speaker.voice.former)

    @property
    def seed(self) -> int:
        return int(files.base_name(str(self.original))[:15], 16)

    def pcm(self) -> np.ndarray:
        data = files.read(self.original) if self.original else self.speaker.voice.say(self.prompt.line)
        return audio.decode(data, self.original or "the recording", longest_s=LONGEST_S)

    def _kept(self, identity: object) -> str | None:
        if not identity:
            return None
        if self.is_cloned:
            name = files.digest([identity, self.prompt.line.text, self.number])
            return files.join(self.out, "originals", self.clone_folder, name)
        return files.join(self.out, "originals", files.digest([identity, self.prompt.line.text]))
