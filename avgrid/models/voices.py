"""Where speech comes from: Piper, a speech endpoint, or the user's recordings."""

import io
import json
import os
import re
import time
import unicodedata
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from threading import Lock
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import soundfile
from pydantic import Field, JsonValue, field_validator

from avgrid import files, hub
from avgrid.errors import InputError, describe, suggestion
from avgrid.models.gemini import Gemini
from avgrid.models.openai import OpenAI
from avgrid.models.service import Service
from avgrid.models.wire import Trouble
from avgrid.settings import File, Name, Settings

_PIPER_VOICES = "rhasspy/piper-voices"
_PIPER_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")
_SOUND_FILES = (".wav", ".flac", ".mp3", ".m4a", ".ogg", ".opus", ".webm")


class Line(NamedTuple):
    name: str  # scenario-wording-hesitation
    text: str


class Voice(NamedTuple):
    identity: Any  # all that shapes its speech, as JSON values. None if there is no need to keep a copy
    say: Callable[[Line], bytes]  # a sound file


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
            speakers = dict(json.loads(files.read(config)).get("speaker_id_map") or {})
        except (ValueError, AttributeError, TypeError):
            raise InputError(f"{config} is not a Piper voice's configuration. Download it again.") from None
        if (speaker or len(speakers) > 1) and speaker not in speakers:
            hint = suggestion(speaker, list(speakers)[:200])
            raise InputError(f"{name} has no speaker '{speaker}'. Write {name}#SPEAKER. {hint}")
        identity = [self.type, files.sha256(model), files.sha256(config), speaker]
        return Voice(identity, lambda line: _piper_say(model, config, speakers.get(speaker), line.text))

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


def _piper_say(model: str, config: str, speaker: int | None, text: str) -> bytes:
    import piper

    if model not in _loaded:
        _loaded.clear()
        try:
            _loaded[model] = piper.PiperVoice.load(model, config)
        except Exception as error:
            raise InputError(f"{model} is no Piper voice ({describe(error)[:120]}). Replace it.") from error
    voice = _loaded[model]
    # Piper would bring each sentence to full scale on its own.
    options = piper.SynthesisConfig(speaker_id=speaker, normalize_audio=False)
    sentences = [chunk.audio_float_array for chunk in voice.synthesize(text, options)]
    return _wav(np.concatenate([np.zeros(1, np.float32), *sentences]), voice.config.sample_rate)


def _wav(samples: np.ndarray, rate_hz: int) -> bytes:
    soundfile.write(file := io.BytesIO(), samples, rate_hz, format="WAV", subtype="PCM_16")
    return file.getvalue()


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

        def say(line: Line) -> bytes:
            found = [each for each in sounds if _folded(os.path.splitext(each)[0]) == _folded(line.name)]
            if not found:
                raise InputError(f"{path} has no recording {line.name}.wav. Record that line of script.csv.")
            if len(found) > 1:
                raise InputError(f"{path} has both {found[0]} and {found[1]}. Remove one.")
            return files.read(files.join(path, found[0]))

        return Voice(None, say)


class Endpoint(Engine):
    model: Name
    base_url: str | None = None
    identity: Name | None = None
    """Stands for the address and `model`, so that speech already made outlives a move."""
    api_key_env: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    requests_per_minute: int | None = Field(None, ge=1)
    concurrency: int = Field(4, ge=1, le=64)
    timeout_s: float = Field(120, gt=0)
    attempts: int = Field(6, ge=1)
    backoff_s: float = Field(1, ge=0)

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        return Service._is_an_address(url)

    @cached_property
    def service(self) -> Service:
        """The chat model of the same settings knows the address, the key, and what each error means."""
        shared = self.model_dump(include={"model", "base_url", "api_key_env"})
        service = (Gemini if isinstance(self, GeminiSpeech) else OpenAI)(**shared)
        service.identify({})
        return service

    @cached_property
    def _pace(self) -> "_Pace":
        return _Pace(60 / self.requests_per_minute if self.requests_per_minute else 0)

    def voice(self, name: str, instructions: str, folder: str) -> Voice:
        source, pace = self.identity or [self.service.address, self.model], self._pace
        options = self.model_dump(mode="json", include={"type", "extra_body"}, exclude_none=True)

        def say(line: Line) -> bytes:
            key, attempt = self.service.read_key(), 0
            while True:
                pace.wait()
                try:
                    return self._call(key, name, instructions, line.text)
                except Exception as error:
                    trouble = self.service.connect(key).trouble(error)
                if (attempt := attempt + 1) == self.attempts or trouble.kind not in (
                    "transient",
                    "throttled",
                ):
                    raise trouble
                pace.hold(min(60, trouble.delay_s or self.backoff_s * 2 ** (attempt - 1)))

        return Voice([source, options, name, instructions], say)

    @abstractmethod
    def _call(self, key: str | None, voice: str, instructions: str, text: str) -> bytes: ...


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
    extra_body: dict[str, JsonValue] | None = None
    """Further fields of each request, for a server's own options."""

    def _call(self, key: str | None, voice: str, instructions: str, text: str) -> bytes:
        import openai

        address, told = self.service.address, {"instructions": instructions} if instructions else {}
        with openai.OpenAI(
            api_key=key or "none", base_url=address, timeout=self.timeout_s, max_retries=0
        ) as sdk:
            speech = sdk.audio.speech.create(
                model=self.model,
                voice=voice,
                input=text,
                response_format="wav",
                extra_body=self.extra_body,
                **told,
            )
            return bytes(speech.content)


class GeminiSpeech(Endpoint):
    type: Literal["gemini"]

    def _call(self, key: str | None, voice: str, instructions: str, text: str) -> bytes:
        from google import genai

        options = {"base_url": self.service.address, "timeout": round(self.timeout_s * 1000)}
        config = {
            "response_modalities": ["AUDIO"],
            "speech_config": {"voice_config": {"prebuilt_voice_config": {"voice_name": voice}}},
            "automatic_function_calling": {"disable": True},
        }
        # Without an order to read it out, the model may answer the question instead.
        order = f"{instructions}\nRead this aloud, word for word: {text}".strip()
        with genai.Client(
            vertexai=False, api_key=key, http_options=options | {"retry_options": {"attempts": 1}}
        ) as sdk:
            reply = sdk.models.generate_content(model=self.model, contents=order, config=config)
        sounds = [
            part.inline_data for part in reply.parts or () if part.inline_data and part.inline_data.data
        ]
        if not sounds:
            raise Trouble("transient", "the reply held no sound")
        data, kind = b"".join(sound.data for sound in sounds), (sounds[0].mime_type or "").lower()
        if not re.search("l16|pcm", kind) or data.startswith(b"RIFF"):
            return data
        rate = re.search(r"rate=(\d+)", kind)  # bare samples, little-endian whatever `L16` suggests
        return _wav(np.frombuffer(data, "<i2", len(data) // 2), int(rate[1]) if rate else 24_000)


AnyEngine = Annotated[Piper | Recordings | OpenAISpeech | GeminiSpeech, Field(discriminator="type")]
