"""The sound and pictures of a report's examples, for `avgrid report --media`."""

import base64
import io
import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence

import soundfile
from PIL import Image
from rich.console import Console
from rich.progress import track

from avgrid import files
from avgrid.analysis.sources.run import RunAnswers
from avgrid.api.export import Stimuli
from avgrid.api.preview.exhibits import Exhibits
from avgrid.errors import InputError
from avgrid.models.base import Model, Request
from avgrid.report.render.media import Media, Part

_MOST_CELLS = 1_000
_MOST_LIP_SYNCED = 24  # each takes seconds on a CPU
_MOST_MISFITS = 20  # stimuli in a row that are too large for the room left, before it counts as full
_POSTER_SIZE = (512, 256)
_WEBP_SIDE = 16_383  # the most pixels that the format allows

# Why an example has no media. Each ends a sentence of the page.
_NO_ROOM = "the page had no more room"
_TOO_MANY = f"only {_MOST_CELLS:,} examples are made again"
_SLOW = f"only {_MOST_LIP_SYNCED} lip-synced faces are made again"
_CHANGED = "the study's files have changed since the run"
_FAILED = "the stimulus could not be made again"


class Evidence:
    def __init__(self, source: RunAnswers, most_mb: float, quiet: bool) -> None:
        """Files that are gone are refused here, before the report that is there is touched."""
        self._most_mb, self._quiet = most_mb, quiet
        try:
            self._stimuli = Stimuli(source.folder)
        except InputError as error:
            raise InputError(
                "--media makes the stimuli again from the study's files, and cannot read them. Restore them, "
                "or leave out --media. If they have moved, first repeat `avgrid run` from their new place, "
                "which asks for no stored answer again.",
                *error.problems,
            ) from None

    def of(self, keys: Sequence[str]) -> Media:
        """As many as fit, in the order given."""
        found = self._stimuli.find(keys)
        media, reasons = Media(), {key: _CHANGED for key in keys if key not in found}
        wanted = [key for key in keys if key in found]
        reasons |= dict.fromkeys(wanted[_MOST_CELLS:], _TOO_MANY)
        lip_synced = [key for key in wanted[:_MOST_CELLS] if self._stimuli.is_lip_synced(*found[key])]
        reasons |= dict.fromkeys(lip_synced[_MOST_LIP_SYNCED:], _SLOW)
        wanted = [key for key in wanted if key not in reasons]
        # What is said of the cells that are left out takes room too.
        room = int(self._most_mb * 1e6) - 1_000 - sum(_size([key, why]) for key, why in reasons.items())
        console, misfits = Console(stderr=True), 0
        hidden = self._quiet or not console.is_terminal
        with tempfile.TemporaryDirectory() as folder:
            store = _Store(folder, media, room)
            for key in track(wanted, "Making the stimuli", console=console, transient=True, disable=hidden):
                stage, cell = found[key]
                try:
                    fits = misfits < _MOST_MISFITS and store.add(
                        key, self._stimuli.request(stage, cell), stage.model
                    )
                except InputError:  # as it may have been in the run, whose cell then holds the reason
                    reasons[key] = _FAILED
                    store.room -= _size([key, _FAILED])
                    continue
                misfits = 0 if fits else misfits + 1
                if not fits:
                    reasons[key] = _NO_ROOM
        media.left_out = {key: why for key, why in reasons.items() if why != _NO_ROOM}
        self._describe(media, len(keys), Counter(reasons.values()))
        return media

    def _describe(self, media: Media, total: int, reasons: Counter[str]) -> None:
        held = sum(any(part.kind != "text" for part in parts) for parts in media.parts.values())
        megabytes = sum(map(len, media.contents)) / 1e6
        sentences = [
            f"The page holds the sound and pictures of {held:,} of its {total:,} examples, "
            f"in {megabytes:.1f} MB of the {self._most_mb:g} MB allowed."
        ]
        if only_text := len(media.parts) - held:
            sentences.append(f"For {only_text:,}, the model was given text alone.")
        sentences += [f"For {count:,}, {why}." for why, count in reasons.items()]
        if reasons[_NO_ROOM]:
            sentences.append("`--media-mb` makes more room.")
        media.note = " ".join(sentences)
        if changed := reasons[_CHANGED]:
            media.warnings.append(
                f"{changed:,} of {total:,} examples have no sound or pictures, because {_CHANGED}. "
                "Restore the files, and make the report again."
            )
        elif not held:
            why = _NO_ROOM if reasons[_NO_ROOM] else _FAILED if reasons else "no example has any"
            media.warnings.append(f"--media added no sound or pictures, because {why}.")


class _Store:
    """Adds stimuli to `media` while they fit. What several cells share is held once."""

    def __init__(self, folder: str, media: Media, room: int) -> None:
        self.room, self._folder, self._media = room, folder, media
        self._exhibits = Exhibits(folder)
        self._places: dict[tuple[str, str], int] = {}  # in `media.contents`, by kind and file or prompt

    def add(self, key: str, request: Request, model: Model) -> bool:
        new: dict[tuple[str, str], str] = {}
        places, parts = dict(self._places), []
        for kind, caption, names in self._given(request, model):
            for name in names:
                if (kind, name) not in places:
                    places[kind, name] = len(places)
                    new[kind, name] = (
                        name if kind == "text" else _as_uri(files.join(self._folder, name), kind)
                    )
            parts.append(Part(kind, caption, [places[kind, name] for name in names]))
        if (size := _size([key, parts, *new.values()])) > self.room:
            return False
        self.room, self._places = self.room - size, places
        self._media.parts[key] = parts
        self._media.contents += new.values()
        return True

    def _given(self, request: Request, model: Model) -> Iterator[tuple[str, str, Sequence[str]]]:
        for exhibit in self._exhibits.of(request, model):
            yield exhibit.kind, exhibit.caption, [*exhibit.paths, *filter(None, [exhibit.poster])]
        if request.text:
            yield "text", "Prompt", [request.text]


def _size(value: object) -> int:
    """At least what it takes in the page, where the characters of HTML are escaped."""
    text = json.dumps(value)
    return len(text) + 5 * sum(map(text.count, "<>&'"))


def _as_uri(path: str, part: str) -> str:
    """Sound and images are packed without loss, since a codec's marks could pass for the study's noise."""
    kind, data, packed = "video/mp4", files.read(path), io.BytesIO()
    if path.endswith(".wav"):
        samples, rate = soundfile.read(io.BytesIO(data), dtype="int16")
        soundfile.write(packed, samples, rate, format="FLAC")
        kind, data = "audio/flac", packed.getvalue()
    elif path.endswith(".png") and part == "video":  # a poster, which no model saw
        poster = Image.open(io.BytesIO(data))
        poster.thumbnail(_POSTER_SIZE)
        poster.save(packed, "WEBP")
        kind, data = "image/webp", packed.getvalue()
    elif path.endswith(".png"):
        kind, image = "image/png", Image.open(io.BytesIO(data))
        if max(image.size) <= _WEBP_SIDE:
            image.save(packed, "WEBP", lossless=True, method=2)
            kind, data = "image/webp", packed.getvalue()
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
