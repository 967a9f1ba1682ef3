"""The page on which a person hears clips. It shows no label, and by default holds no model's words."""

import base64
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import soundfile

from avgrid import files
from avgrid.corrections.table import ReviewedTable
from avgrid.corrections.verdicts import plain
from avgrid.ratings import offline
from avgrid.stimuli.items import Item
from avgrid.stimuli.media import audio
from avgrid.tasks.replies import said

_COMPRESSION = 0.73  # libsndfile's scale, on which this is 48 kbit/s at 16 kHz
_PEAK = 0.9  # of full scale, so that quiet clips are as easy to hear as loud ones
_LONGEST_TRANSCRIPT = 2000  # characters. A model that runs away can write pages


def entries(
    table: ReviewedTable, clip_ids: Iterable[str], shown: Mapping[str, Sequence[str]], most_bytes: float
) -> list[dict[str, Any]]:
    """The first clips, as far as they fit on a page of `most_bytes`. `shown` holds models' transcripts."""
    found, room = [], most_bytes - len(render([]))
    for clip_id in clip_ids:
        if not (item := table.item(clip_id)).samples:  # a video without a soundtrack
            continue
        reference = table.reference(table.rows[clip_id])
        entry: dict[str, Any] = {
            "id": clip_id,
            "sound": table.sound(clip_id),
            "text": plain(reference.text),
            "round": reference.rounds + 1,
        }
        # The browser keeps work under this key, so a page that is made again, or longer, finds it.
        entry["key"] = files.digest(entry)
        entry["run"] = files.digest(table.run)[:8]  # and saves it too, if the clip is not on the new page
        heard = {plain(said.transcript(text, reference.text)) for text in shown.get(clip_id, ())}
        entry["models"] = sorted(text[:_LONGEST_TRANSCRIPT] for text in heard)
        entry["audio"] = base64.b64encode(_mp3(item)).decode()
        text = json.dumps(entry)
        room -= len(text) + 5 * sum(map(text.count, "<>&'")) + len(", ")  # those become six characters
        if room < 0:
            break
        found.append(entry)
    return found


def render(clips: Sequence[Mapping[str, Any]]) -> bytes:
    name = files.digest([clip["key"] for clip in clips])[:8]
    return offline.page("avgrid.corrections", {"name": name, "clips": clips})


def _mp3(item: Item) -> bytes:
    """Every browser plays MP3."""
    sound = audio.to_float(audio.decode(item.audio.read(), item.audio.path, item.start_s, item.end_s))
    file = io.BytesIO()
    soundfile.write(
        file,
        sound * (_PEAK / np.abs(sound).max()),
        audio.RATE_HZ,
        format="MP3",
        compression_level=_COMPRESSION,
        bitrate_mode="CONSTANT",
    )
    return file.getvalue()
