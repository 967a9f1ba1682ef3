"""A speech file and its two tables: what is to be said, and by whom."""

import re
import unicodedata
from typing import NamedTuple

from pydantic import Field

from avgrid import files
from avgrid.errors import InputError, Problems, suggestion
from avgrid.settings import File, Name, Settings
from avgrid.speech.engines import AnyEngine, Engine, Piper, Utterance, Voice
from avgrid.speech.hesitation import FILLERS, hesitate
from avgrid.tables.labels import merge_labels
from avgrid.tables.read import Table, open_table

_MADE = ("clip_id", "audio", "item", "question", "hesitation")
_OF_VOICES = ("engine", "voice", "instructions")


class Hesitation(Settings):
    per_100_words: float = Field(8, gt=0, le=25)
    """Fillers, repeats and restarts in turn, for the prompts that have no `hesitant` wording."""
    fillers: list[Name] = Field(list(FILLERS), min_length=1)


class Speech(Settings):
    prompts: File
    """A table of scenario and text, optional wording and hesitant, then any attributes."""
    voices: File
    """A table of speaker and voice, optional engine and instructions, then any attributes."""
    engines: dict[Name, AnyEngine] = Field({"piper": Piper()}, min_length=1)
    hesitation: Hesitation | None = Hesitation()
    """Null makes fluent clips only."""
    loudness_lufs: float = Field(-26, ge=-50, le=-10)
    seed: int = Field(0, ge=0)


class Prompt(NamedTuple):
    line: Utterance
    attributes: dict[str, str]


class Speaker(NamedTuple):
    engine: Engine
    voice: Voice
    attributes: dict[str, str]  # `speaker` among them


def file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", _tidy(text)).strip(".")[:80]


def _tidy(text: str) -> str:
    """How an editor stores spaces and accents must not make speech be paid for again."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_script(speech: Speech) -> tuple[list[Prompt], list[Speaker], list[str]]:
    """Raise one `InputError` with all of the tables' problems, or return them, with notes."""
    problems, tables = Problems(), []
    for path, required in ((speech.prompts, ("scenario", "text")), (speech.voices, ("speaker", "voice"))):
        with problems.at():
            tables.append(open_table(path, required))
    problems.raise_any()
    prompts, voices = tables
    taken = {"wording", "text", *_MADE}
    for table, clashes in ((prompts, {"speaker", *_MADE}), (voices, taken | set(prompts.columns))):
        problems += (
            f"{table.path}: the clips table gets a column '{name}' from elsewhere. Rename this one."
            for name in table.columns
            if name in clashes
        )
    found = _prompts(speech, prompts, problems), _speakers(speech, voices, problems)
    problems.raise_any()
    return *found, prompts.notes + voices.notes


def _prompts(speech: Speech, table: Table, problems: Problems) -> list[Prompt]:
    columns = [name for name in table.columns if name not in ("text", "hesitant")]
    merge_labels(table, columns)
    prompts, first_rows, counts = [], dict[str, int](), dict[str, int]()
    for row in table.rows:
        scenario, text = row.values["scenario"], _tidy(row.values["text"])
        counts[scenario] = counts.get(scenario, 0) + 1
        wording = row.values.get("wording") or str(counts[scenario])
        item = file_name(f"{scenario}-{wording}")
        if not (scenario and text):
            problems.append(f"{table.place(row)}: {'text' if scenario else 'scenario'} is blank. Fill it in.")
            continue
        if (first := first_rows.setdefault(item.casefold(), row.number)) != row.number:
            problems.append(
                f"{table.place(row)}: row {first} is also {item}. Give each wording its own name."
            )
        texts = {"fluent": text}
        if made := speech.hesitation:
            given = _tidy(row.values.get("hesitant", ""))
            texts["hesitant"] = given or hesitate(text, speech.seed, made.per_100_words, made.fillers)
        labels = {name: row.values[name] for name in columns} | {"wording": wording}
        for kind, words in texts.items():
            attributes = {"item": item, **labels, "hesitation": kind, "question": text}
            prompts.append(Prompt(Utterance(f"{item}-{kind}", words), attributes))
    return prompts


def _speakers(speech: Speech, table: Table, problems: Problems) -> list[Speaker]:
    columns = [name for name in table.columns if name not in _OF_VOICES]
    merge_labels(table, (name for name in columns if name != "speaker"))
    speakers, first_rows = [], dict[object, int]()
    for row in table.rows:
        name, voice, instructions = (row.values.get(key, "") for key in ("speaker", "voice", "instructions"))
        engine = row.values.get("engine") or (next(iter(speech.engines)) if len(speech.engines) == 1 else "")
        with problems.at(table.place(row)):
            if not (name and voice):
                raise InputError(f"{'voice' if name else 'speaker'} is blank. Fill it in.")
            if engine not in speech.engines:
                raise InputError(f"there is no engine '{engine}'. {suggestion(engine, speech.engines)}")
            # One voice under two names would count as two people.
            for what, key in (
                ("speaker", file_name(name).casefold()),
                ("voice", (engine, voice, instructions)),
            ):
                if (first := first_rows.setdefault(key, row.number)) != row.number:
                    raise InputError(f"row {first} has the same {what}. Give each row its own.")
            found = speech.engines[engine].voice(voice, instructions, files.parent(table.path))
            speakers.append(Speaker(speech.engines[engine], found, {key: row.values[key] for key in columns}))
    return speakers
