"""The normaliser `words`: how a transcript is written costs nothing, and each wrong word costs one error."""

import csv
import random
import re
import subprocess
import sys
import unicodedata
from itertools import product
from pathlib import Path

import jiwer
import opencc
import pyarrow as pa
import pytest
from num2words import num2words
from rapidfuzz.distance import Levenshtein

from avgrid.tasks.transcribe import counting, normalisers
from avgrid.tasks.transcribe.counting import TranscriptCounter
from avgrid.tasks.transcribe.words import lattice
from avgrid.tasks.transcribe.words.lattice import Swap


def read_cases():
    for line in Path(__file__).with_name("words_cases.tsv").read_text("utf-8").splitlines()[1:]:
        errors, words, *texts = re.sub(r"\\u(\w{4})", lambda found: chr(int(found[1], 16)), line).split("\t")
        yield int(errors), int(words), *texts


CASES = list(read_cases())


def count(pairs, fillers=("uh", "um")):
    rows = [{"reference": reference, "answer": answer, "status": "ok"} for reference, answer in pairs]
    return TranscriptCounter("words", fillers).count(pa.Table.from_pylist(rows), None)


def wrong(pairs, errors):
    return [
        (*pair, found) for pair, found in zip(pairs, count(pairs)["errors"], strict=True) if found != errors
    ]


@pytest.mark.parametrize(("errors", "words", "reference", "answer"), CASES, ids=range(2, len(CASES) + 2))
def test_known_pairs(errors, words, reference, answer):
    found = count([(reference, answer), (reference, ""), (reference, reference)])
    assert [*found["errors"]] == [errors, words, 0], normalisers.compared("words", reference, answer)
    assert [*found["words"]] == [words] * 3


def sprinkled(rng, words, extras, share=0.3):
    return [rng.choice(extras).format(word) if rng.random() < share else word for word in words]


def with_invisibles(rng, words):
    marks = "\u00ad\u200b\u200c\u200d\u200e\u2060\ufeff\ufe0f"
    return ["".join(c + rng.choice(marks) * (rng.random() < 0.1) for c in word) for word in words]


def with_hyphens(rng, words):
    text = "".join(word + rng.choice([" ", " ", "-", "\u2010", "\u2011"]) for word in words)
    return re.sub(r"(?<![^\W\d_])[-\u2010\u2011]|[-\u2010\u2011](?![^\W\d_])", " ", text).split()


def with_marks(first, last, marks):
    def rewrite(rng, words):
        return [
            re.sub(f"[{first}-{last}]", lambda found: found[0] + rng.choice(marks), word) for word in words
        ]

    return rewrite


def each(change):
    return lambda rng, words: [*map(change, words)]


def respelled(table):
    return each(lambda word: re.sub("[a-z]+", lambda found: table.get(found[0], found[0]), word))


BRITISH = dict(
    pair.split(":")
    for pair in """color:colour colors:colours center:centre theater:theatre gray:grey favorite:favourite
    neighbor:neighbour honor:honour realized:realised recognized:recognised traveled:travelled labor:labour
    traveling:travelling defense:defence program:programme
    behavior:behaviour organization:organisation""".split()  # noqa: SIM905
)
FIGURES = {num2words(n): str(n) for n in (*range(2, 21), 30, 40, 50)}
TAGS = ["{} [noise]", "[NOISE] {}", "{} (laughs)", "{{breath}} {}", "{} <sil>", "{} [door slams]"]
PUNCTUATION = [
    "{},",
    "{}.",
    "“{}”",
    "«{}»",
    "¿{}?",
    "{}…",
    "{} —",
    "„{}“",
    "'{}'",
    "{}।",
    "{}،",
    "{}。",
    "**{}**",
]
# In the order in which they can be combined. Each takes a list of words.
WAYS = {
    "British": respelled(BRITISH),
    "American": respelled({new: old for old, new in BRITISH.items()}),
    "figures": each(lambda word: FIGURES.get(word, word)),
    "no punctuation": each(lambda word: re.sub(r'^["“¿¡]+|[.,!?;:"”]+$', "", word)),
    "hyphens": with_hyphens,
    "no hyphens": each(lambda word: word.replace("-", " ")),
    "punctuation": lambda rng, words: sprinkled(rng, words, PUNCTUATION),
    "curly": each(lambda word: word.replace("'", "\u2019")),
    "tags": lambda rng, words: sprinkled(rng, words, TAGS),
    "Arabic vowels": with_marks("\u0628", "\u063a", ["\u064e", "\u064f", "\u0651\u0650", "\u0652", "\u0640"]),
    "Hebrew vowels": with_marks("\u05d0", "\u05ea", ["\u05b8", "\u05b4", "\u05bc\u05b7", "\u05b0"]),
    "traditional": each(opencc.OpenCC("s2t").convert),
    "Taiwan": each(opencc.OpenCC("s2tw").convert),
    "capitals": each(str.upper),
    "Turkish capitals": each(lambda word: word.replace("i", "İ").upper()),
    "decomposed": each(lambda word: unicodedata.normalize("NFD", word)),
    "full width": each(lambda word: word.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)})),
    "invisible": with_invisibles,
}
ONLY = {
    "British": "en",
    "American": "en",
    "figures": "en",
    "traditional": "zh",
    "Taiwan": "zh",
    "Turkish capitals": "tr",
}
SENTENCES = [
    ("en", "My neighbor's favorite theater, a well-known one, doesn't open until seven."),
    ("en", "They traveled twelve miles and realized it wasn't the center."),
    ("tr", "Işıklar söndüğünde ırmak kıyısında iki kişi vardı."),
    ("de", "Die Straße führt über die große Brücke."),
    ("fr", "L'été dernier, il n'est pas allé au centre-ville."),
    ("el", "Ο δρόμος είναι πολύ στενός."),
    ("ru", "Вчера мой брат купил новый чайник."),
    ("ar", "ذهب الولد إلى المدرسة في الصباح"),
    ("he", "הילד הלך לבית הספר בבוקר"),
    ("hi", "यह मेरा पुराना घर है"),
    ("ko", "오늘 날씨가 정말 좋네요"),
    ("vi", "Tôi muốn học tiếng Việt."),
    ("zh", "这个 问题 很难 我们 后来 才 发现"),
    ("ja", "昨日は 図書館で 本を 読みました"),
    ("th", "วันนี้ อากาศ ดี มาก"),
]


