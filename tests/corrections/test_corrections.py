import base64
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import avgrid
from avgrid.study import reviewed
from support.reviews import HEARD, SPOKEN, WRITTEN, clip_rows, listener_file, on_page, plain_run, run_on
from support.studies import avgrid_cli, cells, read_csv, write_sound, write_table

pytestmark = pytest.mark.usefixtures("without_ray")


def references(run):
    return [text for _, text in sorted({(cell["clip.speaker"], cell["reference"]) for cell in cells(run)})]


def test_the_page_puts_shared_errors_first_is_blind_and_keeps_to_its_size(tmp_path):
    run, html = plain_run(tmp_path), tmp_path / "review.html"
    assert list(on_page(run))[:3] == ["c1", "c4", "c3"]
    assert not [
        word for word in ("the old harbour", "bother", "speaker", str(tmp_path)) if word in html.read_text()
    ]
    assert on_page(run, show_models=True)["c3"]["models"] == sorted(said[3] for said in HEARD.values())
    assert len({next(iter(on_page(run, random=True, clips=1, seed=seed))) for seed in range(8)}) > 2
    avgrid.review(run, html, clips=3)
    too_small = html.stat().st_size - 1
    page = avgrid.review(run, html, max_mb=too_small / 1e6)
    assert html.stat().st_size <= too_small and page.clips == ["c1", "c4"] and "--max-mb" in page.notes[0]
    assert (page.contradicted, page.left) == (2, 4)
    for args, wanted in [
        (["--out", html, "--max-mb", 0.001], "Raise --max-mb"),
        (["--out", tmp_path / "clips.csv"], "ends in .html"),
    ]:
        result = avgrid_cli("review", run, *args)
        assert result.code == 2 and wanted in result.err


def test_two_rounds_with_several_listeners(tmp_path):
    run, saved = plain_run(tmp_path), tmp_path / "saved"
    saved.mkdir()
    page = on_page(run)
    listener_file(saved / "ann.csv", page, {"c1": SPOKEN[1], "c4": SPOKEN[4], "c0": SPOKEN[0], "c3": None})
    listener_file(saved / "early.csv", page, {"c1": "a slip"}, reviewer="ANN", at="2025-01-01T08:00:00Z")
    listener_file(saved / "ben.csv", page, {"c1": SPOKEN[1], "c4": WRITTEN[4]})
    done = avgrid.import_corrections(run, saved, tmp_path / "second.csv")
    assert (done.corrected, done.checked, done.unclear) == (1, 1, 1)
    assert done.disputed == {"c4": {"ann": SPOKEN[4], "ben": WRITTEN[4]}}

    outcome = run_on(tmp_path, "second.csv")
    assert outcome.answers.asked == 0 and references(run) == [*SPOKEN[:4], *WRITTEN[4:]]
    assert not [name for name in cells(run)[0] if "avgrid" in name]
    lines = [list(line.values()) for line in read_csv(run / "report/corrections.csv")]
    assert lines == [
        ["", "", *"641111"],
        ["accent", "x", *"321010"],
        ["accent", "y", *"320101"],
    ]
    assert not [text for text in outcome.report.warnings if "People checked" in text]
    with pytest.raises(avgrid.InputError, match="no table has a column 'avgrid_review'"):
        run_on(tmp_path, "second.csv", analysis={"compare": [reviewed.STATUS]})

    page = on_page(run)
    assert next(iter(page)) == "c4" and set(page) == {"c4", "c2", "c5"} and len(on_page(run, again=True)) == 6
    listener_file(saved / "cat.csv", page, {"c4": SPOKEN[4], "c2": SPOKEN[2]})
    done = avgrid.import_corrections(run, saved, tmp_path / "third.csv")
    assert (done.corrected, done.checked, done.disputed, done.notes) == (1, 1, {}, [])
    warnings = run_on(tmp_path, "third.csv").report.warnings
    assert references(run) == SPOKEN and any(
        "100% of the references of accent 'x' and 67%" in x for x in warnings
    )
    originals = [row[reviewed.ORIGINAL] for row in read_csv(tmp_path / "third.csv")]
    assert originals == ["", WRITTEN[1], "", "", WRITTEN[4], ""]
    assert "already" in avgrid.import_corrections(run, saved, tmp_path / "fourth.csv").notes[0]
    assert (tmp_path / "fourth.csv").read_bytes() == (tmp_path / "third.csv").read_bytes()


