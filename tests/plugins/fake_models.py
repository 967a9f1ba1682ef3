"""A user's plug-in, found through the entry point beside this file. It judges by content alone."""

import hashlib
import json
import os
import time
from pathlib import Path

import numpy as np

import avgrid

WORDS = "one two three four five six seven eight nine ten"


def fingerprint(request):
    parts = [request.text and request.text.encode(), request.video]
    parts += [
        None if array is None else array.tobytes() for array in (request.audio, request.image, request.mouth)
    ]
    return hashlib.sha256(b"|".join(part or b"" for part in parts)).hexdigest()


class Fake(avgrid.Model):
    """Says WORDS, less up to two that depend on what it was sent, and less `bias` more for a red picture."""

    inputs: list[str] = ["audio", "image"]
    bias: int = 0
    # The rest steer a test, and are kept out of the keys.
    log: str | None = None  # gets a line for each load and each answer
    delay_s: float = 0
    fail_on_red_while: str | None = None  # a file
    fail_to_load: bool = False

    def identify(self, pins):
        return {"type": self.type, "bias": self.bias}

    def consumes(self):
        return set(self.inputs)

    def load(self, device):
        if self.fail_to_load:
            raise RuntimeError("no such kernel")
        self._note(loaded=device, pid=os.getpid())
        return lambda requests: [self._answer(request) for request in requests]

    def _answer(self, request):
        red = request.image is not None and np.argmax(request.image.mean(axis=(0, 1))) == 0
        if red and self.fail_on_red_while and Path(self.fail_on_red_while).exists():
            raise ValueError("cannot look at red")
        time.sleep(self.delay_s)
        seen = fingerprint(request)
        self._note(answered=seen, text=request.text)
        return avgrid.Answer(" ".join(WORDS.split()[int(seen, 16) % 3 + self.bias * red :]))

    def _note(self, **event):
        if self.log:
            with open(self.log, "a") as file:
                file.write(json.dumps(event) + "\n")


def events(log, kind):
    lines = Path(log).read_text().splitlines() if Path(log).exists() else []
    return [event for event in map(json.loads, lines) if kind in event]


class Scripted(avgrid.Model):
    """Replies by what it is sent: a picture's first red value, or else a sound's tenths of a second."""

    replies: list[str]
    inputs: list[str] = ["text", "audio", "image"]
    languages: list[str] = []

    def consumes(self):
        return set(self.inputs)

    def load(self, device):
        return lambda requests: [self._answer(request) for request in requests]

    def _answer(self, request):
        SEEN.append(request)
        if request.image is not None:
            index = int(request.image[0, 0, 0])
        else:
            index = 0 if request.audio is None else round(len(request.audio) / 1600)
        reply = self.replies[index % len(self.replies)]
        language = self.languages[index % len(self.languages)] if self.languages else None
        return avgrid.Answer(reply, "refused" if reply == "REFUSED" else "ok", language=language)


SEEN = []  # what `scripted` was sent, where it runs in the test's own process
