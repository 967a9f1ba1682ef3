"""A study's budgets, which count the calls of its run folder and those of `check`.

A check has no run folder, so its count is kept beside the study, with the name of the study's latest run.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.services.base import Service
from avgrid.models.services.charges import Charge, Extremes, Tariff
from avgrid.runs.spending import totals
from avgrid.runs.spending.accounts import Accounts, BudgetOwner, model_names
from avgrid.runs.spending.spending_file import SpendingFile
from avgrid.runs.spending.totals import Budget
from avgrid.study import cost
from avgrid.study.design import Design
from avgrid.study.load import IN_MEMORY
from avgrid.study.stages import Stage


class _Links(BaseModel):
    own: str | None = None  # where new calls are counted, if not in this folder
    other: str | None = None  # whose calls count as well


def link_run(run: str, study: str, design: Design) -> None:
    home = _home(study, design.study.name) if _budgeted(design.stages) else None
    _write(run, _Links(other=home))
    if home:
        with suppress(OSError):
            _write(home, _Links(other=run))


def link_check(scratch: str, study: str, design: Design) -> None:
    if _budgeted(design.stages):
        _write(scratch, _Links(own=(home := _home(study, design.study.name)), other=_read(home).other))


def _budgeted(stages: Sequence[Stage]) -> bool:
    return any(isinstance(stage.model, Service) and stage.model.budget_usd is not None for stage in stages)


def _home(study: str, title: str) -> str:
    if study == IN_MEMORY:  # it is known by its name, and the working directory
        study = files.absolute(f"study-{files.digest(title)[:16]}")
    folder, name = os.path.split(study)
    checks = os.path.join(folder, ".avgrid-checks")
    home = os.path.join(checks, name)
    # In a shared folder, another user may have made them.
    nearest = next(filter(os.path.exists, [home, checks]), folder)
    if files.is_uri(study) or not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        return os.path.join(files.cache_folder(), "checks", files.digest(study))
    return home


def _write(root: str, links: _Links) -> None:
    if links != _read(root):
        files.write(files.join(root, "services", "links.json"), links.model_dump_json().encode())


def _read(root: str) -> _Links:
    try:
        return _Links.model_validate_json(files.read(files.join(root, "services", "links.json")))
    except (files.Missing, ValidationError):
        return _Links()


class Budgets:
    def __init__(self, run: str, design: Design) -> None:
        self._design, self._links = design, _read(run)
        self._root = self._links.own or run
        self._names: dict[str, str] = {}  # of each stage's entry
        self._owners: dict[str, BudgetOwner] = {}
        for stage in design.stages:
            if isinstance(model := stage.model, Service):
                entries = (name for name, other in design.study.entries() if model.shares_budget(other))
                name = self._names[stage.name] = next(entries, stage.name)
                stages = dict(self._owners[name].stages) if name in self._owners else {}
                names = model_names(model.called, model.identity)
                self._owners[name] = BudgetOwner(names, stages | {stage.name: stage.key})
        self._accounts = Accounts(self._root, self._owners)
        self._accounts.save()

    def spending_file(self, stage: Stage) -> SpendingFile:
        return SpendingFile(self._root, stage.key)

    def budget(self, stage: Stage) -> Budget:
        model, name = stage.model, self._names[stage.name]
        assert isinstance(model, Service)
        typical = cost.mean_call(stage, self._design.materials)[0]
        totals.carry_over(self._root, stage.key, typical)
        if model.budget_usd is None:
            return Budget(seen=totals.counted(self._root, stage.key, model, typical).seen)
        spent, seen, tariff = Charge(), Extremes(), Tariff.of(model)
        including = [f"that of '{former}'" for former in self._accounts.former(name)]
        for root, accounts in self._roots():
            before = spent
            for key in accounts.keys(name):
                found = totals.counted(root, key, model, typical)
                spent = spent.plus(Charge(tariff.usd(found.charge), found.charge.assumed_usd))
                seen = seen.with_(found.seen if key == stage.key[:16] else Extremes(usd=found.seen.usd))
            if spent != before and (root != self._root or self._links.own):
                including.append(f"${spent.usd - before.usd:,.4f} counted in {root}")
        return Budget(model.budget_usd, spent, seen, tuple(including))

    def check_refresh(self, stage: Stage) -> None:
        """Answers that are set aside would leave the run without a report, if no new ones can be paid for."""
        model, planned = stage.model, cost.estimate(stage, self._design)
        if not (isinstance(model, Service) and planned and planned.cost_usd) or model.budget_usd is None:
            return
        budget = self.budget(stage)
        typical = cost.mean_call(stage, self._design.materials)[0]
        so_far = (totals.counted(self._root, key, model, typical).charge for key in stage.folders)
        usd = min(sum(map(Tariff.of(model).usd, so_far)), planned.cost_usd)
        if usd and budget.spent.usd + usd > model.budget_usd + 1e-9:
            raise InputError(
                f"asking again costs about ${usd:,.4f}, and ${budget.spent.usd:,.4f} of its budget of "
                f"${model.budget_usd:,g} is spent. Raise `budget_usd`, or leave out --refresh."
            )

    def _roots(self) -> Iterator[tuple[str, Accounts]]:
        yield self._root, self._accounts
        if other := self._links.other:
            try:
                yield other, Accounts(other, self._owners)
            except OSError as error:
                raise InputError(
                    f"{other} counts against the budget, and cannot be read ({error})."
                ) from error
