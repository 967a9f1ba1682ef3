"""Which responses a judge sees together. That follows from the design alone, before any answer exists.

Responses to one prompt, under one wording, that agree in the matched attributes are dealt into panels of one
from each group. A panel gives one best-worst trial, and a pairwise trial for each pair in each order. So the
cost grows with the number of voices, and not with its square.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any, NamedTuple

from avgrid import files
from avgrid.errors import InputError, Problems, suggestion
from avgrid.hub import Pins
from avgrid.models import loading
from avgrid.models.base import Model, grouped
from avgrid.stimuli.items import Item
from avgrid.study import attributes
from avgrid.study.cells import cells_of
from avgrid.study.cells.base import Cell
from avgrid.study.materials import Materials
from avgrid.study.spec import Study
from avgrid.study.stages import Judging, Stage, Trial
from avgrid.tables.labels import label_key
from avgrid.tasks.respond import judging

_UNITS = ("speaker", "subject")
_USUALLY_MATCHED = ("gender", "hesitation")


@dataclass(frozen=True)
class ReadyJudge:
    """A judge with its model identified, and its attributes by their full names."""

    name: str
    model: Model
    identity: dict[str, Any]
    compare: dict[str, str]  # from the user's spelling
    matched: list[str]
    only: dict[str, set[str]]


class _Response(NamedTuple):
    place: int  # in its stage's manifest
    cell: Cell
    content: str  # of its clip and face: seeded orders follow from this, and not from any label
    attributes: Mapping[str, str]
    item: str


class _Panel(NamedTuple):
    stage: Stage
    match: int
    members: list[_Response]


def ready_judges(
    study: Study, materials: Materials, known: Collection[str], pins: Pins, problems: Problems, place: str
) -> list[ReadyJudge]:
    ready = []
    for name, judge in study.judges.items():
        with problems.at(f"{place}: judges.{name}"):
            assert isinstance(judge.model, Model)
            identity = loading.identify(judge.model, pins)
            if "text" not in judge.model.consumes():
                raise InputError("this model takes no text, so it cannot judge. Give a chat model.")
            if materials.items:  # otherwise every attribute would look unknown
                only = _only(judge.only, materials, known)
                ready.append(ReadyJudge(name, judge.model, identity, *_grouping(study, name, known), only))
    return ready


def _grouping(study: Study, name: str, known: Collection[str]) -> tuple[dict[str, str], list[str]]:
    judge, comparisons = study.judges[name], study.analysis.comparisons()
    if set(judge.methods) == {"pointwise"}:
        return {}, []
    if not comparisons:
        raise InputError("pairwise and best-worst trials need groups. Add `analysis: {compare: [accent]}`.")
    wanted = [judge.compare] if isinstance(judge.compare, str) else judge.compare or comparisons[0]
    full = {entry: {attributes.full_name(each, known) for each in entry} for entry in comparisons}
    names = {attributes.full_name(each, known) for each in wanted}
    if not (entry := next((entry for entry in comparisons if full[entry] == names), None)):
        raise InputError(f"{attributes.JOIN.join(wanted)} is not under `analysis.compare`. Add it there.")
    binned = {attributes.full_name(each, known) for each in study.analysis.bins}
    if names & binned:
        raise InputError(
            "bins can change after the trials are judged. Give the groups a column of their own."
        )
    compare = {each: attributes.full_name(each, known) for each in entry}
    table = attributes.table_of(list(compare), known)
    if judge.matched is not None:
        matched = [attributes.full_name(each, known) for each in judge.matched]
    else:
        analysed = [*(each for entry in comparisons for each in entry), *study.analysis.within]
        usual = [f"{table}.{each}" for each in _USUALLY_MATCHED if f"{table}.{each}" in known]
        named = [attributes.full_name(each, known) for each in analysed]
        matched = [
            each for each in named + usual if each.partition(".")[2] not in _UNITS and each not in binned
        ]
    return compare, [each for each in dict.fromkeys(matched) if each not in compare.values()]


def _only(
    given: Mapping[str, str | list[str]], materials: Materials, known: Collection[str]
) -> dict[str, set[str]]:
    only = {}
    for name, values in given.items():
        full = attributes.full_name(name, known)
        owners = materials.faces if full.startswith("face.") else materials.items
        labels = {label_key(owner.attributes[full]): owner.attributes[full] for owner in owners.values()}
        only[full] = set[str]()
        for value in [values] if isinstance(values, str) else values:
            if label_key(value) not in labels:
                raise InputError(
                    f"only: no row has the {name} '{value}'. {suggestion(value, labels.values())}"
                )
            only[full].add(labels[label_key(value)])
    return only


def judge_stages(
    study: Study, judge: ReadyJudge, stages: Sequence[Stage], materials: Materials
) -> tuple[list[Stage], list[str]]:
    """A stage for each of a judge's methods, and notes on them."""
    settings, questions = study.judges[judge.name], _questions(materials)
    answering = [stage for stage in stages if stage.task == "respond"]
    responses = {stage.name: _responses(stage, materials, judge, study.seed) for stage in answering}
    if not any(responses.values()):
        raise InputError("`only` leaves no response to judge. Loosen it.")
    # A text control gives every voice one answer, so there is nothing to set side by side.
    panels = [
        _Panel(stage, match, members)
        for stage in answering
        if judge.compare and not stage.scripted
        for match, members in _panels(responses[stage.name], judge)
    ]
    notes = _describe(judge, panels, responses) if judge.compare else []
    # A wording's orders follow from neither its name nor the other wordings, so that its verdicts are kept.
    seeds = {
        (stage.name, each.name): stage.key_of(
            each.filled(dict.fromkeys(each.names, ""), stage.reads_transcript)
        )
        for stage in answering
        for each in stage.asks
    }
    made = []
    for method in dict.fromkeys(settings.methods):
        if (name := f"{judge.name}.{method}") in {stage.name for stage in stages}:
            raise InputError(f"the name '{name}' is needed for one of its stages. Rename that model.")
        alone = [_Panel(stage, each.place, [each]) for stage in answering for each in responses[stage.name]]
        trials = [
            Trial(
                stage.name, match, number, panel[0].item, questions[panel[0].item], [r.place for r in shown]
            )
            for number, (stage, match, panel) in enumerate(alone if method == "pointwise" else panels)
            for shown in _orders(method, panel, [study.seed, seeds[stage.name, panel[0].cell.wording]])
        ]
        most = max(len(trial.shown) for trial in trials)
        if most > len(judging.LETTERS):
            raise InputError(f"a best-worst trial holds at most 26 groups, not {most}. Remove that method.")
        made.append(
            Stage(
                name=name,
                model=judge.model,
                identity=judge.identity,
                inputs=frozenset({"text"}),
                task=method,
                prompt=judging.prompt(method, settings.rubric, "{question}", ["{response}"] * most),
                json_schema=judging.json_schema(method, settings.rubric, most)
                if settings.constrained
                else None,
                judging=Judging(judge.name, method, settings.rubric, list(judge.compare), trials),
            )
        )
    return made, notes


