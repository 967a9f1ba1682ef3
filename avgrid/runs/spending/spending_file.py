"""The count of spending on disk: under each stage's key, one file for each run of it and each batch job.

Each is replaced by one of a higher number, since object stores limit how often one name is written.
"""

import asyncio
import re
import uuid

from pydantic import BaseModel, ValidationError

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.services.charges import Charge, Extremes

_FILE = re.compile(r"(.+)-(\d+)\.json")


class Spending(BaseModel):
    charge: Charge
    seen: Extremes = Extremes()


def _folder(root: str, key: str) -> str:
    return files.join(root, "services", "spending", key[:16])


class SpendingFile:
    def __init__(self, root: str, key: str, name: str | None = None) -> None:
        self._folder, self._name, self._number = _folder(root, key), name or uuid.uuid4().hex, 0

    def write(self, spending: Spending) -> None:
        path = self._path(self._number + 1)
        files.patiently(path, lambda: files.write(path, spending.model_dump_json().encode()))
        self._number += 1
        if self._number > 1:
            files.remove(self._path(self._number - 1))

    async def save(self, spending: Spending) -> None:
        await asyncio.to_thread(self.write, spending)

    def _path(self, number: int) -> str:
        return files.join(self._folder, f"{self._name}-{number}.json")


def read(root: str, key: str) -> dict[str, Spending]:
    """Each file, by its name."""
    folder = _folder(root, key)
    while True:
        matches = sorted(filter(None, map(_FILE.fullmatch, files.listing(folder))), key=lambda m: int(m[2]))
        latest = {match[1]: files.join(folder, match[0]) for match in matches}
        try:
            return {name: _spending(path) for name, path in latest.items()}
        except files.Missing:  # replaced since the listing
            continue


def _spending(path: str) -> Spending:
    try:
        return Spending.model_validate_json(files.read(path))
    except ValidationError:
        raise InputError(
            f"{path} is damaged. Restore it, or delete it to leave its calls out of the budget."
        ) from None
