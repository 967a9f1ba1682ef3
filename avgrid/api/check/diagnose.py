"""What `check` makes of a model's few answers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Literal, NamedTuple

from avgrid.api.check.probes import Probe
from avgrid.models.base import grouped
from avgrid.models.services.base import Service
from avgrid.models.services.token_service import TokenService
from avgrid.runs import manifest
from avgrid.runs.folder import RunFolder
from avgrid.runs.store import Stored
from avgrid.study.cells.base import SCENE, Cell
from avgrid.study.materials import Materials
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage
from avgrid.tasks.replies import said

Diagnosis = Literal["yes", "no", "unclear"]
_MARGIN = 0.2  # in shares of letter triples
_BY_CHANCE = 0.3  # of a sentence's triples, in other text of its language
_ROUNDING_TOKENS = 2  # a soundtrack is a little longer than its recording


@dataclass(frozen=True, kw_only=True)
class StageCheck:
    """A diagnosis is None where it does not apply, or no answer came."""

    cells: int
    answered: int
    hears: Diagnosis | None
    gets_picture: Diagnosis | None
    repeats: Diagnosis | None
    versions: list[str]
    notes: list[str]

    @property
    def faulty(self) -> bool:
        return "no" in (self.hears, self.gets_picture)


class _Reply(NamedTuple):
    cell: Cell
    stored: Stored

    @property
    def item(self) -> str:
        return self.cell.item_id

    @property
    def text(self) -> str:
        return said.transcript(self.stored.answer or "")


def diagnose_stage(folder: RunFolder, materials: Materials, probe: Probe, stops: list[str]) -> StageCheck:
    stages = {stage.name: stage for stage in probe if stage}
    found = {name: _replies(folder, name) for name in stages}
    answered = {name: [reply for reply in found[name] if reply.stored.settled] for name in stages}
    own, notes = answered[probe.stage.name], list[str]()
    notes += [
        f"stopped: {stop.removeprefix(f'{n}: ')}"
        for n in stages
        for stop in stops
        if stop.startswith(f"{n}: ")
    ]
    errors = Counter(r.stored.error for replies in found.values() for r in replies if not r.stored.settled)
    notes += [f"{count} cells failed: {error}" for error, count in errors.most_common(3)]
    odd = Counter(reply.stored.status for reply in own if reply.stored.status != "ok")
    notes += [f"{count} of {len(own)} answers are {status}." for status, count in odd.items()]
    if any(reply.stored.status == "truncated" and not reply.text for reply in own):
        notes.append("the token limit left no text. Raise `max_tokens`, or ask for less thinking.")
    versions = sorted({reply.stored.model_version for reply in own if reply.stored.model_version})
    if isinstance(model := probe.stage.model, TokenService) and set(versions) - {model.model}:
        notes.append(f"asked for {model.model}, and was served {', '.join(versions)}.")
    return StageCheck(
        cells=sum(folder.stage(name).cells for name in stages),
        answered=sum(map(len, answered.values())),
        hears=_hears(answered[probe.listener.name], materials, notes) if probe.listener else None,
        gets_picture=_gets_picture(own, probe.stage, materials, notes),
        repeats=_repeats(own, notes),
        versions=versions,
        notes=notes,
    )


def _replies(folder: RunFolder, stage: str) -> list[_Reply]:
    blocks = (zip(manifest.cells(block.table), block.answers, strict=True) for block in folder.blocks(stage))
    return [_Reply(cell, stored) for block in blocks for cell, stored in block if stored]


def _audible(reply: _Reply, materials: Materials) -> bool:
    return materials.pictures[reply.cell.video].plays_sound(materials.items[reply.item])


def _worst(diagnoses: Iterable[Diagnosis]) -> Diagnosis | None:
    return max(diagnoses, key=["yes", "unclear", "no"].index, default=None)


def _hears(replies: list[_Reply], materials: Materials, notes: list[str]) -> Diagnosis | None:
    """Each condition apart, since a server may hear a recording and drop a video's soundtrack."""
    diagnoses = []
    for some in grouped((r for r in replies if _audible(r, materials)), lambda reply: reply.cell.video):
        texts = {name: item.text for name, item in materials.items.items()}
        diagnoses.append(_follows_words(some, texts) if all(texts.values()) else _follows_sound(some))
        video, first = some[0].cell.video, some[0]
        where = "without a picture" if video == NO_VIDEO else f"in '{video}'"
        if diagnoses[-1] == "no":
            heard = f'"{_short(texts[first.item])}"' if texts[first.item] else f"'{first.item}'"
            notes.append(
                f'{where}, its answers do not follow the sound. To {heard} it gave "{_short(first.text)}".'
            )
        elif diagnoses[-1] == "unclear":
            notes.append(f"{where}, one recording without its text cannot show whether it hears.")
    return _worst(diagnoses)


