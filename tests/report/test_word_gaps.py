"""What makes a gap: words.csv against jiwer and the report's estimator, the flags, and normalisers.csv."""

import csv
import random
import sys
from collections import Counter, defaultdict

import jiwer
import pyarrow as pa
import pytest

import avgrid
from avgrid import hub
from avgrid.analysis.sources import table
from avgrid.analysis.transcripts import normalisers as again
from avgrid.analysis.transcripts import words
from avgrid.analysis.transcripts.words import OTHERS
from avgrid.errors import InputError
from avgrid.report.render.cells import aligned
from avgrid.tasks.transcribe import normalisers
from avgrid.tasks.transcribe.counting import TranscriptCounter
from avgrid.tasks.transcribe.metrics import FLAGS, KINDS
from support.transcripts import analyzed, counted, one, speakers

PLAIN = [first + last for first in "bdfgk" for last in ("ap", "ep", "ip", "op", "up", "ax", "ex", "ix")]
WRITTEN = [
    "the",
    "the",
    "and",
    "colour",
    "color",
    "don’t",
    "don't",
    "21",
    "twenty one",
    "e-mail",
    "um",
    "[noise]",
]
NAMES = ["words", "paper", "english", "multilingual", "ascii"]
DESIGNS = ["own sentences", "grid", "uneven items", "within people"]


def misheard(rng, said, rate, vocabulary):
    ways = [lambda w: [rng.choice(vocabulary)], lambda w: [], lambda w: [w, rng.choice(vocabulary)]]
    return [each for word in said for each in (rng.choice(ways)(word) if rng.random() < rate else [word])]


