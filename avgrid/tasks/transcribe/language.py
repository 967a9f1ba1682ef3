"""Whether a transcript is in another script or language than its reference."""

from functools import lru_cache

from avgrid.tasks.transcribe.words import english, tags
from avgrid.tasks.writing_systems import in_wrong_script

# Of py3langid's log likelihoods. Badly misheard English stays under it, and a short foreign sentence passes.
_MARGIN = 25
_FEWEST_BYTES = 12
_MOST_LETTERS = 400


def is_wrong(reference: str, answer: str) -> bool:
    """Each text must be far likelier in its own language than in the other's, so names do not decide."""
    said, heard = (tags.spoken(text)[:_MOST_LETTERS].lower() for text in (reference, answer))
    if not (said.isascii() and heard.isascii()) and in_wrong_script(said, heard):
        return True
    if english.shows(said.split()) and english.shows(heard.split()):
        return False
    said, heard = _distinct_words(said), _distinct_words(heard)
    if min(len(said.encode()), len(heard.encode())) < _FEWEST_BYTES:
        return False
    meant, given = _likelihoods(said), _likelihoods(heard)
    first, second = next(iter(meant)), next(iter(given))
    margin = min(meant[first] - meant[second], given[second] - given[first])
    return margin > _MARGIN and "zxx" not in (first, second)  # the code for no language


def _distinct_words(text: str) -> str:
    """A loop is no more evidence than one turn of it, and figures are none."""
    words = (word.strip('.,!?;:"') for word in text.split())
    return " ".join(dict.fromkeys(word for word in words if not any(map(str.isdigit, word))))


@lru_cache(maxsize=256)
def _likelihoods(text: str) -> dict[str, float]:
    """The likeliest language first."""
    import py3langid  # its model takes half a second to load

    return dict(py3langid.rank(text))
