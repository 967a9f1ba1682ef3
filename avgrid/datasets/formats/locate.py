"""Where a manifest's paths start. They may be relative to a folder that it does not name, or have moved."""

import os
import re
from collections.abc import Iterator, Sequence

from avgrid import files
from avgrid.datasets.dataset import some
from avgrid.datasets.formats.utterance import Utterance, raise_first
from avgrid.errors import InputError, Problems
from avgrid.tables.paths import PathFinder

_TRIED = 200  # paths, spread over the manifest
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:/|\w+://")
_ELSEWHERE = re.compile(r"(?!(s3|gs|gcs|file)://)[\w+.-]+://")


def locate(utterances: Sequence[Utterance], folder: str, media_root: str | None, notes: list[str]) -> None:
    """Give each its file's full name. All must start alike, so that a namesake never stands in for a file."""
    utterances, problems = [each for each in utterances if each.row is None], Problems()
    for each in utterances:
        if not each.audio or _ELSEWHERE.match(each.audio):
            problems.append(f"{each.place}: it names no file on a disk or in a bucket. Give the file's path.")
        each.audio = each.audio.replace("\\", "/")
    raise_first(problems)
    written = list(dict.fromkeys(each.audio for each in utterances))
    if not written:
        return
    tried = written[:: len(written) // _TRIED + 1]
    relative = [path for path in tried if not _ABSOLUTE.match(path)]
    prefix, root = "", media_root or folder
    if relative and (start := _start(relative, folder, media_root)):
        root = start
    elif media_root or not any(_is_under(root, path) for path in tried):
        if moved := _moved(tried, folder, media_root):
            prefix, root = moved
            notes.append(f"The paths that start with {prefix} were taken to start at {root}.")
        elif not any(_is_under(root, path) for path in tried):
            where = f"under {media_root}" if media_root else f"from {folder} or a folder above it"
            raise InputError(
                f"{utterances[0].place}: {written[0]} is not found {where}, and nor are the others. "
                "Unpack the recordings, and give their folder as --media-root."
            )
    finder, found = PathFinder(files.join(root, "manifest"), notes), dict[str, str]()
    for each in utterances:
        if each.audio not in found:
            with problems.at(each.place):
                found[each.audio] = finder.find(each.audio.removeprefix(prefix))
        each.audio = found.get(each.audio, "")
    raise_first(problems)


def _is_under(root: str, path: str) -> bool:
    try:
        found = PathFinder(files.join(root, "manifest"), []).find(path)
    except InputError:
        return False
    return files.exists(found) if files.is_uri(found) else os.path.isfile(found)


def _above(folder: str) -> Iterator[str]:
    """A recipe's data folder is often a link, and its paths may start above either end."""
    for path in [folder] if files.is_uri(folder) else [folder, os.path.realpath(folder)]:
        while (parent := files.parent(path)) != path:
            yield (path := parent)


def _start(paths: list[str], folder: str, media_root: str | None) -> str | None:
    if any(_is_under(media_root or folder, path) for path in paths):
        return media_root or folder
    roots = [] if media_root else [*_above(folder), os.getcwd()]
    found: dict[str, str] = {}
    for root in roots:
        if path := next((path for path in paths if _is_under(root, path)), None):
            found.setdefault(files.resolved(files.join(root, path)), root)
    if len(found) > 1:
        raise InputError(
            f"The paths in {folder} could start at {some(found.values())}, which hold different files of "
            "those names. Give the right folder as --media-root."
        )
    return next(iter(found.values()), None)


def _moved(paths: list[str], folder: str, media_root: str | None) -> tuple[str, str] | None:
    """The shortest beginning without which a path is found, and where."""
    roots = [media_root] if media_root else [folder, *_above(folder)]
    for path in paths[:: len(paths) // 10 + 1]:
        for cut in (slashes.end() for slashes in re.finditer("/+", path)):
            # Above the manifest's own folder, a file's name alone is too little to know it by.
            for root in roots if "/" in path[cut:] else roots[:1]:
                if _is_under(root, path[cut:]):
                    return path[:cut], root
    return None
