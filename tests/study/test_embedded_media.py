"""Tables that hold their media, written by Hugging Face's own library, against the same media as files."""

import hashlib
import io
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import avgrid
import datasets
from avgrid import files
from avgrid.errors import InputError
from avgrid.study import design
from avgrid.study.cells import cells_of
from avgrid.study.spec import Study
from avgrid.tables import columnar
from avgrid.tables.read import read_table
from support.studies import answers, read_csv, toy_study, write_study

MODELS = {"m": {"type": "fake"}}
KINDS = {"audio": datasets.Audio, "image": datasets.Image, "video": datasets.Video}
LABELS = {"accent": ["b", "a"], "colour": ["red", "blue"]}


def data_set(folder, rows, cell=lambda path: {"bytes": path.read_bytes(), "path": "same.bin"}):
    found = datasets.Dataset.from_list(
        [{name: cell(folder / text) if name in KINDS else text for name, text in row.items()} for row in rows]
    )
    for name in found.column_names:
        if name in KINDS:
            found = found.cast_column(name, KINDS[name](decode=False))
        elif name in LABELS:
            found = found.cast_column(name, datasets.ClassLabel(names=LABELS[name]))
    return found


@pytest.fixture
def clips(tmp_path):
    toy_study(tmp_path, face_count=2, clip_count=6)
    return read_csv(tmp_path / "clips.csv")


@pytest.fixture
def study(tmp_path, clips):
    """The toy study, in shards of several row groups. Its files are gone, and their run is in `files`."""
    whole = data_set(tmp_path, clips)
    (folder := tmp_path / "hub").mkdir()
    for index in range(2):
        whole.shard(2, index).to_parquet(folder / f"test-0000{index}-of-00002.parquet", batch_size=2)
    data_set(tmp_path, read_csv(tmp_path / "faces.csv")).to_parquet(folder / "faces.parquet")
    settings = {"faces": "faces.parquet", "models": MODELS, "analysis": {"compare": ["colour"]}}
    return write_study(folder, clips="test-*.parquet", **settings)


def summary(folder, **given):
    study = Study.model_validate({"name": "t", "models": MODELS, **given}, context={"folder": str(folder)})
    found = design.design_study(study, "study", None, None)
    keys = [cell.key for block in cells_of(found.stages[0], found.materials).blocks(0, {}) for cell in block]
    return keys, [(item.text, dict(item.attributes)) for item in found.materials.items.values()]


def test_every_way_to_store_a_data_set_gives_the_files_keys_and_labels(tmp_path, clips):
    clips[1]["accent"] = None
    expected = summary(tmp_path, clips=pa.Table.from_pylist(clips))
    without_ids = [{name: row[name] for name in row if name != "clip_id"} for row in clips]

    def some_as_paths(path):
        return (
            {"bytes": None, "path": path.name}
            if path.stem in "c0 c4"
            else {"bytes": path.read_bytes(), "path": None}
        )

    (whole := data_set(tmp_path, without_ids)).save_to_disk(tmp_path / "disk", num_shards=2)
    pq.write_table(data_set(tmp_path, without_ids, some_as_paths).data.table, tmp_path / "mixed.parquet")
    raw = [row | {"audio": (tmp_path / row["audio"]).read_bytes()} for row in without_ids]
    pq.write_table(pa.Table.from_pylist(raw), tmp_path / "raw.parquet")
    backwards = whole.select(range(5, -1, -1))
    for given in (whole, "disk/*.arrow", "mixed.parquet", "raw.parquet"):
        assert summary(tmp_path, clips=given) == expected
    assert summary(tmp_path, clips=backwards) == (expected[0], expected[1][::-1])


def test_samples_may_hold_images_sound_and_video(tmp_path, clips, data):
    both = [{"image": f"f{n % 2}.png", "audio": row["audio"], "text": "a"} for n, row in enumerate(clips)]
    videos = [{"video": str(data("grid-videos/bbaf2n.mpg")), "text": "a", "end_s": "0.5"}]
    for rows in (both, videos):
        data_set(tmp_path, rows).to_parquet(tmp_path / "s.parquet")
        assert summary(tmp_path, samples="s.parquet") == summary(tmp_path, samples=pa.Table.from_pylist(rows))


def test_media_under_another_name_are_mapped_and_others_are_no_attribute(tmp_path, clips):
    table = data_set(tmp_path, [row | {"image": "f0.png"} for row in clips]).rename_column("audio", "wav")
    with pytest.raises(InputError, match=r"columns: \{audio: wav}"):
        summary(tmp_path, clips=table)
    mapped = {"file": table, "columns": {"audio": "wav"}}
    assert summary(tmp_path, clips=mapped) == summary(tmp_path, clips="clips.csv")


def test_clips_that_were_cut_already_may_say_where_from(tmp_path, clips):
    rows = [row | {"begin_time": str(10 + n)} for n, row in enumerate(clips)]
    assert len(summary(tmp_path, clips=data_set(tmp_path, rows))[0]) == 6


