"""The file behind a command in `wav.scp` or a Lhotse source. No command is ever run.

Only those that do nothing but decode are understood. A word that is not known to be harmless refuses one.
"""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from avgrid.errors import InputError
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.media.header import Header

_REMEDY = "avgrid runs no command: write the sound to files, and name those."
_QUIET = re.compile(r"\s2>\s*/dev/null")


@dataclass
class Played:
    file: str = "-"
    channel: int | None = None  # from 0
    mixer: str = ""  # the program that makes one channel of all
    rate_hz: float = RATE_HZ  # the lowest that it passes through

    def check(self, header: Header) -> None:
        if self.rate_hz < min(RATE_HZ, header.rate_hz):
            raise InputError(
                f"it lowers {header.rate_hz} Hz to {self.rate_hz:g} Hz, which changes the sound. {_REMEDY}"
            )
        if self.mixer == "ffmpeg" and header.channels > 2:
            raise InputError(f"ffmpeg mixes {header.channels} channels by weights of its own. {_REMEDY}")

    def take(self, channel: int) -> None:
        if self.channel is not None or self.mixer:  # one is left
            _expect(str(channel), "0")
        else:
            self.channel = channel

    def mix(self, program: str) -> None:
        if self.channel is None:
            self.mixer = self.mixer or program

    def resample(self, word: str) -> None:
        found = _expect(word, r"(\d+(?:\.\d+)?)(k?)")
        self.rate_hz = min(self.rate_hz, float(found[1]) * (1000 if found[2] else 1))

    def open(self, word: str) -> None:
        """The first program names the file, and the others read what it gives."""
        if self.file != "-":
            _expect(word, "-|pipe:0?|/dev/stdin")
        else:
            self.file = _expect(word, r"(?!pipe:|/dev/)[^-$`*?][^$`*?]*")[0]


class _Unknown(Exception):
    pass


def _expect(word: str, pattern: str) -> re.Match[str]:
    if not (found := re.fullmatch(pattern, word)):
        raise _Unknown(word)
    return found


def understand(command: str) -> Played:
    lexer = shlex.shlex(_QUIET.sub("", command), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters, played = True, "", Played()
    try:
        for is_pipe, stage in groupby(list(lexer), "|".__eq__):
            if not is_pipe:
                program, *words = stage
                for word in words:
                    _expect(word, r"(?![();<>&|]+$).+")
                name = _expect(program, rf"(?:\S*/)?({'|'.join(_PROGRAMS)})")[1]
                _PROGRAMS[name](iter(words), played)
        _expect(played.file, "(?!-$).+")
    except (_Unknown, ValueError) as error:
        cause = f"'{error}' may change the sound" if isinstance(error, _Unknown) else "a quote is not closed"
        raise InputError(f"in the command `{command[:200].strip()}`, {cause}. {_REMEDY}") from None
    return played


def _cat(words: Iterator[str], played: Played) -> None:
    for word in words:
        played.open(word)


def _flac(words: Iterator[str], played: Played) -> None:
    flags = r"-[cdsf]+|--(decode|stdout|silent|totally-silent|force)"
    _cat((word for word in words if not re.fullmatch(flags, word)), played)


def _sph2pipe(words: Iterator[str], played: Played) -> None:
    for word in words:
        if word == "-f":
            _expect(next(words, word), "wav|rif")
        elif word == "-c":
            played.take(int(_expect(next(words, word), "[12]")[0]) - 1)
        elif word != "-p":
            played.open(word)


def _sox(words: Iterator[str], played: Played) -> None:
    """Options before the input's name would say how to read it, and those after it say what to make."""
    opened = mixes = False
    for word in words:
        option, value = (word[:2], word[2:]) if re.match("-[trbce].", word) else (word, "")
        if option in ("-t", "--type"):
            kinds = "wav|flac" if opened else "wav|flac|mp3|sph|nist|ogg|opus|aiff?"
            _expect(value or next(words, word), rf"\.?({kinds})")
        elif re.fullmatch(r"-[qRDG]|-V\d?|--no-dither|--ignore-length", word):
            pass
        elif not opened:
            played.open(word)
            opened = True
        elif option in ("-r", "--rate"):
            played.resample(value or next(words, word))
        elif option in ("-b", "--bits"):
            _expect(value or next(words, word), "16|24|32")
        elif option in ("-e", "--encoding"):
            _expect(value or next(words, word), "signed(-integer)?|float(ing-point)?")
        elif option in ("-c", "--channels"):
            mixes = bool(_expect(value or next(words, word), "1"))
        else:
            _expect(word, "-")
            break
    for effect in words:
        value = next(words, effect)
        if _expect(effect, "rate|remix|channels")[0] == "rate":
            played.resample(next(words, effect) if value in ("-v", "-h") else value)
        elif (effect, value) in (("remix", "-"), ("channels", "1")):
            played.mix("sox")
        else:
            played.take(int(_expect(f"{effect} {value}", r"remix ([1-9]\d*)")[1]) - 1)
    if mixes:
        played.mix("sox")


# The values with which an option of ffmpeg leaves the sound alone.
_FFMPEG = dict.fromkeys(("-v", "-loglevel", "-threads", "-ab", "-b:a"), ".+")
_FFMPEG |= dict.fromkeys(("-acodec", "-c:a", "-codec:a"), "pcm_(s16|s24|s32|f32)le")
_FFMPEG |= {"-f": "wav|flac", "-sample_fmt": "s16|s32|flt"}


def _ffmpeg(words: Iterator[str], played: Played) -> None:
    opened = mixes = False
    for word in words:
        if word in _FFMPEG and (opened or word in ("-v", "-loglevel", "-threads", "-f")):
            _expect(next(words, word), _FFMPEG[word])
        elif word in ("-nostdin", "-hide_banner", "-nostats", "-y", "-vn"):
            pass
        elif not opened:
            opened = bool(_expect(word, "-i"))
            played.open(next(words, word))
        elif word == "-ar":
            played.resample(next(words, word))
        elif word == "-ac":
            mixes = bool(_expect(next(words, word), "1"))
        elif word == "-map_channel" and played.channel is None:  # a second would add a channel
            played.take(int(_expect(next(words, word), r"0\.0\.(\d+)")[1]))
        elif word in ("-af", "-filter:a"):
            played.take(int(_expect(next(words, word), r"pan=(?:mono|1c)\|c0=c(\d+)")[1]))
        else:
            _expect(word, "-|pipe:1?|/dev/stdout")
    if mixes:
        played.mix("ffmpeg")


_PROGRAMS: dict[str, Callable[[Iterator[str], Played], None]] = {
    "cat": _cat,
    "flac": _flac,
    "sph2pipe": _sph2pipe,
    "sox": _sox,
    "ffmpeg": _ffmpeg,
}
