"""Real clips, and made-up transcripts with the variety of real ones."""

import csv
import os
import string
from functools import cache
from pathlib import Path

import numpy as np

import avgrid

_VOCABULARY = 60_000
_COMMON = (
    "the and of to a in is it was that i you he for on with as his they at be this have from or one had by "
    "but not what all were we when can said there an which she do how their if will up about out no then "
    "them so some her would like into time has two more don't it's people my than first been who i'm now"
)


def clips() -> tuple[str, list[dict[str, str]]]:
    """What they are, and the rows of a table of clips."""
    found = []
    if root := os.environ.get("AVGRID_TEST_DATA"):
        for table in sorted(Path(root, "data", "common-voice").resolve().glob("*/en/validated.tsv")):
            with open(table, newline="", encoding="utf-8") as file:
                for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                    if (audio := table.parent / "clips" / row["path"]).exists():
                        found.append((audio, row["sentence"], row["client_id"]))
    kind = "Common Voice clips"
    if not found:
        demo, kind = (
            Path(avgrid.__file__).parent / "demo",
            "synthetic clips (set AVGRID_TEST_DATA for real ones)",
        )
        with open(demo / "clips.csv", newline="", encoding="utf-8") as file:
            found = [(demo / row["audio"], row["text"], row["clip_id"]) for row in csv.DictReader(file)]
    return kind, [
        {"clip_id": audio.stem, "audio": str(audio), "text": text, "speaker": speaker}
        for audio, text, speaker in found
    ]


@cache
def _vocabulary() -> tuple[np.ndarray, np.ndarray]:
    """English's commonest words, then made-up ones and a few numbers; and their shares by Zipf's law."""
    rng, words = np.random.default_rng(0), _COMMON.split()
    while len(words) < _VOCABULARY:
        letters = "".join(rng.choice(list(string.ascii_lowercase), rng.integers(3, 11)))
        words.append(letters if len(words) % 50 else str(rng.integers(2030)))
    shares = 1 / (np.arange(len(words)) + 2.7)
    return np.array(words, dtype=object), np.cumsum(shares / shares.sum())


def _words(rng: np.random.Generator, count: int) -> np.ndarray:
    words, shares = _vocabulary()
    return words[np.searchsorted(shares[:-1], rng.random(count))]


def _written(rng: np.random.Generator, words: np.ndarray, ends: np.ndarray) -> list[str]:
    words = np.where((rng.random(len(words)) < 0.06) & (words != ""), words + ",", words).tolist()
    spans = zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True)
    return [" ".join(filter(None, words[start:end])).capitalize().rstrip(",") + "." for start, end in spans]


def sentences(rng: np.random.Generator, count: int) -> list[str]:
    """Of 6 to 18 words, with capitals and punctuation."""
    ends = np.cumsum(rng.integers(6, 19, count))
    return _written(rng, _words(rng, ends[-1]), ends)


def transcripts(rng: np.random.Generator, references: list[str]) -> list[str]:
    """About 15% of the words are wrong, and one in each sentence at least, so that hardly two are alike."""
    split = [text.lower().replace(",", "").rstrip(".").split() for text in references]
    lengths = np.array([len(words) for words in split])
    words, ends = np.array([word for words in split for word in words], dtype=object), np.cumsum(lengths)
    fate, others = rng.random(len(words)), _words(rng, len(words))
    words = np.select([fate < 0.04, fate < 0.06, fate < 0.075], [others, "", words + " " + others], words)
    words[ends - 1 - rng.integers(lengths)] = rng.choice(_vocabulary()[0], len(ends))
    return _written(rng, words, ends)
