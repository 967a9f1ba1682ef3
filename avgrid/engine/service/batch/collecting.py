"""Taking in a batch job that has ended: its bill first, then its answers, and last its record and files."""

import time

from avgrid.models.base import Answer, grouped
from avgrid.models.services.charges import Bill, Charge, Reserves
from avgrid.models.services.client import CallError, Kind
from avgrid.models.services.gemini import Gemini
from avgrid.runs.spending.batch_record import Batch, Entry, Records
from avgrid.runs.spending.spending_file import Spending, SpendingFile
from avgrid.runs.store import Store, Stored

Outcomes = list[tuple[Entry, Answer | CallError]]


class Collector:
    def __init__(self, records: Records, model: Gemini, key: str | None, reserves: Reserves) -> None:
        self.records, self.model, self.reserves = records, model, reserves
        self.client = model.connect(key)

    def look_for(self, batch: Batch) -> bool:
        """Find the name of a job that may have been created. Returns whether it surely was not."""
        sure = time.time() >= (batch.doubt_until or 0)
        with self.client.explained():
            batch.name = self.client.find_batch(batch.label)
        return sure and not batch.name

    def outcomes(self, batch: Batch, name: str) -> Outcomes | None:
        """None while the job goes on."""
        with self.client.explained():
            state = self.client.batch_state(name)
            if not state.ended:
                return None
            replies = self.client.batch_replies(state.results) if state.results else {}
        # A whole job that failed, expired or was cancelled would only do so again.
        kind: Kind = "transient" if replies else "rejected"
        missing = CallError(kind, f"the batch job ended as '{state.state}' without this answer", billed=True)
        outcomes: Outcomes = []
        for entry in batch.entries:
            outcome: Answer | CallError = missing
            try:
                with self.client.explained():
                    if entry.key in replies:
                        outcome = self.client.batch_answer(replies[entry.key], entry.size, batch.tasked)
            except CallError as error:
                outcome = error
            outcomes.append((entry, outcome))
        return outcomes

    def count(self, batch: Batch, outcomes: Outcomes) -> Charge:
        """Its spending file replaces its reservation. Written again after a kill, it still counts once."""
        charge = Charge()
        for entry, outcome in outcomes:
            if (bill := Bill.of(outcome)) is not None:
                charge = charge.plus(self.reserves.settle(self.model.estimate(entry.size), bill))
        file = SpendingFile(self.records.run, self.records.key, batch.label)
        file.write(Spending(charge=charge, seen=self.reserves.seen))
        return charge

    def store(self, answers: list[tuple[Entry, Answer]]) -> list[tuple[Entry, Answer]]:
        """Returns those that were new: a killed run may have stored some."""
        store, by_key = Store(self.records.run, {"type": self.model.type}), {e.key: it for e, it in answers}
        new = store.unanswered([entry for entry, _ in answers])
        for some in grouped(new, lambda entry: entry.partition):
            store.commit(some[0].partition, [Stored.of(entry.key, by_key[entry.key]) for entry in some])
        return [(entry, by_key[entry.key]) for entry in new]

    def discard(self, batch: Batch) -> None:
        self.client.delete(*batch.uploads)
        self.records.remove(batch)
