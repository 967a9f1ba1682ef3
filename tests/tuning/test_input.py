"""What is settled before any training: the split, the draws, the targets, and the refusal of bad input."""

from collections import Counter

import pytest

import avgrid
from avgrid.tuning import source, start, targets
from avgrid.tuning.draws import Draws
from avgrid.tuning.job import Validation, best_of
from avgrid.tuning.options import Options
from avgrid.tuning.prepare import prepare
from support import tuning
from support.model_folders import hollow
from support.studies import avgrid_cli, write_study, write_table

USUAL = {name: value for name, value in avgrid.tune.__kwdefaults__.items() if name in Options.model_fields}


def prepared(clips, model, by=("accent",), language=None, **options):
    given = source.read(clips, model and str(model), language, by)
    return prepare(given, Options.of(**USUAL | {"weights": {}} | options), "unwritten", {})


def speakers(ready):
    clips = ready.source.clips
    return {
        part: {clips[name].attributes["clip.speaker"] for name in names}
        for part, names in ready.parts.items()
    }


def test_each_group_is_split_by_speaker_whatever_the_order_or_the_texts(tmp_path, ctc):
    rows = tuning.corpus(tmp_path, speakers=30, accents="aab")
    ready = prepared(tmp_path / "clips.csv", ctc)
    assert ready.speakers() == {
        "a": {"training": 12, "validation": 3, "test": 5},
        "b": {"training": 6, "validation": 2, "test": 2},
    }
    parts = speakers(ready)
    assert sum(map(len, parts.values())) == len(set().union(*parts.values())) == 30
    write_table(tmp_path / "corrected.csv", [row | {"text": "corrected"} for row in reversed(rows)])
    assert prepared(tmp_path / "corrected.csv", ctc).parts == ready.parts
    assert speakers(prepared(tmp_path / "clips.csv", ctc, seed=1)) != parts


def test_a_recording_under_two_speakers_stays_out_of_training(tmp_path, rows, ctc):
    parts = prepared(tmp_path / "clips.csv", ctc).parts
    taught, tested = (
        next(row for row in rows if row["clip_id"] == parts[p][0]) for p in ("training", "test")
    )
    taught["audio"] = tested["audio"]
    write_table(tmp_path / "clips.csv", rows)
    ready = prepared(tmp_path / "clips.csv", ctc)
    assert ready.parts == parts | {"training": parts["training"][1:]}
    assert any("1 clips are left out" in note for note in ready.notes)


def test_a_text_that_listeners_doubt_is_not_taught(tmp_path, rows, ctc):
    marks = {"b": "unclear", "k": "disputed", "z": "corrected"}
    write_table(tmp_path / "clips.csv", [row | {"avgrid_review": marks[row["text"]]} for row in rows])
    ready = prepared(tmp_path / "clips.csv", ctc)
    assert [name[-1] for name in ready.job.weights] == ["z"] * 4 and len(ready.parts["test"]) == 6


def test_a_study_gives_the_model_the_groups_and_their_bins(tmp_path, rows, ctc):
    write_table(tmp_path / "clips.csv", [row | {"age": 10 * int(row["speaker"])} for row in rows])
    models = {"mine": {"type": "transformers", "model": str(ctc)}}
    analysis = {"compare": ["age", "accent"], "bins": {"age": [45]}}
    ready = prepared(write_study(tmp_path, clips="clips.csv", models=models, analysis=analysis), None, by=())
    assert list(ready.speakers()) == ["45+", "<45"]


def test_equal_weights_draw_each_clip_once_an_epoch_and_any_draw_can_be_made_alone():
    weights = dict.fromkeys("abcdefg", 1.0)
    draws = Draws(weights, ["clean", "noisy"], seed=0)
    epochs = [[draws[7 * epoch + place] for place in range(7)] for epoch in range(20)]
    assert all(sorted(draw.clip for draw in epoch) == list(weights) for epoch in epochs)
    assert len({tuple(draw.clip for draw in epoch) for epoch in epochs}) > 15
    assert Counter(draw.level for epoch in epochs for draw in epoch) == {"clean": 70, "noisy": 70}
    assert Draws(weights, ["clean", "noisy"], seed=0)[38] == epochs[5][3]


@pytest.mark.parametrize(
    ("options", "share"),
    [({}, 1 / 3), ({"balance": True}, 1 / 2), ({"weights": {"B": 4}}, 2 / 3)],
    ids=["as they are", "balanced", "weighted"],
)
def test_a_group_is_drawn_as_its_weight_says(tmp_path, ctc, options, share):
    tuning.corpus(tmp_path, speakers=15, accents="aab")
    ready = prepared(tmp_path / "clips.csv", ctc, **options)
    draws = Draws(ready.job.weights, [""], seed=0)
    drawn = Counter(ready.source.groups[draws[number].clip] for number in range(2700))
    assert drawn["b"] / 2700 == pytest.approx(share, abs=0.02)


