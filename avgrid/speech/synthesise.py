"""Spoken prompts: every line of a script in every voice, as a clips table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from statistics import median
from threading import Event
from typing import NamedTuple

from rich.console import Console
from rich.progress import track

from avgrid import files, owned
from avgrid.errors import InputError, Problems
from avgrid.files import Path
from avgrid.models.services.client import CallError
from avgrid.speech import budget
from avgrid.speech.engines import Endpoint
from avgrid.speech.script import Prompt, Speaker, Speech, file_name, read_script
from avgrid.stimuli.media import audio, loudness
from avgrid.study.cells.trials import lone_voices
from avgrid.study.load import load_settings
from avgrid.tables.write import write_table

_MOST_FAILURES = 8  # of one voice, before the rest of its lines are left for the next run
_LONGEST_S = 600


@dataclass(frozen=True, kw_only=True)
class Spoken:
    table: str | None  # None after a dry run, or while any clip is missing
    clips: int
    new: int  # of them, those that an engine had not made before
    failures: list[str]
    notes: list[str]


class _Take(NamedTuple):
    speaker: Speaker
    prompt: Prompt
    out: str

    @property
    def clip_id(self) -> str:
        return f"{self.speaker.attributes['speaker']}/{self.prompt.line.name}"

    @property
    def characters(self) -> int:
        return len(self.prompt.line.text)

    @property
    def name(self) -> str:
        return f"audio/{file_name(self.speaker.attributes['speaker'])}/{self.prompt.line.name}.wav"

    @property
    def path(self) -> str:
        return files.join(self.out, self.name)

    @property
    def original(self) -> str | None:
        """Where the engine's own file is kept. Speech costs money, and is never the same twice."""
        return self._kept(self.speaker.voice.identity)

    @property
    def former(self) -> str | None:
        """Where it may be, under an identity that held a secret."""
        return self._kept(self.speaker.voice.former)

    def _kept(self, identity: object) -> str | None:
        name = files.digest([identity, self.prompt.line.text])
        return files.join(self.out, "originals", name) if identity else None


def speak(speech: Path, out: Path, *, dry_run: bool = False, quiet: bool = False) -> Spoken:
    """Write `clips.csv` and its audio into the folder `out`, making only the speech that it lacks.

    A dry run checks everything, writes `script.csv`, and counts.
    """
    out, wanted = files.absolute(out), "a speech file. It needs at least the keys prompts and voices."
    settings = load_settings(files.absolute(speech), Speech, wanted)
    prompts, speakers, notes = read_script(settings)
    takes = [_Take(speaker, prompt, out) for speaker in speakers for prompt in prompts]
    folder = _claim(out, prompts, takes, [files.absolute(speech), settings.prompts, settings.voices])
    new = [take for take in takes if take.original and not _is_made(take, dry_run)]
    endpoints = {name: engine for name, engine in settings.engines.items() if isinstance(engine, Endpoint)}
    notes += _voice_notes(speakers) + list(_outside_notes(new, endpoints))
    if dry_run:
        return Spoken(table=None, clips=len(takes), new=len(new), failures=[], notes=notes)
    if failures := _make(new, _meters(out, endpoints, takes, new), Console(stderr=True, quiet=quiet)):
        return Spoken(table=None, clips=len(takes), new=len(new), failures=failures, notes=notes)
    notes += _odd_lengths(takes, _level(folder, takes, settings.loudness_lufs))
    rows = [
        {"clip_id": take.clip_id, "audio": take.path, "text": take.prompt.line.text}
        | take.speaker.attributes
        | take.prompt.attributes
        for take in takes
    ]
    write_table(table := files.join(out, "clips.csv"), list(rows[0]), rows)
    return Spoken(table=table, clips=len(takes), new=len(new), failures=[], notes=notes)


def _claim(out: str, prompts: list[Prompt], takes: list[_Take], inputs: list[str]) -> owned.Folder:
    """A file of the user's that is in the way is found before anything is paid for."""
    if files.exists(out) and not files.is_folder(out):
        raise InputError(f"{out} is a file. Give a folder for the clips.")
    try:
        folder, tables = owned.Folder(out, inputs), ["script.csv", "clips.csv"]
        if not folder.knows("script.csv") and _was_spoken_into(out):
            voices = files.subfolders(files.join(out, "audio")).items()
            folder.adopt([*tables, *(f"audio/{voice}/{name}" for voice, names in voices for name in names)])
        folder.check([*tables, *(take.name for take in takes)])
        lines = ({"line": prompt.line.name, "text": prompt.line.text} for prompt in prompts)
        write_table(files.join(out, "script.csv"), ["line", "text"], lines)
    except OSError as error:
        raise InputError(
            f"{out} cannot be written ({error}). Give a folder that you may write to."
        ) from error
    return folder


def _was_spoken_into(out: str) -> bool:
    """By a release that kept no record of its files."""
    script, made = files.join(out, "script.csv"), (files.join(out, name) for name in ("originals", "audio"))
    if not (files.is_plain_file(script) and files.read(script).startswith(b"line,text\n")):
        return False
    return any(files.is_folder(path) and files.listing(path) for path in made)


def _is_made(take: _Take, dry_run: bool) -> bool:
    if files.exists(original := str(take.original)):
        return True
    if not (take.former and files.exists(take.former)):
        return False
    if not dry_run:
        files.write(original, files.read(take.former))
    return True


def _lengths(takes: list[_Take], engine: Endpoint) -> list[int]:
    """In characters, of each line that an engine says."""
    return [*{take.original: take.characters for take in takes if take.speaker.engine is engine}.values()]


