"""Each measure of a transcript, against an independent oracle or a known complaint."""

import csv

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avgrid.tasks.transcribe import wer
from avgrid.tasks.transcribe.fillers import Fillers
from avgrid.tasks.transcribe.metrics import ODD_RATES
from avgrid.tasks.transcribe.normalisers import named
from support.studies import read_csv
from support.transcripts import analyzed, counted, lines, one, speakers

sentences = st.lists(st.sampled_from(["a", "b", "ab", "cc", "d"]), max_size=9)


def scored(folder, *pairs, **settings):
    rows = [{"speaker": n, "accent": "a", "reference": r, "hypothesis": h} for n, (r, h) in enumerate(pairs)]
    report = analyzed(folder, rows, **settings)
    return {line["metric"]: line["value"] for line in report.overall}, report


@given(sentences.filter(bool), sentences)
def test_counts_and_alignment_equal_jiwers(said, heard):
    theirs, ours = (
        jiwer.process_words(" ".join(said), " ".join(heard)),
        counted(" ".join(said), " ".join(heard)),
    )
    kinds = ("substitutions", "deletions", "insertions")
    assert [getattr(ours, kind) for kind in kinds] == [getattr(theirs, kind) for kind in kinds]
    assert ours.character_errors / ours.characters == pytest.approx(
        jiwer.cer(" ".join(said), " ".join(heard))
    )
    pairs = wer.align(said, heard)
    assert [[word for word in side if word] for side in zip(*pairs, strict=True)] == [said, heard]
    assert sum(first != second for first, second in pairs) == ours.errors


def test_every_rate_is_a_ratio_of_sums(tmp_path):
    values, _ = scored(tmp_path, ("a b c d", "a x c d uh"), ("e", ""), ("f g h i j", "f g h i j"))
    expected = {"wer": 30, "substitution_rate": 10, "deletion_rate": 10, "insertion_rate": 10}
    expected |= {"word_accuracy": 70, "filler_rate": 10, "cer": 100 * 5 / 17}
    assert {name: values[name] for name in expected} == pytest.approx(expected)


def test_an_empty_answer_is_all_wrong_and_word_accuracy_can_be_negative(tmp_path):
    values, report = scored(tmp_path, ("a b", ""))
    assert values["wer"] == 100 and one(report.overall)["empty"] == 1
    assert values["filler_rate"] is None
    assert scored(tmp_path, ("a", "x y z"))[0]["word_accuracy"] == -200


def test_an_empty_reference_adds_its_insertions(tmp_path):
    values, report = scored(tmp_path, ("", "peaceful silence"), ("a b c d", "a b c d"))
    assert values["wer"] == 50 and any("hold no words" in text for text in report.warnings)
    rows = [{"speaker": n, "accent": n, "reference": "", "hypothesis": "peaceful silence"} for n in "ab"]
    report = analyzed(tmp_path, rows)
    assert one(report.overall)["value"] is one(report.gaps)["gap"] is None


@pytest.mark.parametrize("name", ["paper", "english", "multilingual", "ascii"])
def test_every_normaliser_splits_at_any_space(name):
    assert named(name).split("Cat\u00a0dog,\tBIRD.") == ["cat", "dog", "bird"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("प्राचीन संस्कृतियों और जनजातियों।", "प्राचीन संस्कृतियों और जनजातियों"),
        ("你好，世界。OK", "你 好 世 界 ok"),
        ("ｺｰﾋｰを", "コ ー ヒ ー を"),
        ("สวัสดี", "ส ว ั ส ด ี"),
        ("안녕 하세요!", "안녕 하세요"),
        ("¿Qué? Cafe\u0301 «L’été» STRAßE 'İz'", "qué café l'été strasse iz"),
        ("می\u200cخواهم؟", "میخواهم"),
    ],
)
def test_the_multilingual_normaliser_keeps_marks_and_counts_unspaced_scripts_by_character(text, expected):
    assert named("multilingual").split(text) == expected.split()


def test_a_script_without_spaces_is_scored_by_character_or_warned_of(tmp_path):
    values, report = scored(tmp_path, ("你好，世界。", "你好 世间"), normaliser="multilingual")
    assert values["wer"] == values["cer"] == 25 and not any("script" in text for text in report.warnings)
    _, report = scored(tmp_path, ("你好世界", "你好世间"), normaliser="paper")
    assert any("`words`" in text for text in report.warnings)


