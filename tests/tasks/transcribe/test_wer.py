import json
from pathlib import Path

import pytest

from avgrid.tasks.transcribe.wer import words
from support.transcripts import counted

GOLDEN = Path(__file__).parents[2] / "golden"
VECTORS, PAIRS = (json.loads((GOLDEN / f"wer_{name}.json").read_text()) for name in ("vectors", "pairs"))


@pytest.mark.parametrize("vector", VECTORS, ids=range(len(VECTORS)))
def test_tokens_equal_fairseqs(vector):
    assert words(vector["text"]) == vector["tokens"]


def test_errors_equal_fairseqs():
    counts = [counted(pair["ref"], pair["hyp"]) for pair in PAIRS["pairs"]]
    assert [(c.errors, c.words) for c in counts] == [(p["errors"], p["ref_words"]) for p in PAIRS["pairs"]]
    assert 100 * sum(c.errors for c in counts) / sum(c.words for c in counts) == pytest.approx(
        PAIRS["corpus"]["wer"]
    )


def test_an_empty_reference_gives_insertions_over_no_words():
    found = counted("", "peaceful silence")
    assert (found.insertions, found.errors, found.words) == (2, 2, 0)


@pytest.mark.parametrize("space", ["\u00a0", "\t", "  "])
def test_any_white_space_separates_words(space):
    assert counted(f"a{space}b", "a b").errors == 0
