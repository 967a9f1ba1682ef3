import pytest

import avgrid
from avgrid import files
from support import downloads
from support.studies import write_sound, write_study


@pytest.mark.slow
def test_data_sets_and_tables_in_a_bucket(tmp_path, monkeypatch):
    from support.s3 import serve

    downloads.chicago_tree(tmp_path / "up", {"AF": 2, "IM": 1}, pictures=True)
    downloads.voice_table(tmp_path / "up" / "cv" / "en", [{}] * 3, audio=True)
    (tmp_path / "up/cv/en/clips/common_voice_en_2.mp3").unlink()
    write_sound(downloads.touch(tmp_path / "up/speech/a b.wav"), 0, seconds=1)
    with serve(monkeypatch) as s3:
        for path in filter(lambda path: path.is_file(), (tmp_path / "up").rglob("*")):
            files.write(s3.uri(path.relative_to(tmp_path / "up").as_posix()), path.read_bytes())
        avgrid.import_dataset("chicago-faces", s3.uri("CFD Version 3.0"), s3.uri("faces.csv"))
        avgrid.import_dataset("common-voice", s3.uri("cv"), s3.uri("clips.parquet"), present=True)
        avgrid.make_babble(s3.uri("speech"), s3.uri("babble.wav"), talkers=2, seconds=1)
        avgrid.make_babble(tmp_path / "up/speech", tmp_path / "babble.wav", talkers=2, seconds=1)
        assert files.read(s3.uri("babble.wav")) == (tmp_path / "babble.wav").read_bytes()
        tables = {"faces": s3.uri("faces.csv"), "clips": s3.uri("clips.parquet")}
        found = avgrid.plan(write_study(tmp_path, **tables, models={"m": {"type": "fake"}}))
    assert (found.faces, found.clips) == (3, 2)
