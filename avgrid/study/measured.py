"""The attributes that avgrid measures of each clip. They enter no key, and a user's own column wins."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.stimuli.items import Item
from avgrid.tables.read import column_name
from avgrid.tasks.transcribe.words import tags
from avgrid.tasks.writing_systems import UNSPACED

DECIMALS = {"duration_s": 3, "level_dbfs": 2, "snr_db": 2, "silence_share": 3, "words": 0, "words_per_s": 3}
NAMES = tuple(DECIMALS)
STORED = "measured."  # starts their names in a table of clips or samples, until they become attributes
_WORD = rf"[{UNSPACED}]|[^{UNSPACED}]*[^\PL{UNSPACED}][^{UNSPACED}]*|[^{UNSPACED}]*\pN[^{UNSPACED}]*"


def bare(name: str) -> str:
    """Without the table's name, if that is one of recordings."""
    return column_name(name).removeprefix("clip.").removeprefix("sample.")


def is_measured(name: str, known: Collection[str]) -> bool:
    """`known` holds the full names of the user's own attributes."""
    return bare(name) in NAMES and not any(full.partition(".")[2] == bare(name) for full in known)


def count_words(texts: pa.Array) -> np.ndarray:
    """What spaces part, if it has a letter or a digit. In scripts without spaces, each character."""
    tagged = pc.match_substring_regex(texts, tags.MAY_OPEN.pattern).fill_null(False)
    spoken = pa.array(map(tags.spoken, texts.filter(tagged).to_pylist()), texts.type)
    texts = pc.replace_with_mask(texts, tagged, spoken)
    split = pc.utf8_split_whitespace(texts)
    tokens = pc.list_flatten(split).dictionary_encode()
    words = np.asarray(pc.count_substring_regex(tokens.dictionary, _WORD))[np.asarray(tokens.indices)]
    return np.bincount(np.asarray(pc.list_parent_indices(split)), words, len(texts)).astype(float)


def as_texts(name: str, numbers: np.ndarray) -> pa.Array:
    """As attributes are held. NaN becomes a blank."""
    distinct, codes = np.unique(np.round(numbers, DECIMALS[name]) + 0.0, return_inverse=True)
    return pa.array([f"{x:.10g}" if np.isfinite(x) else "" for x in distinct], pa.string()).take(codes)


def of_items(items: Sequence[Item]) -> dict[str, pa.Array]:
    """All are blank for a sample without sound, and the words for one without text."""
    rows = [(item.duration_s, *item.acoustics) if item.acoustics else (np.nan,) * 4 for item in items]
    duration, *sound = np.array(rows).reshape(-1, 4).T
    words = count_words(pa.array([item.text for item in items], pa.string()))
    words[np.isnan(duration) | np.array([not item.text for item in items], dtype=bool)] = np.nan
    columns = zip(NAMES, (duration, *sound, words, words / duration), strict=True)
    return {STORED + name: as_texts(name, numbers) for name, numbers in columns}


def available(kind: str, items: Collection[Item], known: Collection[str]) -> list[str]:
    """The full names that a study's analysis may use. Where no item could be read, all of them."""
    heard = [item for item in items if item.acoustics]
    names = NAMES if not items or any(item.text for item in heard) else NAMES[:4] if heard else ()
    return [f"{kind}.{name}" for name in names if is_measured(name, known)]
