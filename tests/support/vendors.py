"""Settings of the makers' recognisers, and replies in their formats. Their SDKs vouch for both."""

SETTINGS = {
    "azure": {"type": "azure_speech", "language": "en-US"},
    "google v1": {"type": "google_speech", "model": "latest_long", "language": "en-US"},
    "google v2": {
        "type": "google_speech",
        "model": "chirp_3",
        "language": "en-US",
        "project": "my-project",
        "region": "eu",
        "api_key_env": "ASR_KEY",
    },
    "deepgram": {"type": "deepgram", "model": "nova-3", "language": "en-GB"},
    "elevenlabs": {"type": "elevenlabs", "model": "scribe_v2", "language": "en"},
}


def model(name, endpoint, **settings):
    return SETTINGS[name] | {"base_url": endpoint.url} | settings


def azure(*segments):
    timed = {"offsetMilliseconds": 0, "durationMilliseconds": 50, "locale": "en-US", "confidence": 0.9}
    return {
        "durationMilliseconds": 100,
        "combinedPhrases": [{"text": " ".join(segments)}],
        "phrases": [timed | {"text": text} for text in segments],
    }


def _google_results(segments):
    """A later segment begins with a space, and a stretch without words has no transcript."""
    texts = (" " * bool(n) + text for n, text in enumerate(segments))
    heard = [{"alternatives": [{"transcript": text}, {"transcript": "or this"}]} for text in texts]
    return {"results": [*heard, {"alternatives": [{}]}, {"languageCode": "en-us"}]} if segments else {}


def google_v1(*segments):
    return _google_results(segments) | {"totalBilledTime": "1s", "requestId": "77"}


def google_v2(*segments):
    return _google_results(segments) | {"metadata": {"totalBilledDuration": "1s", "requestId": "a"}}


def deepgram(*segments):
    served = {"a": {"name": "general-nova-3", "version": "2026-01-01.1", "arch": "nova-3"}}
    about = {"request_id": "a", "sha256": "b", "created": "2026-01-01T00:00:00Z", "duration": 0.1}
    return {
        "metadata": about | {"channels": 1, "models": ["a"], "model_info": served},
        "results": {"channels": [{"alternatives": [{"transcript": " ".join(segments), "words": []}]}]},
    }


def elevenlabs(*segments):
    words = [{"text": text, "type": "word", "logprob": 0} for text in segments]
    return {"language_code": "eng", "language_probability": 1, "text": " ".join(segments), "words": words}


REPLIES = dict(zip(SETTINGS, (azure, google_v1, google_v2, deepgram, elevenlabs), strict=True))
SPEECH = ("Um, one", "twö.")
