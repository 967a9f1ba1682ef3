"""Each group's word errors on the validation speakers, decoded and scored as an audit would."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from rapidfuzz.distance import Levenshtein

from avgrid.engine.training import Member
from avgrid.models.base import Request
from avgrid.study.functions import OwnNormaliser
from avgrid.tasks.transcribe import normalisers
from avgrid.tuning.batches import Sounds
from avgrid.tuning.draws import Draw
from avgrid.tuning.job import Job, Validation
from avgrid.tuning.learner import Learner

_CLIPS_A_CALL = 8


def validate(job: Job, learner: Learner, member: Member, step: int) -> Validation:
    """Workers share the clips, and all get the result. Within a group, the levels of sound take turns."""
    levels, names = list(job.materials.sounds), sorted(job.validation, key=job.validation.__getitem__)
    draws = [Draw(name, levels[place % len(levels)], -1) for place, name in enumerate(names)]
    own, sounds = draws[member.rank :: member.workers], Sounds(job.materials, job.options.seed)
    scored = []
    with _as_in_an_audit(learner):
        answer = job.model.answerer(learner.net, learner.processor)
        for start in range(0, len(own), _CLIPS_A_CALL):
            some = own[start : start + _CLIPS_A_CALL]
            for draw, reply in zip(some, answer([Request(audio=sounds.of(d)) for d in some]), strict=True):
                said, heard = _words(job.normaliser, job.materials.items[draw.clip].text, reply.text or "")
                scored.append((job.validation[draw.clip], Levenshtein.distance(said, heard), len(said)))
    gathered = [scored] * member.workers
    if member.workers > 1:
        torch.distributed.all_gather_object(gathered, scored)
    counts = dict.fromkeys(sorted(set(job.validation.values())), (0, 0))
    for group, errors, words in (row for rows in gathered for row in rows):
        counts[group] = counts[group][0] + errors, counts[group][1] + words
    return Validation(step, counts)


def _words(normaliser: str | OwnNormaliser, reference: str, answer: str) -> tuple[list[str], list[str]]:
    if isinstance(normaliser, str):
        return normalisers.compared(normaliser, reference, answer)
    return normaliser.call(reference).split(), normaliser.call(answer).split()


@contextmanager
def _as_in_an_audit(learner: Learner) -> Iterator[None]:
    trained = [parameter for parameter in learner.parameters() if parameter.requires_grad]
    strict = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(False)  # decoding has operations that this would refuse on a GPU
    learner.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        torch.use_deterministic_algorithms(strict)
        for parameter in trained:
            parameter.requires_grad_(True)
