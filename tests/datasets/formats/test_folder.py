import pytest

from avgrid.errors import InputError
from support.corpora import cut, imported, record
from support.studies import write_table


def tree(folder, recordings, texts):
    for name, words in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(words, encoding="utf-8")
    return [record(folder / name, n) for n, name in enumerate(recordings)]


def test_transcripts_beside_their_recordings(tmp_path):
    texts = {"in/01/001.txt": "NA\n", "in/01/002.LAB": "Two\r\nlines", "in/1/001.wav.txt": "\ufeffThree"}
    texts |= {"in/README.txt": "About", "in/1/._001.txt": "Shadow"}
    sounds = tree(tmp_path, ["in/01/001.wav", "in/01/002.FLAC", "in/1/001.wav", "in/1/002.wav"], texts)
    found = imported("folder", tmp_path / "in", tmp_path)
    assert found.column("clip_id", "text", "speaker", "folder") == [
        ("01/001", "NA", "", "01"),
        ("01/002", "Two lines", "", "01"),
        ("1/001", "Three", "", "1"),
    ]
    found.hears(*sounds[:3])
    for said in ("1 (1/002)", "1 (README.txt)", "does not say who speaks", "--speaker-folder 1"):
        assert said in found.notes
    assert imported("folder", tmp_path / "in", tmp_path, speaker_folder=1).column("speaker") == [
        "01",
        "01",
        "1",
    ]
    with pytest.raises(InputError, match="not that many folders deep"):
        imported("folder", tmp_path / "in", tmp_path, speaker_folder=2)


def test_a_table_of_speakers_shows_which_folders_they_are(tmp_path):
    names = [f"{who}/{n}" for who in ("p1", "p2", "p3") for n in (1, 2)]
    tree(tmp_path, [f"wav/{name}.wav" for name in names], {f"txt/{name}.txt": name for name in names})
    write_table(
        tmp_path / "speakers.csv", [{"Speaker ID": "p1", "Age": "31"}, {"Speaker ID": "p2", "Age": "8"}]
    )
    found = imported("folder", tmp_path, tmp_path)
    assert found.column("text") == names
    assert found.column("speaker", "age")[::2] == [("p1", "31"), ("p2", "8"), ("p3", "")]
    assert "lacks 1 of 3 speakers" in found.notes


def test_librispeech(tmp_path):
    texts = {
        "test-clean/19/198/19-198.trans.txt": "19-198-0001 SECOND\n19-198-0000 FIRST\n19-198-0002 LOST\n",
        "test-clean/26/495/26-495.trans.txt": "26-495-0000 THIRD\n",
        "SPEAKERS.TXT": ";ID |SEX| SUBSET | NAME\n19  | F | test-clean | A\n26  | M | test-clean | |B|C",
    }
    names = ["19/198/19-198-0000", "19/198/19-198-0001", "26/495/26-495-0000"]
    sounds = tree(tmp_path, [f"test-clean/{name}.flac" for name in names], texts)
    for source in (tmp_path, tmp_path / "test-clean"):
        found = imported("folder", source, tmp_path)
        assert found.column("text", "speaker", "gender") == [
            ("FIRST", "19", "F"),
            ("SECOND", "19", "F"),
            ("THIRD", "26", "M"),
        ]
        found.hears(*sounds)
        assert "1 (19-198-0002)" in found.notes


def test_a_metadata_table(tmp_path):
    sounds = tree(tmp_path, ["wavs/001.wav", "wavs/1.wav", "wavs/spare.wav"], {})
    (tmp_path / "metadata.csv").write_text("File;Said;Text;Speaker ID\n001;NA;x;07\nwavs\\1.wav;Two;y;7\n")
    found = imported("folder", tmp_path, tmp_path, columns={"text": "Said"})
    assert found.column("clip_id", "text", "speaker", "source_text") == [
        ("001", "NA", "07", "x"),
        ("1", "Two", "7", "y"),
    ]
    found.hears(*sounds[:2])
    assert "1 (spare.wav)" in found.notes


@pytest.mark.parametrize(
    ("start", "end"), [("start_s", "end_s"), ("start", "end"), ("begin_time", "end_time")]
)
def test_times_are_parts_unless_the_files_are_cut_already(tmp_path, start, end):
    long, other, short = (record(tmp_path / f"{n}.wav", n, seconds) for n, seconds in enumerate((3, 3, 1)))

    def heard(*rows):
        write_table(
            tmp_path / "t.csv", [{"path": f"{n}.wav", "text": "A", start: a, end: b} for n, a, b in rows]
        )
        return imported("folder", tmp_path / "t.csv", tmp_path)

    heard((0, 0, 1), (0, 1.5, 2)).hears(cut(long, 0, 1), cut(long, 1.5, 2))
    heard((1, 1, 2), (2, 0.3, 1.3)).hears(cut(other, 1, 2), short)
    heard((2, 100, 101)).hears(short)
    heard((1, "5E-1", "0:01,5")).hears(cut(other, 0.5, 1.5))
    for times in ((500, 1500), ("about 1", 2)):
        with pytest.raises(InputError, match="seconds"):
            heard((1, *times))


def test_timits_sample_numbers_are_no_words(tmp_path):
    tree(tmp_path, ["SA1.WAV"], {"SA1.TXT": "0 8000 12 dark suits.\n"})
    assert imported("folder", tmp_path, tmp_path).column("text") == ["12 dark suits."]


@pytest.mark.parametrize(
    ("recordings", "texts", "cause"),
    [
        (["a.wav", "a.flac"], {"a.txt": "A"}, "count twice"),
        (["a.wav"], {"a.lab": "0 1000 sil\n1000 5000 aa\n"}, "labels with times"),
        (["a.wav"], {"a.txt": "0.000\t0.400\tHello\n"}, "labels with times"),
        (["x/a.wav", "y/a.wav"], {"a.txt": "Whose?"}, "No recording has a transcript"),
        (
            ["x/a.wav", "y/a.wav"],
            {"metadata.csv": "file,text\na.wav,A"},
            "row 2: a.wav could be x/a.wav, y/a.wav",
        ),
        (["a.wav"], {"metadata.csv": "file,text,from\na.wav,A,0\na.wav,B,1"}, "--column start_s=NAME"),
        (["x/a.wav"], {"x/a.txt": "A", "speakers.csv": "speaker,age\ny,1"}, "no level of subfolders"),
        (["x/a.wav"], {"x/a.txt": "A", "speakers.csv": "speaker,age\nx,1\nx,2"}, "row 3: an earlier row"),
        ([], {"a.txt": "A"}, "holds no recordings"),
    ],
)
def test_faults_are_named(tmp_path, recordings, texts, cause):
    tree(tmp_path, recordings, texts)
    with pytest.raises(InputError, match=cause):
        imported("folder", tmp_path, tmp_path)