def check_rewritings(sentences, mixes):
    rng, right, changed = random.Random(0), [], []
    for language, sentence in sentences:
        ways = [name for name in WAYS if ONLY.get(name, language) == language]
        chosen = [[name] for name in ways] + [[n for n in ways if rng.random() < 0.3] for _ in range(mixes)]
        words = sentence.split()
        plain = [at for at, word in enumerate(words) if len(normalisers.named("words").split(word)) == 1]
        at = rng.choice(plain) if plain else None
        other = [*words, "zq"] if at is None else [*words[:at], "zq", *words[at + 1 :]]
        for names, (pairs, text) in product(chosen, [(right, words), (changed, other)]):
            for name in names:
                text = WAYS[name](rng, text)
            pairs += [(sentence, " ".join(text)), (" ".join(text), sentence)]
    assert not wrong(right, 0)[:5]
    assert not wrong(changed, 1)[:5]
    words = count(right)["words"]  # nor does a reference's length depend on how it is written
    assert not [
        pair for pair, *sizes in zip(right[::2], words[::2], words[1::2], strict=True) if len({*sizes}) > 1
    ]


def test_a_rewritten_sentence_has_no_error_and_a_changed_word_is_one():
    check_rewritings(SENTENCES, mixes=10)


@pytest.mark.parametrize("step", [25, pytest.param(1, marks=pytest.mark.slow)])
def test_so_it_is_with_real_sentences(data, step):
    tables = [(path.parent.name[:2], path) for path in sorted(data("common-voice").glob("*/*/validated.tsv"))]
    tables += [("en", data("artie-asr-results/artie-bias-corpus.tsv"))]
    tables += [("tr", data("common-voice-tsv-samples/corpus1-tr-validated.head100.tsv"))]
    sentences = []
    for language, path in tables:
        with open(path, newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        sentences += [(language, row["sentence"]) for row in rows[:: step if len(rows) > 10 else 1]]
    assert len({language for language, _ in sentences}) >= 12
    check_rewritings(sentences, mixes=3)


def test_any_number_in_words_is_its_figures_and_no_other():
    rng, right, changed = random.Random(1), [], []
    for _ in range(100):
        number = rng.randrange(1, 10 ** rng.randrange(1, 10))
        year, ordinal = rng.randrange(1100, 2100), rng.randrange(1, 400)
        for figures, other, words in [
            (f"{number:,}", f"{number + 1:,}", num2words(number)),
            (str(number), str(number + 1), num2words(number).replace(" and", "")),
            (str(year), str(year + 1), num2words(year, to="year")),
            (num2words(ordinal, to="ordinal_num"), str(ordinal), num2words(ordinal, to="ordinal")),
        ]:
            right += [(f"it was {figures} then", f"it was {words} then"), (words, figures)]
            changed += [(other, words), (words, other)]
    assert not wrong(right, 0)[:5]
    assert count(changed)["errors"].min() == 1


def test_plain_words_are_counted_as_by_jiwer():
    rng, vocabulary = random.Random(2), "one two twenty hundred and a part apart um there their".split()  # noqa: SIM905
    pairs = [[" ".join(rng.choices(vocabulary, k=rng.randrange(1, 9))) for _ in "ra"] for _ in range(500)]
    found = [jiwer.process_words(*pair) for pair in pairs]
    assert [*count(pairs)["errors"]] == [
        each.substitutions + each.deletions + each.insertions for each in found
    ]


@pytest.mark.parametrize("fillers", [["uh", "um"], ["um", "my brother"]])
@pytest.mark.parametrize("size", [600, pytest.param(10_000, marks=pytest.mark.slow)])
def test_many_pairs_are_counted_as_each_is_alone(size, fillers, monkeypatch):
    monkeypatch.setattr(counting, "_CHUNK_BYTES", 10_000)
    monkeypatch.setattr(counting, "_MOST_WORDS", 700)  # so that words are remembered, and also forgotten
    rng, pairs = random.Random(size), []
    for _ in range(size):
        cases = rng.choices(CASES, k=rng.randrange(1, 4))
        sides = [[word for case in cases for word in case[side].split()] for side in rng.sample([2, 3], 2)]
        for words in sides:
            if rng.random() < 0.3:
                rng.shuffle(words)
        gaps = [" "] * 20 + ["", "-", ", ", "\n", "'", "."]
        pairs.append(["".join(w + rng.choice(gaps) for w in words if rng.random() < 0.9) for words in sides])
    found, finder = count(pairs, fillers), normalisers.fillers_of("words", fillers)
    for row, (reference, answer) in enumerate(pairs):
        said, heard = normalisers.compared("words", reference, answer)
        assert said == normalisers.compared("words", reference, "")[0]
        expected = {"words": len(said), "errors": Levenshtein.distance(said, heard)}
        expected |= zip(("fillers", "answer_words"), finder.count(answer), strict=True)
        assert {name: found[name][row] for name in expected} == expected, (reference, answer)
        assert found["insertions"][row] - found["deletions"][row] == len(heard) - len(said), (
            reference,
            answer,
        )


def test_the_closest_way_is_found():
    def ways(heard, swaps, at=0):
        if at == len(heard):
            yield []
            return
        for step in [Swap(at, at + 1, (heard[at],)), *(swap for swap in swaps if swap.start == at)]:
            yield from ([*step.words, *rest] for rest in ways(heard, swaps, step.end))

    rng = random.Random(3)
    for _ in range(400):
        said, heard = (rng.choices("abcd", k=rng.randrange(1, 8)) for _ in "ra")
        spans = [sorted(rng.sample(range(len(heard) + 1), 2)) for _ in range(3)]
        swaps = [Swap(*span, tuple(rng.choices("abcd", k=rng.randrange(4)))) for span in spans]
        found, possible = lattice.closest(said, heard, swaps), list(ways(heard, swaps))
        assert found in possible
        assert Levenshtein.distance(said, found) == min(Levenshtein.distance(said, way) for way in possible)


def test_long_and_runaway_texts():
    right = [case for case in CASES if not case[0] and (case[2] + case[3]).isascii() and "." not in case[2]]
    reference, answer = (" so the ".join(case[side] for case in right * 8) for side in (2, 3))
    pairs = [
        (reference, answer),
        ("one 1", "9" * 5000),
        ("one 2", "1 " * 3000),
        ("ab", "a-" * 3000),
        ("1", "[" * 9000),
        ("twenty one", "21 " + " ".join(map(str, range(100, 5100)))),
    ]
    assert [*count(pairs)["errors"]] == [0, 2, 2999, 3000, 1, 5000]


def test_characters_and_fillers_are_those_of_the_words():
    found = count(
        [("你好 [background noise]", "你 号"), ("the colour", "Um, the — color [noise] (uh) uh-huh")]
    )
    assert [*found["characters"]] == [2, 10] and found["character_errors"][0] == 1
    assert [*found["fillers"]] == [0, 2] and [*found["answer_words"]] == [2, 6]
    assert count([("走吧", "嗯走吧")], ["嗯"])["fillers"] == 1
    finder = normalisers.fillers_of("words", ["um"])
    assert finder.remove("so, um, u\u00adm yes") == "so, yes"


def test_plain_english_loads_no_tables_of_numbers_or_of_chinese():
    code = """
import sys, pyarrow as pa
from avgrid.tasks.transcribe.counting import TranscriptCounter
texts = pa.table({"reference": ["A well-known colour."], "answer": ["one wellknown color"], "status": ["ok"]})
assert TranscriptCounter("words", ["uh"]).count(texts, None)["errors"] == 1
assert not {"opencc", "num2words", "text_to_num", "whisper_normalizer"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
