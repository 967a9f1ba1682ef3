"""Listeners' work while the run, its table and the files that they return change."""

import json
from itertools import permutations

import pytest

import avgrid
from avgrid.study import reviewed
from avgrid.tables.read import read_table
from support.reviews import SPOKEN, WRITTEN, clip_rows, listener_file, on_page, plain_run, run_on
from support.studies import read_csv, write_table

pytestmark = pytest.mark.usefixtures("without_ray")
LATER = "2025-01-02T09:00:00Z"


def outcome(table, number):
    row = read_csv(table)[number]
    return row["text"], row[reviewed.STATUS]


def import_into_place(run, saved):
    """As if the study had been run again with the new table."""
    done = avgrid.import_corrections(run, saved, run.parent / "next.csv")
    (run.parent / "next.csv").replace(run.parent / "clips.csv")
    return done


def test_files_give_one_result_however_they_are_split_between_imports(tmp_path):
    run, table = plain_run(tmp_path), tmp_path / "clips.csv"
    page, first = on_page(run), table.read_bytes()
    saved = [
        listener_file(tmp_path / "ann.csv", page, {"c1": SPOKEN[1], "c0": "a slip"}),
        listener_file(tmp_path / "ann2.csv", page, {"c0": SPOKEN[0]}, reviewer="Ann", at=LATER),
        listener_file(tmp_path / "ben.csv", page, {"c1": SPOKEN[1]}),
        listener_file(tmp_path / "cat.csv", page, {"c1": "other words"}),
    ]
    for order in list(permutations(saved))[::7]:
        table.write_bytes(first)
        for some in (order[:1], order[1:3], order[3:]):
            import_into_place(run, some)
        assert [outcome(table, n) for n in (0, 1)] == [(SPOKEN[0], "checked"), (SPOKEN[1], "corrected")]
    assert "ann" not in table.read_text().lower()


def test_a_dispute_that_was_settled_in_the_table_stays_settled(tmp_path):
    run, table = plain_run(tmp_path), tmp_path / "clips.csv"
    page = on_page(run)
    saved = [listener_file(tmp_path / f"{n}.csv", page, {"c1": x}) for n, x in enumerate([SPOKEN[1], "no"])]
    assert import_into_place(run, saved).disputed == {"c1": {"0": SPOKEN[1], "1": "no"}}
    rows = read_csv(table)
    rows[1] |= {"text": SPOKEN[1], reviewed.STATUS: "corrected", reviewed.ORIGINAL: WRITTEN[1]}
    write_table(table, rows)
    assert import_into_place(run, saved).outdated == []
    late = listener_file(tmp_path / "late.csv", page, {"c1": "no", "c4": SPOKEN[4]})
    assert import_into_place(run, [*saved, late]).outdated == ["c1"]
    assert outcome(table, 1) == (SPOKEN[1], "corrected")


def test_clips_that_left_the_run_do_not_stop_the_import(tmp_path):
    rows, run = clip_rows(tmp_path), tmp_path / "run"
    rows.append(rows[3] | {"clip_id": "twin", "text": "the same file"})
    write_table(tmp_path / "clips.csv", rows)
    run_on(tmp_path, "clips.csv")
    heard = {"c1": SPOKEN[1], "c2": None, "c4": SPOKEN[4], "twin": SPOKEN[3]}
    saved = listener_file(tmp_path / "ann.csv", on_page(run), heard)
    write_table(tmp_path / "clips.csv", [*rows[:2], *rows[3:6]])
    run_on(tmp_path, "clips.csv", clip_filter={"min_s": 0.75})  # which leaves out c0 and c1
    done = avgrid.import_corrections(run, saved, tmp_path / "new.csv")
    assert (done.corrected, done.checked, sorted(done.outdated)) == (2, 0, ["c2", "twin"])
    assert [row["text"] for row in read_csv(tmp_path / "new.csv")] == [*SPOKEN[:2], *SPOKEN[3:]]


