"""Where speech comes from: Piper, a cloned voice, a speech endpoint, or the user's recordings."""

import asyncio
import io
import json
import os
import re
import time
import unicodedata
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from importlib.util import find_spec
from threading import Lock
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import soundfile
import tenacity
from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from avgrid import files, hub
from avgrid.errors import InputError, describe, suggestion
from avgrid.models import redaction
from avgrid.models.services.client import CallError, Client, may_pass
from avgrid.models.services.gemini import Gemini
from avgrid.models.services.openai import OpenAI
from avgrid.models.services.token_service import TokenService
from avgrid.settings import File, Name, Settings, study_folder
from avgrid.speech import pocket
from avgrid.speech.language import CODES
from avgrid.speech.references import Reference, read_reference

_PIPER_VOICES = "rhasspy/piper-voices"
_PIPER_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")
_SOUND_FILES = (".wav", ".flac", ".mp3", ".m4a", ".ogg", ".opus", ".webm")
_WITHOUT_STYLE = re.compile(r"(.*/)?(tts-1(-hd)?(-\d+)?|gemini-(2\.\d|3\.1)-.*tts.*)")
_GONE = re.compile(r"(.*/)?gemini-2\.5-flash-preview-tts")


class Utterance(NamedTuple):
    name: str  # scenario-wording-hesitation
    text: str


class Voice(NamedTuple):
    identity: Any  # all that shapes its speech, as JSON values. None if there is no need to keep a copy
    say: Callable[
        ..., bytes
    ]  # a sound file of a `Utterance`. An endpoint's also takes a context for each call
    former: Any = None  # its identity with the secrets in it, under which older speech may be kept
    reference: Reference | None = None  # of a cloned voice, whose lines go to workers and not to `say`
    language: str | None = None  # a code, if its model is known to be for one
    prepare: Callable[[], object] = lambda: None  # raises `InputError` if it could not speak now


class Engine(Settings):
    @abstractmethod
    def voice(self, name: str, instructions: str, folder: str) -> Voice:
        """Check a voice, and make nothing yet. A relative path starts at `folder`."""


def _takes_no(instructions: str) -> None:
    if instructions:
        raise InputError("only a speech endpoint takes instructions. Leave them blank.")


class Piper(Engine):
    """A voice is a name such as en_GB-cori-high, or an .onnx file. `#name` picks one of several speakers."""

    type: Literal["piper"] = "piper"

    def voice(self, name: str, instructions: str, folder: str) -> Voice:
        _takes_no(instructions)
        if not find_spec("piper"):
            raise InputError("Piper is not installed. Run: pip install 'avgrid[piper]'")
        name, _, speaker = name.partition("#")
        model, config = (self._file(name, suffix, folder) for suffix in ("", ".json"))
        try:
            described = json.loads(files.read(config))
            speakers = dict(described.get("speaker_id_map") or {})
            language = (described.get("language") or {}).get("family")
        except (ValueError, AttributeError, TypeError):
            raise InputError(f"{config} is not a Piper voice's configuration. Download it again.") from None
        if (speaker or len(speakers) > 1) and speaker not in speakers:
            hint = suggestion(speaker, list(speakers)[:200])
            raise InputError(f"{name} has no speaker '{speaker}'. Write {name}#SPEAKER. {hint}")
        identity = [self.type, files.sha256(model), files.sha256(config), speaker]
        return Voice(
            identity,
            lambda line, attempt=None: _piper_say(model, config, speakers.get(speaker), line.text),
            language=language,
            prepare=lambda: _piper_voice(model, config),
        )

    def _file(self, name: str, suffix: str, folder: str) -> str:
        if name.endswith(".onnx"):
            return files.absolute(name + suffix, folder)
        if not (parts := _PIPER_NAME.fullmatch(name)):
            raise InputError(
                f"'{name}' is no Piper voice. Give a name like en_GB-cori-high, or an .onnx file."
            )
        locale, language, person, quality = parts.groups()
        voices = hub.Repository(_PIPER_VOICES, "main", _PIPER_VOICES)
        return voices.file(f"{language}/{locale}/{person}/{quality}/{name}.onnx{suffix}")


_loaded: dict[str, Any] = {}  # the voice in use. Each takes about 150 MB


def _piper_voice(model: str, config: str) -> Any:
    import piper

    if model not in _loaded:
        _loaded.clear()
        try:
            _loaded[model] = piper.PiperVoice.load(model, config)
        except Exception as error:
            raise InputError(f"{model} is no Piper voice ({describe(error)[:120]}). Replace it.") from error
    return _loaded[model]