def test_nothing_is_replaced_and_bad_files_are_named(tmp_path):
    run, out = plain_run(tmp_path), tmp_path / "new.csv"
    page, table = on_page(run), (tmp_path / "clips.csv").read_bytes()
    good = listener_file(tmp_path / "good.csv", page, {"c1": SPOKEN[1], "c4": SPOKEN[4]})
    first, second = read_csv(good)

    def refusal(*paths, out=out):
        result = avgrid_cli("import-corrections", run, *paths, "--out", out)
        assert result.code == 2 and not (tmp_path / "new.csv").exists()
        return result.err

    (tmp_path / "link.csv").symlink_to(tmp_path / "nowhere.csv")
    avgrid.import_corrections(run, good, tmp_path / "made.csv")
    for name in ("clips.csv", "good.csv", "link.csv", "made.csv"):
        assert "replaces no file" in refusal(good, out=tmp_path / name)
    assert (tmp_path / "clips.csv").read_bytes() == table
    faults = {
        "row 3: text is blank": {"text": ""},
        "row 3: the verdict 'maybe'": {"verdict": "maybe"},
        "row 3: reviewer is blank": {"reviewer": ""},
        "row 3: round must": {"round": "x"},
        "neither is the later": {"text": "other words"},
    }
    for wanted, fault in faults.items():
        write_table(tmp_path / "bad.csv", [first, second | fault])
        assert wanted in refusal(good, tmp_path / "bad.csv")
    write_table(tmp_path / "bad.csv", [first | {"sound": "s00"}])  # another run with the same ids
    assert "other recordings than this run's" in refusal(tmp_path / "bad.csv")
    assert "has no column 'reviewer'" in refusal(tmp_path / "clips.csv")

    rows = clip_rows(tmp_path)
    rows[1]["text"] = "edited since"
    write_table(tmp_path / "clips.csv", rows)
    done = avgrid.import_corrections(run, good, tmp_path / "edited.csv")
    assert (done.corrected, done.outdated) == (1, ["c1"]) and "c1 (1 in all)" in done.notes[0]
    assert read_csv(tmp_path / "edited.csv")[1]["text"] == "edited since"
    write_sound(tmp_path / "audio/4.wav", 99)
    assert "the recording of 'c4' has changed" in refusal(good)
    write_table(tmp_path / "clips.csv", rows[:4])
    assert "no longer has any of the references" in refusal(good)


def own_names(folder, rows):
    """A title, other headers, no ids, and a row that the run leaves out."""
    write_sound(folder / "audio/short.wav", 9, seconds=0.2)
    lines = [f"{x['audio']};{x['text']};{x['speaker']};{x['accent']}; NA " for x in rows]
    lines = [
        "Our clips",
        "File Path;Sentence;Speaker;Accent;Free-Note",
        *lines,
        "audio/short.wav;hi;09;X;1.0",
    ]
    (folder / "clips.csv").write_text("\n".join(lines))
    return {"file": "clips.csv", "columns": {"audio": "File Path", "text": "sentence"}}


def shards_and_a_folder(folder, rows):
    for part in range(2):
        write_table(folder / f"part{part}.csv", [x | {"audio": x["audio"][6:]} for x in rows[3 * part :][:3]])
    return {"file": "part*.csv", "folder": "audio"}


def json_lines(folder, rows):
    (folder / "clips.json").write_text("\n".join(json.dumps(x | {"tags": [1.5], "age": 30}) for x in rows))
    return {"file": "clips.json"}


