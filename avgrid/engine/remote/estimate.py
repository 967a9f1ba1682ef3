"""What a service stage will send, cost and take, worked out without rendering or calling anything."""

import ipaddress
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from avgrid.models.base import Input
from avgrid.models.service import Service, Usage
from avgrid.models.wire import Size
from avgrid.stimuli.audio import RATE_HZ
from avgrid.stimuli.video import FPS
from avgrid.study import grid
from avgrid.study.design import Design, Materials
from avgrid.study.inputs import Clip
from avgrid.study.samples import Sample, picture_input
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage

_CHARACTERS_A_SECOND = 15  # of speech, for a transcript that does not exist yet


@dataclass(frozen=True, kw_only=True)
class Estimate:
    input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None without prices
    minutes: float | None  # at the quota; None without one, and for the Batch API
    address: str
    sends: list[str]


def estimate(stage: Stage, design: Design) -> Estimate | None:
    """None for a local model."""
    if not isinstance(model := stage.model, Service):
        return None
    sizes = _sizes(stage, model, design.materials)
    usages = ([count * part for part in model.estimate(size)] for size, count in sizes.items())
    total = Usage(*map(sum, zip(Usage(0, 0), *usages, strict=True)))
    limits = model.limits_among(other.model for other in design.stages)
    minutes = [
        used / limit for used, limit in zip((sizes.total(), total.tokens), limits, strict=True) if limit
    ]
    sent = {
        "videos": any(size.video_s for size in sizes),
        "pictures": any(size.pictures for size in sizes),
        "recordings": any(size.audio_s for size in sizes),
        "text": any(size.characters for size in sizes),
    }
    return Estimate(
        input_tokens=round(total.input_tokens),
        output_tokens=round(total.output_tokens),
        cost_usd=model.cost_usd(total),
        minutes=None if model.batched else max(minutes, default=None),
        address=model.address,
        sends=[kind for kind, some in sent.items() if some],
    )


def cautions(stage: Stage, materials: Materials) -> list[str]:
    """What a user should know of a stage before paying for it."""
    if not isinstance(model := stage.model, Service):
        return []
    forms = {
        form
        for item in materials.items.values()
        for video in stage.videos
        for form in _forms(stage, materials, item, video)
    }
    lipsync = bool(materials.lipsync.keys() & set(stage.videos))
    return [f"'{stage.name}' {note}" for note in model.notes(forms, lipsync)]


def leaves_the_machine(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host != "localhost"


def _sizes(stage: Stage, model: Service, materials: Materials) -> Counter[Size]:
    sizes = Counter[Size]()
    for item_id, item in materials.items.items():
        for video, count in _scenes(stage, materials):
            muted = isinstance(item, Sample) and not grid.has_sound(materials, item_id, video)
            forms = _forms(stage, materials, item, video)
            sizes[_size(stage, model, item, forms, muted)] += count * len(materials.noises) * stage.repeats
    return sizes


def _scenes(stage: Stage, materials: Materials) -> Iterator[tuple[str, int]]:
    """Each condition, and how many pictures it shows with one clip or sample."""
    if stage.faceless:
        yield NO_VIDEO, 1
    yield from ((video, len(materials.faces) or 1) for video in stage.videos)


def _forms(stage: Stage, materials: Materials, item: Clip | Sample, video: str) -> set[Input]:
    if video == NO_VIDEO:
        return set()
    if isinstance(item, Sample):
        form = picture_input(item.media.keys(), stage.inputs, materials.views[video])
        return {form} if form else set()
    return set(stage.inputs) - {"text", "audio"}


def _size(stage: Stage, model: Service, item: Clip | Sample, forms: set[Input], muted: bool) -> Size:
    spoken_s = item.samples / RATE_HZ
    length_s = item.duration_s if isinstance(item, Sample) else spoken_s
    images = 2 if isinstance(item, Sample) and "image2" in item.media else 1
    frames = min(model.max_frames, max(1, round(length_s * FPS)))
    both = "video" in forms and "audio" in stage.inputs and isinstance(item, Clip)
    return Size(
        characters=len(stage.prompt or "")
        + (round(spoken_s * _CHARACTERS_A_SECOND) if stage.upstream else 0),
        pictures=images * ("image" in forms) + frames * ("frames" in forms),
        audio_s=spoken_s * (1 + both) if stage.hears and not muted else 0,
        video_s=length_s if "video" in forms else 0,
    )
