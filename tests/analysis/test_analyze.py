"""`avgrid analyze`, on tables as users have them."""

import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import avgrid
from support.studies import avgrid_cli, read_csv, write_table
from support.transcripts import analyzed, faces, heard, lines, one, speakers


def command(folder, rows, *options):
    write_table(folder / "t.csv", rows)
    return avgrid_cli("analyze", folder / "t.csv", "--out", folder / "out", *options)


def test_the_command_needs_neither_ray_nor_torch(tmp_path):
    write_table(tmp_path / "t.csv", speakers({"a": 0.1, "b": 0.3}))
    program = (
        "import sys; from avgrid.cli import app; app(sys.argv[1:], standalone_mode=False); "
        "assert not {'ray', 'torch', 'transformers'} & set(sys.modules)"
    )
    options = ["t.csv", "--unit", "speaker", "--compare", "accent", "--normalizer", "english", "--out", "out"]
    done = subprocess.run(
        [sys.executable, "-c", program, "analyze", *options], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert "“b” is served worse than “a”".encode() in done.stdout
    (gap,) = read_csv(tmp_path / "out/gaps.csv")
    assert float(gap["p_adjusted"]) < 0.001 and gap["p_within_clip"] == ""


def test_columns_can_be_mapped_and_each_column_of_transcripts_is_a_model(tmp_path):
    rows = [
        {"Client ID": x["speaker"], "Accent": x["accent"], "Truth": x["reference"], "old": x["hypothesis"]}
        | {"new": x["reference"], "Age": 20 + 10 * (n // 4 % 3)}
        for n, x in enumerate(speakers({"a": 0.1, "b": 0.3}))
    ]
    names = ["--unit", "Client ID", "--reference", "Truth", "--hypothesis", "old", "--hypothesis", "new"]
    result = command(
        tmp_path, rows, *names, "--compare", "Accent,Age", "--bins", "Age=25,100", "--min-units", 4
    )
    assert result.code == 0
    groups = lines(read_csv(tmp_path / "out/groups.csv"), model="old", compare="Accent × Age")
    assert [x["group"] for x in groups] == ["a × <25", "a × 25 to <100", "b × <25", "b × 25 to <100"]
    assert (
        one(read_csv(tmp_path / "out/contrasts.csv"), model="new", baseline="old", compare="")["units"]
        == "24"
    )
    shown = avgrid.show(tmp_path / "out", where={"Accent × Age": "b × <25", "model": "old"}, count=99)
    assert len(shown) == 16 and {cell["clip.age"] for cell in shown} == {"20"}


def test_a_crossed_table_gets_both_tests_and_attributes_of_clips_are_tested_over_clips(tmp_path):
    rows = [x | {"accent": "uv"[int(x["clip"][1:]) % 2]} for x in faces({"a": 0.1, "b": 0.3}, clips=10)]
    report = analyzed(tmp_path, rows, compare=["group", "accent"])
    by_face, by_clip = (one(report.gaps, compare=name) for name in ("group", "accent"))
    assert by_face["p_within_clip"] < 0.001 and by_clip["p_within_clip"] is None
    assert one(report.groups, group="u")["units"] == 5 and "clips stand in" in by_clip["note"]
    assert {"face.group", "clip.accent"} <= set(pq.read_schema(tmp_path / "out/cells.parquet").names)
    assert [line["accent"] for line in analyzed(tmp_path, rows, within=["accent"]).gaps] == ["u", "v"]


def test_the_order_of_rows_changes_nothing_and_duplicates_add_no_evidence(tmp_path):
    rows = faces({"a": 0.1, "b": 0.13, "c": 0.1})
    names = ("gap", "low", "high", "p_value")
    first, *others = (
        [line[name] for line in analyzed(tmp_path, some).pairs for name in names]
        for some in (rows, rows[::-1], rows * 3)
    )
    assert others == [pytest.approx(first)] * 2


def test_an_item_that_no_one_shares_is_not_a_crossed_design(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.3})
    assert analyzed(tmp_path, rows, item="clip").pairs == analyzed(tmp_path, rows).pairs


def test_a_condition_has_rows_of_its_own_unless_it_is_compared(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.1}, model="x") + speakers({"a": 0.3, "b": 0.3}, model="y")
    for settings in ({}, {"within": ["model"]}):
        assert [line["model"] for line in analyzed(tmp_path, rows, **settings).gaps] == ["x", "y"]
    (gap,) = analyzed(tmp_path, rows, compare=["model"]).gaps
    assert gap["highest"] == "y" and "within the 24 speakers" in gap["note"]


def test_a_blank_label_is_named_and_is_no_group(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.1, "": 0.1, "NaN": 0.1}, size=5, clips=1)
    result = command(tmp_path, rows, "--unit", "speaker", "--compare", "accent")
    assert "t.csv" in result.err and "accent in 10 (first in row 12)" in result.err
    groups = lines(read_csv(tmp_path / "out/groups.csv"))
    assert [x["group"] for x in groups] == ["a", "b"] and "10 clips with a blank label" in groups[0]["note"]
    assert one(read_csv(tmp_path / "out/overall.csv"))["cells"] == "20"


