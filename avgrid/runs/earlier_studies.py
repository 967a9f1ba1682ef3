"""Keeping a study's record and report when another study takes over its run folder."""

import re
from collections.abc import Iterable

from avgrid import files, owned
from avgrid.errors import InputError
from avgrid.runs.folder import RunFolder
from avgrid.runs.record import Record


def is_another_study(run: str, old: Record, new: Record) -> bool:
    """As opposed to the same study, changed or moved."""
    if old.study.get("name") != new.study.get("name"):
        return True
    if old.study_file and new.study_file and old.study_file != new.study_file:
        return True
    models = [{*r.study["models"], *(files.digest(s.identity) for s in r.stages)} for r in (old, new)]
    try:
        items = [
            set(RunFolder(run, r).table(r.clips or r.samples or "")["sha256"].to_pylist()) for r in (old, new)
        ]
    except InputError:  # damaged, and about to be restored
        return False
    return not (models[0] & models[1] and items[0] & items[1])


def keep(folder: RunFolder, report: Iterable[str]) -> str:
    """Copy all but the answers, which stay where they are, and return the copy's folder."""
    record = folder.record.without_secrets()
    name = re.sub(r"[^\w-]+", "-", str(record.study.get("name")))[:40].strip("-")
    names = [*record.parts(), *(f"report/{name}" for name in report)]
    paths = {name: path for name in names if files.exists(path := files.join(folder.path, name))}
    content = files.digest([record.model_dump(mode="json"), [*map(files.sha256, paths.values())]])
    place = files.join(folder.path, owned.EARLIER, f"{name}-{content[:8]}")
    with owned.Folder(place).replacing() as scratch:
        # Under another name, since without the answers this is no run folder.
        files.write(files.join(scratch, "record.json"), record.model_dump_json(indent=1).encode())
        for name, path in paths.items():
            files.copy(path, files.join(scratch, name))
    return place
