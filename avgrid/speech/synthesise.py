"""Spoken prompts: every line of a script in every voice, as a clips table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from threading import Event

from rich.console import Console
from rich.progress import track

from avgrid import files, owned, signals
from avgrid.errors import InputError, Problems
from avgrid.files import Path
from avgrid.models.services.client import CallError
from avgrid.speech import budget, check_report, consent, language, pocket
from avgrid.speech.check_report import Checked
from avgrid.speech.engines import Endpoint, PocketTTS
from avgrid.speech.recognition import Recogniser, judge
from avgrid.speech.script import SAYS_LINE, Check, Prompt, Speaker, Speech, consents, file_name, read_script
from avgrid.speech.takes import LONGEST_S, Take
from avgrid.speech.workers import Workers
from avgrid.stimuli.media import audio, loudness
from avgrid.study.cells.trials import lone_voices
from avgrid.study.load import load_settings
from avgrid.tables.write import write_table

_MOST_FAILURES = 8  # of one voice, before the rest of its lines are left for the next run
_TABLES = ("clips.csv", check_report.CLIPS, check_report.GROUPS)


@dataclass(frozen=True, kw_only=True)
class Spoken:
    table: str | None  # None after a dry run, or while any clip is missing or stops the check
    clips: int
    new: int  # of them, those that an engine had not made before
    failures: list[str]
    notes: list[str]
    rejected: list[str] = field(default_factory=list)  # the ids of the clips that do not say their line


def speak(speech: Path, out: Path, *, dry_run: bool = False, quiet: bool = False) -> Spoken:
    """Write `clips.csv` and its audio into the folder `out`, making only the speech that it lacks.

    A dry run checks everything, writes `script.csv`, and counts.
    """
    out, wanted = files.absolute(out), "a speech file. It needs at least the keys prompts and voices."
    settings = load_settings(files.absolute(speech), Speech, wanted)
    withdrawn = _withdraw(settings, out, dry_run)
    try:
        prompts, speakers, notes = read_script(settings)
    except InputError as error:
        raise InputError(*error.problems, *withdrawn) from error
    takes, check = (
        [Take(speaker, prompt, out) for speaker in speakers for prompt in prompts],
        settings.check_of(speakers),
    )
    references = [each.voice.reference.path for each in speakers if each.voice.reference]
    inputs = [files.absolute(speech), settings.prompts, settings.voices, *references]
    recogniser = Recogniser(check, check.language or _language(prompts, speakers)) if check else None
    folder = _claim(out, prompts, takes, inputs, bool(check))
    new = [take for take in takes if take.original and not _is_made(take, dry_run)]
    endpoints = {name: engine for name, engine in settings.engines.items() if isinstance(engine, Endpoint)}
    clones = {take.voice_folder: take.clone_folder for take in takes if take.is_cloned}
    notes += withdrawn + consent.leftovers(out, clones)
    unready = _unready(takes, new, bool(check))
    if not dry_run:
        unready.raise_any()
    elif unready:  # people record from the script that a dry run writes
        notes.append(f"A real run would stop at {len(unready):,} problems. The first: {unready[0]}")
    notes += _voice_notes(speakers) + list(_outside_notes(new, endpoints))
    if not check and any(take.original for take in takes):
        notes.append("Nothing checks that each clip says its line. To have Whisper do so, set `check: {}`.")
    spoken, clips = partial(Spoken, clips=len(takes), new=len(new), notes=notes), list[Checked]()
    with signals.interruptible(), Workers(Console(stderr=True, quiet=quiet)) as workers:
        for cloner in _by_cloner(new):
            workers.here(cloner)  # weights that cannot clone are refused before any speech is made
        if dry_run:
            return spoken(table=None, failures=[])
        if recogniser and new:
            workers.check(recogniser, len(takes))
        consent.remember(out, clones.items())
        try:
            _clone(new, workers)
            others = [take for take in new if not take.is_cloned]
            if failures := _make(others, _meters(out, endpoints, takes, new), workers.console):
                return spoken(table=None, failures=failures)
            if check and recogniser:
                clips = _checked(takes, settings, check, recogniser, workers)
        except signals.RunStopped as error:
            return spoken(table=None, failures=[f"A model failed: {error}"])
    rejected = [clip.chosen.take.clip_id for clip in clips if clip.failed]
    if check:
        notes += check_report.notes(clips, out)
        takes = _admitted(folder, clips, check, notes)
        if not takes:
            return spoken(table=None, failures=[_advice(len(rejected), out)], rejected=rejected)
    else:
        with folder.replacing([check_report.CLIPS, check_report.GROUPS, *check_report.rejected_files(out)]):
            pass  # an earlier check's findings may not be about these clips
    notes += _odd_lengths(takes, _level(folder, takes, settings.loudness_lufs))
    marked = check and check.on_failure == "keep"
    rows = [
        {"clip_id": take.clip_id, "audio": take.path, "text": take.prompt.line.text}
        | take.speaker.attributes
        | take.prompt.attributes
        | ({SAYS_LINE: "no" if take.clip_id in rejected else "yes"} if marked else {})
        for take in takes
    ]
    write_table(table := files.join(out, "clips.csv"), list(rows[0]), rows)
    return spoken(table=table, clips=len(takes), failures=[], rejected=rejected)


def _withdraw(speech: Speech, out: str, dry_run: bool) -> list[str]:
    """First of all, so that no other fault of the input leaves a voice in the table."""
    if not files.is_folder(out) or (rows := consents(speech)) is None:
        return []
    return consent.withdraw(owned.Folder(out, [speech.prompts, speech.voices]), rows, _TABLES, dry_run)


def _language(prompts: list[Prompt], speakers: list[Speaker]) -> str:
    lines = (prompt.attributes["question"] for prompt in prompts)
    return language.of_script(lines, (each.voice.language for each in speakers))


def _unready(takes: list[Take], new: list[Take], checked: bool) -> Problems:
    """What would otherwise be found only after other voices have spoken."""
    problems = Problems()
    for take in {take.voice_folder: take for take in new}.values():
        with problems.at():
            take.speaker.voice.prepare()
    for take in takes:
        if not take.original:
            with problems.at(take.clip_id):
                if audio.is_silent(take.pcm()) and not checked:
                    raise InputError("it is silent. Replace it.")
    return Problems(dict.fromkeys(problems))


def _by_cloner(takes: list[Take]) -> dict[pocket.Cloner, list[Take]]:
    found: dict[pocket.Cloner, dict[str | None, Take]] = defaultdict(dict)
    for take in takes:
        if isinstance(take.speaker.engine, PocketTTS):
            found[take.speaker.engine.cloner][take.original] = take
    return {cloner: list(own.values()) for cloner, own in found.items()}


def _clone(takes: list[Take], workers: Workers) -> None:
    for cloner, own in _by_cloner(takes).items():
        lines = [
            pocket.Line(reference.pcm, take.prompt.line.text, take.seed)
            for take in own
            if (reference := take.speaker.voice.reference)
        ]
        for place, data in workers.map("cloning", cloner, lines):
            files.write(str(own[place].original), data)


def _checked(
    takes: list[Take], speech: Speech, check: Check, recogniser: Recogniser, workers: Workers
) -> list[Checked]:
    """Only a clone tries again. Other speech costs money, or a study may hold answers to it."""
    clips = {take.clip_id: Checked([]) for take in takes}
    while takes:
        _clone([take for take in takes if take.is_cloned and not files.exists(str(take.original))], workers)
        verdicts = judge(takes, speech, check, recogniser, workers)
        for verdict in verdicts:
            clips[verdict.take.clip_id].verdicts.append(verdict)
        failed = (verdict.take for verdict in verdicts if not verdict.says_line)
        takes = [t._replace(number=t.number + 1) for t in failed if t.is_cloned and t.number < check.takes]
    return list(clips.values())


def _admitted(folder: owned.Folder, clips: list[Checked], check: Check, notes: list[str]) -> list[Take]:
    """Write the check's findings, and return the takes for the clips table: none, if there is to be none."""
    failed = [clip.chosen.take for clip in clips if clip.failed]
    takes = [clip.chosen.take for clip in clips if not clip.failed or check.on_failure == "keep"]
    if failed and check.on_failure == "stop":
        takes = []
    elif failed and check.on_failure == "keep":
        notes.append(f"{len(failed):,} clips that failed are in the table, with 'no' under {SAYS_LINE}.")
    elif failed and takes:
        notes.append(f"{len(failed):,} clips that failed are left out, so the voices differ in their lines.")
    # An earlier table may list the very clips that have now failed.
    outdated = ["clips.csv", *(take.name for take in failed)] if len(takes) < len(clips) else []
    check_report.write(folder, clips, outdated)
    return takes


