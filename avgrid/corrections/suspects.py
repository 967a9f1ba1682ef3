"""Which references to hear first: those that several models contradict in the same way."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import pyarrow.compute as pc
from rapidfuzz.distance import Levenshtein

from avgrid.runs import answers
from avgrid.runs.folder import RunFolder
from avgrid.runs.record import StageRecord
from avgrid.study.spec import NO_VIDEO
from avgrid.tasks.replies import said
from avgrid.tasks.transcribe import normalisers

Edit = tuple[int, int, tuple[str, ...]]  # a stretch of the reference's words, and the words heard there


class Suspicion(NamedTuple):
    """Of a reference. The greater is the more suspect."""

    alike: int  # the most models that make one and the same edit, or 0 if no two do
    agreement: float  # the share of all the models' edits that another model makes too
    shared: int  # the number of those
    least_error: float  # the word error rate of the model that comes nearest to the reference


def suspicion(reference: str, transcripts: Sequence[str]) -> Suspicion:
    """`transcripts` has one from each model. They are compared by their words, however those are written."""
    made, rates = Counter[Edit](), []
    for transcript in transcripts:
        right, heard = normalisers.compared("words", reference, said.transcript(transcript, reference))
        if heard:  # two models that say nothing do not agree on anything
            made.update(_edits(right, heard))
            rates.append(min(1, Levenshtein.distance(right, heard) / max(1, len(right))))
    shared = [count for count in made.values() if count > 1]
    agreement = sum(shared) / max(1, made.total())
    return Suspicion(max(shared, default=0), agreement, sum(shared), min(rates, default=0))


def _edits(right: list[str], heard: list[str]) -> Iterator[Edit]:
    """Errors that touch are one edit. In a garbled passage, two models share single words by chance."""
    steps = Levenshtein.opcodes(right, heard).as_list()
    for is_equal, run in groupby(steps, lambda step: step[0] == "equal"):
        if not is_equal:
            first, last = (own := list(run))[0], own[-1]
            yield first[1], last[2], tuple(heard[first[3] : last[4]])


def listening_stages(folder: RunFolder) -> list[StageRecord]:
    """One for each model. A cascade's second step only repeats its first, and so is no second opinion."""
    stages = (stage for stage in folder.record.stages if not stage.upstream and not stage.scripted)
    return list({stage.key or stage.name: stage for stage in stages}.values())


def transcripts_by_clip(folder: RunFolder, id_column: str) -> Mapping[str, list[str]]:
    """One from each model, under the plainest condition that it answered: no noise, then no picture."""
    noises = folder.record.study["noise"]
    found = defaultdict[str, list[str]](list)
    for stage in listening_stages(folder):
        plainest: dict[str, tuple[tuple[bool, bool], str]] = {}
        for batch in answers.batches(folder, stage.name):
            answered = batch.filter(pc.equal(batch["status"], "ok"))
            firsts = answered.group_by([id_column, "noise", "video"], use_threads=False)
            for cell in firsts.aggregate([("answer", "first")]).to_pylist():
                rank = bool(noises.get(cell["noise"])), cell["video"] != NO_VIDEO
                if cell[id_column] not in plainest or rank < plainest[cell[id_column]][0]:
                    plainest[cell[id_column]] = rank, cell["answer_first"] or ""
        for clip_id, (_, answer) in plainest.items():
            found[clip_id].append(answer)
    return found
