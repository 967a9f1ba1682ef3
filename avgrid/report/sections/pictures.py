"""The conditions of a run's `video` axis in words, for the methods section."""

from collections.abc import Iterator, Mapping
from typing import Any

from avgrid.report.parts import Table
from avgrid.report.sections.sounds import own_effect
from avgrid.study.spec import NO_VIDEO

_KINDS = {"wav2lip": "Lip-synced by Wav2Lip", "still": "A still", "natural": "As recorded"}


def tables(study: Mapping[str, Any]) -> Iterator[Table]:
    shown = {name: each for name, each in (study.get("video") or {}).items() if each["type"] != NO_VIDEO}
    if any(picture.get("effects") for picture in shown.values()):
        rows = [(name, _condition(picture)) for name, picture in shown.items()]
        yield Table("pictures", "What was done to the picture", ["video", "picture"], [], rows)


def _condition(picture: Mapping[str, Any]) -> str:
    kind = _KINDS.get(picture["type"], picture["type"]) + ("" if picture.get("sound", True) else ", muted")
    return "; then ".join([kind, *map(_effect, picture.get("effects") or ())]) + "."


def _effect(effect: Mapping[str, Any]) -> str:
    match effect:
        case {"type": "exposure" | "darkness" as kind, "stops": stops}:
            return f"an exposure of {(stops if kind == 'exposure' else -stops) + 0.0:+g} stops"
        case {"type": "blur", "sigma": sigma}:
            return f"a Gaussian blur whose standard deviation is {sigma:g}/256 of the height"
        case {"type": "low_resolution", "height": height}:
            return f"scaling to at most {height} rows, and back"
        case {"type": "compression", "quality": quality, "height": height}:
            return f"JPEG of quality {quality} on each frame, at {height} rows"
        case {"type": "grey"}:
            return "grey in place of colour"
        case {"type": "cover", "part": part, "shade": shade}:
            return f"a cover of grey {shade}/255 over the {part}"
        case {"type": "dropped_frames", "rate": rate, "burst": burst}:
            return f"a freeze on {100 * rate:g}% of the frames" + (
                f", {burst} at a time" if burst > 1 else ""
            )
        case {"type": "shift", "ms": ms}:
            return f"a shift to {abs(ms)} ms {'before' if ms < 0 else 'after'} the sound"
        case {"type": "python"}:
            return own_effect(effect)
    return f"the effect {effect['type']}"