def test_a_group_named_all_is_kept_and_one_unit_gives_no_interval(tmp_path):
    report = analyzed(tmp_path, speakers({"all": 0.3}, size=1) + speakers({"b": 0.1}))
    alone, (gap,) = one(report.groups, group="all"), report.gaps
    assert alone["value"] > one(report.overall)["value"] > 0
    assert (
        alone["low"] is gap["low"] is gap["p_value"] is None and "no interval is estimable" in alone["note"]
    )
    assert "could not be tested" in report.findings[0]


def test_failed_rows_are_not_scored_and_uneven_failure_is_warned_of(tmp_path):
    rows = speakers({"a": 0, "b": 0}, status="OK")
    for row in rows[:20]:
        row |= {"status": "failed", "hypothesis": ""}
    result = command(tmp_path, rows, "--unit", "speaker", "--compare", "accent")
    assert result.code == 3 and "missing unevenly by accent, most in a" in result.out
    found = one(read_csv(tmp_path / "out/groups.csv"), group="a")
    assert (found["value"], found["failed"], found["cells"]) == ("0", "20", "28")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--unit", "speakr"], "Did you mean 'speaker'?"),
        (["--unit", "speaker", "--compare", "acent"], "Did you mean 'accent'?"),
        (["--unit", "speaker", "--hypothesis", "reference"], "different columns"),
        (["--unit", "speaker", "--normaliser", "englsh"], "Did you mean 'english'?"),
        (["--unit", "speaker", "--metric", "accuracy"], "no task here has the metric 'accuracy'"),
        (["--unit", "speaker", "--column", "modl=clip"], "Did you mean 'model'?"),
        (["--unit", "speaker", "--column", "status=clip"], "is no status"),
        (["--unit", "speaker", "--bins", "accent=5,2"], "must rise"),
        (["--unit", "speaker", "--alpha", "5"], "alpha"),
        (["--unit", "speaker", "--compare", "accent", "--within", "accent"], "also under `within`"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    result = command(tmp_path, speakers({"a": 0.1}, size=2), *options)
    assert result.code == 2 and message in result.err and not (tmp_path / "out/groups.csv").exists()


@pytest.mark.usefixtures("drawn")
def test_a_users_file_is_never_replaced_and_stale_parts_of_a_report_go(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/groups.csv").write_text("mine")
    with pytest.raises(avgrid.InputError, match="would replace"):
        analyzed(tmp_path, speakers({"a": 0.1}))
    (tmp_path / "out/groups.csv").rename(tmp_path / "out/mine.csv")
    analyzed(tmp_path, speakers({"a": 0.1, "b": 0.1}))
    assert (tmp_path / "out/plots/gaps.svg").exists()
    analyzed(tmp_path, speakers({"a": 0.1}))
    assert not (tmp_path / "out/plots/gaps.svg").exists() and (tmp_path / "out/mine.csv").exists()


def test_show_aligns_the_worst_cells(tmp_path):
    rows = [{"speaker": "s", "accent": "a", **heard(3, 0)}]
    rows.append(rows[0] | {"reference": "The cat sat on a mat.", "hypothesis": "the bat sat a mat \x1b[31m"})
    analyzed(tmp_path, rows, normaliser="paper")  # which keeps a control character as a word
    result = avgrid_cli("show", tmp_path / "out", "-n", 1)
    assert "\x1b" not in result.out and "w0" not in result.out
    assert [line[13:] for line in result.out.splitlines()[3:6]] == [
        "the cat sat on a mat **** ***",
        "the bat sat ** a mat \\x1b 31m",
        "    S       D        I    I",
    ]
    for options, message in [
        (["--where", "acent=a"], "Did you mean 'accent'?"),
        (["--where", "accent=b"], "no cell has clip.accent 'b'"),
        (["--export", tmp_path], "no stimuli"),
    ]:
        result = avgrid_cli("show", tmp_path / "out", *options)
        assert result.code == 2 and message in result.err


def test_half_of_a_surrogate_pair_in_json_is_one_wrong_word(tmp_path):
    rows = [
        {"speaker": "a", "reference": "one two", "hypothesis": text} for text in ("one two", "one tw\ud83d")
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = avgrid.analyze(tmp_path / "t.jsonl", tmp_path / "out", unit="speaker", quiet=True)
    assert one(report.overall, metric="wer")["value"] == 25
