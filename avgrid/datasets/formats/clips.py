"""From a corpus's utterances to a clips table that a study takes as it is."""

from collections.abc import Iterable, Iterator, Sequence

from avgrid.datasets.dataset import Dataset
from avgrid.datasets.formats import sound
from avgrid.datasets.formats import speakers as speaker_tables
from avgrid.datasets.formats.utterance import Utterance, left_out, raise_first
from avgrid.errors import InputError, Problems
from avgrid.tables.paths import MEDIA
from avgrid.tables.read import column_name
from avgrid.tables.spans import SHORTEST_S
from avgrid.tables.write import Entry

COLUMNS = ("clip_id", "audio", "text", "speaker", "start_s", "end_s")
_READ_BY_STUDIES = {*COLUMNS, *MEDIA, "offset"}  # and so no names for attributes
_GROUPS: Sequence[str] = ("gender", "sex")  # the first that there is, unless the user names others
_UNSCORED = "ignore_time_segment_in_scoring"  # NIST's mark, which EdAcc and TED-LIUM have as a transcript


def dataset(
    source: str,
    utterances: Sequence[Utterance],
    notes: list[str],
    *,
    sources: Sequence[str],
    speakers: str | None,
    no_speakers: str,
    embedded: sound.Embedded | None = None,
) -> Dataset:
    """`speakers` is a table of them, and `no_speakers` tells how to name them if the corpus does not."""
    _check(utterances)
    by_id = {each.id: each for each in _usable(source, utterances, notes)}
    kept = list(by_id.values())
    if speakers:
        speaker_tables.join(kept, speaker_tables.read(speakers, notes), notes)
    if unknown := sum(not each.speaker for each in kept):
        which = "who speaks" if unknown == len(kept) else f"who speaks in {unknown:,} of {len(kept):,} clips"
        notes.append(
            f"{source} does not say {which}. Each such clip will count as a person of its own, so that a gap "
            f"looks surer than it is if people recur. {no_speakers}"
        )
    names = _attribute_names(kept)

    def entry(each: Utterance) -> Entry:
        values = [each.id, each.audio, _line(each.text), each.speaker, *map(_time, each.span)]
        labels = {name: _line(each.attributes.get(own, "")) for name, own in names.items()}
        return dict(zip(COLUMNS, values, strict=True)) | labels

    def finish(entries: Iterable[Entry], out: str, notes: list[str]) -> Iterator[Entry]:
        chosen = [by_id[each["clip_id"]] for each in entries]
        sound.prepare(chosen, out, embedded, notes)
        return map(entry, chosen)

    return Dataset(
        columns=[*COLUMNS, *names],
        entries=lambda notes: map(entry, kept),
        finish=finish,
        person="speaker",
        by=[name for name in _GROUPS if name in names][:1],
        sources=[*sources, *filter(None, [speakers])],
        notes=notes,
    )


def _line(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())


def _time(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.7f}".rstrip("0").rstrip(".")


def _check(utterances: Sequence[Utterance]) -> None:
    problems, firsts = Problems(), dict[str, Utterance]()
    for each in utterances:
        if (first := firsts.setdefault(each.id, each)) is not each:
            problems.append(
                f"{each.place}: the id '{each.id}' is also that of {first.place}. Make it unique."
            )
        start_s, end_s = each.span
        if (start_s or 0) < 0 or (end_s is not None and end_s < (start_s or 0)):
            problems.append(f"{each.place}: it runs from {start_s or 0:g} s to {end_s} s. Correct the times.")
    raise_first(problems)


def _usable(source: str, utterances: Sequence[Utterance], notes: list[str]) -> list[Utterance]:
    kept, blank, unscored, short = [], [], [], []
    for each in utterances:
        start_s, end_s = each.span
        if not _line(each.text):
            blank.append(each.id)
        elif each.text.strip().casefold() == _UNSCORED:
            unscored.append(each.id)
        elif end_s is not None and end_s - (start_s or 0) < SHORTEST_S:
            short.append(each.id)
        else:
            kept.append(each)
    notes += [
        *left_out("clips without a transcript", blank),
        *left_out(f"clips marked {_UNSCORED.upper()}", unscored),
        *left_out("clips under 0.19 s, which a study refuses", short),
    ]
    if not kept:
        raise InputError(
            " ".join([f"{source} has no clip to write.", *notes, "Give a set with transcripts."])
        )
    return kept


def _attribute_names(utterances: Sequence[Utterance]) -> dict[str, str]:
    """The table's name for each attribute that has a value anywhere, and the corpus's own."""
    names: dict[str, str] = {}
    for own in dict.fromkeys(name for each in utterances for name, value in each.attributes.items() if value):
        # A study reads a dot as the end of a table's name, and a spreadsheet runs what starts with `=`.
        name = column_name(own).replace(".", "_").lstrip("=+@") or "column"
        while name in names or name in _READ_BY_STUDIES:
            name = f"source_{name}"
        names[name] = own
    return names
