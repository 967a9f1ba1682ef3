"""Each maker's own SDK sends the request that avgrid sends, and reads the same words in the same reply."""

import json

import numpy as np
import pytest

from avgrid.models.base import Request
from avgrid.models.services.client import Message
from support import vendors
from support.loopback import KEY
from support.wire import ask, identified

pytestmark = pytest.mark.slow  # the SDKs take seconds to import

CELL = Request(audio=np.random.default_rng(0).uniform(-1, 1, 1600).astype(np.float32))
WAV = Message.of(CELL, 1).attachments[0].data
FILE = ("audio.wav", WAV, "audio/wav")


def both(endpoint, name, settings, by_sdk, header):
    """avgrid's request and the SDK's. `by_sdk` makes its call and returns the words that it reads."""
    for segments in (vendors.SPEECH, ()):
        endpoint.respond = lambda request, segments=segments: vendors.REPLIES[name](*segments)
        answer = ask(vendors.model(name, endpoint, **settings), CELL)
        assert answer.text == by_sdk() == " ".join(segments)
    ours, theirs = endpoint.calls[:2]
    assert (ours.method, ours.path) == (theirs.method, theirs.path)
    assert ours.headers[header] == theirs.headers[header] and KEY in ours.headers[header]
    return ours, theirs


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {"locales": ["en-US"]}),
        ({"language": "auto"}, {}),
        ({"model": "https://a/models/1"}, {"locales": ["en-US"], "models": {"en-US": "https://a/models/1"}}),
        (
            {"options": {"profanityFilterMode": "Masked", "phraseList": {"phrases": ["é"]}}},
            {"locales": ["en-US"], "profanity_filter_mode": "Masked", "phrase_list": {"phrases": ["é"]}},
        ),
    ],
)
def test_azure(endpoint, settings, arguments):
    from azure.ai.transcription import TranscriptionClient, models
    from azure.core.credentials import AzureKeyCredential

    def by_sdk():
        options = models.TranscriptionOptions(
            **{"profanity_filter_mode": models.ProfanityFilterMode.NONE} | arguments
        )
        with TranscriptionClient(endpoint.url, AzureKeyCredential(KEY)) as client:
            result = client.transcribe(models.TranscriptionContent(definition=options, audio=FILE))
        assert result.combined_phrases[0].text == " ".join(phrase.text for phrase in result.phrases)
        return result.combined_phrases[0].text

    ours, theirs = both(endpoint, "azure", settings, by_sdk, "ocp-apim-subscription-key")
    assert ours.query == theirs.query and ours.form.keys() == theirs.form.keys()
    assert json.loads(ours.form["definition"]) == json.loads(theirs.form["definition"])
    assert ours.parts[-1] in theirs.parts and ours.form["audio"] == WAV


def google(endpoint, name, settings, module, credentials, request, header):
    def by_sdk():
        kind = module.SpeechClient.get_transport_class("rest")
        with module.SpeechClient(transport=kind(host=endpoint.url, credentials=credentials)) as client:
            results = client.recognize(request=request).results
        return "".join(result.alternatives[0].transcript for result in results if result.alternatives)

    ours, theirs = both(endpoint, name, settings, by_sdk, header)
    # The SDK writes enumerations as numbers. Its parser refuses an unknown field.
    assert type(request).from_json(ours.body) == type(request).from_json(theirs.body)
    assert not ours.query and {name for name, _ in theirs.query} <= {"$alt"}
    assert ours.headers["content-type"] == theirs.headers["content-type"]
    for reply in (vendors.REPLIES[name](), vendors.REPLIES[name]("one")):
        module.RecognizeResponse.from_json(json.dumps(reply))


@pytest.mark.parametrize("options", [{}, {"profanity_filter": True, "speech_contexts": [{"phrases": ["é"]}]}])
def test_google_v1(endpoint, options):
    from google.auth.api_key import Credentials
    from google.cloud import speech_v1

    config = {"encoding": "LINEAR16", "sample_rate_hertz": 16_000, "language_code": "en-US"}
    request = speech_v1.RecognizeRequest(
        config=config | {"model": "latest_long"} | options, audio={"content": WAV}
    )
    google(
        endpoint, "google v1", {"options": options}, speech_v1, Credentials(KEY), request, "x-goog-api-key"
    )


@pytest.mark.parametrize("language", ["en-US", "auto"])
def test_google_v2(endpoint, language):
    from google.auth.credentials import Credentials
    from google.cloud import speech_v2

    class Token(Credentials):
        def refresh(self, request):
            self.token = KEY

    options = {"features": {"enable_automatic_punctuation": True}}
    request = speech_v2.RecognizeRequest(
        recognizer=speech_v2.SpeechClient.recognizer_path("my-project", "eu", "_"),
        config={"auto_decoding_config": {}, "language_codes": [language], "model": "chirp_3"} | options,
        content=WAV,
    )
    settings = {"language": language, "options": options}
    google(endpoint, "google v2", settings, speech_v2, Token(), request, "authorization")


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {"language": "en-GB", "filler_words": True}),
        ({"language": "auto"}, {"detect_language": True}),
        (
            {"language": "de", "options": {"keyterm": ["a b", "é"], "mip_opt_out": None}},
            {"language": "de", "keyterm": ["a b", "é"], "mip_opt_out": None},
        ),
    ],
)
def test_deepgram(endpoint, settings, arguments):
    from deepgram import DeepgramClient, DeepgramClientEnvironment, ListenV1Response

    def by_sdk():
        places = dict.fromkeys(("base", "production", "agent", "agent_rest"), endpoint.url)
        client = DeepgramClient(api_key=KEY, environment=DeepgramClientEnvironment(**places))
        given = {"model": "nova-3", "mip_opt_out": True} | arguments
        result = client.listen.v1.media.transcribe_file(request=WAV, **given)
        return result.results.channels[0].alternatives[0].transcript

    ours, theirs = both(endpoint, "deepgram", settings, by_sdk, "authorization")
    assert ours.query == theirs.query and ours.body == theirs.body == WAV
    ListenV1Response.model_validate(vendors.deepgram("one"))
    assert identified(vendors.SETTINGS["deepgram"])[0].address == DeepgramClientEnvironment.PRODUCTION.base


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {"language_code": "en"}),
        ({"language": "auto"}, {}),
        (
            {"options": {"seed": 1, "keyterms": ["a b", "é"], "enable_logging": False}},
            {"language_code": "en", "seed": 1, "keyterms": ["a b", "é"], "enable_logging": False},
        ),
    ],
)
def test_elevenlabs(endpoint, settings, arguments):
    from elevenlabs import ElevenLabs, ElevenLabsEnvironment, SpeechToTextChunkResponseModel

    def by_sdk():
        convert = ElevenLabs(api_key=KEY, base_url=endpoint.url).speech_to_text.convert
        return convert(model_id="scribe_v2", file=FILE, tag_audio_events=False, **arguments).text

    ours, theirs = both(endpoint, "elevenlabs", settings, by_sdk, "xi-api-key")
    # The SDK writes out some options that it was not given.
    assert sorted(ours.parts) == sorted(part for part in theirs.parts if part[3] != b"null")
    assert ours.query == theirs.query
    SpeechToTextChunkResponseModel.model_validate(vendors.elevenlabs("one"))
    regions = (vendors.SETTINGS["elevenlabs"] | {"region": name} for name in (None, "us", "eu", "in", "sg"))
    assert {identified(each)[0].address for each in regions} == {each.value for each in ElevenLabsEnvironment}