def _piper_say(model: str, config: str, speaker: int | None, text: str) -> bytes:
    import piper

    voice = _piper_voice(model, config)
    # Piper would bring each sentence to full scale on its own.
    options = piper.SynthesisConfig(speaker_id=speaker, normalize_audio=False)
    sentences = [chunk.audio_float_array for chunk in voice.synthesize(text, options)]
    return _wav(np.concatenate([np.zeros(1, np.float32), *sentences]), voice.config.sample_rate)


def _wav(samples: np.ndarray, rate_hz: int) -> bytes:
    soundfile.write(file := io.BytesIO(), samples, rate_hz, format="WAV", subtype="PCM_16")
    return file.getvalue()


class PocketTTS(Engine):
    """A voice is a recording of 1 to 30 s, whose speaker has agreed to be cloned."""

    type: Literal["pocket_tts"]
    model: Name = "english"
    """One of the library's models, or the path of a configuration file like theirs."""
    temperature: float | None = Field(None, gt=0, le=2)
    """By default, the model's own."""
    workers: int | None = Field(None, ge=1)
    """Copies of the model on Ray. By default one for every two cores, and a few clips need no Ray."""

    @field_validator("model")
    @classmethod
    def _from_the_speech_file(cls, model: str, info: ValidationInfo) -> str:
        is_file = files.suffix(model) in pocket.CONFIG_FILES
        return files.absolute(model, study_folder(info)) if is_file else model

    def voice(self, name: str, instructions: str, folder: str) -> Voice:
        """It has no identity until `identified` gives it one."""
        _takes_no(instructions)
        language = CODES.get(re.split(r"[_.-]", files.base_name(self.model))[0])
        reference = read_reference(files.absolute(name, folder))
        return Voice(None, _only_in_workers, reference=reference, language=language)

    def identified(self, voice: Voice, seed: int) -> Voice:
        """This fetches the model, so it waits until the tables are known to be sound."""
        assert voice.reference
        return voice._replace(identity=[self.type, self.cloner.identity, voice.reference.sha256, seed])

    @cached_property
    def cloner(self) -> pocket.Cloner:
        return pocket.find(self.model, self.temperature, self.workers)


def _only_in_workers(*_: object) -> bytes:
    raise AssertionError("a cloned voice speaks through its engine's `cloner`")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()  # macOS keeps accents apart from their letters


class Recordings(Engine):
    """A voice is a folder that holds a file for each line of the script, named as the line is."""

    type: Literal["recordings"]
    folder: File | None = None
    """Where the voices' folders are. By default, beside the table of voices."""

    def voice(self, name: str, instructions: str, folder: str) -> Voice:
        _takes_no(instructions)
        if not files.is_folder(path := files.absolute(name, self.folder or folder)):
            raise InputError(f"{path} is not a folder. Give the folder of this speaker's recordings.")
        sounds = [each for each in files.listing(path) if files.suffix(each) in _SOUND_FILES]

        def say(line: Utterance, attempt: object = None) -> bytes:
            found = [each for each in sounds if _folded(os.path.splitext(each)[0]) == _folded(line.name)]
            if not found:
                raise InputError(f"{path} has no recording {line.name}.wav. Record that line of script.csv.")
            if len(found) > 1:
                raise InputError(f"{path} has both {found[0]} and {found[1]}. Remove one.")
            return files.read(files.join(path, found[0]))

        return Voice(None, say)


