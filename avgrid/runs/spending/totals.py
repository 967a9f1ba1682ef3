"""What the calls under a stage's key have cost in a folder so far."""

import math
from typing import NamedTuple

from avgrid.models.services.base import Service, Usage
from avgrid.models.services.charges import Charge, Extremes, Reserves, Tariff
from avgrid.runs.spending import spending_file
from avgrid.runs.spending.batch_record import Records
from avgrid.runs.spending.spending_file import Spending, SpendingFile
from avgrid.runs.store import Store


class Budget(NamedTuple):
    """As a stage finds it."""

    limit_usd: float | None = None
    spent: Charge = Charge()  # in dollars
    seen: Extremes = Extremes()
    including: tuple[str, ...] = ()  # spending that the user may not expect in it

    def left_usd(self, more: Charge) -> float:
        """After `more`, with room for rounding. Infinite without a limit."""
        return math.inf if self.limit_usd is None else self.limit_usd - self.spent.usd - more.usd + 1e-9

    def refusal(self, more: Charge, next_usd: float) -> str:
        spent = self.spent.plus(more)
        text = f"${spent.usd:,.4f} of its budget of ${self.limit_usd:,g} is spent"
        text += f" (with {' and '.join(self.including)})" if self.including else ""
        text += f", and the next call might cost ${next_usd:,.4f}. "
        if spent.assumed_usd >= 5e-5:
            text += (
                f"${spent.assumed_usd:,.4f} of that is the most that calls without a known bill may "
                "have cost, as the service reported no tokens for them or their replies were lost. "
            )
        return text + "Raise `budget_usd` to go on."


def carry_over(run: str, key: str, typical: Usage) -> None:
    """Before a key's first spending file: answers that were stored without one get theirs."""
    if not spending_file.read(run, key) and any((spending := _of_answers(run, key, typical)).charge):
        SpendingFile(run, key, "earlier").write(spending)


def counted(root: str, key: str, model: Service, typical: Usage) -> Spending:
    """Open batch jobs count at their reservations. `model` and `typical` fill gaps in old records."""
    found = spending_file.read(root, key) or {"earlier": _of_answers(root, key, typical)}
    charge, seen = Charge(), Extremes()
    for spending in found.values():
        charge, seen = charge.plus(spending.charge), seen.with_(spending.seen)
    reserves = Reserves(Tariff.of(model), seen)
    for batch in Records(root, key).all():
        if batch.sent and batch.label not in found:
            each = (reserves.most(model.estimate(entry.size)) for entry in batch.entries)
            for reserved in [batch.reserved] if batch.reserved else each:
                charge = charge.plus(reserved)
    return Spending(charge=charge, seen=seen)


def _of_answers(run: str, key: str, typical: Usage) -> Spending:
    charge, dearest_usd = Charge(), 0.0
    for answer in Store(run).history(key):
        if answer.cost_usd:
            charge, dearest_usd = charge.plus(Charge(answer.cost_usd)), max(dearest_usd, answer.cost_usd)
        elif answer.settled:
            read = answer.input_tokens or typical.input_tokens
            written = answer.output_tokens or (typical.output_tokens if answer.answer else 0)
            charge = charge.plus(
                Charge(0, 0, read, written, min(read, typical.audio_tokens), typical.audio_s, typical.calls)
            )
    return Spending(charge=charge, seen=Extremes(usd=dearest_usd))
