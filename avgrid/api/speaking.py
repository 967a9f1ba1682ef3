"""Spoken prompts: every line of a script in every voice, as a clips table."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median
from threading import Event
from typing import NamedTuple

from rich.console import Console
from rich.progress import track

from avgrid import files
from avgrid.datasets.script import Prompt, Speaker, Speech, file_name, read_script
from avgrid.datasets.write import write_table
from avgrid.errors import InputError, Problems
from avgrid.files import Path
from avgrid.models.voices import Endpoint
from avgrid.models.wire import Trouble
from avgrid.stimuli import audio, loudness
from avgrid.study.load import load_settings
from avgrid.study.trials import lone_voices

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
    def path(self) -> str:
        folder = file_name(self.speaker.attributes["speaker"])
        return files.join(self.out, "audio", folder, f"{self.prompt.line.name}.wav")

    @property
    def original(self) -> str | None:
        """Where the engine's own file is kept. Speech costs money, and is never the same twice."""
        identity = self.speaker.voice.identity
        return identity and files.join(self.out, "originals", files.digest([identity, self.prompt.line.text]))


def speak(speech: Path, out: Path, *, dry_run: bool = False, quiet: bool = False) -> Spoken:
    """Write `clips.csv` and its audio into the folder `out`, making only the speech that it lacks.

    A dry run checks everything, writes `script.csv`, and counts.
    """
    out, wanted = files.absolute(out), "a speech file. It needs at least the keys prompts and voices."
    settings = load_settings(files.absolute(speech), Speech, wanted)
    prompts, speakers, notes = read_script(settings)
    _claim(out, prompts)
    takes = [_Take(speaker, prompt, out) for speaker in speakers for prompt in prompts]
    new = [take for take in takes if take.original and not files.exists(take.original)]
    notes += _voice_notes(speakers) + list(_outside_notes(new))
    if dry_run:
        return Spoken(table=None, clips=len(takes), new=len(new), failures=[], notes=notes)
    if failures := _make(new, Console(stderr=True, quiet=quiet)):
        return Spoken(table=None, clips=len(takes), new=len(new), failures=failures, notes=notes)
    notes += _odd_lengths(takes, _level(takes, settings.loudness_lufs))
    rows = [
        {"clip_id": take.clip_id, "audio": take.path, "text": take.prompt.line.text}
        | take.speaker.attributes
        | take.prompt.attributes
        for take in takes
    ]
    write_table(table := files.join(out, "clips.csv"), list(rows[0]), rows)
    return Spoken(table=table, clips=len(takes), new=len(new), failures=[], notes=notes)


def _claim(out: str, prompts: list[Prompt]) -> None:
    if files.exists(out) and not files.is_folder(out):
        raise InputError(f"{out} is a file. Give a folder for the clips.")
    if (names := set(files.listing(out))) & {"clips.csv", "audio"} and "script.csv" not in names:
        raise InputError(f"{out} holds other clips, which would be overwritten. Give a new folder.")
    try:
        lines = ({"line": prompt.line.name, "text": prompt.line.text} for prompt in prompts)
        write_table(files.join(out, "script.csv"), ["line", "text"], lines)
    except OSError as error:
        raise InputError(
            f"{out} cannot be written ({error}). Give a folder that you may write to."
        ) from error


def _make(takes: list[_Take], console: Console) -> list[str]:
    failures: list[str] = []
    by_voice: dict[str, dict[str | None, _Take]] = defaultdict(dict)
    for take in takes:
        by_voice[take.speaker.attributes["speaker"]][take.original] = take
    for name, own in by_voice.items():
        stop, before = Event(), len(failures)
        engine = next(iter(own.values())).speaker.engine
        pool = ThreadPoolExecutor(engine.concurrency if isinstance(engine, Endpoint) else 1)
        try:
            made = pool.map(_make_one, own.values(), [stop] * len(own))
            label = file_name(name)
            for failure in track(made, label, len(own), console=console, disable=not console.is_terminal):
                failures += filter(None, [failure])
                if len(failures) - before >= _MOST_FAILURES:
                    stop.set()
        finally:
            pool.shutdown(cancel_futures=True)  # calls in flight are paid for, so their files are awaited
    return failures


def _make_one(take: _Take, stop: Event) -> str | None:
    if stop.is_set():
        return None
    try:
        data = take.speaker.voice.say(take.prompt.line)
    except Trouble as trouble:
        if trouble.kind in ("denied", "exhausted"):
            stop.set()
        if trouble.kind == "denied":
            raise InputError(
                f"{take.clip_id}: {trouble}. Check the engine's key, address and model."
            ) from None
        return f"{take.clip_id}: {trouble}"
    try:
        if audio.is_silent(audio.decode(data, "the speech", longest_s=_LONGEST_S)):
            return f"{take.clip_id}: the speech is silent"
    except InputError:
        return f"{take.clip_id}: what came back is not a whole sound file"
    files.write(take.original or "", data)
    return None


def _level(takes: list[_Take], target_lufs: float) -> list[float]:
    """Write each clip at the common loudness, and return their lengths in seconds."""
    problems, lengths_s = Problems(), []
    for take in takes:
        with problems.at(take.clip_id):
            data = files.read(take.original) if take.original else take.speaker.voice.say(take.prompt.line)
            pcm = audio.decode(data, take.original or "the recording", longest_s=_LONGEST_S)
            files.write(take.path, audio.wav_file(loudness.at_loudness(pcm, target_lufs)))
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


def _outside_notes(takes: list[_Take]) -> Iterator[str]:
    texts = defaultdict(list)
    for take in takes:
        if isinstance(engine := take.speaker.engine, Endpoint):
            texts[engine.service.address].append(take.prompt.line.text)
    for address, sent in texts.items():
        yield f"{len(sent):,} lines of {sum(map(len, sent)):,} characters in all go to {address}."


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
    return [
        f"{len(odd)} clips are far longer or shorter than the same line in other voices. Listen to them, and "
        f"delete an original to have it made again: {', '.join(odd[:5])}{', …' * (len(odd) > 5)}"
    ] * bool(odd)
