"""The commands that make a study's inputs, as the comments of its file give them."""

import posixpath
import re

from avgrid import files, text
from avgrid.errors import Problems
from avgrid.study.spec import Study

_COMMAND = re.compile(r"^\s*#\s*(avgrid (?!run )[^\n]*--out[ =](\S+)[^\n]*)", re.MULTILINE)


def name_makers(study: Study, path: str, problems: Problems) -> None:
    """To the problem of a missing table or noise, add any `# avgrid … --out FILE` that makes it."""
    noises = (file for sound in study.noise.values() if sound for file in sound.paths())
    tables = (file for table in study.tables().values() for file in table.paths)
    for name in dict.fromkeys([*tables, *noises]):
        at = [place for place, problem in enumerate(problems) if name in problem]
        if at and not files.is_uri(name) and not files.exists(name) and (commands := _commands(path, name)):
            for place in at:
                problems[place] += f" To make it: {' && '.join(commands)}"


def _commands(path: str, missing: str) -> list[str]:
    """With those that make their inputs. An output is known by its last name: it may be a folder."""
    written = text.decode(files.read(path), path) if files.exists(path) and not files.is_folder(path) else ""
    wanted, found = missing.split("/")[-2:], list[str]()
    for command, out in reversed(_COMMAND.findall(re.sub(r" *\\\n\s*#\s*", " ", written))):
        if out in " ".join(found).split() if found else posixpath.basename(out.rstrip("/")) in wanted:
            found.insert(0, command.strip())
    return found
