"""Secrets in a service's address and request fields: keeping them out of keys, files and messages.

The two mistakes differ. A secret that is shown has leaked, and a setting that is left out of a key gives
stale answers. So what is surely a secret is in no key and no file, and what may be one is in the key's hash
and in no file.
"""

import html
import json
import logging
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote, unquote, urlsplit

SECRET, HIDDEN = "[secret]", "[hidden]"
Swap = Callable[[str, bool], str]  # from a suspect text, and whether it surely is a secret

_FIELDS = ("base_url", "endpoint", "extra_body")
_OVER_HTTP = ("http", "azure_speech", "google_speech", "deepgram", "elevenlabs")
_HTTP_FIELDS = ("base_url", "endpoint", "url", "headers", "query", "body", "form", "options")
_BLANK = r"\{(?:audio|image2?|key|prompt)\}"  # of a template, which is filled in later
_CREDENTIALS = re.compile(
    r"secret|passw(or)?d|passphrase|passcode|credential|authori[sz]ation|api_?key|(^|_)"
    r"(auth|authentication|oauth|bearer|cookie|creds|hmac|jwt|pwd|signature)(_|$)"
    r"|^(pass|pat|sas|sig)$"
)
_KEY_OR_TOKEN = re.compile(
    r"(^|(^|_)(access|account|admin|api|app|client|functions|gateway|hf|id|licen[cs]e|master|private|provider"
    r"|proxy|refresh|security|service|session|subscription|user|virtual)_?)(keys?|key_id|token|tok)$"
)
_OF_THE_VOCABULARY = re.compile(
    r"(^|_)(audio|bos|cls|end|eos|eot|image|lang|language|mask|pad|sep|special|start|stop|task|unk|video)_token$"
)
_ISSUED = re.compile(  # forms that their issuers made to be recognised
    r"(?<![\w-])(?:(?:Bearer|Basic) +(?=\S*[\d=])[\w.~+/=-]{8,}|(?:sk|pk|rk|xai|nvapi|pplx|glpat)-[\w-]{12,}"
    r"|(?:sk|gsk|hf|ghp|r8|tok)_[\w-]{12,}|AIza[\w-]{20,}|ya29\.[\w.-]{20,}|eyJ[\w-]+\.[\w-]+\.[\w-]+)"
)
_NAMING = re.compile(  # what follows one of these in a path picks the model
    r"(adapter|app|checkpoint|deployment|endpoint|engine|function|instance|lora|model|revision|run|version"
    r"|voice)s?|serving_endpoints"
)
_IN_A_PATH = re.compile(
    r"secrets?|password|(api_?)?(?<![a-z])(keys?|tokens?|tok|sk)(?![a-z])|apikey|accesstoken"
)
_ROUTE = re.compile(
    r"v\d+((alpha|beta)\d*)?|accounts|ai|api|audio|auth|azure|chat|compat|compatible-mode|gateway|gemini|google"
    r"|inference|keys?|llm|locations|openai|projects|proxy|secrets?|tokens?|[a-z]{1,2}"
)
_RECOGNISER_ROUTE = re.compile(
    r"asr|infer|invocations|listen|predict|recogni[sz]e|speech(-?to-?text)?|stt|transcri(be|ptions?)"
)
_PAIR = re.compile(r"(?:^|(?<=[;&]))( *([\w-]+)(?:=|: ))((?:Bearer |Basic )?[\w.~+/=%!@#$^*-]{6,})(?=[;&]|$)")
_HEXADECIMAL = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{16,}", re.IGNORECASE)
_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


def for_key(settings: Any) -> Any:
    """A model's identity without what surely is a secret, so that rotating one asks nothing again."""
    return _in_settings(settings, lambda text, sure: SECRET if sure else text)


def without_secrets(settings: Any) -> Any:
    """Any JSON value that holds models' settings or identities, fit to be written or shown."""
    return _in_settings(settings, lambda text, sure: SECRET if sure else HIDDEN)


