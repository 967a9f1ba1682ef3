"""Recognisers that give more than text."""

import avgrid


class Detailed(avgrid.Model):
    """Says what is listed for a clip's length in whole seconds."""

    segments: dict[str, list[tuple[float, float | None, str]]] = {}
    texts: dict[str, str] = {}  # in place of the segments' own
    status: str = "ok"
    alternatives: dict[str, list[tuple[str, float]]] = {}

    def consumes(self):
        return {"audio"}

    def gives(self):
        return {name for name in ("segments", "alternatives") if getattr(self, name)}

    def load(self, device):
        return lambda requests: [self._answer(str(len(request.audio) // 16_000)) for request in requests]

    def _answer(self, seconds):
        if self.alternatives:
            return avgrid.Answer(
                self.alternatives[seconds][0][0], self.status, alternatives=self.alternatives[seconds]
            )
        segments = self.segments[seconds]
        text = self.texts.get(seconds, " ".join(text for *_, text in segments))
        return avgrid.Answer(text, self.status, segments=segments)
