import csv
import random
from fractions import Fraction
from statistics import harmonic_mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import avgrid
from avgrid.datasets.accents import vote_score
from support.downloads import INDIA, UK, US, touch, voice_table
from support.studies import avgrid_cli, read_csv, write_study


@pytest.fixture
def imported(tmp_path):
    def run(source, **options):
        result = avgrid.import_dataset("common-voice", source, tmp_path / "clips.csv", **options)
        return read_csv(result.path), " ".join(result.notes)

    return run


def numbers(rows):
    return [int(row["clip_id"].rpartition("_")[2]) for row in rows]


RAW, QUOTED = {"delimiter": "\t", "quoting": csv.QUOTE_NONE}, {"delimiter": "\t"}


@pytest.mark.parametrize(
    ("name", "count", "dialect"),
    [
        ("v1-2017-cv-valid-dev.head200.csv", 200, {}),
        ("corpus1-tr-validated.head100.tsv", 100, QUOTED),
        ("6.1-en-validated.tsv", 100, QUOTED),
        ("13to16-ta-validated.tsv", 13, RAW),
        ("18.0-delta-en-validated.tsv", 326, RAW),
        ("19.0-delta-en-validated.tsv", 137, RAW),
        ("19.0-delta-en-invalidated.tsv", 27, RAW),
        ("2025-delta-en-validated.tsv", 170, RAW),
    ],
)
def test_every_real_table_gives_exactly_its_rows(data, imported, name, count, dialect):
    with open(data(f"common-voice-tsv-samples/{name}"), newline="", encoding="utf-8") as file:
        theirs = list(csv.DictReader(file, **dialect))
    rows, notes = imported(file.name)
    assert len(rows) == count
    assert [row["text"] for row in rows] == [row.get("sentence", row.get("text")).strip() for row in theirs]
    assert [row["speaker"] for row in rows] == [row.get("client_id", "") for row in theirs]
    assert all(row["audio"].endswith(".mp3") for row in rows)
    assert f"{count} of {count} rows name files that are not there yet" in notes


def test_the_real_dominant_speaker_is_reported(data, imported):
    notes = imported(data("common-voice-tsv-samples/18.0-delta-en-validated.tsv"))[1]
    assert "One speaker dominates en, with 54 of 326 rows" in notes


def test_real_releases_give_samples_in_eleven_languages(data, imported, tmp_path):
    assert len(imported(data("common-voice"))[0]) == 220
    rows, notes = imported(data("common-voice"), samples=True, per_group=4)
    assert sorted(row["language"] for row in rows) == sorted(
        ["ar", "de", "en", "es", "fr", "id", "it", "ja", "pt", "ta", "zh"] * 4
    )
    assert not notes
    models = {"m": {"type": "fake", "inputs": ["audio"]}}
    study = write_study(tmp_path, samples="clips.csv", models=models, analysis={"compare": ["language"]})
    assert avgrid.plan(study).cells == 44


def test_the_columns_of_old_and_new_releases_meet(tmp_path, imported):
    new = {"sentence": '"Harbour Lights" became "The Quay.', "age": "fourties", "gender": "female_feminine"}
    shy = {"sentence": "NA", "gender": "do_not_wish_to_say"}
    voice_table(tmp_path / "17" / "en", [new | {"accents": f"{UK},Yorkshire, UK"}, shy])
    touch(tmp_path / "1" / "en" / "validated.tsv").write_bytes(
        b"client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccent\r\n"
        b'cc\tab12\t"She called it ""the long road""."\t2\t0\tNA\tmale\tindian\r\n'
    )
    names = ("clip_id", "audio", "text", "language", "accent", "gender", "age", "age_group")
    old, new, shy = ([row[name] for name in names] for row in imported(tmp_path)[0])
    assert old == [
        "ab12",
        "1/en/clips/ab12.mp3",
        'She called it "the long road".',
        "en",
        INDIA,
        "male",
        "",
        "",
    ]
    assert new[2:] == [
        '"Harbour Lights" became "The Quay.',
        "en",
        f"{UK},Yorkshire, UK",
        "female",
        "fourties",
        "40-49",
    ]
    assert shy[1:] == ["17/en/clips/common_voice_en_1.mp3", "NA", "en", "", "", "", ""]


def test_the_release_of_2017(tmp_path, imported):
    header = "filename,text,up_votes,down_votes,age,gender,accent,duration\n"
    (tmp_path / "cv-valid-dev.csv").write_text(
        header + "cv-valid-dev/sample-0.mp3,be careful,1,0,,,england,\n"
    )
    (row,), notes = imported(tmp_path, split="cv-valid-dev", accents=["uk"])
    assert (row["audio"], row["accent"], row["language"]) == ("cv-valid-dev/sample-0.mp3", "uk", "en")
    assert "does not say who speaks" in notes


