"""The one error that users can act on."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Control characters, halves of surrogate pairs, and the marks that turn the direction of what follows them.
_STEERING = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_A_LINE, _IN_A_FILE = re.compile(f"[\t\n{_STEERING}]"), re.compile(f"[{_STEERING}]")


class InputError(Exception):
    """Bad input. `problems` lists all that was found, each naming its place and remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        return "\n".join(self.problems)


class Problems(list[str]):
    """Collects problems, so that a user sees them all at once."""

    @contextmanager
    def at(self, place: str = "") -> Iterator[None]:
        """Note any `InputError` of the block under `place`, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.extend(f"{place}: {problem}" if place else problem for problem in error.problems)

    def raise_any(self) -> None:
        if self:
            raise InputError(*dict.fromkeys(self))


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    known = list(known)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "There is none to choose from."


def describe(error: BaseException, most: int = 500) -> str:
    """An exception in one line. A text of over `most` characters is cut after a word."""
    text = " ".join(str(error).split())
    if len(text) > most:
        text = f"{text[: most + 1].rpartition(' ')[0] or text[:most]} …"
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"


def printable(text: object, *, lines: bool = False) -> str:
    """Text with the characters that could steer a terminal spelled out. `lines` keeps tabs and line feeds."""
    return (_IN_A_FILE if lines else _IN_A_LINE).sub(lambda found: ascii(found[0])[1:-1], str(text))
