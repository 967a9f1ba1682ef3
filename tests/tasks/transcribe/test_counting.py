"""Counting in bulk, against each pair on its own: jiwer, and the normalisers on whole texts."""

import json
import random
import unicodedata
from functools import cache

import jiwer
import pyarrow as pa
import pytest
from huggingface_hub import hf_hub_download
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from avgrid.tasks.transcribe import counting, normalisers, oddities, wer
from avgrid.tasks.transcribe.counting import TranscriptCounter
from avgrid.tasks.transcribe.fillers import Fillers
from avgrid.tasks.writing_systems import count_unspaced

PROMPT = "Write down exactly what is said in this recording."
WORDS = """the cat sat The Cat colour Mr St dr he'd it's won't y'all let's been gone got done a half and and
one two twenty hundred million oh point double minus plus per cent percent dollars cents first sixties st th s
5 1 0 21 3.5 1,000 2nd 1960s 5-6 10:30 um uh Um hmm uh-huh you know
Mm.Hmm. so.um. twenty-one sixn't halfn't""".split()  # noqa: SIM905
WORDS += ["and a half", "you know", "I cannot hear", "no speech", "the user wants", "what is said in this"]
RARE = """$ $5 £ % 5% . .. ... … - — ' 's um's " ( ) [ ] < > * [music] (inaudible) ♪ <skipped> &amp; &quot;
İstanbul ΟΔΟΣ café cafe\u0301 \u0301 ＡＢ ﬁ ½ 你好 世界 ไทย नमस्ते don’t K .5 5. a.b \u200b \ufeff""".split()  # noqa: SIM905
RARE += [
    "9" * 4301,
    "",
    "\t",
    "\n",
    "-\n",
    "\u00a0",
    "\x1f",
    "go " * 6,
    "a b " * 6,
    "i can’t rëally make out",
    "x " * 25,
]


def text(rng):
    odd = rng.choice([0, 0, 0.1, 0.5])
    words = [rng.choice(RARE if rng.random() < odd else WORDS) for _ in range(rng.randrange(9))]
    return "".join(word + rng.choice([" "] * 12 + ["", ", ", ". ", "? ", "  "]) for word in words).rstrip(" ")


@cache
def oracle(name):
    if name == "english":
        with open(hf_hub_download("openai/whisper-tiny", "normalizer.json"), encoding="utf-8") as file:
            normalise = EnglishTextNormalizer(json.load(file))

        def split(text):
            try:
                return normalise(text.replace("’", "'")).split()
            except ValueError:  # a number too long for Python
                return oracle("paper")(text)

        return split
    if name == "paper":
        return lambda text: [
            token.lower()
            for token in Tokenizer13a()(text).split()
            if not all(unicodedata.category(letter)[0] == "P" for letter in token)
        ]
    return normalisers.named(name).split


def alone(name, fillers, reference, answer, status):
    said, heard = oracle(name)(reference), oracle(name)(answer)
    between = "" if 2 * count_unspaced(reference) > len(reference) else " "
    words = jiwer.process_words(" ".join(said), " ".join(heard))
    letters = jiwer.process_characters(between.join(said), between.join(heard))
    flags = oddities.flags(answer, reference, PROMPT, status)
    return {
        "words": len(said),
        **{kind: getattr(words, kind) for kind in ("substitutions", "deletions", "insertions")},
        "errors": words.substitutions + words.deletions + words.insertions,
        "characters": len(between.join(said)),
        "character_errors": letters.substitutions + letters.deletions + letters.insertions,
        **dict(zip(("fillers", "answer_words"), fillers.count(answer), strict=True)),
        "oddities": sum(1 << oddities.ODDITIES.index(flag) for flag in flags),
    }


@pytest.mark.parametrize(
    ("name", "fillers"),
    [("paper", ["uh", "um"]), ("english", ["uh"]), ("multilingual", ["um", "you know"]), ("ascii", ["uh"])],
)
@pytest.mark.parametrize("size", [1500, pytest.param(60_000, marks=pytest.mark.slow)])
def test_many_pairs_are_counted_as_each_is_alone(name, fillers, size, monkeypatch):
    monkeypatch.setattr(counting, "_CHUNK_BYTES", 10_000)
    monkeypatch.setattr(counting, "_MOST_WORDS", 700)  # so that words are remembered, and also forgotten
    rng, statuses = random.Random(size), ["ok"] * 20 + ["refused", "truncated"]
    rows = [
        {"reference": text(rng), "answer": text(rng), "status": rng.choice(statuses)} for _ in range(size)
    ]
    counts = TranscriptCounter(name, fillers).count(pa.Table.from_pylist(rows), PROMPT)
    for place, row in enumerate(rows):
        expected = alone(name, Fillers(fillers), **row)
        assert {kind: counts[kind][place] for kind in expected} == expected, row
    for bit in range(len(oddities.ODDITIES)):
        assert (counts["oddities"] >> bit & 1).any()


def test_the_column_of_edits_reads_back_exactly():
    rng = random.Random(0)
    rows = [{"reference": text(rng), "answer": text(rng), "status": "ok"} for _ in range(400)]
    edits = TranscriptCounter("words", ["uh"]).count(pa.Table.from_pylist(rows), None)["edits"]
    places, said, heard = wer.read_edits(edits)
    assert list(zip(places, said.to_pylist(), heard.to_pylist(), strict=True)) == [
        (place, *pair)
        for place, row in enumerate(rows)
        for pair in wer.align(*normalisers.compared("words", row["reference"], row["answer"]))
        if pair[0] != pair[1]
    ]


def test_more_distinct_words_than_there_are_surrogates():
    words = [f"w{number}" for number in range(60_000)]
    rows = [
        {
            "reference": " ".join(words[at : at + 4]),
            "answer": " ".join(words[at + 1 : at + 5]),
            "status": "ok",
        }
        for at in range(0, len(words) - 5, 5)
    ]
    counts = TranscriptCounter("ascii", ["uh"]).count(pa.Table.from_pylist(rows), None)
    assert [set(counts[kind]) for kind in ("substitutions", "deletions", "insertions")] == [{0}, {1}, {1}]