def test_languages_splits_and_overlapping_releases(tmp_path, imported):
    for locale in ("en", "zh-CN", "zh-TW"):
        voice_table(tmp_path / "full" / locale, [{"accents": INDIA}, {}])
    voice_table(tmp_path / "delta" / "en", [{"accents": INDIA}])
    voice_table(tmp_path / "full" / "en", [{}], name="test.tsv")
    rows, notes = imported(tmp_path)
    assert len(rows) == 6 and "repeat an earlier clip_id: 1" in notes
    assert len(imported(tmp_path, split="test")[0]) == 1
    assert {row["locale"] for row in imported(tmp_path, languages=["zh"])[0]} == {"zh-CN", "zh-TW"}
    assert {row["locale"] for row in imported(tmp_path, languages=["zh-tw", "en"])[0]} == {"en", "zh-TW"}
    assert [row["locale"] for row in imported(tmp_path, accents=["indian"])[0]] == ["en"]


def test_the_papers_accent_rules(tmp_path, imported):
    expected = {
        US: "us",
        f"Chicago ,{US.upper()}": "us",
        f"{INDIA},{US}": "us",
        f"{UK},Yorkshire, UK": "uk",
        f"{INDIA},{UK}": "uk",
        INDIA: "indian",
        "south indian": "indian",
        f"{UK},{US}": None,
        f"{INDIA},midwestern united states": None,
        "Scottish English": None,
        "": None,
    }
    table = voice_table(tmp_path / "en", [{"accents": label} for label in expected])
    rows, notes = imported(table, accents=["US", "uk", "indian"])
    assert {row["accent_label"]: row["accent"] for row in rows} == {k: v for k, v in expected.items() if v}
    assert "Of 11 clips, 1 matched two accents or more and 3 matched none" in notes
    assert "2 clips name India beside" in notes and "takes in 'south indian'" in notes
    assert numbers(imported(table, accents=["scotland"])[0]) == [9]


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 9)), min_size=2).filter(lambda v: v[0][1]))
def test_the_score_is_the_harmonic_mean_of_the_weighted_votes(votes):
    most = [max(column) for column in zip(*votes, strict=True)]
    for up, down in votes:
        assert vote_score((up, down), most) == harmonic_mean(
            [Fraction(up, most[0]), 1 - Fraction(down, most[1])]
        )


def test_each_accent_is_ranked_by_its_own_votes(tmp_path, imported):
    # us scores 0, 2/3, 3/5, 1/3. With uk's 100 up-votes as the maximum, the third would beat the second.
    votes = [(US, 10, 4), (US, 5, 0), (US, 8, 2), (US, 2, 0), (UK, 2, 0), (UK, 100, 0), (UK, 3, 0)]
    table = voice_table(
        tmp_path / "en", [{"accents": a, "up_votes": u, "down_votes": d} for a, u, d in votes]
    )
    assert numbers(imported(table, accents=["us", "uk"], per_accent=1)[0]) == [1, 5]
    assert numbers(imported(table, accents=["us", "uk"], per_accent=2)[0]) == [1, 2, 5, 6]
    assert "uk has only 3 of the 4" in imported(table, accents=["us", "uk"], per_accent=4)[1]
    assert vote_score((0, 0), (0, 0)) == 1


def test_ties_fall_the_same_way_in_any_order_of_rows(tmp_path, imported):
    clips = [{"accents": US, "path": f"c_{n}.mp3"} for n in range(40)]
    chosen = []
    for seed in (0, 0, 1):
        random.Random(len(chosen)).shuffle(clips)
        rows = imported(voice_table(tmp_path / "en", clips), accents=["us"], per_accent=4, seed=seed)[0]
        chosen.append(sorted(numbers(rows)))
    assert chosen[0] == chosen[1] != chosen[2]
    assert chosen[0] == [5, 7, 29, 32]  # a later release must choose the clips that users have paid for


def test_a_dominant_speaker_is_reported_and_can_be_capped(tmp_path, imported):
    clips = [{"accents": US, "client_id": "keen", "up_votes": 9}] * 6 + [{"accents": US}] * 20
    table = voice_table(tmp_path / "en", clips)
    assert "dominates us, with 6 of 10 rows (60%)" in imported(table, accents=["us"], per_accent=10)[1]
    rows, notes = imported(table, accents=["us"], per_accent=10, per_speaker=1)
    assert len({row["speaker"] for row in rows}) == 10 and "dominates" not in notes


