"""What a service stage will send, cost and take, worked out without rendering or calling anything."""

import ipaddress
import math
from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlsplit

from avgrid.models.services.base import Service, Usage
from avgrid.models.services.charges import Bill, Extremes, Reserves, Tariff
from avgrid.models.services.client import Size
from avgrid.models.services.token_service import TokenService
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.study.cells import cells_of
from avgrid.study.cells.base import Cell
from avgrid.study.cells.grid import call_size
from avgrid.study.design import Design
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage

_FEW_ROUNDS = 3


@dataclass(frozen=True, kw_only=True)
class Estimate:
    calls: int
    input_tokens: int | None  # None where the service counts none
    output_tokens: int | None
    cost_usd: float | None  # None without prices
    minutes: float | None  # at the quota; None without one, and for the Batch API
    address: str
    sends: list[str]


def estimate(stage: Stage, design: Design) -> Estimate | None:
    """None for a local model."""
    if not isinstance(model := stage.model, Service):
        return None
    sizes = cells_of(stage, design.materials).calls()
    total = _usage(model, sizes)
    limits = model.limits_among(other.model for other in design.stages)
    needed = zip((sizes.total(), total.tokens), limits, strict=True)
    sent = {
        "videos": any(size.video_s for size in sizes),
        "pictures": any(size.pictures for size in sizes),
        "recordings": any(size.audio_s for size in sizes),
        "text": any(size.characters for size in sizes),
    }
    counts_tokens = isinstance(model, TokenService)
    return Estimate(
        calls=sizes.total(),
        input_tokens=round(total.input_tokens) if counts_tokens else None,
        output_tokens=round(total.output_tokens) if counts_tokens else None,
        cost_usd=model.cost_usd(total),
        minutes=None if model.batched else max((n / limit for n, limit in needed if limit), default=None),
        address=model.shown_address,
        sends=[kind for kind, some in sent.items() if some],
    )


def mean_call(stage: Stage, materials: Materials) -> tuple[Usage, float]:
    """Its usage, and its seconds of video."""
    assert isinstance(stage.model, Service)
    sizes = cells_of(stage, materials).calls()
    video_s, calls = sum(size.video_s * count for size, count in sizes.items()), max(1, sizes.total())
    return Usage(*(part / calls for part in _usage(stage.model, sizes))), video_s / calls


def cautions(stage: Stage, materials: Materials) -> list[str]:
    """What a user should know of a stage before paying for it."""
    if not isinstance(model := stage.model, Service):
        return []
    item = next(iter(materials.items.values()))  # all samples have the same kinds of media
    forms = {form for video in stage.videos for form in materials.pictures[video].forms(item, stage.viewer)}
    lipsync = bool(materials.animated(stage.videos))
    notes = model.notes(forms, lipsync) + _of_rounds(model, stage, materials)
    if stage.json_schema and not isinstance(model, TokenService):
        notes.append("is not sent the task's schema, so its replies are not constrained.")
    return [f"'{stage.name}' {note}" for note in notes]


def _of_rounds(model: Service, stage: Stage, materials: Materials) -> list[str]:
    """Each round of batch jobs holds only the cells whose reservations the budget still covers."""
    if not model.batched or not model.budget_usd:
        return []
    typical, cells = mean_call(stage, materials)[0], cells_of(stage, materials).calls().total()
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
    characters = len(cell.prompt or "")
    if not cell.item_id:
        return Size(characters)
    picture, sound = materials.pictures[cell.video], materials.sounds[cell.noise]
    size = call_size(stage, materials.items[cell.item_id], picture, sound, characters)
    if cell.start or cell.end:
        return size._replace(
            audio_s=(cell.end / RATE_HZ if cell.end else size.audio_s) - (cell.start or 0) / RATE_HZ
        )
    return size


def _usage(model: Service, sizes: Counter[Size]) -> Usage:
    usages = ([count * part for part in model.estimate(size)] for size, count in sizes.items())
    return Usage(*map(sum, zip(Usage(0, 0), *usages, strict=True)))