def secrets_of(settings: Any, surely: bool = False) -> set[str]:
    """All that `without_secrets` takes out, or with `surely`, that `for_key` does."""
    found: set[str] = set()

    def note(text: str, sure: bool) -> str:
        if sure:
            found.update([text, text.rpartition(" ")[2]])  # as in `Bearer …`
        elif not surely:
            found.add(text)
        return text

    _in_settings(settings, note)
    return found - {""}


def struck(text: str, secrets: Iterable[str], keys: Iterable[str] = ()) -> str:
    """A server's words without these secrets and keys, however it quotes them, and without anyone else's."""
    marks = dict.fromkeys(secrets, SECRET) | dict.fromkeys(keys, "[key]")
    forms = {
        form: marks[secret] for secret in marks for once in _quotations(secret) for form in _quotations(once)
    }
    for form in sorted(forms, key=len, reverse=True):
        whole = re.escape(form) if len(form) >= 8 else rf"(?<![\w\[]){re.escape(form)}(?!\w)"
        text = re.sub(whole, forms[form], text)
    return _ISSUED.sub(SECRET, text)


@cache
def keep_out_of_logs(address: str, *more: str) -> None:
    """HTTP libraries log each address that they call, and the headers of each reply."""
    if not (secrets := {*secrets_of({"base_url": address}), *more}):
        return

    def strike(record: logging.LogRecord) -> bool:
        record.msg, record.args = struck(record.getMessage(), secrets), ()
        return True

    for name in ("httpx", "httpx2", "httpcore2.http11", "openai._base_client", "google_genai._api_client"):
        logging.getLogger(name).addFilter(strike)


def _quotations(text: str) -> set[str]:
    as_json = json.dumps(text)[1:-1]
    in_strings = {
        as_json,
        as_json.replace("/", r"\/"),
        json.dumps(text, ensure_ascii=False)[1:-1],
        repr(text)[1:-1],
    }
    return {text, *in_strings, html.escape(text), quote(text), quote(text, safe=""), unquote(text)}


