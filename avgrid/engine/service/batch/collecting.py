"""Taking in a batch job that has ended: its bill first, then its answers, and last its record and files."""

from collections.abc import Iterator
from contextlib import contextmanager

from avgrid.engine.service.outbox import commit
from avgrid.models.base import Answer, grouped
from avgrid.models.services.charges import Bill, Charge, Reserves
from avgrid.models.services.client import Kind, Trouble
from avgrid.models.services.gemini import Gemini
from avgrid.runs.spending.batch_record import Batch, Entry, Records
from avgrid.runs.spending.sheets import Figures, Sheet
from avgrid.runs.store import Store

Outcomes = list[tuple[Entry, Answer | Trouble]]


class Collector:
    def __init__(self, records: Records, model: Gemini, key: str | None, reserves: Reserves) -> None:
        self.records, self.model, self.reserves = records, model, reserves
        self.client = model.connect(key)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self.client.trouble(error) from None

    def outcomes(self, batch: Batch, name: str) -> Outcomes | None:
        """None while the job goes on."""
        with self.explained():
            state = self.client.batch_state(name)
            if not state.ended:
                return None
            replies = self.client.batch_replies(state.results) if state.results else {}
        # A whole job that failed, expired or was cancelled would only do so again.
        kind: Kind = "transient" if replies else "rejected"
        missing = Trouble(kind, f"the batch job ended as '{state.state}' without this answer", billed=True)
        outcomes: Outcomes = []
        for entry in batch.entries:
            outcome: Answer | Trouble = missing
            try:
                with self.explained():
                    if entry.key in replies:
                        outcome = self.client.batch_answer(replies[entry.key], entry.size, batch.tasked)
            except Trouble as trouble:
                outcome = trouble
            outcomes.append((entry, outcome))
        return outcomes

    def count(self, batch: Batch, outcomes: Outcomes) -> Charge:
        """Its sheet replaces its reservation. Written again after a kill, it still counts once."""
        charge = Charge()
        for entry, outcome in outcomes:
            if (bill := Bill.of(outcome)) is not None:
                charge = charge.plus(self.reserves.settle(self.model.estimate(entry.size), bill))
        sheet = Sheet(self.records.run, self.records.key, batch.label)
        sheet.write(Figures(charge=charge, seen=self.reserves.seen))
        return charge

    def store(self, answers: list[tuple[Entry, Answer]]) -> list[tuple[Entry, Answer]]:
        """Returns those that were new: a killed run may have stored some."""
        store, all_new = Store(self.records.run, {"type": self.model.type}), []
        for some in grouped(answers, lambda pair: pair[0].partition):
            stored = store.answers(some[0][0].partition)
            new = [pair for pair in some if not ((found := stored.get(pair[0].key)) and found.settled)]
            commit(store, new)
            all_new += new
        return all_new

    def discard(self, batch: Batch) -> None:
        self.client.delete(*batch.uploads)
        self.records.remove(batch)