def test_a_run_reads_each_row_group_once_and_leaves_no_media(tmp_path, study, without_ray, monkeypatch):
    before = set(tmp_path.rglob("*"))
    avgrid.plan(study)
    assert set(tmp_path.rglob("*")) == before
    read, batches = [], pq.ParquetFile.iter_batches

    def counted(self, size=1000, groups=None, columns=None, **options):
        read.extend(groups if columns == ["audio"] else ())
        return batches(self, size, groups, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    avgrid.run(study, tmp_path / "run", quiet=True)
    assert len(read) == 3 * 4  # to hash, to check, and for the workers
    assert not list((tmp_path / "run").glob("staged/*"))
    avgrid.run(tmp_path / "study.yaml", tmp_path / "files", quiet=True)
    assert answers(tmp_path / "run") == answers(tmp_path / "files")
    for name in ("run", "files"):
        avgrid.show(tmp_path / name, export=tmp_path / f"{name}-out")
    exported = [{p.name: p.read_bytes() for p in tmp_path.glob(f"{n}-out/[!.]*")} for n in ("run", "files")]
    assert exported[0] == exported[1] != {}
    assert str(tmp_path) not in (tmp_path / "run/report/report.html").read_text()

    # What a killed run left is removed, and nothing else.
    left, mine = (
        tmp_path / f"run/staged/{hashlib.sha256(text).hexdigest()[:32]}.media" for text in (b"a", b"b")
    )
    for path in (left, mine):
        path.write_bytes(b"a")
    read.clear()
    avgrid.run(study, tmp_path / "run", quiet=True)
    assert len(read) == 2 * 4 and not left.exists() and mine.exists()


def test_a_service_is_sent_what_it_is_sent_of_files(tmp_path, study, server_without_ray):
    sent, models = [], {"m": server_without_ray.gemini()}
    for folder, clips in ((tmp_path, "clips.csv"), (study.parent, "test-*.parquet")):
        avgrid.run(write_study(folder, clips=clips, models=models), folder / "run", quiet=True)
        sent.append({bytes(call.audio) for call in server_without_ray.calls})
        server_without_ray.calls.clear()
    assert sent[0] == sent[1] and len(sent[0]) == 6


def test_a_table_that_changes_after_planning_is_not_answered(tmp_path, clips):
    data_set(tmp_path, clips).to_parquet(tmp_path / "t.parquet")
    found = design.prepare(str(write_study(tmp_path, clips="t.parquet", models=MODELS)))
    data_set(tmp_path, clips[:0:-1]).to_parquet(tmp_path / "t.parquet")
    for name in ("c0", "c5"):
        (source := found.materials.items[name].audio).cursor.close()
        with pytest.raises(InputError, match="changed after the run began"):
            source.read()


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        ({"bytes": b"RIFF" * 99, "path": "x/a.wav"}, "t.parquet, row 2: the embedded a.wav is damaged"),
        ({"bytes": None, "path": "gone.wav"}, r"t.parquet, row 2: \S*gone.wav does not exist"),
        ({"bytes": None, "path": None}, "t.parquet, row 2: audio is blank"),
        (None, "t.parquet, row 2: audio is blank"),
    ],
)
def test_a_bad_cell_names_its_row(tmp_path, clips, audio, message):
    good = {"bytes": (tmp_path / "c0.wav").read_bytes(), "path": None}
    pq.write_table(pa.table({"audio": [good, audio], "text": ["a", "b"]}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        summary(tmp_path, clips="t.parquet")


def test_decoded_samples_are_refused_and_never_taken_for_their_path(tmp_path, clips):
    audio = [{"path": "c0.wav", "array": [0.5] * 9, "sampling_rate": 16_000}]
    table = pa.table({"audio": audio, "text": ["a"]})
    with pytest.raises(InputError, match="holds decoded samples"):
        summary(tmp_path, clips=table)
    with pytest.raises(InputError, match="is a file's content"):
        summary(tmp_path, clips=table.to_pandas())


def test_other_readers_neither_load_nor_show_the_bytes(tmp_path):
    held = [{"bytes": os.urandom(1 << 20), "path": path} for path in ("a.wav", None)]
    table = pa.table(
        {"id": [1, 2], "audio": held, "images": [held[:1], []], "raw": [os.urandom(99) + b"\0"] * 2}
    )
    pq.write_table(table, sink := io.BytesIO())

    class Counted(io.BytesIO):
        total = 0

        def read(self, *size):
            self.total += len(found := super().read(*size))
            return found

    rows = read_table(columnar.Parquet(file := Counted(sink.getvalue()), "t")).rows
    assert [list(row.values.values()) for row in rows] == [
        ["1", "a.wav", "(embedded)", "(embedded)"],
        ["2", "(embedded)", "(embedded)", "(embedded)"],
    ]
    assert file.total < 1 << 18


@pytest.mark.slow
def test_workers_on_ray_need_only_the_run_folder_which_may_be_a_bucket(tmp_path, study, monkeypatch):
    from support.s3 import serve

    with serve(monkeypatch) as s3:
        for path in study.parent.iterdir():
            files.write(s3.uri(f"hub/{path.name}"), path.read_bytes())
        assert avgrid.run(s3.uri("hub/study.yaml"), s3.uri("run"), quiet=True).status.complete
        assert not files.listing(s3.uri("run/staged"))
        files.write(
            str(tmp_path / "got/report/cells.parquet"), files.read(s3.uri("run/report/cells.parquet"))
        )
    assert avgrid.check(study, quiet=True).stages["m"].answered
    avgrid.run(tmp_path / "study.yaml", tmp_path / "files", quiet=True)
    assert answers(tmp_path / "got") == answers(tmp_path / "files")