def _advice(failed: int, out: str) -> str:
    return (
        f"{failed:,} clips were not heard to say their line. Listen to them in "
        f"{files.join(out, check_report.REJECTED)}, beside {check_report.CLIPS}. Then, under `check`, "
        "list the marks of the good ones in `accept`, raise `takes` for a clone, or "
        "set `on_failure: leave_out`."
    )


def _claim(
    out: str, prompts: list[Prompt], takes: list[Take], inputs: list[str], checked: bool
) -> owned.Folder:
    """A file of the user's that is in the way is found before anything is paid for."""
    if files.exists(out) and not files.is_folder(out):
        raise InputError(f"{out} is a file. Give a folder for the clips.")
    try:
        folder, tables = owned.Folder(out, inputs), ["script.csv", "clips.csv"]
        if not folder.knows("script.csv") and _was_spoken_into(out):
            voices = files.subfolders(files.join(out, "audio")).items()
            folder.adopt([*tables, *(f"audio/{voice}/{name}" for voice, names in voices for name in names)])
        if checked:
            tables += [check_report.CLIPS, check_report.GROUPS]
            tables += (take.name_in(check_report.REJECTED) for take in takes)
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


def _is_made(take: Take, dry_run: bool) -> bool:
    if files.exists(original := str(take.original)):
        return True
    if not (take.former and files.exists(take.former)):
        return False
    if not dry_run:
        files.write(original, files.read(take.former))
    return True


