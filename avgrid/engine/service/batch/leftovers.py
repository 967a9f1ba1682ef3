"""Batch jobs whose model or prompt has left the study. They are cancelled, and what they made is kept."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from avgrid import signals
from avgrid.engine.service.batch.collecting import Collector
from avgrid.errors import InputError
from avgrid.models.base import Answer
from avgrid.models.services.charges import Reserves, Tariff
from avgrid.models.services.client import CallError, may_pass
from avgrid.models.services.gemini import Gemini
from avgrid.runs.spending import batch_record, totals
from avgrid.runs.spending.batch_record import Batch, Records, origin_of, proof
from avgrid.study.stages import Stage

_CANCEL_S = 60  # for the service to end the jobs
_TRIES = 3


def under_way(run: str, stage: Stage) -> list[str]:
    """Those of the stage's folders that have open jobs."""
    return [name for name in stage.folders if Records(run, name).labels()]


def settle(run: str, stages: Sequence[Stage], say: Callable[[str], None]) -> list[str]:
    """Returns why any job is still open. It goes on counting at its reservation."""
    models = [stage.model for stage in stages if isinstance(stage.model, Gemini)]
    keys = sorted(set(batch_record.stage_keys(run)) - {name for stage in stages for name in stage.folders})
    jobs = [_Leftover(Records(run, key), batch) for key in keys for batch in Records(run, key).all()]
    for job in jobs:
        job.cancel(models)
    deadline = time.monotonic() + _CANCEL_S
    while (waiting := [job for job in jobs if job.waits()]) and time.monotonic() < deadline:
        if signals.reason():
            break
        time.sleep(min(job.poll_s for job in waiting))
    for job in jobs:
        if note := job.note if job.closed else f"Note: {job.problem()}":
            say(note)
    return [job.problem() for job in jobs if not job.closed]


class _Leftover:
    def __init__(self, records: Records, batch: Batch) -> None:
        self._records, self._batch = records, batch
        self._collector: Collector | None = None
        self._why_open = "the study names no model at its address, and the key is not the one that sent it"
        self._failures, self._cancelled = 0, False
        self.closed, self.note, self.poll_s = False, "", 1.0

    def cancel(self, models: Sequence[Gemini]) -> None:
        for model in self._senders(models):
            try:
                key, typical = model.read_key(), model.estimate(self._batch.entries[0].size)
            except InputError as error:
                self._why_open = str(error).rstrip(".")
                continue
            run, stage_key = self._records.run, self._records.key
            totals.carry_over(run, stage_key, typical)
            seen = totals.counted(run, stage_key, model, typical).seen
            self._collector = Collector(self._records, model, key, Reserves(Tariff.of(model), seen))
            self._failures, self.poll_s = 0, min(1, model.poll_s)
            if self.waits() or self.closed:
                return
        if not self._batch.sent:  # no key can delete them, but its files expire by themselves
            self._records.remove(self._batch)
            self.closed = True

    def waits(self) -> bool:
        """Take the next step, and say whether there will be another."""
        if self.closed or not self._collector or self._failures >= _TRIES:
            return False
        try:
            self._step(self._collector)
        except CallError as error:
            self._why_open = error.text
            self._failures += 1 if may_pass(error) else _TRIES
        return not self.closed and self._failures < _TRIES

    def problem(self) -> str:
        batch = self._batch
        where = f" at {batch.sender.origin}" if batch.sender else ""
        return (
            f"the batch job {batch.name or batch.label}{where} is for settings that have left the study, "
            f"and is still open ({self._why_open}). Run again with the key that submitted it, "
            f"or cancel it there and delete {self._records.path(batch.label)}."
        )

    def _step(self, collector: Collector) -> None:
        batch = self._batch
        if batch.sent and not batch.name:
            never_created = collector.look_for(batch)
            if not (batch.name or never_created):
                self._why_open = "the service does not list it yet"
                return
        if not batch.name:
            collector.discard(batch)
            self.closed = True
        elif (outcomes := collector.outcomes(batch, batch.name)) is not None:
            collector.count(batch, outcomes)
            answers = [(entry, it) for entry, it in outcomes if isinstance(it, Answer) and self._is_whole(it)]
            collector.store(answers)
            collector.discard(batch)
            self.closed, what = True, "cancelled" if self._cancelled else "collected"
            self.note = (
                f"The batch job {batch.name} was for settings that have left the study. It is {what}, and "
                f"{len(answers):,} of its {len(batch.entries):,} answers are kept in case they return."
            )
        elif not self._cancelled:
            try:
                with collector.client.explained():
                    collector.client.cancel_batch(batch.name)
            except CallError as error:  # it may just have ended
                raise CallError("transient", error.text) from None
            self._cancelled, self._why_open = True, "it is cancelled, and has not ended yet"

    def _is_whole(self, answer: Answer) -> bool:
        """Without its sender's settings, a reply in JSON may be the wrapping of a `json_schema`."""
        if self._batch.sender or self._batch.tasked:
            return True
        try:
            json.loads(answer.text)
        except ValueError:
            return True
        return False

    def _senders(self, models: Sequence[Gemini]) -> Iterator[Gemini]:
        """A folder may be someone else's. So a key goes only where the user sends it, or has sent it."""
        sender, named = self._batch.sender, list(models)
        with suppress(InputError):
            (usual := Gemini(model="any")).identify({})
            named.append(usual)
        if not sender:
            for model in models or named:
                yield model.model_copy(update={"batch": True, "json_schema": None, "answer_field": None})
            return
        routes = [(m.address, m.api_key_env) for m in named if origin_of(m.address) == sender.origin]
        variable = sender.settings.get("api_key_env")
        key = os.environ.get(variable or Gemini.KEY_VARIABLE, "").strip()
        known = [sender.origin, *(address for address, _ in routes)]
        routes[:0] = [(address, variable) for address in known if key and proof(key, address) == sender.proof]
        for address, variable in dict.fromkeys(routes):
            settings = sender.settings | {"base_url": address, "api_key_env": variable, "batch": True}
            (model := Gemini.model_validate(settings)).identify({})
            yield model
