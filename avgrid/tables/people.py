"""The names under which tables say who it is."""

import re
from collections.abc import Iterable

# Without their underscores, the surest first.
_NAMES = [
    f"{person}{ending}"
    for person in ("speaker", "spk", "spkr", "talker", "client", "subject", "participant", "person", "reader")
    for ending in ("", "id", "idx", "name", "code")
    if person + ending not in ("client", "clientname", "subjectname", "subjectcode")
]


def people_columns(columns: Iterable[str]) -> list[str]:
    """The surest first."""
    spelled = {re.sub(r"[_.]", "", column): column for column in columns}
    return [spelled[name] for name in _NAMES if name in spelled]
