"""Whether a transcript is in another script or language than its reference."""

import importlib.util
import re
from collections import Counter
from functools import lru_cache

from avgrid.tasks.transcribe.words import english, tags
from avgrid.tasks.writing_systems import UNSPACED, main_script

# Of py3langid's log likelihoods. Badly misheard English stays under it, and a short foreign sentence passes.
_MARGIN = 25
_FEWEST_BYTES = 12
_MOST_LETTERS = 400
LEAST_SHARE = 0.2  # of a reference's words. With so many in a script or language, it is partly in it
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
# Varieties that are commonly written down in the standard language.
_STANDARD = {"ary": "ar", "arz": "ar", "pcm": "en", "nn": "no"}
_script_of = lru_cache(maxsize=1 << 14)(main_script)


def can_be_told() -> bool:
    """A host that only runs models may lack the package. Scripts are told apart without it."""
    return importlib.util.find_spec("py3langid") is not None


def is_wrong(reference: str, answer: str, by_script_alone: bool = False) -> bool:
    """Each text must be far likelier in its own language than in the other's."""
    said, heard = (tags.spoken(text)[:_MOST_LETTERS] for text in (reference, answer))
    if not (said.isascii() and heard.isascii()):
        meant, given = (Counter(filter(None, map(_script_of, _WORD.findall(x)))) for x in (said, heard))
        if not (meant and given):
            return False
        if meant[script := max(given, key=given.__getitem__)] < LEAST_SHARE * meant.total():
            return True
        if len(meant | given) > 1:  # of a speaker who mixes languages, only the part in that script is judged
            said, heard = (_in_script(text, script) for text in (said, heard))
    if by_script_alone or all(english.shows(text.lower().split()) for text in (said, heard)):
        return False
    return _differ(_distinct_words(_without_names(said)), _distinct_words(heard))


def _differ(said: str, heard: str) -> bool:
    if min(len(said.encode()), len(heard.encode())) < _FEWEST_BYTES:
        return False
    meant, given = _likelihoods(said), _likelihoods(heard)
    first, second = next(iter(meant)), next(iter(given))
    if _STANDARD.get(first, first) == _STANDARD.get(second, second):
        return False
    margin = min(meant[first] - meant[second], given[second] - given[first])
    return margin > _MARGIN and "zxx" not in (first, second)  # the code for no language


def _in_script(text: str, script: str) -> str:
    return _WORD.sub(lambda found: found[0] if _script_of(found[0]) == script else "", text)


def _without_names(text: str) -> str:
    """A first word's capital shows no name, unless the next has one too."""
    words = text.split()
    named = [word[0].isupper() and not word.isupper() for word in words]
    named[:1] = [all(named[:2])] * bool(words)
    return " ".join(word for word, is_name in zip(words, named, strict=True) if not is_name)


def _distinct_words(text: str) -> str:
    """A loop is no more evidence than one turn of it, and figures are none."""
    words = (word.strip('.,!?;:"') for word in text.lower().split())
    return " ".join(dict.fromkeys(word for word in words if not any(map(str.isdigit, word))))


@lru_cache(maxsize=256)
def _likelihoods(text: str) -> dict[str, float]:
    """The likeliest language first."""
    import py3langid  # its model takes half a second to load

    return dict(py3langid.rank(text))