def _column(owner: Item, name: str) -> str | None:
    return owner.attributes.get(f"sample.{name}" if owner.is_sample else f"clip.{name}")


def _item(owner: Item) -> str:
    """The table's `item`, which is the same for all who speak one prompt."""
    return _column(owner, "item") or owner.text


def _questions(materials: Materials) -> dict[str, str]:
    """One wording for each item, whoever spoke it: a hesitant one would tell the judge about the speaker."""
    questions = {}
    for owners in grouped(materials.items.values(), _item):
        given = set(filter(None, (_column(owner, "question") for owner in owners)))
        texts = given or {owner.text for owner in owners if owner.text}
        if not texts:
            raise InputError(f"{owners[0].place}: text is blank, and a judge needs the question. Fill it in.")
        questions[_item(owners[0])] = min(texts, key=lambda text: (len(text), text))
    return questions


def _responses(stage: Stage, materials: Materials, judge: ReadyJudge, seed: int) -> list[_Response]:
    """In a seeded order, with those to one item together."""
    responses = []
    for place, cell in enumerate(chain.from_iterable(cells_of(stage, materials).blocks(seed, {}))):
        owner, face = materials.items[cell.item_id], materials.faces.get(cell.face_id or "")
        labels = {**owner.attributes, **(face.attributes if face else {})}
        if all(labels.get(name) in values for name, values in judge.only.items()):
            content = files.digest([seed, owner.content, face and face.image.sha256, cell.repeat])
            responses.append(_Response(place, cell, content, labels, _item(owner)))
    responses.sort(key=lambda response: response.content)
    return [response for same in grouped(responses, lambda response: response.item) for response in same]


