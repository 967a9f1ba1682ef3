"""A speech file and its two tables: what is to be said, and by whom."""

import re
import unicodedata
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, StringConstraints

from avgrid import files, hub
from avgrid.errors import InputError, Problems, suggestion
from avgrid.settings import File, Name, Settings
from avgrid.speech import consent
from avgrid.speech.engines import AnyEngine, Engine, Piper, PocketTTS, Utterance, Voice
from avgrid.speech.hesitation import FILLERS, hesitate
from avgrid.speech.pieces import has_words
from avgrid.tables.labels import merge_labels
from avgrid.tables.read import Row, Table, open_table

_MADE = ("clip_id", "audio", "item", "question", "hesitation")
_OF_VOICES = ("engine", "voice", "instructions", "consent")
SAYS_LINE = "says_line"


class Hesitation(Settings):
    per_100_words: float = Field(8, gt=0, le=25)
    """Fillers, repeats and restarts in turn, for the prompts that have no `hesitant` wording."""
    fillers: list[Name] = Field(list(FILLERS), min_length=1)


class Check(Settings):
    model: hub.NameOrFolder = "openai/whisper-small"
    """The Whisper that hears each clip: a name on the Hugging Face hub, or a folder."""
    language: Name | None = None
    """A code such as `fr`. By default English, or for other prompts the language of the voices' models."""
    most_wer: float = Field(0.25, ge=0, le=1)
    """A clip fails above this word error rate."""
    most_in_a_row: int = Field(3, ge=0)
    """A clip fails with more errors than this in a row, as when a long line loses its last words."""
    takes: int = Field(3, ge=1, le=20)
    """How often a cloned voice may try a line."""
    on_failure: Literal["stop", "leave_out", "keep"] = "stop"
    """Write no table, or one without the clips that failed, or one that marks them in `says_line`."""
    accept: list[Annotated[str, StringConstraints(pattern=r"^take-[0-9a-f]{12}$")]] = []
    """The `mark` of each failed clip that a person has heard say its line."""
    workers: int | None = Field(None, ge=1)
    gpus: Literal[0] | Annotated[float, Field(ge=0.001, le=1)] | None = None
    """For each worker on Ray. By default 1, if there are any."""


class Speech(Settings):
    prompts: File
    """A table of scenario and text, optional wording and hesitant, then any attributes."""
    voices: File
    """A table of speaker and voice, optional engine, instructions and consent, then any attributes."""
    engines: dict[Name, AnyEngine] = Field({"piper": Piper()}, min_length=1)
    hesitation: Hesitation | None = Hesitation()
    """Null makes fluent clips only."""
    loudness_lufs: float = Field(-26, ge=-50, le=-10)
    seed: int = Field(0, ge=0)
    check: Check | None = None
    """Recognition of every clip. By default it is on if a voice is cloned. Null turns it off."""

    def check_of(self, speakers: "list[Speaker]") -> Check | None:
        if "check" not in self.model_fields_set and any(each.voice.reference for each in speakers):
            return Check()
        return self.check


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
    _require_consent(speech, voices)
    made = {*_MADE, *([SAYS_LINE] if speech.check and speech.check.on_failure == "keep" else [])}
    taken = {"wording", "text", *made}
    for table, clashes in ((prompts, {"speaker", *made}), (voices, taken | set(prompts.columns))):
        problems += (
            f"{table.path}: the clips table gets a column '{name}' from elsewhere. Rename this one."
            for name in table.columns
            if name in clashes
        )
    lines, speakers = _prompts(speech, prompts, problems), _speakers(speech, voices, problems)
    problems.raise_any()
    for place, speaker in enumerate(speakers):
        if isinstance(speaker.engine, PocketTTS):
            speakers[place] = speaker._replace(voice=speaker.engine.identified(speaker.voice, speech.seed))
    return lines, speakers, prompts.notes + voices.notes


def _engine_name(speech: Speech, row: Row) -> str:
    return row.values.get("engine") or (next(iter(speech.engines)) if len(speech.engines) == 1 else "")


def _is_cloned(speech: Speech, row: Row) -> bool:
    return isinstance(speech.engines.get(_engine_name(speech, row)), PocketTTS)


def consents(speech: Speech) -> list[tuple[str, str, bool]] | None:
    """Each row's folder in `audio/`, its consent, and whether it is cloned. None if it cannot be read."""
    try:
        rows = open_table(speech.voices, ("speaker", "voice")).rows
    except InputError:  # which `read_script` reports with the rest
        return None
    return [
        (file_name(r.values["speaker"]), r.values.get("consent", ""), _is_cloned(speech, r)) for r in rows
    ]


def _require_consent(speech: Speech, table: Table) -> None:
    """Before any recording is opened, or any model fetched."""
    problems = Problems()
    if "consent" not in table.columns and any(_is_cloned(speech, row) for row in table.rows):
        raise InputError(
            f"{table.path} has no column 'consent', so no voice is cloned. Add it, with yes for each "
            "recording whose speaker has agreed to be cloned."
        )
    for row in table.rows:
        with problems.at(table.place(row)):
            consent.require(row.values.get("consent", ""), _is_cloned(speech, row))
    problems.raise_any()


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
        if wordless := [words for words in texts.values() if not has_words(words)]:
            problems.append(f"{table.place(row)}: '{wordless[0]}' has no word to say. Write the line out.")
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
        engine = _engine_name(speech, row)
        with problems.at(table.place(row)):
            if not (name and voice):
                raise InputError(f"{'voice' if name else 'speaker'} is blank. Fill it in.")
            if not file_name(name):
                raise InputError(f"'{name}' cannot name a folder. Give the speaker another name.")
            if engine not in speech.engines:
                raise InputError(f"there is no engine '{engine}'. {suggestion(engine, speech.engines)}")
            # One voice under two names would count as two people.
            for what, key in (
                ("speaker", file_name(name).casefold()),
                ("voice", (engine, voice, instructions)),
            ):
                if (first := first_rows.setdefault(key, row.number)) != row.number:
                    raise InputError(f"row {first} has the same {what}. Give each row its own.")
            if isinstance(speech.engines[engine], PocketTTS):
                voice = table.file(row, "voice")
            found = speech.engines[engine].voice(voice, instructions, files.parent(table.path))
            first = (
                first_rows.setdefault(found.reference.sha256, row.number) if found.reference else row.number
            )
            if first != row.number:
                raise InputError(f"row {first} has the same recording. Give each row its own.")
            speakers.append(Speaker(speech.engines[engine], found, {key: row.values[key] for key in columns}))
    return speakers
