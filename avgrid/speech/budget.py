"""The budgets of speech endpoints, counted in the folder that their speech goes to."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from avgrid import files
from avgrid.models.services.base import Usage
from avgrid.models.services.charges import Charge, Tariff
from avgrid.models.services.client import CallError
from avgrid.runs.spending import spending_file
from avgrid.runs.spending.accounts import Accounts, BudgetOwner, model_names
from avgrid.runs.spending.spending_file import Spending, SpendingFile
from avgrid.runs.spending.totals import Budget
from avgrid.speech.engines import Endpoint

_LONGEST_S = 660  # reserved for a line: speech models sometimes run on to their limit
_CHARACTERS_A_SECOND = 10  # slow speech


class BudgetSpent(Exception):
    """The next call might cost more than is left."""


def _usage(characters: int, audio_s: float | None = None) -> Usage:
    """Characters stand where a model's input tokens do."""
    return Usage(characters, 0, 0, characters / _CHARACTERS_A_SECOND if audio_s is None else audio_s)


def _tariff_of(engine: Endpoint) -> Tariff:
    return Tariff(Usage(engine.cost_usd(1, 0) or 0, 0, 0, engine.cost_usd(0, 1) or 0))


def likely_usd(engine: Endpoint, characters: int) -> float:
    return _tariff_of(engine).charge(_usage(characters)).usd


def open_meters(
    out: str, engines: Mapping[str, Endpoint], made: Mapping[str, Sequence[int]]
) -> dict[str, "Meter"]:
    """`made` holds the lengths of each engine's lines that are there, for a folder without a count."""
    keys = {name: files.digest([name, engine.model]) for name, engine in engines.items()}
    owners = {n: BudgetOwner(model_names(e.model, e.identity), {n: keys[n]}) for n, e in engines.items()}
    accounts = Accounts(out, owners)
    for name in engines if accounts.new else ():
        if made.get(name):
            SpendingFile(out, keys[name], "earlier").write(
                Spending(charge=Tariff().charge(_usage(sum(made[name]))))
            )
    accounts.save()
    meters = {}
    for name, engine in engines.items():
        spent, tariff = Charge(), _tariff_of(engine)
        for spending in (
            each for key in accounts.keys(name) for each in spending_file.read(out, key).values()
        ):
            spent = spent.plus(Charge(tariff.usd(spending.charge), spending.charge.assumed_usd))
        budget = Budget(
            engine.budget_usd, spent, including=tuple(f"that of '{n}'" for n in accounts.former(name))
        )
        meters[name] = Meter(budget, tariff, SpendingFile(out, keys[name]))
    return meters


class Meter:
    """As in a run, calls overlap only while the budget covers the most that all of them can cost."""

    def __init__(self, budget: Budget, tariff: Tariff, file: SpendingFile) -> None:
        self._budget, self._tariff, self._file = budget, tariff, file
        self._counted, self._changed = Charge(), threading.Condition()
        self._holding: set[int] = set()  # the threads whose reservation may yet come down

    @contextmanager
    def attempt(self, characters: int) -> Iterator[None]:
        """Around one call, which is on disk before it is made. After one that works, call `made`."""
        most = self._most(characters)
        with self._changed:
            while self._holding and most.usd > self._budget.left_usd(self._counted):
                self._changed.wait()
            if (usd := self._tariff.charge(_usage(characters)).usd) > self._budget.left_usd(self._counted):
                raise BudgetSpent(self._budget.refusal(self._counted, usd))
            self._add(most)
            self._holding.add(threading.get_ident())
        try:
            yield
        except BaseException as error:
            free = isinstance(error, CallError) and not error.billed
            self._settle(Charge().plus(most, -1) if free else Charge())
            raise

    def made(self, characters: int, audio_s: float | None) -> None:
        """None if the length of what came back is unknown."""
        most = self._most(characters)
        self._settle(
            (most if audio_s is None else self._tariff.charge(_usage(characters, audio_s))).plus(most, -1)
        )

    def _most(self, characters: int) -> Charge:
        most = self._tariff.charge(_usage(characters, _LONGEST_S))
        return most._replace(assumed_usd=most.usd)

    def _settle(self, change: Charge) -> None:
        with self._changed:
            self._holding.discard(threading.get_ident())
            self._changed.notify_all()
            self._add(change)

    def _add(self, change: Charge) -> None:
        self._counted = self._counted.plus(change)
        self._file.write(Spending(charge=self._counted))