class Endpoint(Engine):
    model: Name
    base_url: str | None = Field(None, repr=False)
    identity: Name | None = None
    """Stands for the address and `model`, so that speech already made outlives a move."""
    api_key_env: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    requests_per_minute: int | None = Field(None, ge=1)
    concurrency: int = Field(4, ge=1, le=64)
    timeout_s: float = Field(120, gt=0)
    attempts: int = Field(6, ge=1)
    backoff_s: float = Field(1, ge=0)
    usd_per_million_characters: float | None = Field(None, ge=0)
    usd_per_audio_minute: float | None = Field(None, ge=0)
    """Of the speech that is made. It is added to any price of characters."""
    budget_usd: float | None = Field(None, ge=0)
    """The engine stops before its calls cost more than this, over all runs into one folder."""

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        return TokenService._is_an_address(url)

    @model_validator(mode="after")
    def _budget_has_a_price(self) -> Self:
        if self.budget_usd is not None and self.cost_usd(0, 0) is None:
            raise ValueError(
                "`budget_usd` needs `usd_per_million_characters` or `usd_per_audio_minute`. Add one."
            )
        return self

    def cost_usd(self, characters: int, audio_s: float) -> float | None:
        if self.usd_per_million_characters is None and self.usd_per_audio_minute is None:
            return None
        return (self.usd_per_million_characters or 0) * characters / 1e6 + (
            self.usd_per_audio_minute or 0
        ) * audio_s / 60

    def notes(self) -> list[str]:
        """What a user should know before paying. Each follows the engine's name."""
        if _GONE.fullmatch(self.model):
            return [f"names {self.model}, which Google has shut down. Use gemini-3.8-flash-tts."]
        return self.service.notes(set(), False)

    @cached_property
    def service(self) -> TokenService:
        """The chat model of the same settings knows the address, the key, and what each error means."""
        shared = self.model_dump(include={"model", "base_url", "identity", "api_key_env", "extra_body"})
        kind = Gemini if isinstance(self, GeminiSpeech) else OpenAI
        service = kind(**shared, timeout_s=min(self.timeout_s, 86_400))
        service.identify({})
        return service

    @cached_property
    def _pace(self) -> "_Pace":
        return _Pace(60 / self.requests_per_minute if self.requests_per_minute else 0)

    def voice(self, name: str, instructions: str, folder: str) -> Voice:
        if instructions and _WITHOUT_STYLE.fullmatch(self.model):
            raise InputError(
                f"{self.model} takes no instructions apart from the text. Name a model that does, "
                "or leave them blank."
            )
        pace = self._pace

        def backoff_s(state: tenacity.RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, CallError)
            return min(60, error.delay_s or tenacity.wait_exponential(self.backoff_s)(state))

        def say(line: Utterance, attempt: Callable[[], AbstractContextManager[Any]] = nullcontext) -> bytes:
            key = self.service.read_key()

            def once() -> bytes:
                pace.wait()
                with attempt():
                    return asyncio.run(self._call(self.service.connect(key), name, instructions, line.text))

            return tenacity.Retrying(
                retry=tenacity.retry_if_exception(may_pass),
                stop=tenacity.stop_after_attempt(self.attempts),
                wait=backoff_s,
                sleep=pace.hold,  # so that every thread waits
                reraise=True,
            )(once)

        def identity(sent: dict[str, Any]) -> list[Any]:
            extra = {} if sent.get("extra_body") is None else {"extra_body": sent["extra_body"]}
            return [
                self.identity or [sent["base_url"], self.model],
                self._manner() | extra,
                name,
                instructions,
            ]

        safe, whole = identity(redaction.for_key(self.service.sent())), identity(self.service.sent())
        return Voice(safe, say, None if whole == safe else whole, prepare=self.service.read_key)

    async def _call(self, client: Client, voice: str, instructions: str, text: str) -> bytes:
        try:
            with client.explained():
                async with asyncio.timeout(self.timeout_s):
                    return await client.say(voice, instructions, text)
        finally:
            await client.close()

    @abstractmethod
    def _manner(self) -> dict[str, Any]:
        """How it is asked, for a voice's identity."""


class _Pace:
    """Spaces out the calls of all threads."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s, self._next, self._lock = interval_s, 0.0, Lock()

    def wait(self) -> None:
        with self._lock:
            while (left_s := self._next - time.monotonic()) > 0:
                time.sleep(left_s)
            self._next = time.monotonic() + self._interval_s

    def hold(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() + seconds)


class OpenAISpeech(Endpoint):
    """Any server with OpenAI's /audio/speech. A cloning server takes its reference's name as the voice."""

    type: Literal["openai"]
    extra_body: dict[str, JsonValue] | None = Field(None, repr=False)
    """Further fields of each request, for a server's own options."""

    def _manner(self) -> dict[str, Any]:
        return {"type": self.type}


class GeminiSpeech(Endpoint):
    type: Literal["gemini"]

    def _manner(self) -> dict[str, Any]:
        # Speech kept without this mark had orders in its text, which the model may have spoken.
        return {"type": self.type, "text": "script"}


AnyEngine = Annotated[
    Piper | PocketTTS | Recordings | OpenAISpeech | GeminiSpeech, Field(discriminator="type")
]
