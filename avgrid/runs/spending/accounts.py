"""Which spending counts against which budget, as a study's entries are changed, renamed and removed."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter

from avgrid import files
from avgrid.errors import InputError


class BudgetOwner(NamedTuple):
    """An entry of today's study, which may have a budget."""

    models: frozenset[str]  # its names for the model
    stages: Mapping[str, str]  # the key of each stage that it serves

    @property
    def keys(self) -> set[str]:
        return {key[:16] for key in self.stages.values()}


class Account(BaseModel):
    keys: set[str] = set()  # of every stage that it has served
    models: set[str] = set()  # none if they were not recorded
    beside: set[str] = set()  # the entries that it has been in one study with
    names: set[str] = set()  # that it had before


_ACCOUNTS = TypeAdapter(dict[str, Account])


def model_names(*names: str | None) -> frozenset[str]:
    return frozenset(name.removeprefix("models/").casefold() for name in names if name)


class Accounts:
    def __init__(self, root: str, owners: Mapping[str, BudgetOwner]) -> None:
        self._path, self._present = files.join(root, "services", "budgets.json"), set(owners)
        self._accounts = _renamed(_read(self._path, owners), owners)
        self.new = not self._accounts
        for name, owner in owners.items():
            account = self._accounts.setdefault(name, Account())
            account.keys |= owner.keys
            account.models |= owner.models
            account.beside |= self._present - {name}

    def save(self) -> None:
        content = {
            name: {part: sorted(names) for part, names in account} for name, account in self._accounts.items()
        }
        data = json.dumps(content, indent=1).encode()
        if not files.exists(self._path) or files.read(self._path) != data:
            files.write(self._path, data)

    def former(self, name: str) -> list[str]:
        """The other names under which its spending was counted."""
        replaced = self._replaced(name)
        earlier = (old for each in (name, *replaced) for old in self._accounts[each].names)
        return sorted({*replaced, *earlier} - {name})

    def keys(self, name: str) -> set[str]:
        return {key for each in (name, *self._replaced(name)) for key in self._accounts[each].keys}

    def _replaced(self, name: str) -> list[str]:
        """Entries on the same model that have left, and never stood beside it."""
        own = self._accounts[name]
        return [
            other
            for other, account in self._accounts.items()
            if other not in self._present | own.beside and (not account.models or account.models & own.models)
        ]


def _renamed(accounts: dict[str, Account], owners: Mapping[str, BudgetOwner]) -> dict[str, Account]:
    """Each account under today's name of its entry, where the settings, or else the model, leave no doubt."""
    heirs: dict[str, str] = {}
    for trait in (attrgetter("keys"), attrgetter("models")):
        fits = [(old, new) for old in accounts for new in owners if trait(accounts[old]) & trait(owners[new])]
        heirs |= {old: new for old, new in fits if old == new and old not in {*heirs, *heirs.values()}}
        fits = [(old, new) for old, new in fits if old not in heirs and new not in heirs.values()]
        olds, news = Counter(old for old, _ in fits), Counter(new for _, new in fits)
        heirs |= {old: new for old, new in fits if olds[old] == news[new] == 1}
    # A name whose own account would have no heir keeps it.
    while taken := [old for old, new in heirs.items() if new in accounts and new not in heirs]:
        del heirs[taken[0]]
    for old, account in accounts.items():
        account.beside = {heirs.get(other, other) for other in account.beside}
        if heirs.get(old, old) != old:
            account.names.add(old)
    return {heirs.get(old, old): account for old, account in accounts.items()}


def _read(path: str, owners: Mapping[str, BudgetOwner]) -> dict[str, Account]:
    by_stage = files.join(files.parent(path), "accounts.json")
    try:
        if files.exists(path):
            return _ACCOUNTS.validate_json(files.read(path))
        if files.exists(path := by_stage):
            return _of_stages(TypeAdapter(dict[str, list[str]]).validate_json(files.read(path)), owners)
    except ValueError:
        raise InputError(
            f"{path} is damaged. Delete it, and budgets will count the calls of the present settings only."
        ) from None
    return {}


def _of_stages(keys: Mapping[str, Sequence[str]], owners: Mapping[str, BudgetOwner]) -> dict[str, Account]:
    """An older folder names stages rather than entries, and no models."""
    entries = {stage: name for name, owner in owners.items() for stage in owner.stages}
    accounts: dict[str, Account] = {}
    for stage, some in keys.items():
        name = entries.get(stage) or entries.get(stage.removesuffix(".text")) or stage
        accounts.setdefault(name, Account()).keys |= {key[:16] for key in some}
    for name, account in accounts.items():
        account.beside = accounts.keys() - {name}
    return accounts