def _lengths(takes: list[Take], engine: Endpoint) -> list[int]:
    """In characters, of each line that an engine says."""
    return [*{take.original: take.characters for take in takes if take.speaker.engine is engine}.values()]


def _meters(
    out: str, endpoints: Mapping[str, Endpoint], takes: list[Take], new: list[Take]
) -> dict[int, budget.Meter]:
    """By the id of each endpoint."""
    if not any(_lengths(new, engine) for engine in endpoints.values()):
        return {}
    missing = {take.original for take in new}
    old = [take for take in takes if take.original not in missing]
    made = {name: _lengths(old, engine) for name, engine in endpoints.items()}
    return {id(endpoints[name]): found for name, found in budget.open_meters(out, endpoints, made).items()}


def _make(takes: list[Take], meters: dict[int, budget.Meter], console: Console) -> list[str]:
    failures: list[str] = []
    by_voice: dict[str, dict[str | None, Take]] = defaultdict(dict)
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


def _make_one(take: Take, stop: Event, paid: budget.Meter | None) -> str | None:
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
        pcm = audio.decode(data, "the speech", longest_s=LONGEST_S)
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


def _level(folder: owned.Folder, takes: list[Take], target_lufs: float) -> list[float]:
    """Write each clip at the common loudness, and return their lengths in seconds."""
    problems, lengths_s = Problems(), []
    with folder.replacing(["clips.csv"]) as scratch:  # or a kill could leave its text beside other sound
        for take in takes:
            with problems.at(take.clip_id):
                pcm = take.pcm()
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


def _outside_notes(takes: list[Take], endpoints: Mapping[str, Endpoint]) -> Iterator[str]:
    for name, engine in endpoints.items():
        if sent := _lengths(takes, engine):
            address = engine.service.shown_address
            yield f"{len(sent):,} lines of {sum(sent):,} characters in all go to {address}."
            if usd := budget.likely_usd(engine, sum(sent)):
                yield f"'{name}' will cost about ${usd:,.2f}."
            yield from (f"'{name}' {note}" for note in engine.notes())


def _odd_lengths(takes: list[Take], lengths_s: list[float]) -> list[str]:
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
        f"delete an original (for a clone, change `seed`) to have it made again: {', '.join(shown)}"
    ]