def _meters(
    out: str, endpoints: Mapping[str, Endpoint], takes: list[_Take], new: list[_Take]
) -> dict[int, budget.Meter]:
    """By the id of each endpoint."""
    if not any(_lengths(new, engine) for engine in endpoints.values()):
        return {}
    missing = {take.original for take in new}
    old = [take for take in takes if take.original not in missing]
    made = {name: _lengths(old, engine) for name, engine in endpoints.items()}
    return {id(endpoints[name]): found for name, found in budget.open_meters(out, endpoints, made).items()}


def _make(takes: list[_Take], meters: dict[int, budget.Meter], console: Console) -> list[str]:
    failures: list[str] = []
    by_voice: dict[str, dict[str | None, _Take]] = defaultdict(dict)
    for take in takes:
        by_voice[take.speaker.attributes["speaker"]][take.original] = take
    for name, own in by_voice.items():
        stop, before = Event(), len(failures)
        engine = next(iter(own.values())).speaker.engine
        pool = ThreadPoolExecutor(engine.concurrency if isinstance(engine, Endpoint) else 1)
        try:
            made = pool.map(partial(_make_one, stop=stop, paid=meters.get(id(engine))), own.values())
            label = file_name(name)
            for failure in track(made, label, len(own), console=console, disable=not console.is_terminal):
                failures += filter(None, [failure])
                if len(failures) - before >= _MOST_FAILURES:
                    stop.set()
        finally:
            pool.shutdown(cancel_futures=True)  # calls in flight are paid for, so their files are awaited
    return failures


def _make_one(take: _Take, stop: Event, paid: budget.Meter | None) -> str | None:
    if stop.is_set():
        return None
    try:
        data = take.speaker.voice.say(
            take.prompt.line, partial(paid.attempt, take.characters) if paid else nullcontext
        )
    except budget.BudgetSpent as spent:
        first = not stop.is_set()
        stop.set()
        return f"{take.speaker.attributes['speaker']}: {spent}" if first else None
    except CallError as error:
        if error.kind in ("denied", "exhausted"):
            stop.set()
        if error.kind == "denied":
            raise InputError(f"{take.clip_id}: {error}. Check the engine's key, address and model.") from None
        return f"{take.clip_id}: {error}"
    length_s = None
    try:
        pcm = audio.decode(data, "the speech", longest_s=_LONGEST_S)
        length_s = len(pcm) / audio.RATE_HZ
        if audio.is_silent(pcm):
            return f"{take.clip_id}: the speech is silent"
        files.write(take.original or "", data)
    except InputError:
        if length_s is not None:
            raise
        return f"{take.clip_id}: what came back is not a whole sound file"
    finally:
        if paid:
            paid.made(take.characters, length_s)
    return None


def _level(folder: owned.Folder, takes: list[_Take], target_lufs: float) -> list[float]:
    """Write each clip at the common loudness, and return their lengths in seconds."""
    problems, lengths_s = Problems(), []
    with folder.replacing() as scratch:
        for take in takes:
            with problems.at(take.clip_id):
                data = (
                    files.read(take.original) if take.original else take.speaker.voice.say(take.prompt.line)
                )
                pcm = audio.decode(data, take.original or "the recording", longest_s=_LONGEST_S)
                levelled = audio.wav_file(loudness.at_loudness(pcm, target_lufs))
                files.write(files.join(scratch, take.name), levelled)
                lengths_s.append(len(pcm) / audio.RATE_HZ)
        problems.raise_any()
    return lengths_s


def _voice_notes(speakers: list[Speaker]) -> list[str]:
    """Of the attributes that have a few values. Where all differ, a column may be no grouping at all."""
    notes = []
    for column in (name for name in speakers[0].attributes if name != "speaker"):
        voices = {(s.attributes[column], s.attributes["speaker"]) for s in speakers if s.attributes[column]}
        if column in ("accent", "gender") or len({group for group, _ in voices}) < len(voices):
            notes += lone_voices(column, voices)
    return notes


def _outside_notes(takes: list[_Take], endpoints: Mapping[str, Endpoint]) -> Iterator[str]:
    for name, engine in endpoints.items():
        if sent := _lengths(takes, engine):
            address = engine.service.shown_address
            yield f"{len(sent):,} lines of {sum(sent):,} characters in all go to {address}."
            if usd := budget.likely_usd(engine, sum(sent)):
                yield f"'{name}' will cost about ${usd:,.2f}."
            yield from (f"'{name}' {note}" for note in engine.notes())


def _odd_lengths(takes: list[_Take], lengths_s: list[float]) -> list[str]:
    """Speech models sometimes stop early or run on, and that would pass for a model's bias."""
    of_line = defaultdict(list)
    for take, length_s in zip(takes, lengths_s, strict=True):
        of_line[take.prompt.line.name].append(length_s)
    usual = {name: median(lengths) for name, lengths in of_line.items()}
    odd = [
        take.clip_id + (f" ({take.original})" if take.original else "")
        for take, length_s in zip(takes, lengths_s, strict=True)
        if not 0.55 < length_s / usual[take.prompt.line.name] < 1.8
    ]
    if not odd:
        return []
    shown = [*odd[:5], "…"] if len(odd) > 5 else odd
    return [
        f"{len(odd)} clips are far longer or shorter than the same line in other voices. Listen to them, and "
        f"delete an original to have it made again: {', '.join(shown)}"
    ]