def test_the_worst_group_chooses_the_checkpoint():
    history = [
        Validation(0, {"many": (0, 1000), "few": (0, 10)}),
        Validation(1, {"many": (10, 1000), "few": (5, 10)}),
        Validation(2, {"many": (200, 1000), "few": (3, 10)}),
        Validation(3, {"many": (250, 1000), "few": (3, 10)}),
    ]
    assert best_of(history).step == 2


def test_ctc_targets_are_in_the_vocabularys_case_without_its_missing_punctuation(tmp_path, rows, ctc):
    write_table(tmp_path / "clips.csv", [row | {"text": "It’s [noise] well-known, noon!"} for row in rows])
    job = prepared(tmp_path / "clips.csv", ctc).job
    written = job.model.processor().tokenizer.convert_ids_to_tokens(next(iter(job.targets.values())))
    assert "".join(written) == "IT'S|WELL|KNOWN|NOON"


@pytest.mark.parametrize(
    ("text", "language", "taught"),
    [
        ("WELL I'M IN IT", "en", "Well I'm in it."),
        ("NASA said so", "en", "NASA said so"),
        ("İYİ KIZ", "tr", "İyi kız."),
        ("你好", "zh", "你好"),
    ],
)
def test_whisper_is_not_taught_to_write_in_capitals(text, language, taught):
    assert targets.as_a_sentence(text, language) == taught


def _first(**values):
    return lambda rows, folder: [rows[0] | values, *rows[1:]]


def _long(rows, folder):
    tuning.write_tone(folder / rows[0]["audio"], "b", 0, seconds=30.5)
    return rows


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (_long, [], "row 2: the clip lasts 30.5 s"),
        (_first(text=" "), [], "row 2: text is blank"),
        (_first(text="[noise] …"), [], "row 2: text holds no words"),
        (_first(text="café 5%"), [], "row 2: text has 'é', '5', '%', which the model's vocabulary lacks"),
        (_first(speaker=""), [], "row 2: 1 clips have no speaker"),
        (lambda rows, _: rows[:15], [], "the group 'a' has too few speakers: 2"),
        (None, ["--by", "acent"], "Did you mean 'accent'?"),
        (None, ["--weight", "c=2"], "there is no group 'c'"),
        (None, ["--weight", "a"], "is not a group and a number"),
        (None, ["--weight", "a=0"], "Give one above 0"),
        (None, ["--epochs", "0"], "--epochs is 0.0"),
        (None, ["--test", "0.9"], "leave no share of speakers for training"),
        (None, ["--workers", "3"], "cannot be cut into 3"),
        (None, ["--augment"], "there are none"),
        (None, ["--language", "en"], "cannot be told a language"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    tmp_path, rows, ctc, monkeypatch, change, flags, cause
):
    monkeypatch.delattr(start, "train")
    write_table(tmp_path / "clips.csv", change(rows, tmp_path) if change else rows)
    out = tmp_path / "out"
    result = avgrid_cli(
        "tune", tmp_path / "clips.csv", "--model", ctc, "--by", "accent", "--out", out, *flags
    )
    assert result.code == 2 and cause in result.err, result.err
    assert not out.exists()


def test_a_model_that_cannot_be_tuned_is_refused(tmp_path, rows):
    models = {
        "fake": {"type": "fake"},
        "untold": {"type": "whisper", "model": str(hollow(tmp_path / "whisper", model_type="whisper"))},
    }
    study = write_study(tmp_path, clips="clips.csv", models=models)
    for model, cause in [
        (None, "Choose from: fake, untold"),
        ("untol", "Did you mean 'untold'"),
        ("fake", "`type: fake` cannot be tuned"),
        ("untold", "--language en"),
    ]:
        with pytest.raises(avgrid.InputError, match=cause):
            avgrid.tune(study, tmp_path / "out", model=model)


@pytest.mark.parametrize("name", ["notes.txt", "tuning.json", "claims/mine.txt"])
def test_a_folder_that_holds_something_else_is_left_alone(tmp_path, rows, ctc, name):
    (mine := tmp_path / "out" / name).parent.mkdir(parents=True)
    mine.write_text("{}")
    result = avgrid_cli("tune", tmp_path / "clips.csv", "--model", ctc, "--out", tmp_path / "out")
    assert result.code == 2 and "Give a new or empty folder" in result.err
    assert [path for path in (tmp_path / "out").rglob("*") if path.is_file()] == [mine]


def test_nothing_is_written_into_the_base(tmp_path, rows, ctc):
    with pytest.raises(avgrid.InputError, match="within the base model's folder"):
        avgrid.tune(tmp_path / "clips.csv", ctc / "tuned", model=ctc)


def test_a_dry_run_shows_the_split_and_writes_nothing(tmp_path, rows, ctc):
    result = avgrid_cli(
        "tune", tmp_path / "clips.csv", "--model", ctc, "--out", tmp_path / "out", "--dry-run"
    )
    assert result.code == 0 and "training  validation  test" in result.err and "6 steps" in result.out
    assert not (tmp_path / "out").exists()
