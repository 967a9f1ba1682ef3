"""A service that keeps its own bill, whatever it reports, and a driver's death without a process."""

import random
import threading
import time
from contextlib import contextmanager

from avgrid import files
from avgrid.runs.store import Store
from fake_models import WORDS
from support.loopback import Raw, Reply, error

PRICES = {"input": 100, "output": 30}  # a reply of 32,768 tokens costs about a dollar
FAULTS = ("late", "dropped", "no JSON", "error in a 200", "gateway", "zeros", "no usage", "hidden thinking")


class Biller:
    """Calls whose bill the client cannot know are as dear as the request allows."""

    def __init__(self, seed, faults=FAULTS, share=0.4, late_s=1.0):
        self.charges, self.faults, self.share, self._late_s = [], faults, share, late_s
        self._rng, self._lock = random.Random(seed), threading.Lock()
        self._miss = self._rng.choice([0.5, 1, 3])

    @property
    def usd(self):
        return sum(self.charges)

    def __call__(self, call):
        longest = call.settings.get("maxOutputTokens") or call.settings.get("max_completion_tokens") or 32_768
        read = round(self._miss * call.input_tokens())
        with self._lock:
            fault = self._rng.choice(self.faults) if self._rng.random() < self.share else None
            # The first replies are short, and mislead whoever goes by them.
            written = longest if fault else self._rng.randint(1, longest if len(self.charges) > 1 else 5)
            usd = (read * PRICES["input"] + written * PRICES["output"]) / 1e6
            self.charges.append(usd / 2 if call.api == "batch" else usd)
        names = ["promptTokenCount", "candidatesTokenCount", "totalTokenCount"]
        names = ["prompt_tokens", "completion_tokens", "total_tokens"] if call.api == "chat" else names
        usages = {"zeros": (0, 0, 0), "no usage": (), "hidden thinking": (read, 5, read + written)}
        usage = dict(zip(names, usages[fault], strict=False)) if fault in usages else None
        if call.api != "batch":
            time.sleep(self._late_s if fault == "late" else 0.02)
            broken = {
                "dropped": Raw(0),
                "no JSON": Raw(200, b"<html>"),
                "error in a 200": Raw(200, {"error": {"message": "The provider failed."}}),
                "gateway": error(504),
            }
            if fault in broken:
                return broken[fault]
        return Reply(WORDS, input_tokens=read, output_tokens=written, usage=usage)


@contextmanager
def killed_at(request, server, monkeypatch):
    """Once this request reaches the service, all that the run does is lost, on disk and on the wire."""
    dead, lock, before, left = threading.Event(), threading.RLock(), server.intercept, [request]

    def unless_dead(action):
        def act(path, *more):
            with lock:
                if not dead.is_set() or not ("/services/" in path or "/answers/" in path):
                    action(path, *more)

        return act

    def intercept(method, path, serve):
        with lock:
            if dead.is_set():
                return error(401)
            left[0] -= 1
            if not left[0]:
                dead.set()
        return before(method, path, serve)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write", unless_dead(files.write))
        patch.setattr(files, "remove", unless_dead(files.remove))
        patch.setattr(Store, "compact", lambda *_: None)
        patch.setattr(server, "intercept", intercept)
        yield dead