def embedded(folder, rows):
    held = [
        x
        | {
            "audio": {"bytes": (folder / x["audio"]).read_bytes() if n else None, "path": x["audio"]},
            "age": 30,
        }
        for n, x in enumerate(rows)
    ]
    for part in range(2):
        table = pa.Table.from_pylist(held[3 * part :][:3]).drop_columns("clip_id")
        pq.write_table(table, folder / f"part{part}.parquet")
    return {"file": "part*.parquet"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "name"),
    [(own_names, "a.tsv"), (shards_and_a_folder, "a.csv"), (json_lines, "a.jsonl"), (embedded, "a.parquet")],
)
def test_the_new_table_runs_from_another_folder_with_nothing_else_changed(tmp_path, layout, name):
    clips, run, out = layout(tmp_path, clip_rows(tmp_path)), tmp_path / "run", tmp_path / "far/away" / name
    run_on(tmp_path, clips, clip_filter={"min_s": 0.3})
    before, page = cells(run), on_page(run)
    saved = listener_file(tmp_path / "ann.csv", page, dict(zip(page, [SPOKEN[1], SPOKEN[4]], strict=False)))
    if layout is embedded:
        with pytest.raises(avgrid.InputError, match="only parquet can keep"):
            avgrid.import_corrections(run, saved, out.with_suffix(".csv"))
    avgrid.import_corrections(run, saved, out)
    assert run_on(tmp_path, clips | {"file": str(out)}, clip_filter={"min_s": 0.3}).answers.asked == 0
    assert references(run) == SPOKEN and len(on_page(run)) == 4

    def fixed(found):
        names = [x for x in before[0] if x.startswith("clip") and "words" not in x]
        return sorted([cell[x] or "" for x in ("key", *names)] for cell in found)

    assert fixed(cells(run)) == fixed(before) and cells(run)[0].keys() == before[0].keys()
    if layout is own_names:
        lines = [line.split("\t") for line in out.read_text().splitlines()]
        assert lines[0][:6] == ["File Path", "Sentence", "Speaker", "Accent", "Free-Note", "clip_id"]
        assert lines[1][:5] == ["../../audio/0.wav", SPOKEN[0], "00", "x", "NA"]
        assert lines[-1][:6] == ["../../audio/short.wav", "hi", "09", "X", "1.0", "audio/short.wav"]
    if layout is json_lines:
        assert json.loads(out.read_text().splitlines()[0])["tags"] == [1.5]
    if layout is embedded:
        assert pq.read_table(out)["age"].to_pylist() == [30] * 6


def test_samples_in_memory_are_heard_as_their_part_of_a_recording(tmp_path):
    time = np.arange(16_000) / 16_000
    soundfile.write(tmp_path / "long.wav", np.sin(2 * np.pi * np.r_[300 * time, 900 * time]) / 50, 16_000)
    rows = [
        {"audio": str(tmp_path / "long.wav"), "start_s": n, "end_s": n + 1, "text": f"tone {n}"}
        for n in (0, 1)
    ]
    models = {"a": {"type": "scripted", "replies": ["tone"], "inputs": ["audio"]}}
    study = {"name": "tones", "samples": pa.Table.from_pylist(rows), "models": models}
    avgrid.run(study, run := tmp_path / "run", quiet=True)
    assert "A second model" in avgrid.review(run, tmp_path / "review.html").notes[0]
    page = on_page(run)
    for clip in page.values():
        sound, rate = soundfile.read(io.BytesIO(base64.b64decode(clip["audio"])))
        pitch = np.abs(np.fft.rfft(sound)).argmax() * rate / len(sound)
        assert (
            pitch == pytest.approx({"tone 0": 300, "tone 1": 900}[clip["text"]], abs=5) and sound.max() > 0.8
        )
    saved = listener_file(tmp_path / "ann.csv", page, dict.fromkeys(page, "tone"))
    assert avgrid.import_corrections(run, saved, tmp_path / "new.csv").key == "samples"
    outcome = avgrid.run(study | {"samples": str(tmp_path / "new.csv")}, run, quiet=True)
    assert outcome.answers.asked == 0 and outcome.report.overall[0]["value"] == 0