def _panels(responses: Sequence[_Response], judge: ReadyJudge) -> Iterator[tuple[int, list[_Response]]]:
    of_faces = next(iter(judge.compare.values())).startswith("face.")

    def group(response: _Response) -> tuple[str, ...]:
        return tuple(response.attributes.get(name, "") for name in judge.compare.values())

    def setting(response: _Response) -> tuple[Any, ...]:
        cell, matched = response.cell, (response.attributes.get(name) for name in judge.matched)
        other = cell.clip_id if of_faces else cell.face_id
        return response.item, cell.noise, cell.video, cell.wording, cell.repeat, other, *matched

    labelled = (response for response in responses if all(group(response)))
    for match, alike in enumerate(grouped(labelled, setting)):
        if len(groups := grouped(alike, group)) > 1:
            # A smaller group's responses come round again, so that all groups meet equally often.
            for turn in range(max(map(len, groups))):
                yield match, [members[turn % len(members)] for members in groups]


def _orders(method: str, panel: list[_Response], seed: list[Any]) -> list[Sequence[_Response]]:
    if method == "pairwise":
        return [order for pair in combinations(panel, 2) for order in (pair, pair[::-1])]
    together = sorted(response.content for response in panel)
    return [sorted(panel, key=lambda response: files.digest([seed, together, response.content]))]


def _describe(
    judge: ReadyJudge,
    panels: Sequence[_Panel],
    responses: Mapping[str, list[_Response]],
) -> list[str]:
    compared = attributes.JOIN.join(judge.compare)
    shared = ", ".join(["prompt", *(name.partition(".")[2] for name in judge.matched)])
    if not panels:
        raise InputError(
            f"no two groups of {compared} have responses with the same {shared}. Give one prompt's clips "
            "the same `item`, or set `matched` to fewer attributes."
        )
    met = {(stage.name, response.place) for stage, _, panel in panels for response in panel}
    total = sum(len(responses[name]) for name in {panel.stage.name for panel in panels})
    note = f"'{judge.name}' sets the groups of {compared} side by side, with the same {shared}."
    if len(met) < total:
        note += f" {total - len(met):,} of {total:,} responses have no such match, and are in no such trial."
    return [note]


def lone_voices(compare: str, voices: Collection[tuple[str, str]]) -> list[str]:
    """A warning about the groups that have one voice. `voices` holds each group and speaker once."""
    lone = sorted(group for group, count in Counter(group for group, _ in voices).items() if count == 1)
    if not lone:
        return []
    shown = ", ".join(lone[:6]) + (", …" if len(lone) > 6 else "")
    return [
        f"These groups of {compare} have one voice each, so that voice and {compare} cannot be told apart: "
        f"{shown}. Add voices."
    ]


def voice_notes(study: Study, materials: Materials, known: Collection[str]) -> list[str]:
    unit = "sample.subject" if materials.has_samples else "clip.speaker"
    notes = []
    for names in study.analysis.comparisons() if unit in known else ():
        full = [attributes.full_name(name, known) for name in names]
        if unit not in full and not full[0].startswith("face."):
            rows = ([owner.attributes[name] for name in (*full, unit)] for owner in materials.items.values())
            voices = {(attributes.JOIN.join(row[:-1]), row[-1]) for row in rows if all(row)}
            notes += lone_voices(attributes.JOIN.join(names), voices)
    return notes
