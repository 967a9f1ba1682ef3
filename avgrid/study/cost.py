"""What a service stage will send, cost and take, worked out without rendering or calling anything."""

import ipaddress
import math
from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlsplit

from avgrid.models.base import Input
from avgrid.models.services.base import Service, Usage
from avgrid.models.services.charges import Bill, Extremes, Reserves, Tariff
from avgrid.models.services.client import Size
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.media.video import FPS
from avgrid.study.cells import grid
from avgrid.study.cells.grid import Cell
from avgrid.study.design import Design
from avgrid.study.inputs.samples import Sample, picture_input
from avgrid.study.materials import Materials
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage

# For answers that go into a prompt, and do not exist yet.
_CHARACTERS_A_SECOND = 15
_CHARACTERS_A_RESPONSE = 1200

_FEW_ROUNDS = 3


@dataclass(frozen=True, kw_only=True)
class Estimate:
    calls: int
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
    sizes = _sizes(stage, design.materials)
    total = _usage(model, sizes)
    limits = model.limits_among(other.model for other in design.stages)
    needed = zip((sizes.total(), total.tokens), limits, strict=True)
    sent = {
        "videos": any(size.video_s for size in sizes),
        "pictures": any(size.pictures for size in sizes),
        "recordings": any(size.audio_s for size in sizes),
        "text": any(size.characters for size in sizes),
    }
    return Estimate(
        calls=sizes.total(),
        input_tokens=round(total.input_tokens),
        output_tokens=round(total.output_tokens),
        cost_usd=model.cost_usd(total),
        minutes=None if model.batched else max((n / limit for n, limit in needed if limit), default=None),
        address=model.shown_address,
        sends=[kind for kind, some in sent.items() if some],
    )


def mean_call(stage: Stage, materials: Materials) -> tuple[Usage, float]:
    """Its usage, and its seconds of video."""
    assert isinstance(stage.model, Service)
    sizes = _sizes(stage, materials)
    video_s, calls = sum(size.video_s * count for size, count in sizes.items()), max(1, sizes.total())
    return Usage(*(part / calls for part in _usage(stage.model, sizes))), video_s / calls


def cautions(stage: Stage, materials: Materials) -> list[str]:
    """What a user should know of a stage before paying for it."""
    if not isinstance(model := stage.model, Service):
        return []
    item = next(iter(materials.items))  # all samples have the same kinds of media
    forms = {form for video in stage.videos for form in forms_shown(stage, materials, item, video)}
    lipsync = bool(materials.lipsync.keys() & set(stage.videos))
    notes = model.notes(forms, lipsync) + _of_rounds(model, stage, materials)
    return [f"'{stage.name}' {note}" for note in notes]


def _of_rounds(model: Service, stage: Stage, materials: Materials) -> list[str]:
    """Each round of batch jobs holds only the cells whose reservations the budget still covers."""
    if not model.batched or not model.budget_usd:
        return []
    typical, cells = mean_call(stage, materials)[0], _sizes(stage, materials).total()
    reserves = Reserves(Tariff.of(model), Extremes())
    usd = reserves.settle(
        typical, Bill(math.ceil(typical.input_tokens), math.ceil(typical.output_tokens))
    ).usd
    if not usd:
        return []
    most_usd, left_usd, left, rounds = reserves.most(typical).usd, model.budget_usd, cells, 0
    while left > 0 and left_usd >= usd:
        taken = max(1, int(left_usd / most_usd))
        left, left_usd, rounds = left - taken, left_usd - taken * usd, rounds + 1
    if rounds <= _FEW_ROUNDS:
        return []
    return [
        f"needs about {rounds:,} rounds of batch jobs, of up to a day each, since its budget must cover "
        f"{reserves.tariff.longest_reply:,} tokens of reply for each cell in a job. Lower `max_tokens` "
        f"before you start, drop `batch`, or raise `budget_usd` towards ${cells * most_usd:,.2f}."
    ]


def leaves_the_machine(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host != "localhost"


def size_of(stage: Stage, materials: Materials, cell: Cell) -> Size:
    item_id = cell.clip_id or cell.sample_id
    media = _media(stage, materials, item_id, cell.video) if item_id else Size()
    return media._replace(characters=len(cell.prompt or ""))


def forms_shown(stage: Stage, materials: Materials, item_id: str, video: str) -> set[Input]:
    """The forms in which a cell's picture is given."""
    if video == NO_VIDEO:
        return set()
    if not materials.samples:
        return set(stage.inputs) - {"text", "audio"}
    form = picture_input(materials.samples[item_id].media.keys(), stage.inputs, materials.views[video])
    return {form} if form else set()


def _usage(model: Service, sizes: Counter[Size]) -> Usage:
    usages = ([count * part for part in model.estimate(size)] for size, count in sizes.items())
    return Usage(*map(sum, zip(Usage(0, 0), *usages, strict=True)))


def _sizes(stage: Stage, materials: Materials) -> Counter[Size]:
    prompt = len(stage.prompt or "")
    if stage.judging:
        trials = stage.judging.trials
        return Counter(Size(prompt + len(t.question) + _CHARACTERS_A_RESPONSE * len(t.shown)) for t in trials)
    if stage.scripted:  # every voice of one text shares a call
        texts = {item.text for item in materials.items.values()}
        return Counter(Size(prompt + len(text)) for text in texts for _ in range(stage.repeats))
    pictures = {NO_VIDEO: 1} if stage.faceless else {}
    pictures |= dict.fromkeys(stage.videos, len(materials.faces) or 1)
    sizes = Counter[Size]()
    for item_id, item in materials.items.items():
        transcript = round(item.samples / RATE_HZ * _CHARACTERS_A_SECOND) if stage.upstream else 0
        for video, count in pictures.items():
            size = _media(stage, materials, item_id, video)._replace(characters=prompt + transcript)
            noises = len(materials.noises) if size.audio_s or stage.upstream else 1
            sizes[size] += count * noises * stage.repeats
    return sizes


def _media(stage: Stage, materials: Materials, item_id: str, video: str) -> Size:
    item, forms = materials.items[item_id], forms_shown(stage, materials, item_id, video)
    length_s = spoken_s = item.samples / RATE_HZ
    images, tracks = 1, 1 + ("video" in forms and "audio" in stage.model.consumes())
    if isinstance(item, Sample):
        length_s, images = item.duration_s, 1 + ("image2" in item.media)
        tracks *= grid.has_sound(materials, item_id, video)
    frames = min(stage.model.most_frames(), max(1, round(length_s * FPS)))
    return Size(
        pictures=images * ("image" in forms) + frames * ("frames" in forms),
        audio_s=spoken_s * tracks if stage.hears else 0,
        video_s=length_s if "video" in forms else 0,
    )