def _in_settings(value: Any, swap: Swap) -> Any:
    if isinstance(value, list):
        return [_in_settings(item, swap) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") in _OVER_HTTP:
        return value | {name: _in_request(value[name], swap, name) for name in _HTTP_FIELDS if name in value}
    service = value.get("type") in ("openai", "gemini") or value.keys() <= set(_FIELDS)
    return {
        name: _in_fields(item, swap) if service and name in _FIELDS else _in_settings(item, swap)
        for name, item in value.items()
    }


def _in_request(value: Any, swap: Swap, field: str) -> Any:
    def unless_blank(text: str, sure: bool) -> str:
        if re.fullmatch(rf"([A-Za-z]{{1,8}} |\[secret]|\[hidden])?({_BLANK})+", text):
            return text
        swapped = swap(text, sure)  # the template must stay one that can be read back
        return text if swapped == text else "".join([swapped, *re.findall(_BLANK, text)])

    return _in_fields(value, unless_blank, (field,))


def _in_fields(value: Any, swap: Swap, names: tuple[str, ...] = ()) -> Any:
    if isinstance(value, dict):
        if names[-1:] == ("properties",):  # of a schema, which may well describe a password
            return value
        return {name: _in_fields(item, swap, (*names, _words(str(name)))) for name, item in value.items()}
    if isinstance(value, list):
        return [_in_fields(item, swap, names) for item in value]
    if isinstance(value, int) and value > 99_999 and names and _names_a_secret(names[-1]):
        return swap(str(value), True)
    if not isinstance(value, str) or value in ("", SECRET, HIDDEN):
        return value
    if any(map(_names_a_secret, names)) or _ISSUED.fullmatch(value):
        return swap(value, True)
    if re.fullmatch(r"[a-z][a-z0-9+]*://\S+", value):
        return _in_address(value, swap)
    if (inside := _in_packed(value, swap, names)) != value:
        return inside
    if _OF_THE_VOCABULARY.search(name := names[-1] if names else ""):
        return value
    if kind := re.fullmatch(r"(.*?_)??([a-z]*?)_?(key|token)", name):  # a `voice_key` may pick the voice
        drawn = _is_long_and_random(value) or bool(_IN_A_PATH.search(_words(value)))
        return swap(value, drawn and not _NAMING.fullmatch(kind[2]))
    if any("header" in name for name in names) or _may_be_a_secret(value):
        return swap(value, False)
    return _ISSUED.sub(lambda found: swap(found[0], True), value)


def _in_packed(text: str, swap: Swap, names: tuple[str, ...]) -> str:
    """Fields that come as one string: JSON, a connection string, or a header's line."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            fields = json.loads(text)
            return text if (safe := _in_fields(fields, swap, names)) == fields else json.dumps(safe)

    def in_pair(pair: re.Match[str]) -> str:
        secret = _names_a_secret(_words(pair[2])) and pair[3] not in (SECRET, HIDDEN)
        return pair[1] + swap(pair[3], True) if secret else pair[0]

    return _PAIR.sub(in_pair, text)


def _in_address(address: str, swap: Swap) -> str:
    try:
        parts = urlsplit(address)
    except ValueError:
        return swap(address, False)
    user, _, host = parts.netloc.rpartition("@")
    for part in filter(None, user.split(":")):
        swap(part, True)
    steps = [_in_step(step, before, swap) for before, step in pairwise(["", *parts.path.split("/")])]
    query = "&".join(_in_option(option, swap) for option in parts.query.split("&"))
    fragment = parts.fragment and swap(parts.fragment, True)  # it is never sent
    changed = parts._replace(netloc=host, path="/".join(steps), query=query, fragment=fragment)
    return address if changed == parts else changed.geturl()


def _in_option(option: str, swap: Swap) -> str:
    name, equals, value = option.rpartition("=") if option.count("=") < 2 else option.partition("=")
    return f"{name}{equals}{_in_fields(value, swap, (_words(name),))}"


def _in_step(step: str, before: str, swap: Swap) -> str:
    text = unquote(step)
    if text in ("", SECRET, HIDDEN) or _ROUTE.fullmatch(text) or _NAMING.fullmatch(_words(text)):
        return step
    if _ISSUED.search(text):
        return swap(step, True)
    if _NAMING.fullmatch(_words(before)):
        return swap(step, False) if _is_long_and_random(text) else step
    plain = bool(re.fullmatch("[a-z]{1,14}", text))
    if _IN_A_PATH.fullmatch(_words(before)) or (not plain and _IN_A_PATH.search(_words(text))):
        return swap(step, True)
    if not plain and re.fullmatch("[a-z]+", before) and _names_a_secret(before):
        return swap(step, True)
    if _RECOGNISER_ROUTE.fullmatch(text):
        return step
    # Hosts give their endpoints short random names, and a secret may be any word.
    return swap(step, _is_long_and_random(text))


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()


def _names_a_secret(words: str) -> bool:
    return bool(_CREDENTIALS.search(words) or _KEY_OR_TOKEN.search(words))


def _may_be_a_secret(text: str) -> bool:
    if not re.fullmatch(r"[\w.~+/=:!@#$%^&*-]{6,}", text, re.ASCII):
        return False
    return bool(len(text) >= 16 or re.search(r"\d", text) or _IN_A_PATH.search(_words(text)))


def _is_long_and_random(text: str) -> bool:
    """Not so of Qwen2Audio7BInstruct, much of which can be said aloud."""
    if text.isdigit() or not re.fullmatch(r"[\w.~+/=-]{16,}", text, re.ASCII):
        return False
    longest = max(re.findall(r"[A-Za-z\d]*", text), key=len)
    if len(longest) >= 30 or _HEXADECIMAL.fullmatch(text):
        return True
    mixed = len(longest) >= 16 or (len(longest) >= 10 and len(longest) / len(_RUN.findall(longest)) < 4)
    said = sum(len(run) for run in _RUN.findall(text) if len(run) >= 4 and _is_a_word(run))
    return mixed and said < 0.4 * len(text)


def _is_a_word(text: str) -> bool:
    return text.isalpha() and not re.search(r"[^aeiouy]{5}|^[^aeiouy]{3}|q(?![uw])", text.lower())