def test_one_file_twice_after_a_spreadsheet_has_changed_the_ids(tmp_path):
    rows = clip_rows(tmp_path)
    write_table(tmp_path / "clips.csv", [rows[1] | {"clip_id": f"00{n}"} for n in (1, 2)])
    run_on(tmp_path, "clips.csv")
    saved = listener_file(tmp_path / "ann.csv", on_page(tmp_path / "run"), {"002": SPOKEN[1]})
    write_table(saved, [row | {"clip_id": "2"} for row in read_csv(saved)])
    avgrid.import_corrections(tmp_path / "run", saved, tmp_path / "new.csv")
    found = [(row["clip_id"], row["text"]) for row in read_csv(tmp_path / "new.csv")]
    assert found == [("001", WRITTEN[1]), ("002", SPOKEN[1])]


def test_a_correction_without_words_is_unclear(tmp_path):
    run = plain_run(tmp_path)
    saved = listener_file(tmp_path / "ann.csv", on_page(run), {"c0": "???", "c1": "\u200b", "c2": "-"})
    assert avgrid.import_corrections(run, saved, tmp_path / "new.csv").unclear == 3
    assert [row["text"] for row in read_csv(tmp_path / "new.csv")] == WRITTEN


@pytest.mark.parametrize("columns", [{"clip_id": "audio"}, {"clip_id": None}, {"item": "audio"}])
def test_paths_that_serve_as_names_stay_as_they_are(tmp_path, columns):
    write_table(tmp_path / "clips.csv", clip_rows(tmp_path))
    run, far, clips = tmp_path / "run", tmp_path / "far/new.csv", {"file": "clips.csv", "columns": columns}
    run_on(tmp_path, clips)
    page = on_page(run)
    saved = listener_file(tmp_path / "ann.csv", page, {next(iter(page)): SPOKEN[1]})
    with pytest.raises(avgrid.InputError, match="beside the old one"):
        avgrid.import_corrections(run, saved, far)
    assert avgrid.import_corrections(run, saved, tmp_path / "near.csv").corrected == 1
    run_on(tmp_path, clips | {"folder": "."})
    avgrid.import_corrections(run, saved, far)
    assert [row["audio"] for row in read_csv(far)] == [f"audio/{n}.wav" for n in range(6)]


def test_a_folder_s_tables_are_read_and_what_is_not_read_is_named(tmp_path):
    run, saved = plain_run(tmp_path), tmp_path / "saved"
    (saved / "cat").mkdir(parents=True)
    page = on_page(run)
    listener_file(saved / "ann.csv", page, {"c1": SPOKEN[1]})
    listener_file(saved / "ben.csv.txt", page, {"c4": SPOKEN[4]})
    listener_file(saved / "cat/cat.csv", page, {"c0": SPOKEN[0]})
    (saved / "~$ann.xlsx").write_text("Excel's lock")
    done = avgrid.import_corrections(run, saved, tmp_path / "new.csv")
    assert (done.corrected, done.checked) == (2, 0) and "were not read: cat." in done.notes[0]


def test_odd_values_come_through_in_every_format(tmp_path):
    odd = ["=1+1", '"quoted"', 'an "open, one', "two\nlines\tand a tab", "old\rMac", "-05"]
    rows = [
        row | {"clip_id": f"00{n}", "note": odd[n], "text": f"{odd[n - 1]} word"}
        for n, row in enumerate(clip_rows(tmp_path))
    ]
    (tmp_path / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run_on(tmp_path, "clips.jsonl")
    page = on_page(tmp_path / "run")
    saved = listener_file(tmp_path / "ann.csv", page, {name: clip["text"] for name, clip in page.items()})
    for suffix in ("csv", "tsv", "jsonl", "parquet"):
        assert avgrid.import_corrections(tmp_path / "run", saved, tmp_path / f"new.{suffix}").checked == 6
        found = read_table(str(tmp_path / f"new.{suffix}")).rows
        ends = str.maketrans("\r", "\n")  # as text files are read
        assert [[row.values[name].translate(ends) for name in rows[0]] for row in found] == [
            [value.translate(ends) for value in row.values()] for row in rows
        ]
