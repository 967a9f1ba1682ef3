"""A tuned model is not audited on the clips or the speakers that it has heard."""

import shutil
import uuid
from pathlib import Path

import pytest
import soundfile

import avgrid
from support import tuning
from support.studies import avgrid_cli, read_csv, write_study, write_table

UNIQUE = str(uuid.UUID(int=3**80))


@pytest.fixture(scope="module")
def out(tmp_path_factory, ctc):
    folder = tmp_path_factory.mktemp("tuned")
    rows = tuning.corpus(folder, speakers=16)
    write_table(folder / "clips.csv", [r | {"speaker": r["speaker"].replace("16", UNIQUE)} for r in rows])
    with pytest.MonkeyPatch.context() as monkeypatch:
        tuning.in_this_process(monkeypatch)
        avgrid.tune(folder / "clips.csv", folder / "out", model=ctc, by="accent", epochs=0.1, quiet=True)
    return folder / "out"


def study(folder, out, rows, key="clips"):
    write_table(folder / "audited.csv", rows)
    model = {"type": "transformers", "model": str(shutil.copytree(out / "model", folder / "moved"))}
    return write_study(folder, **{key: "audited.csv"}, models={"m": model})


def refusal(*given):
    result = avgrid_cli("plan", study(*given))
    assert result.code == 2, result.out + result.err
    return result.err


def numbered(out, part):
    return [row for row in read_csv(out / f"{part}.csv") if row["speaker"].isdecimal()]


def new_clips(folder, rows):
    for number, row in enumerate(rows):
        tuning.write_tone(folder / f"{number}.wav", row["text"], [99, number])
    return [row | {"audio": str(folder / f"{number}.wav")} for number, row in enumerate(rows)]


def test_the_test_speakers_may_be_audited_with_any_of_their_clips(tmp_path, out):
    assert avgrid.plan(out / "study.yaml").cells == 24
    old = read_csv(out / "test.csv")
    new = [row | {"clip_id": f"new {row['clip_id']}"} for row in new_clips(tmp_path, old)]
    assert avgrid.plan(study(tmp_path, out, old + new)).cells == 24


@pytest.mark.parametrize("part", ["training", "validation"])
@pytest.mark.parametrize("disguise", ["renamed", "as FLAC", "cut"])
def test_a_heard_clip_is_known_by_its_content(tmp_path, out, part, disguise):
    heard = numbered(out, part)[0]["audio"]
    row = {"audio": "other.flac" if disguise == "as FLAC" else "other.wav", "text": "else", "speaker": "new"}
    soundfile.write(tmp_path / "other.flac", *soundfile.read(heard, dtype="int16"))
    shutil.copy(heard, tmp_path / "other.wav")
    said = refusal(tmp_path, out, [row | ({"start_s": 0.1, "end_s": 0.35} if disguise == "cut" else {})])
    assert "1 of the 1 clips were used to tune this model" in said and f"used for {part}" in said


def test_samples_are_checked_too_and_run_refuses_as_plan_does(tmp_path, out):
    samples = study(tmp_path, out, [{"audio": numbered(out, "training")[0]["audio"], "text": "b"}], "samples")
    result = avgrid_cli("run", samples, "--out", tmp_path / "run")
    assert result.code == 2 and "were used to tune" in result.err and not (tmp_path / "run").exists()


def test_a_heard_speaker_is_known_by_id_and_attributes_even_with_zeros_before_it(tmp_path, out):
    rows = [
        row | {"speaker": f"00{row['speaker']}"} for row in new_clips(tmp_path, numbered(out, "training"))
    ]
    assert "their attributes agree" in refusal(tmp_path, out, rows)


def test_a_heard_speaker_is_known_by_id_and_folder(tmp_path, out):
    heard = numbered(out, "validation")[0]
    row = {"text": "b", "speaker": heard["speaker"]}
    assert "the same folder" in refusal(tmp_path, out, new_clips(Path(heard["audio"]).parent, [row]))


def test_a_heard_speaker_is_known_by_id_in_a_table_that_shares_recordings(tmp_path, out):
    rows = new_clips(tmp_path, [{"text": "b", "speaker": numbered(out, "training")[0]["speaker"]}])
    rows.append({name: read_csv(out / "test.csv")[0][name] for name in rows[0]})
    assert "share recordings" in refusal(tmp_path, out, rows)


def test_a_unique_id_needs_no_other_sign(tmp_path, out):
    assert UNIQUE not in (out / "test.csv").read_text()
    assert "such ids are unique" in refusal(
        tmp_path, out, new_clips(tmp_path, [{"text": "b", "speaker": UNIQUE}])
    )


@pytest.mark.parametrize("accents", ["xy", "aab"], ids=["other labels", "the same labels by chance"])
def test_an_unrelated_data_set_may_also_number_its_speakers(tmp_path, out, accents):
    rows = tuning.corpus(tmp_path, speakers=16, seed=1, accents=accents)
    plan = avgrid.plan(study(tmp_path, out, rows))
    assert plan.cells == 48 and any("taken to be other people" in note for note in plan.notes)


def test_a_model_that_is_tuned_again_remembers_both_times(tmp_path, out, here):
    options = {"model": out / "model", "by": "accent", "epochs": 0.1, "seed": 5, "quiet": True}
    again = avgrid.tune(out.parent / "clips.csv", tmp_path / "same", **options)
    assert read_csv(tmp_path / "same/test.csv") == read_csv(out / "test.csv")
    assert avgrid.plan(again.study).cells == 24

    tuning.corpus(tmp_path, seed=1, accents="xy")
    avgrid.tune(tmp_path / "clips.csv", tmp_path / "other", **options)
    assert "were used to tune" in refusal(tmp_path, tmp_path / "other", read_csv(out / "training.csv"))


def test_the_ready_study_of_a_second_tuning_is_not_refused_for_namesakes(tmp_path, out, here):
    """Most of these have other accents than the heard speakers of their ids, but a test part may not."""
    known = {row["speaker"]: row["accent"] for p in ("training", "validation") for row in numbered(out, p)}
    rows = [row | {"accent": "x"} for row in tuning.corpus(tmp_path, speakers=20, seed=1)]
    options = {"model": out / "model", "epochs": 0.1, "quiet": True}
    write_table(tmp_path / "clips.csv", rows)
    avgrid.tune(tmp_path / "clips.csv", tmp_path / "first", **options)
    alike = {row["speaker"] for row in read_csv(tmp_path / "first/test.csv")} & known.keys()
    assert 0 < len(alike) < len(known) / 2
    rows = [row | {"accent": known[row["speaker"]]} if row["speaker"] in alike else row for row in rows]
    write_table(tmp_path / "clips.csv", rows)
    assert avgrid.plan(avgrid.tune(tmp_path / "clips.csv", tmp_path / "second", **options).study).cells == 30


def test_the_record_names_no_one_and_a_damaged_one_is_no_permission(tmp_path, out):
    record = (out / "model/avgrid_heard.json").read_text()
    assert not any(text in record for text in (UNIQUE, "accent", "audio", str(out.parent)))
    audit = study(tmp_path, out, read_csv(out / "test.csv"))
    (tmp_path / "moved/avgrid_heard.json").write_text(record[:100])
    assert "avgrid_heard.json is damaged" in avgrid_cli("plan", audit).err
