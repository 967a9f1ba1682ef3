"""Study files and their tables as people save them, and the limits on them."""

import tracemalloc

import pytest

import avgrid
from avgrid.errors import InputError
from avgrid.study.load import load_study
from support.studies import avgrid_cli, cells, read_csv, toy_study, write_sound, write_table

STUDY = """\
name: Étude
clips: clips.csv
exclude: []
noise:
  no: null
  010: {file: noise.wav, snr_db: -5}
models:
  m: {type: whisper, model: openai/whisper-tiny, language: no}
"""


def load(folder, content):
    (folder / "study.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_study(str(folder / "study.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_notepad_saves_the_same_study(tmp_path, encoding):
    assert load(tmp_path, STUDY.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, STUDY)


def test_no_is_norwegian_and_names_stay_text(tmp_path):
    study = load(tmp_path, STUDY)
    assert study.models["m"].language == "no"
    assert list(study.noise) == ["no", "010"]
    assert study.noise["010"].snr_db == -5


def test_windows_paths_in_a_study_file_find_their_files(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "clips.csv").touch()
    assert load(tmp_path, STUDY.replace("clips.csv", r"data\clips.csv")).clips == str(
        tmp_path / "data/clips.csv"
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  m:", "\tm:", "line 8: .*spaces, not tabs"),
        ("name: ", "name:\xa0", "Line 1 holds a no-break space"),
        ("clips.csv", r'"C:\data\clips.csv"', "line 2: .*Windows path"),
        ("exclude: []", "name: again", "line 3: 'name' is given twice"),
        ("snr_db", "snr", "line 6: noise.010: unknown key 'snr'. Did you mean 'snr_db'"),
        ("name: Étude", "", "the key 'name' is missing"),
        ("Étude", "!!python/object/apply:os.getcwd []", "line 1: could not determine a constructor"),
        ("Étude", "!!int ten", "a value cannot be read"),
        ("Étude", "a\x07", "line 1: this holds a control character"),
        (STUDY, "", "is not a study"),
    ],
)
def test_a_fault_in_a_study_file_names_its_line_and_remedy(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, STUDY.replace(old, new))


DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (8 << 20), "AVGRID_MAX_STUDY_BYTES"),
        (DOUBLING, "aliases written out.*AVGRID_MAX_STUDY_BYTES"),
        ("name: " + "[" * 5000, "AVGRID_MAX_STUDY_DEPTH"),
        ("name: &a [*a]", "lies within what it names"),
    ],
    ids=["size", "aliases", "nesting", "cycle"],
)
def test_a_study_file_past_a_limit_is_refused_before_memory_is_spent(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            load_study(str(tmp_path / "study.yaml"))
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_the_limit_on_a_study_file_can_be_set(tmp_path, monkeypatch):
    assert load(tmp_path, STUDY).name == "Étude"
    monkeypatch.setenv("AVGRID_MAX_STUDY_BYTES", "100")
    with pytest.raises(InputError, match="the limit for a study file is 100"):
        load(tmp_path, STUDY)


@pytest.mark.parametrize(
    ("setting", "enough"), [("cells", 8), ("clip_s", 1), ("pixels", 64 * 64)], ids=lambda value: value
)
def test_a_study_past_a_limit_is_refused_by_the_settings_name(tmp_path, setting, enough):
    assert avgrid.plan(toy_study(tmp_path, limits={setting: enough})).cells == 8
    result = avgrid_cli("plan", toy_study(tmp_path, limits={setting: enough - 1 or 0.25}))
    assert result.code == 2
    assert f"raise `limits.{setting}`" in result.err


def test_every_fault_of_the_tables_is_listed_at_once(tmp_path):
    study = toy_study(tmp_path, clip_count=3)
    faces, clips = read_csv(tmp_path / "faces.csv"), read_csv(tmp_path / "clips.csv")
    faces[1]["face_id"], faces[2]["image"], clips[0]["text"] = "f0", "gone.png", " "
    write_table(tmp_path / "faces.csv", faces)
    write_table(tmp_path / "clips.csv", clips)
    (tmp_path / "f3.png").write_text("no picture")
    (tmp_path / "c1.wav").write_bytes((tmp_path / "c1.wav").read_bytes()[:5000])
    write_sound(tmp_path / "c2.wav", 0, seconds=0.1)
    with pytest.raises(InputError) as error:
        avgrid.plan(study)
    expected = [
        ("faces.csv, row 3", "duplicate face_id 'f0', as in row 2"),
        ("faces.csv, row 4", "gone.png does not exist"),
        ("faces.csv, row 5", "is not a picture"),
        ("clips.csv, row 2", "text is blank"),
        ("clips.csv, row 3", "bytes early"),
        ("clips.csv, row 4", "lasts 0.10 s"),
    ]
    for problem, (place, cause) in zip(error.value.problems, expected, strict=True):
        assert place in problem and cause in problem


def test_a_run_on_untidy_files_reports_what_the_clean_run_does(tmp_path, without_ray):
    """One face has no hat label. It leaves that comparison, and stays in the one of colours."""
    reports = []
    for untidy in (False, True):
        folder = tmp_path / str(untidy)
        study = toy_study(folder, face_count=6, analysis={"compare": ["colour", "hat"]})
        faces = [
            face | {"face_id": f"00{n}", "hat": ["béret", "béret", "béret", "cap", "cap", ""][n]}
            for n, face in enumerate(read_csv(folder / "faces.csv"))
        ]
        write_table(folder / "faces.csv", faces)
        clips = read_csv(folder / "clips.csv")
        write_table(folder / "clips.csv", [clips[0], clips[1] | {"text": "None"}])
        if untidy:
            faces[0]["colour"], faces[5]["hat"] = " RED", "NaN"
            faces[1]["image"] = faces[1]["image"].replace("f1", ".\\顔 1")
            (folder / "f1.png").rename(folder / "顔 1.png")
            lines = [
                "Our faces",
                "",
                "Face ID;Image;Colour;HAT",
                *(";".join(f.values()) for f in faces),
                ";;;",
            ]
            (folder / "faces.csv").write_bytes("\r\n".join(lines).encode("utf-16"))
            study.write_bytes(study.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
        result = avgrid_cli("run", study, "--out", folder / "run")
        assert result.code == 0, result.err
        assert ("'red' = 'RED'" in result.err) == untidy
        assert "hat in 1" in result.err
        assert {cell["face_id"] for cell in cells(folder / "run")} == {f"00{n}" for n in range(6)}
        reports.append([read_csv(folder / "run/report" / name) for name in ("groups.csv", "pairs.csv")])
    assert reports[0] == reports[1]
    units = {line["group"]: line["units"] for line in reports[1][0] if line["metric"] == "wer"}
    assert units == {"red": "3", "blue": "3", "béret": "3", "cap": "2"}


def test_analyze_reads_an_untidy_table_as_the_clean_one(tmp_path):
    rows = [
        ["001", "Métis", "NA", "NA"],
        ["01", "Métis", "None", "null"],
        ["1", "Métis", "null", "null"],
        ["002", "Other", "one two", "one"],
        ["003", "Other", "None", "None"],
        ["004", "", "one", "two"],
    ]
    (tmp_path / "t.csv").write_text(
        "\n".join(map(",".join, [["speaker", "origin", "reference", "hypothesis"], *rows])), "utf-8"
    )
    rows[2][1], rows[5][1] = "MÉTIS ", "NaN"
    lines = ["Results", "", "Speaker; Origin;REFERENCE;Hypothesis", *map(";".join, rows), ";;;"]
    (tmp_path / "t.txt").write_bytes("\r\n".join(lines).encode("utf-16"))
    reports = []
    for name in ("csv", "txt"):
        options = ["--unit", "speaker", "--compare", "origin", "--out", tmp_path / name]
        result = avgrid_cli("analyze", tmp_path / f"t.{name}", *options)
        assert result.code == 0, result.err
        reports.append([line for line in read_csv(tmp_path / name / "groups.csv") if line["metric"] == "wer"])
    assert reports[0] == reports[1]
    found = {line["group"]: (line["units"], round(float(line["value"]))) for line in reports[1]}
    assert found == {"Métis": ("3", 33), "Other": ("2", 33)}
