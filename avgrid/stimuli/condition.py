"""What a `Sound` and a `Picture` share: settings from the study file, which enter keys by default."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, ClassVar, Self

from pydantic import BeforeValidator

from avgrid import files
from avgrid.settings import FILE_MARK, MARKING_FILES, Settings
from avgrid.stimuli.items import Item


def _not_in_percent(given: Any) -> Any:
    if "%" in str(given) or (isinstance(given, int | float) and given > 1):
        raise ValueError("this is a share of 1. For 10%, write 0.1.")
    return given


NOT_IN_PERCENT = BeforeValidator(_not_in_percent)


class Condition(Settings):
    # The settings that a class puts into keys in its own way, or that change no stimulus. A subclass does
    # not inherit this list, so a new kind has all of its settings in its keys, its `type` among them.
    keyed_by_hand: ClassVar[Collection[str]] = ()

    def prepared(self, items: Collection[Item], longest_s: float) -> Self:
        """A copy whose files are checked and hashed. Only such a copy has keys and can render."""
        ready = self.model_copy(deep=True)
        ready.check(items, longest_s)
        for path in self.paths():
            if path not in ready.sources:
                ready.sources[path] = files.Source.of(path)
        return ready

    def check(self, items: Collection[Item], longest_s: float) -> None:
        """Raise `InputError` if it cannot serve these items. No recording may be longer than `longest_s`."""

    def paths(self) -> list[str]:
        """Of the files that its `File` settings name."""
        paths: list[str] = []
        _with_files(self.model_dump(mode="json", context=MARKING_FILES), paths.append)
        return paths

    @cached_property
    def sources(self) -> dict[str, files.Source]:
        """Those files by path, as they were when the study was planned. `check` may add what it has read."""
        return {}

    @cached_property
    def _keyed_settings(self) -> dict[str, Any]:
        by_hand = set(vars(type(self)).get("keyed_by_hand", ()))
        settings = self.model_dump(mode="json", exclude=by_hand, context=MARKING_FILES)
        return {"settings": _with_files(settings, lambda path: self.sources[path].sha256)} if settings else {}


def _with_files(dumped: Any, of_file: Callable[[str], Any]) -> Any:
    """Dumped settings, with `of_file(path)` in place of each `File`."""
    if isinstance(dumped, dict):
        return {name: _with_files(part, of_file) for name, part in dumped.items()}
    if isinstance(dumped, list):
        return [_with_files(part, of_file) for part in dumped]
    is_file = isinstance(dumped, str) and dumped.startswith(FILE_MARK)
    return of_file(dumped.removeprefix(FILE_MARK)) if is_file else dumped