def test_the_english_normaliser_reads_numbers_and_spellings_and_fillers_are_counted_before_it(tmp_path):
    pair = ("Thirty six colours, it wouldn’t fade.", "um 36 colors it would not uh fade")
    values, _ = scored(tmp_path, pair, normaliser="english")
    assert (values["wer"], values["filler_rate"]) == (0, 25)
    assert named("english").split("9" * 5000)


@pytest.mark.parametrize(
    ("text", "count", "rest"),
    [
        ("Um, the umbrella, uh... broke", 2, "the umbrella, broke"),
        ("uh-huh, a drum", 0, "uh-huh, a drum"),
        ("UH uh", 2, ""),
    ],
)
def test_fillers_are_whole_words(text, count, rest):
    fillers = Fillers(["uh", "um"])
    assert (fillers.count(text)[0], fillers.remove(text)) == (count, rest)


def test_refusals_and_other_odd_answers_have_rates_of_their_own_in_each_group(tmp_path):
    rows = speakers({"a": 0, "b": 0}, size=5, clips=2)
    rows[0]["hypothesis"] = "I'm sorry, I cannot transcribe this audio."
    rows[1]["hypothesis"] += " [unintelligible]"
    rows[-1]["hypothesis"] += " thank you" * 40
    report = analyzed(tmp_path, rows)
    odd = {metric.name for metric in ODD_RATES.values()}
    assert {
        (x["group"], x["metric"]): x["value"] for x in report.groups if x["metric"] in odd and x["value"]
    } == {
        ("a", "refusal_rate"): 10,
        ("a", "partial_refusal_rate"): 10,
        ("b", "runaway_rate"): 10,
    }
    assert "| refusal\\_rate |" in (tmp_path / "out/tables/oddities.md").read_text()


def test_each_distinct_pair_is_scored_once(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        wer, "edits", lambda *pair, real=wer.edits: calls.append(len(pair[0].lengths)) or real(*pair)
    )
    rows = [row for model in "xy" for row in speakers({"a": 0.1, "b": 0.1}, model=model)]
    analyzed(tmp_path, rows)
    distinct = len({(row["reference"], row["hypothesis"]) for row in rows})
    assert calls == [distinct] * 2 and distinct < len(rows) / 4  # for each model


@pytest.mark.slow
def test_semantic_similarity_tells_a_paraphrase_from_a_change_of_subject(tmp_path):
    said = "The doctor will see you tomorrow morning."
    heard = {
        "same": said,
        "near": "A physician sees you early tomorrow.",
        "far": "Cheetos cost three dollars.",
    }
    rows = [{"speaker": n, "accent": n, "reference": said, "hypothesis": text} for n, text in heard.items()]
    report = analyzed(tmp_path, rows, metrics=["semantic_similarity"])
    found = {line["group"]: line["value"] for line in lines(report.groups, "semantic_similarity")}
    assert found["same"] == pytest.approx(1, abs=1e-5) and 0.6 < found["near"] < 0.95 and found["far"] < 0.2


def test_corpus_wer_on_the_artie_outputs_equals_the_recomputed_figures(tmp_path, data):
    def read(path):
        with open(path, newline="", encoding="utf-8") as file:
            return {row["path"].rpartition(".")[0]: row for row in csv.DictReader(file, delimiter="\t")}

    folder = data("artie-asr-results")
    systems = {f"deepspeech/{path.stem}": read(path) for path in sorted(folder.glob("predictions/*/*.tsv"))}
    rows = [
        row | {"system": system, "prediction": heard[name]["prediction"]}
        for system, heard in systems.items()
        for name, row in read(folder / "artie-bias-corpus.tsv").items()
    ]
    names = {"unit": "client_id", "reference": "sentence", "hypothesis": "prediction"}
    report = analyzed(
        tmp_path, rows, **names, columns={"model": "system"}, compare=["accent", "gender"], normaliser="ascii"
    )
    figures = read_csv(folder / "recomputed-figures.csv")
    assert len(figures) == 18
    for figure in figures:
        group = {} if figure["axis"] == "all" else {"compare": figure["axis"], "group": figure["group"]}
        found = one(report.groups if group else report.overall, model=figure["system"], **group)
        assert (found["cells"], found["units"]) == (int(figure["clips"]), int(figure["speakers"]))
        assert found["value"] == pytest.approx(
            100 * int(figure["word_errors"]) / int(figure["reference_words"])
        )
    assert one(report.pairs, model="deepspeech/v0-5-1", highest="indian", lowest="us")["p_adjusted"] < 0.001