def study(design, seed, vocabulary=PLAIN, troubles=True):
    """Rows and settings. Its troubles are repeats, failures, blank labels, empty references and a runaway."""
    rng, rows = random.Random(seed), []

    def sentence():
        return rng.choices(vocabulary, k=rng.randrange(0 if troubles else 2, 9))

    prompts = [sentence() for _ in range(8)]
    for person in range(24):
        for clip, said in enumerate(prompts):
            accent = "abc"[(person + clip * (design == "within people")) % 3]
            if design == "uneven items" and rng.random() < (0.6 if clip % 3 == person % 3 else 0.1):
                continue
            said = sentence() if design in ("own sentences", "within people") else said
            for repeat in range(1 + (troubles and rng.random() < 0.2)):
                heard = misheard(rng, said, {"a": 0.5, "b": 0.2, "c": 0.1}[accent], vocabulary)
                heard += rng.choices(vocabulary, k=12 * (troubles and rng.random() < 0.02))
                rows.append(
                    {"speaker": f"s{person}", "id": f"s{person}-{clip}", "item": f"c{clip}", "repeat": repeat}
                    | {"accent": "" if troubles and person == 23 else accent, "sex": "fm"[person // 3 % 2]}
                    | {"room": "xy"[clip // 4], "reference": " ".join(said), "hypothesis": " ".join(heard)}
                    | {"status": "failed" if troubles and rng.random() < 0.05 else "ok"}
                )
    return rows, {"item": "item"} if design in ("grid", "uneven items") else {}


def by_pair(lines):
    found = defaultdict(list)
    for line in lines:
        found[tuple(line.get(n) for n in ("model", "room", "compare", "metric", "highest", "lowest"))].append(
            line
        )
    return found


def written(folder, name):
    with open(folder / f"out/{name}.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def words_alone(monkeypatch):
    monkeypatch.setattr(again, "DEPENDENT", ())


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_the_words_contributions_add_up_to_the_gap(tmp_path, monkeypatch, words_alone, design, seed):
    """Every word is listed here, so the lines for the rest cannot make up a difference."""
    monkeypatch.setattr(words, "_WIDENING", 999)
    monkeypatch.setattr(words, "_NARROWING", 999)
    monkeypatch.setattr(table, "_BATCH_CELLS", 70)
    rows, settings = study(design, seed, PLAIN[:12])
    metrics = ["wer_per_person", "capped_wer", "word_accuracy", "deletion_rate"]
    settings |= {"compare": ["accent", ["accent", "sex"]], "within": ["room"]} if seed % 2 else {}
    monkeypatch.setattr(words, "MOST_BY_WORD", 999)
    report = analyzed(tmp_path, rows, metrics=metrics, **settings)
    notes = " ".join(line["note"] for line in report.pairs)
    assert {"uneven items": "adjusted", "within people": "measured within"}.get(design, "") in notes
    lines, pairs = (
        by_pair(written(tmp_path, "words")),
        by_pair(x for x in report.pairs if x["gap"] is not None),
    )
    assert lines.keys() == pairs.keys()
    for key, (pair,) in pairs.items():
        listed = [x for x in lines[key] if OTHERS not in (x["word"], x["word"] or x["heard"])]
        for some in (lines[key], listed):
            assert sum(float(x["contribution"]) for x in some) == pytest.approx(pair["gap"], abs=1e-5), key


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_a_word_and_a_kind_contribute_the_gap_in_their_own_errors(tmp_path, words_alone, design):
    def errors_in_one_word(reference, answer):
        pairs = [
            part for part in aligned({"reference": reference, "answer": answer}, "ascii") if part[0] == "bap"
        ]
        return len(pairs), len(reference.split())

    rows, settings = study(design, 7, PLAIN[:5])
    own = {"function": errors_in_one_word, "name": "bap", "lower_is_better": True}
    report = analyzed(tmp_path, rows, metrics=[own, *(f"{kind}_rate" for kind in KINDS)], **settings)
    gaps = {(x["metric"], x["highest"], x["lowest"]): x["gap"] for x in report.pairs}
    gaps |= {(metric, low, high): -gap for (metric, high, low), gap in gaps.items()}
    for (*_, metric, high, low), lines in by_pair(report.to_arrow("words").to_pylist()).items():
        parts = {"bap": ("word", "bap")} | {f"{kind}_rate": ("kind", kind) for kind in KINDS}
        for name, (column, value) in parts.items() if metric == "wer" else ():
            found = sum(line["contribution"] for line in lines if line[column] == value)
            assert found == pytest.approx(gaps[name, high, low], abs=1e-5)


def test_the_counts_are_those_of_jiwers_alignments(tmp_path, words_alone):
    rows, _ = study("own sentences", 1, PLAIN[:25], troubles=False)
    lines = analyzed(tmp_path, rows).to_arrow("words").to_pylist()
    made, said = defaultdict(list), Counter()
    for row in rows:
        found = jiwer.process_words(row["reference"], row["hypothesis"])
        said.update((row["accent"], word) for word in found.references[0])
        for chunk in (chunk for chunk in found.alignments[0] if chunk.type != "equal"):
            meant = found.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
            heard = found.hypotheses[0][chunk.hyp_start_idx : chunk.hyp_end_idx]
            for word, given in zip(meant or [None] * len(heard), heard or [None] * len(meant), strict=True):
                made[row["accent"], word, given].append(row["speaker"])
    size = Counter(accent for accent, _ in said.elements())
    named = [line for line in lines if OTHERS not in (line["word"], line["heard"])]
    assert len(named) > 100 and {line["kind"] for line in named} == set(KINDS)
    for line in named:
        rates = []
        for side in ("highest", "lowest"):
            people = made[line[side], line["word"], line["heard"]]
            assert (line[f"errors_{side}"], line[f"people_{side}"]) == (len(people), len(set(people)))
            rates.append(100 * len(people) / size[line[side]])
            if line["word"]:
                everyone = {
                    p for key, some in made.items() if key[:2] == (line[side], line["word"]) for p in some
                }
                assert line[f"said_{side}"] == said[line[side], line["word"]]
                assert line[f"word_people_{side}"] == len(everyone)
        assert line["contribution"] == pytest.approx(rates[0] - rates[1])
    for (*_, high, _), some in by_pair(lines).items():
        assert sum(x["errors_highest"] for x in some) == sum(len(made[key]) for key in made if key[0] == high)


@pytest.mark.parametrize("name", NAMES)
def test_the_stored_errors_are_those_that_show_prints(name):
    rows, _ = study("own sentences", 2, [*WRITTEN, "→", "你好"])
    texts = [{"reference": row["reference"], "answer": row["hypothesis"], "status": "ok"} for row in rows]
    found = TranscriptCounter(name, ["uh"]).count(pa.Table.from_pylist(texts), None)
    for cell, edits, said in zip(texts, found["edits"], found["scored_reference"], strict=True):
        errors = [" → ".join(part) for part in aligned(cell, name) if not isinstance(part, str)]
        assert edits.as_py() == "\n".join(errors)
        assert said.as_py().split() == normalisers.compared(name, cell["reference"], cell["answer"])[0]


def test_one_runaway_and_a_word_of_one_group_do_not_pass_for_a_pattern(tmp_path):
    rows = [
        {"speaker": f"{accent}{n}", "accent": accent, "reference": said, "hypothesis": heard}
        for n in range(8)
        for accent, said, heard in [
            ("a", "three pots in kochi", "tree pots " + "=sum(a1)<b>_ " * 40 * (n == 0) + "in coach"),
            ("b", "three pots in leeds", "three pots in leeds"),
        ]
    ]
    report = analyzed(tmp_path, rows, normaliser=lambda text: text)
    assert [(x["word"], x["heard"], x["note"]) for x in written(tmp_path, "words")[:3]] == [
        ("", "'=sum(a1)<b>_", "one person makes half or more of these errors"),
        ("kochi", "coach", "only a had to say it"),
        ("three", "tree", ""),
    ]
    assert "| three 25.00 |" in (tmp_path / "out/tables/gap_parts.md").read_text()
    assert r"=sum(a1)&lt;b&gt;\_" in (tmp_path / "out/tables/gap_words.md").read_text()
    assert r"\textless{}b\textgreater{}\_" in (tmp_path / "out/tables/gap_words.tex").read_text()
    assert "(a1)<b>" not in (tmp_path / "out/report.html").read_text()
    assert len(avgrid.show(report.path, where={"edits": "kochi"}, count=99)) == 8


def test_the_file_is_bounded_and_its_pairs_still_add_up(tmp_path, monkeypatch, words_alone):
    monkeypatch.setattr(words, "MOST_BY_WORD", 2)
    monkeypatch.setattr(words, "MOST_PAIRS", 10)
    report = analyzed(tmp_path, study("own sentences", 3)[0], compare=[["accent", "sex"]])
    lines, pairs = by_pair(report.to_arrow("words").to_pylist()), by_pair(report.pairs)
    sizes = sorted(map(len, lines.values()))
    assert sizes[:8] == [3] * 8 and len(sizes) == 10 and 20 < sizes[8] <= sizes[9] <= 103
    assert len(lines[next(iter(by_pair(report.gaps)))]) > 3
    for key, some in lines.items():
        assert sum(line["contribution"] for line in some) == pytest.approx(pairs[key][0]["gap"])
    assert "Of 15 gaps, words.csv has the 10" in (tmp_path / "out/report.html").read_text()


def test_an_attribute_named_like_a_column_keeps_its_values(tmp_path):
    rows = speakers({"a": 0.3, "b": 0.1}, size=5, kind="read", normaliser="mine", unusable="no")
    report = analyzed(tmp_path, rows, within=["kind", "normaliser"])
    first = written(tmp_path, "normalisers")[0]
    assert (first["clip.normaliser"], first["normaliser"]) == ("mine", "words")
    assert len(avgrid.show(report.path, where={"unusable": "no"}, count=99)) == len(rows)
    lines = written(tmp_path, "words")
    assert {line["clip.kind"] for line in lines} == {"read"} and {x["kind"] for x in lines} == set(KINDS)


def test_a_gap_in_characters_is_not_split_and_the_page_says_so(tmp_path, words_alone):
    report = analyzed(tmp_path, speakers({"a": 0.3, "b": 0.1}, size=5), primary_metric="cer")
    assert not len(report.to_arrow("words"))
    assert "Gaps in cer are no sums over word errors" in (tmp_path / "out/report.html").read_text()


SENTENCE = "she wanted to get out of the house"


@pytest.mark.parametrize(
    ("reference", "answer", "flags"),
    [
        (SENTENCE, "she wanted to get", ""),  # 50% is not over it
        (SENTENCE, "she wanted to", "unusable"),
        (SENTENCE, "", "unusable"),
        (SENTENCE, "see one tither to get orter a hose", "unusable"),
        (SENTENCE, "I'm sorry, I cannot transcribe this audio clip for you right now.", "unusable"),
        (SENTENCE, f"she wanted to get out {SENTENCE}", "unusable"),  # a fresh start
        (SENTENCE, f"{SENTENCE} thank you for watching my video", "unusable invented"),
        (SENTENCE * 3, f"{SENTENCE * 3} thank you for watching my video", "invented"),
        (SENTENCE, SENTENCE + " the house" * 20, "unusable invented"),
        ("he looked here and there", "Thank you for watching.", "unusable invented"),
        ("[silence]", "Thank you.", "unusable invented"),
        ("", "", ""),
        (SENTENCE, "Ши вонтед ту гет аут", "unusable wrong_language"),
        (SENTENCE, "Roedd hi eisiau mynd allan o'r tŷ.", "unusable wrong_language"),
        (SENTENCE, "Dia mahu keluar dari rumah.", "unusable wrong_language"),
        ("Sie wollte das Haus verlassen.", "She wanted to leave the house.", "unusable wrong_language"),
        ("Sie wollte das Haus verlassen.", "Die Wolle dass aus erlassen", "unusable"),
        ("De Heusch was born in Utrecht.", "the voice was torn in new cast", "unusable"),
        ("我想回家吃饭", "I want to go home", "unusable wrong_language"),
        ("我想用iPhone打电话给妈妈", "I want to call mum with an iPhone", "unusable wrong_language"),
        # Mixed languages, dialects, names, figures, stutters, and speech that was not written down.
        ("我们 meeting 改到 tomorrow 吧", "窝门米挺该倒他毛肉八", "unusable"),
        ("then 我们去 makan 啦", "den woman chew makkan lah", "unusable"),
        (
            "vamos al mall después del lunch, okay mijo",
            "Bamos all mall this ways the lunch me ho",
            "unusable",
        ),
        (
            "واش كتعرف فين كاين الطوبيس ديال المدينة دابا",
            "وأش تعرف في كان الأتوبيس ذيال مدينة دابة",
            "unusable",
        ),
        (
            "Oluwaseun Adebayo Chukwuemeka Okonkwo",
            "all you was seen a day buy oh chuck we make a con",
            "unusable",
        ),
        ("call nguyễn thị phương thảo", "call win tea fong towel", "unusable"),
        ("Il est né en 1999 à Lyon", "Il est né en mille neuf cent quatre-vingt-dix-neuf à Lyon", "unusable"),
        ("un deux trois quatre", "1 2 3 4 5 6 7", "unusable"),
        (SENTENCE, "she wanted to g g g um um get out of the house", "unusable"),
        (SENTENCE, "she " * 6 + SENTENCE, "unusable"),
        ("she said [unintelligible] today", "she said that the tall man came round today", "unusable"),
    ],
)
def test_flags(reference, answer, flags):
    found = counted(reference, answer, "words")
    assert [name for name in FLAGS if getattr(found, name)] == flags.split()


def test_without_py3langid_only_its_rate_is_missing(tmp_path, monkeypatch, words_alone):
    monkeypatch.setitem(sys.modules, "py3langid", None)
    rows = speakers({"a": 0.3, "b": 0.1}, size=5)
    rows[0] |= {"reference": SENTENCE, "hypothesis": "Ele queria sair daquela casa."}
    report = analyzed(tmp_path, rows)
    assert {"wer", "unusable_rate", "wrong_language_rate"} - {x["metric"] for x in report.groups} == {
        "wrong_language_rate"
    }
    assert any("pip install py3langid" in text for text in report.warnings)
    with pytest.raises(InputError, match="needs py3langid"):
        analyzed(tmp_path, rows, metrics=["wrong_language_rate"])


def test_flags_are_in_the_cells_and_have_rates_by_group(tmp_path, words_alone):
    rows = [
        {"speaker": f"{accent}{n // 2}", "accent": accent, "reference": SENTENCE, "hypothesis": SENTENCE}
        | {"status": "ok"}
        for accent in "ab"
        for n in range(10)
    ]
    rows[0]["hypothesis"], rows[2]["hypothesis"] = "Ши вонтед ту гет аут", SENTENCE + " la" * 40
    rows[-1] |= {"hypothesis": "", "status": "failed"}
    report = analyzed(tmp_path, rows)
    rates = {group: [one(report.groups, f"{name}_rate", group=group) for name in FLAGS] for group in "ab"}
    assert [[line["value"] for line in rates[group]] for group in "ab"] == [[20, 10, 10], [0, 0, 0]]
    assert all(line["units"] == 5 and line["high"] > line["value"] for line in rates["a"])
    assert Counter(report.to_arrow("cells")["unusable"].to_pylist()) == {True: 2, False: 17, None: 1}
    assert any("wrong language" in warning for warning in report.warnings)
    assert [cell["answer"] for cell in avgrid.show(report.path, where={"invented": "true"})] == [
        rows[2]["hypothesis"]
    ]


@pytest.mark.parametrize(
    ("design", "metric", "first"),
    [
        ("own sentences", "wer", "paper"),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [
                ("uneven items", "wer", "words"),
                ("own sentences", "cer", "ascii"),
                ("own sentences", "unusable_rate", "words"),
                ("grid", "word_accuracy", "words"),
                ("grid", "deletion_rate", "english"),
                ("within people", "wer_per_person", "words"),
            ]
        ),
    ],
)
def test_each_normaliser_gives_what_its_own_report_would(tmp_path, monkeypatch, design, metric, first):
    monkeypatch.setattr(table, "_BATCH_CELLS", 150)
    rows, settings = study(design, 4, [*WRITTEN, *PLAIN[:4]])
    rows[0]["hypothesis"] = f"<think>What was said?</think>{rows[0]['hypothesis']}"
    settings["primary_metric"] = metric
    if first != "paper":
        settings |= {"compare": ["accent", "sex"], "within": ["room"], "min_units": 4}
    lines = analyzed(tmp_path, rows, normaliser=first, **settings).to_arrow("normalisers").to_pylist()
    assert len({line["gap"] for line in lines}) > 2 * len(by_pair(lines)) > 0
    monkeypatch.setattr(again, "DEPENDENT", ())
    for name in NAMES:
        pairs = by_pair(analyzed(tmp_path, rows, normaliser=name, **settings).pairs)
        for key, some in by_pair(lines).items():
            (line,) = (line for line in some if line["normaliser"] == name)
            found = [line["gap"], line["low"], line["high"]]
            if key not in pairs:
                key, found = (*key[:4], key[5], key[4]), [-found[0], -found[2], -found[1]]
            expected = [pairs[key][0][column] for column in ("gap", "low", "high", "p_adjusted")]
            assert [*found, line["p_adjusted"]] == pytest.approx(expected)


def spelled(said):
    """The two groups are heard equally well, and one's references are written in another way."""
    rng, rows = random.Random(0), speakers({"a": 0, "b": 0}, size=10, clips=2)
    for row in rows:
        meant = rng.choices(PLAIN, k=6)
        row |= {"reference": " ".join(meant), "hypothesis": " ".join(misheard(rng, meant, 0.05, PLAIN))}
        row["reference"] += " the " + (said if row["accent"] == "a" else "color don't")
        row["hypothesis"] += " the color don't"
    return rows


def test_a_finding_says_whether_it_depends_on_the_normaliser(tmp_path, monkeypatch):
    normalisers._english.cache_clear()
    monkeypatch.setattr(hub, "find", lambda *_: pytest.fail("a plain report needs no network"))
    shown, lost = (
        analyzed(tmp_path, spelled("colour don’t"), normaliser="paper").findings[-1].split("is not shown")
    )
    assert "depends on the normaliser" in shown and "`words`" in lost and "`ascii`" not in lost
    hidden = analyzed(tmp_path, spelled("colour don’t")).findings[-1]
    assert "not shown under `words`" in hidden and "significant under `paper`" in hidden
    assert (
        analyzed(tmp_path, spelled("collar dent"))
        .findings[-1]
        .endswith(
            "survives every other normaliser that suits the text (paper, english, multilingual, ascii)."
        )
    )


def test_a_large_report_scores_again_only_the_rows_with_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(again, "FEW_CELLS", 50)
    rows = [row | {"model": "biased"} for row in spelled("collar dent")]
    rows += [row | {"model": "fair", "hypothesis": row["reference"]} for row in rows]
    for row in rows[-32::3]:
        row["hypothesis"] += " oh"
    assert set(analyzed(tmp_path, rows).to_arrow("normalisers")["model"].to_pylist()) == {"biased"}


@pytest.mark.parametrize(
    ("references", "names"),
    [
        (["The café is open.", "Call Stella"], NAMES),
        (["Je ne sais pas ce que c'est."], ["words", "paper", "multilingual", "ascii"]),
        (["Я не знаю."], ["words", "paper", "multilingual"]),
        (["我想回家", "This is the one."], ["words", "multilingual"]),
    ],
)
def test_only_normalisers_that_suit_the_text_are_tried(references, names):
    assert normalisers.suited_to(references) == names


@pytest.mark.slow
def test_markls_transcripts(tmp_path, data):
    path = data("markl-saa") / "amazon.csv"
    report = avgrid.analyze(path, tmp_path / "out", unit="speaker", compare=["english_is"], quiet=True)
    lines = report.to_arrow("words").to_pylist()
    assert sum(line["contribution"] for line in lines) == pytest.approx(report.pairs[0]["gap"])
    assert (lines[0]["word"], lines[0]["heard"], lines[0]["said_highest"]) == ("of", "off", 2 * 430)
    found = report.to_arrow("cells")
    assert [sum(found[name].to_pylist()) for name in FLAGS] == [10, 1, 0]
    assert "survives every other normaliser" in report.findings[-1]
