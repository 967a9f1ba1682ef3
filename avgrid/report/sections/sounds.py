"""The levels of a run's `noise` axis in words, for the methods section. No folder of the machine is named."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from avgrid import files
from avgrid.report.parts import Table

_CODECS = {
    "mulaw": "G.711 µ-law at 8 kHz",
    "alaw": "G.711 A-law at 8 kHz",
    "g722": "G.722 at 64 kbit/s",
    "gsm": "GSM 06.10 at 8 kHz",
    "opus": "Opus at a constant {kbps} kbit/s",
    "mp3": "MP3 at a constant {kbps} kbit/s",
}


def tables(study: Mapping[str, Any], hashes: Mapping[str, str]) -> Iterator[Table]:
    levels = study.get("noise") or {}
    if any(levels.values()):
        rows = [(name, _level(level, hashes)) for name, level in levels.items()]
        note = "Sound was 16 kHz mono. A signal-to-noise ratio compares powers over the whole clip."
        yield Table("sounds", "What was done to the sound", ["noise", "sound"], [], rows, [note])


def with_folders_whole(study: Mapping[str, Any], hashes: Mapping[str, str]) -> dict[str, str]:
    """Hashes by path, with one for each folder of recordings in place of those of its files."""
    levels = (level for level in (study.get("noise") or {}).values() if isinstance(level, list))
    places = dict.fromkeys(_place(effect) for level in levels for effect in level)
    folders = {place: within for place in places if place and (within := _within(place, hashes))}
    folded = {path for within in folders.values() for path in within} - places.keys()
    whole = {place: files.digest(sorted({*within.values()})) for place, within in folders.items()}
    return {path: sha256 for path, sha256 in hashes.items() if path not in folded} | whole


def _place(effect: Mapping[str, Any]) -> str:
    return str(effect.get("file") or effect.get("folder") or "")


def _within(folder: str, hashes: Mapping[str, str]) -> dict[str, str]:
    start = folder.partition("?")[0].rstrip("/") + "/"
    return {path: sha256 for path, sha256 in hashes.items() if path.startswith(start)}


def _last_name(path: str) -> str:
    return posixpath.basename(path.partition("?")[0].rstrip("/"))


def _level(level: Any, hashes: Mapping[str, str]) -> str:
    if not level:
        return "Nothing."
    if isinstance(level, dict):
        ratio = f"a signal-to-noise ratio of {level['snr_db']:g} dB"
        return f"Noise from the start of {_last_name(level['file'])}, at {ratio}."
    words = "; then ".join(_effect(effect, hashes) for effect in level)
    return f"{words[0].upper()}{words[1:]}."


def _effect(effect: Mapping[str, Any], hashes: Mapping[str, str]) -> str:
    source = _last_name(place := _place(effect))
    if place and (count := len({*_within(place, hashes).values()})):
        source = f"one of the {count:,} recordings in {source}" if count > 1 else f"the recording in {source}"
    match effect:
        case {"type": "noise", "colour": colour, "snr_db": snr_db}:
            noise = f"{colour} noise" if colour else f"noise from a random place in {source},"
            return f"{noise} at a signal-to-noise ratio of {snr_db:g} dB"
        case {"type": "telephone"}:
            return f"a telephone line of 300 to 3,400 Hz and {_CODECS['mulaw']}"
        case {"type": "codec", "codec": codec}:
            return _CODECS[codec].format_map(effect)
        case {"type": "packet_loss", "rate": rate, "burst": burst, "packet_ms": packet_ms}:
            bursts = f", in bursts of {burst:g} on average" if burst > 1 else ""
            return f"silence in place of {100 * rate:g}% of the packets of {packet_ms:g} ms{bursts}"
        case {"type": "reverb", "rt60_s": None}:
            return f"the room response of {source}"
        case {"type": "reverb", "rt60_s": rt60_s, "drr_db": drr_db}:
            return (
                f"a simulated room with a reverberation time of {rt60_s:g} s "
                f"and a direct-to-reverberant ratio of {drr_db:g} dB"
            )
        case {"type": "band", "low_hz": low_hz, "high_hz": high_hz}:
            limits = (f"{side} {hz:,g} Hz" for side, hz in (("below", low_hz), ("above", high_hz)) if hz)
            return f"a filter that removes what is {' and '.join(limits)}"
        case {"type": "clipping", "share": share}:
            return f"clipping of {100 * share:g}% of the samples"
        case {"type": "gain", "db": db}:
            return f"a gain of {db:+g} dB"
        case {"type": "speed", "factor": factor, "keep_pitch": keep_pitch}:
            return f"{factor:g} times the speed{', at the same pitch' if keep_pitch else ' and the pitch'}"
        case {"type": "pitch", "semitones": semitones}:
            return f"a shift of pitch and formants by {semitones:+g} semitones"
        case {"type": "python"}:
            return own_effect(effect)
    return f"the effect {effect['type']}"


def own_effect(effect: Mapping[str, Any]) -> str:
    """On a sound or a picture. Only its numbers are given, since a text may name a folder."""
    given = []
    for name, value in {**effect, **effect.get("arguments", {})}.items():
        values = value if isinstance(value, list) else [value]
        if values and all(type(each) in (int, float) for each in values):
            listed = ", ".join(f"{each:g}" for each in values)
            given.append(f"{name} [{listed}]" if isinstance(value, list) else f"{name} {listed}")
    numbers = ", ".join(each for each in given if each != "speed_factor 1")
    named = f"the study's own function {_last_name(effect['function'])}"
    return f"{named}, with {numbers}" if numbers else named
