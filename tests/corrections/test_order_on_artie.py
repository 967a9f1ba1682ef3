"""The order of clips, on real recognisers' transcripts and references that are spoiled on purpose."""

import random

import pytest

from avgrid.corrections.suspects import suspicion
from avgrid.tables.read import read_table


def by_clip(path, column):
    return {row.values["path"][:-4]: row.values[column] for row in read_table(str(path)).rows}


def spoiled(text, vocabulary, rng):
    """With one word replaced, dropped or added."""
    words = text.split()
    place, (dropped, added) = rng.randrange(len(words)), rng.choice([(1, 1), (1, 0), (0, 1)])
    words[place : place + dropped] = rng.sample(vocabulary, added)
    return " ".join(words)


@pytest.mark.slow
def test_the_first_page_holds_more_than_twice_its_share_of_wrong_references(data):
    folder = data("artie-asr-results")
    references = by_clip(folder / "artie-bias-corpus.tsv", "sentence")
    models = [by_clip(path, "prediction") for path in sorted(folder.glob("predictions/*/*.tsv"))]
    vocabulary = [word for text in references.values() for word in text.lower().split() if word.isalpha()]
    as_given = {clip: suspicion(text, [m[clip] for m in models]) for clip, text in references.items()}
    found = []
    for rng in map(random.Random, range(5)):
        clips, doubts = rng.sample(list(references), len(references)), dict(as_given)
        for clip in (wrong := rng.sample(clips, 85)):
            doubts[clip] = suspicion(spoiled(references[clip], vocabulary, rng), [m[clip] for m in models])
        found.append(len({*wrong} & {*sorted(clips, key=doubts.get, reverse=True)[:200]}))
    print(f"Of 85 wrong references among {len(references)}, the first 200 clips hold {found}.")
    assert min(found) > 2 * 85 * 200 / len(references)