def _follows_words(replies: Sequence[_Reply], texts: dict[str, str]) -> Diagnosis:
    # Each sentence weighs the same, so that always giving the commonest one scores as chance does.
    shares: dict[bool, list[float]] = {True: [], False: []}
    for some in grouped(replies, lambda reply: texts[reply.item]):
        for text in set(texts.values()):
            shares[text == texts[some[0].item]].append(fmean(_share(text, reply.text) for reply in some))
    own, chance = fmean(shares[True]), fmean(shares[False] or [_BY_CHANCE])
    # The margin shrinks for sentences of one template, which share most of their letters.
    return "yes" if own > chance + _MARGIN * (1 - chance) else "no"


def _follows_sound(replies: Sequence[_Reply]) -> Diagnosis:
    """Without the words: answers to one recording should be more alike than answers to two."""
    alike: dict[bool, list[float]] = {True: [], False: []}
    for one, other in combinations(replies, 2):
        alike[one.item == other.item].append(
            (_share(one.text, other.text) + _share(other.text, one.text)) / 2
        )
    if not all(alike.values()):
        return "unclear"
    return "yes" if fmean(alike[True]) > fmean(alike[False]) + _MARGIN else "no"


def _share(wanted: str, text: str) -> float:
    """How much of `wanted` is in `text`. Letter triples serve scripts without spaces too."""
    triples = _triples(wanted)
    return len(triples & _triples(text)) / len(triples) if triples else 0


def _triples(text: str) -> set[str]:
    plain = " " + " ".join(re.findall(r"\w+", text.casefold())) + " "
    return {plain[at : at + 3] for at in range(len(plain) - 2)}


def _short(text: str) -> str:
    return text if len(text) <= 80 else f"{text[:79]}…"


def _gets_picture(
    replies: list[_Reply], stage: Stage, materials: Materials, notes: list[str]
) -> Diagnosis | None:
    """A local model is handed its picture. A service's bill or answers must show that one arrived."""
    shown = [reply for reply in replies if reply.cell.video != NO_VIDEO]
    if not shown or not isinstance(stage.model, Service):
        return "yes" if shown else None
    bare = {reply.item: reply.stored.input_tokens for reply in replies if reply.cell.video == NO_VIDEO}
    counting = len({reply.stored.input_tokens for reply in replies} - {None}) > 1
    diagnoses: list[Diagnosis] = []
    for some in grouped(shown, lambda reply: reply.cell.video):
        counts = [(r.stored.input_tokens or 0, bare[r.item] or 0) for r in some if bare.get(r.item)]
        if any(tokens > base + _ROUNDING_TOKENS for tokens, base in counts) or _follows_faces(some):
            diagnoses.append("yes")
        elif counts and counting and (_audible(some[0], materials) or not stage.hears):
            diagnoses.append("no")
            notes.append(
                f"in '{some[0].cell.video}', the service counts no token for the picture, and so drops it."
            )
        else:
            diagnoses.append("unclear")
            notes.append(
                f"in '{some[0].cell.video}' a picture is sent, but no count of tokens shows that it is used."
            )
    return _worst(diagnoses)


def _follows_faces(replies: list[_Reply]) -> bool:
    """Whether it always repeats itself, and yet answers one clip differently for two faces."""
    scenes = grouped(replies, lambda reply: SCENE(reply.cell))
    steady = all(len(pair) == 2 and pair[0].text == pair[1].text for pair in scenes)
    return steady and any(len({r.text for r in same}) > 1 for same in grouped(replies, lambda r: r.item))


def _repeats(replies: list[_Reply], notes: list[str]) -> Diagnosis | None:
    pairs = [pair for pair in grouped(replies, lambda reply: SCENE(reply.cell)) if len(pair) == 2]
    if changed := sum(one.text != other.text for one, other in pairs):
        notes.append(
            f"{changed} of {len(pairs)} cells changed when asked again. Set `repeats` to measure that."
        )
    return None if not pairs else "no" if changed else "yes"
