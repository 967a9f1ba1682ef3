"""Whether a speaker has agreed, and taking their speech out of a folder once they no longer do."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from avgrid import files, owned
from avgrid.errors import InputError
from avgrid.tables.labels import MISSING, label_key

# No list could hold every way to say no, so only these count as consent.
_YES = ("yes", "y", "true", "1", "given", "granted")
# Any other text may be a slip, which must not cost hours of speech.
_NO = ("no", "n", "false", "0", "withdrawn", "revoked", "refused", "declined", "denied")
_RECORD = ".clones.json"  # in `originals/`
_CLONE, _TAKE = re.compile(r"clone-[0-9a-f]{12}"), re.compile(r"[0-9a-f]{32}")

Clones = dict[str, list[str]]  # from a speaker's folder in `audio/` to theirs in `originals/`


def allows(stated: str, cloned: bool) -> bool:
    """Another engine's voice may be nobody's, and so needs no statement. One that it has still holds."""
    key = label_key(stated)
    return key in _YES or (not cloned and (not key or key in MISSING))


def require(stated: str, cloned: bool) -> None:
    if not allows(stated, cloned):
        found = f"consent is '{stated}'" if stated else "consent is blank"
        raise InputError(
            f"{found}, so this voice is not {'cloned' if cloned else 'used'}. Write yes, and nothing else, "
            "once its speaker has agreed, or remove the row."
            + ("" if cloned else " For a stock voice, leave it blank.")
        )


def remember(out: str, clones: Iterable[tuple[str, str]]) -> None:
    """Before any speech is made. A speaker's recording may have changed or gone when they withdraw."""
    known = _clones(out)
    if new := {(speaker, name) for speaker, name in clones if name not in known.get(speaker, ())}:
        for speaker, name in sorted(new):
            known.setdefault(speaker, []).append(name)
        files.write(files.join(out, "originals", _RECORD), json.dumps(known).encode())


def withdraw(
    folder: owned.Folder, rows: Sequence[tuple[str, str, bool]], tables: Sequence[str], dry_run: bool
) -> list[str]:
    """Take out the speakers who lack consent, and say so. A row is a speaker, consent, and whether cloned.

    Their clips go, with the `tables` that list them. A clone's originals go only on a plain no.
    """
    out, clones = folder.path, _clones(folder.path)
    lapsed = set(clones) - {speaker for speaker, _, _ in rows}
    lapsed |= {speaker for speaker, stated, cloned in rows if speaker and not allows(stated, cloned)}
    refusing = {speaker for speaker, stated, _ in rows if label_key(stated) in _NO}
    notes = []
    for speaker in sorted(lapsed):
        places = (f"audio/{speaker}", f"rejected/{speaker}")
        clips = [f"{place}/{name}" for place in places for name in _names(out, place)]
        clips = [name for name in clips if folder.knows(name)]
        own = [f"originals/{name}" for name in clones.get(speaker, ())] if speaker in refusing else []
        takes = [f"{place}/{name}" for place in own for name in _names(out, place) if _TAKE.fullmatch(name)]
        if not (clips or takes):
            continue
        if dry_run:
            notes.append(f"{out} holds speech of {speaker} without consent. A real run takes it out.")
            continue
        with folder.replacing([*tables, *clips] if clips else []):
            pass
        for name in takes:
            files.remove(files.join(out, name))
        for place in (*places, *own):
            with suppress(OSError):  # unless it is empty
                os.rmdir(files.join(out, place))
        notes.append(f"{speaker} has no row with consent, so their clips were taken out of {out}.")
        if takes:
            notes.append(f"The {len(takes):,} originals that were cloned for {speaker} were deleted.")
        if left := [name for name in [*tables, *clips] if clips and files.exists(files.join(out, name))]:
            notes.append(f"These were edited, and so were left for you to delete: {', '.join(left)}.")
    return notes


def leftovers(out: str, in_use: Mapping[str, str]) -> list[str]:
    """Notes on the originals of speakers who are no longer cloned. `in_use` gives the others' folders."""
    notes = []
    for speaker, names in _clones(out).items():
        unused = [f"originals/{name}" for name in names if name not in in_use.values()]
        if speaker not in in_use and (kept := [place for place in unused if _names(out, place)]):
            notes.append(
                f"Speech that was cloned for {speaker} is still kept. If they have withdrawn, delete "
                f"{' and '.join(files.join(out, place) for place in kept)}."
            )
    return notes


def _names(out: str, place: str) -> list[str]:
    return files.listing(path) if files.is_folder(path := files.join(out, place)) else []


def _clones(out: str) -> Clones:
    if not files.is_plain_file(path := files.join(out, "originals", _RECORD)):
        return {}
    try:
        found = json.loads(files.read(path))
        return {speaker: list(filter(_CLONE.fullmatch, names)) for speaker, names in found.items()}
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged. Delete it.") from None