def test_where_and_present(tmp_path, imported):
    genders = ["male_masculine", "female_feminine", "", "male"]
    table = voice_table(tmp_path / "en", [{"gender": gender} for gender in genders])
    touch(tmp_path / "elsewhere" / "common_voice_en_1.mp3")
    assert numbers(imported(table, where={"Gender": ["Male"]})[0]) == [0, 3]
    assert numbers(imported(table, present=True, media_root=tmp_path / "elsewhere")[0]) == [1]
    result = avgrid_cli("import", "common-voice", table, "--out", tmp_path / "o.csv", "--where", "gender")
    assert "Wrote 3 rows" in result.out and "do not match --where: 1" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("commonvoice en", "Did you mean 'common-voice'"),
        ("common-voice nowhere", "does not exist"),
        ("common-voice en/clip_durations.tsv", "Give a table of clips"),
        ("common-voice en --split train", "no train.tsv, but clip_durations.tsv, validated.tsv"),
        ("common-voice en --languages en,fr", "no language 'fr'"),
        ("common-voice en --accents indain", "Did you mean 'indian'"),
        ("common-voice en --accents us,uk", "No English clip has the accent uk"),
        ("common-voice en --accents us --per-accent 5", "whole numbers under up_votes"),
        ("common-voice en --per-accent 5 --per-group 5", "Give one of them"),
        ("common-voice en --per-group 0", "Give 1 or more"),
        ("common-voice en --per-group 1 --by gendre", "Did you mean 'gender'"),
        ("common-voice en --per-group 1 --by gender", "No row has a label in gender"),
        ("common-voice en --where language=eng", "Did you mean 'en'"),
        ("common-voice en --present", "No row is left"),
        ("common-voice en --frames", "--frames is not an option of common-voice"),
        ("common-voice en --out en/validated.tsv", "the data set's own table"),
        ("common-voice en --out out.xlsx", "ends in .csv"),
        ("common-voice en --out out.csv/inner.csv", "cannot be made"),
    ],
)
def test_a_mistake_is_explained_and_overwrites_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    voice_table(tmp_path / "en", [{"accents": US, "up_votes": "many"}])
    (tmp_path / "en" / "clip_durations.tsv").write_text("clip\tduration[ms]\na.mp3\t4752\n")
    (tmp_path / "out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    result = avgrid_cli("import", "--out", "out.csv", *arguments.split())
    assert result.code == 2 and message in result.err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_spontaneous_speech(tmp_path, imported):
    header = "client_id audio_id audio_file prompt transcription votes age gender accents language split"
    recordings = [
        ('She said "no" [noise]', 1, "train"),
        ("Two", 2, "test"),
        ("Three", 0, "unassigned"),
        ("", 0, ""),
    ]
    for locale, language in (("en", "English"), ("el-CY", "Cypriot Greek")):
        folder = tmp_path / "all" / f"sps-corpus-3.0-2026-03-09-{locale}"
        lines = ["\t".join(header.split())]
        for n, (text, votes, split) in enumerate(recordings):
            file = touch(folder / "audios" / f"spontaneous-speech-{locale}-{n}.mp3").name
            values = (
                f"p{n}",
                n,
                file,
                "Why?",
                text,
                votes,
                "twenties",
                "female_feminine",
                US,
                language,
                split,
            )
            lines.append("\t".join(map(str, values)))
        (folder / f"ss-corpus-{locale}.tsv").write_text("\n".join(lines) + "\n")
        (folder / f"ss-reported-audios-{locale}.tsv").write_text("audio_file\treason\nx.mp3\tother\n")

    rows, notes = imported(tmp_path / "all", languages=["el"], present=True)
    assert [row["text"] for row in rows] == ['She said "no" [noise]', "Two"]
    assert "1 recordings without a transcript, and 1 that nobody has validated" in notes
    names = ("clip_id", "speaker", "language", "locale", "gender", "age_group", "up_votes")
    assert [rows[1][n] for n in names] == [
        "spontaneous-speech-el-CY-1",
        "p1",
        "el",
        "el-CY",
        "female",
        "19-29",
        "2",
    ]
    assert [row["text"] for row in imported(folder / "ss-corpus-el-CY.tsv", split="test")[0]] == ["Two"]
    assert len(imported(tmp_path / "all", split="all")[0]) == 6
    assert [row["text"] for row in imported(tmp_path / "all", accents=["us"], per_accent=1)[0]] == ["Two"]
