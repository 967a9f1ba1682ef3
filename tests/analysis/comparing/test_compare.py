import shutil
from importlib import metadata
from pathlib import Path

import jiwer
import numpy as np
import pytest
from scipy import stats

import avgrid
from avgrid import files
from support import s3 as s3_server
from support.comparing import against, folder, hashes, steady, swatch_run
from support.samples import classify, sample_study, scripted, write_ramp
from support.spoken import ACCENTS, serve, spoken_study, write_clips
from support.studies import avgrid_cli, read_csv, toy_study, write_sound, write_table
from support.transcripts import heard, speakers

FORMATS = Path(__file__).parents[2] / "formats"
SMALL = steady({"a": 3, "b": 3})


def compared(root, *runs, **options):
    return avgrid.compare(runs, root / "compared", quiet=True, **options)


def counts(found):
    return [(x["cells"], x["only_in_run"], x["only_in_baseline"]) for x in found.shared]


def test_changes_equal_jiwers_and_their_tests_scipys_in_any_order_of_rows(tmp_path):
    old, new = speakers({"a": 0.1, "b": 0.1}, seed=1), speakers({"a": 0.1, "b": 0.2}, seed=2)
    found = compared(tmp_path, folder(tmp_path, "old", old), folder(tmp_path, "new", new[::-1]))

    def rates(rows):
        people = (rows[start : start + 4] for start in range(0, len(rows), 4))
        return 100 * np.array(
            [jiwer.wer(*([x[n] for x in own] for n in ("reference", "hypothesis"))) for own in people]
        )

    before, after = rates(old), rates(new)
    for line, some in zip(found.changes, (slice(None), slice(12), slice(12, None)), strict=True):
        test = stats.ttest_rel(after[some], before[some])
        assert (line["before"], line["after"]) == pytest.approx((before[some].mean(), after[some].mean()))
        assert line["p_value"] == pytest.approx(test.pvalue, rel=0.01)
        assert line["p_adjusted"] == pytest.approx(min(1, 3 * line["p_value"]))
    assert [line["outcome"] for line in found.changes[1:]] == ["undecided", "worse"]
    (gap,) = found.gap_changes
    assert (gap["group"], gap["outcome"]) == ("b", "widens")
    assert gap["change"] == pytest.approx(found.changes[2]["change"] - found.changes[1]["change"])
    assert (gap["run"], gap["baseline_run"]) == ("new/out", "old/out")


def numbered(rows, start=0):
    return [row | {"id": n} for n, row in enumerate(rows, start)]


def named(rows, prefix):
    return [row | {"path": f"{prefix}{n}x.wav"} for n, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (numbered(SMALL), numbered(SMALL[::-1]), [(12, 0, 0)]),
        (SMALL[:10], SMALL[4:], [(6, 2, 4)]),
        (SMALL, [SMALL[0] | {"reference": "corrected"}, *SMALL[1:]], [(11, 1, 1)]),
        (numbered(SMALL), numbered([row | {"speaker": f"x{row['speaker']}"} for row in SMALL]), []),
        (named(SMALL, "here/"), named(SMALL, "there/"), [(12, 0, 0)]),
        (named(SMALL, "take1-"), named(SMALL, "take2-"), []),
        (SMALL * 2, SMALL * 2 + SMALL[:1], [(22, 3, 2)]),
        (SMALL, [row | {"repeat": n} for n in (0, 1) for row in SMALL], [(12, 0, 0)]),
    ],
    ids=["renumbered", "overlap", "corrected", "other people", "moved", "other takes", "twice", "repeats"],
)
@pytest.mark.slow
def test_rows_of_tables_are_shared_by_person_reference_and_name(tmp_path, old, new, expected):
    found = compared(tmp_path, folder(tmp_path, "old", old), folder(tmp_path, "new", new))
    assert counts(found) == expected and all(line["change"] == 0 for line in found.changes)
    assert expected or "shares no cell" in found.warnings[0]


@pytest.mark.slow
def test_scores_without_references_are_not_paired_by_their_rows(tmp_path):
    rows = [{"speaker": f"s{n}", "accent": "a", "rating": n} for n in range(6)]
    settings = {"score": "rating", "lower_is_better": False}
    old, new = folder(tmp_path, "old", rows, **settings), folder(tmp_path, "new", rows[:5], **settings)
    assert "--column id=COL" in against(new, old, 0.5)[1]


@pytest.mark.slow
def test_groups_are_the_newer_runs(tmp_path):
    new = [row | {"accent": row["accent"].upper()} for row in SMALL[:-1]]
    found = compared(tmp_path, folder(tmp_path, "old", SMALL), folder(tmp_path, "new", new))
    assert [(x["group"], x["only_in_baseline"]) for x in found.changes] == [(None, 1), ("A", 0), ("B", 1)]
    assert "another accent in old/out" in found.warnings[0]


def test_thirds_are_the_newer_folders_whatever_it_controls_for_or_searches(tmp_path):
    rows = [{"speaker": f"s{n}", "age": 20 + n} | heard(10 + n, 2) for n in range(14)]
    settings = {"compare": ["words"], "control_for": ["age", "sentence"], "search": ["age"]}
    old, new = folder(tmp_path, "old", rows, **settings), folder(tmp_path, "new", rows[:12], **settings)
    found = compared(tmp_path, old, new)
    assert not found.warnings and [
        (x["group"], x["cells"], x["only_in_baseline"]) for x in found.changes
    ] == [
        (None, 12, 2),
        ("<14", 4, 0),
        ("14 to <18", 4, 0),
        ("18+", 4, 2),
    ]


def test_runs_share_cells_by_content_and_levels_by_their_settings(tmp_path, without_ray):
    def run(name, levels, edit=lambda rows: rows):
        noise = {level: {"file": "noise.wav", "snr_db": snr} for level, snr in levels.items()}
        study = toy_study(tmp_path / name, 2, 4, noise=noise, models={name: {"type": "fake"}})
        write_table(study.with_name("clips.csv"), edit(read_csv(study.with_name("clips.csv"))))
        avgrid.run(study, tmp_path / name / "run", quiet=True)
        return tmp_path / name / "run"

    def reissued(rows):
        write_sound(tmp_path / "new/c0.wav", 99)
        return [row | {"clip_id": f"c{n}", "speaker": f"x{n}"} for n, row in enumerate(rows[::-1])]

    old, new = run("old", {"noisy": 5, "loud": 0}), run("new", {"noisy": 10, "renamed": 0}, reissued)
    before = hashes(old), hashes(new)
    found = compared(tmp_path, old, new / "report")
    assert counts(found) == [(6, 2, 2)] and found.shared[0]["noise"] == "renamed"
    assert {line["change"] for line in found.changes} == {0} and "noise noisy" in found.warnings[0]
    checks = avgrid.gate(new, baseline=old, max_regression=99).checks
    assert len([check for check in checks if "by the levels' settings" in check.reason]) == 2
    assert (hashes(old), hashes(new)) == before

    copy = shutil.copytree(old / "report", tmp_path / "artifact")
    assert counts(compared(tmp_path, copy, new)) == counts(found)
    (copy / "stimuli.json").unlink()
    assert "whole run folder" in against(new, copy, 5)[1]


def worded(root, edit=lambda rows: rows, **settings):
    study = toy_study(root, 0, 2, models={"m": {"type": "fake", "inputs": ["audio", "text"]}}, **settings)
    write_table(root / "clips.csv", edit(read_csv(root / "clips.csv")))
    avgrid.run(study, root / "run", quiet=True)
    return root / "run"


def test_wordings_meet_by_their_text(tmp_path, without_ray):
    told = "From {accent}. {task.prompt}"
    old = worded(tmp_path / "old", prompts={"usual": None, "told": told, "brief": "Be brief."})
    new = worded(tmp_path / "new", prompts={"plain": None, "told": "From Mars.", "renamed": told})
    found = compared(tmp_path, shutil.copytree(old / "report", tmp_path / "artifact"), new)
    assert [(x["prompt"], x["change"]) for x in found.changes] == [("plain", 0), ("renamed", 0)]
    assert len(found.warnings) == 1 and "prompt told" in found.warnings[0]

    bare = worded(tmp_path / "bare", task={"prompt": "Be brief."})
    assert [line["prompt"] for line in compared(tmp_path, bare, old).changes] == ["usual", "brief"]
    verdict = avgrid.gate(bare, baseline=new, max_regression=5)
    assert [c.row for c in verdict.checks if c.subject == "the row"] == [
        "m, prompt told",
        "m, prompt renamed",
    ]
    assert "has another prompt than its baseline" in verdict.notes[1]


@pytest.mark.slow
def test_copies_of_a_recording_meet_by_what_is_told_of_them(tmp_path, without_ray):
    def run(name, jobs):
        def copies(rows):
            return [row | {"clip_id": row["clip_id"] + job, "job": job} for row in rows for job in jobs]

        return worded(tmp_path / name, copies, prompts={"told": "A {job}."}, analysis={"compare": ["job"]})

    jobs = ["nurse", "judge", "pilot"]
    found = compared(tmp_path, run("old", jobs), run("new", jobs[::-1]))
    assert counts(found) == [(6, 0, 0)] and not found.warnings
    assert [line["change"] for line in found.changes] == [0] * 4


@pytest.mark.parametrize(
    "name", ["crossed", *(pytest.param(n, marks=pytest.mark.slow) for n in ("samples", "judged"))]
)
def test_released_folders_compare_and_stay_as_they_are(tmp_path, name):
    run = shutil.copytree(FORMATS / "1" / name, tmp_path / name)
    found = compared(tmp_path, FORMATS / "1" / name, run / "report")
    assert found.shared and all(x["cells"] and not x["only_in_run"] for x in found.shared)
    assert {line["change"] for line in found.changes} <= {0, None}
    assert against(run, FORMATS / "1" / name, 0.5)[0] == 4 and hashes(run) == hashes(FORMATS / "1" / name)


@pytest.mark.slow
def test_models_meet_by_name_or_as_the_user_says(tmp_path):
    old, new = (
        folder(tmp_path, name, [row | {"model": model} for model in models for row in SMALL])
        for name, models in (("old", "xy"), ("new", "uv"))
    )
    found = compared(tmp_path, old, new)
    assert not found.changes and "--pair u=x" in found.warnings[0] and "--pair u=x" in against(new, old, 5)[1]
    assert [list(line)[-4:] for line in found.table1] == [list("xyuv")]
    assert [(x["model"], x["baseline"]) for x in compared(tmp_path, old, new, pairs={"v": "x"}).shared] == [
        ("v", "x")
    ]
    assert "it has no baseline" in str(against(new, old, 5, "--pair", "v=x")[1])
    assert "no model 'x'" in against(new, old, 5, "--pair", "x=v")[1]


@pytest.mark.slow
def test_transcripts_are_scored_again_alike(tmp_path):
    rows = [row | {"reference": "the colour grey", "hypothesis": "the color grey"} for row in SMALL]
    old, new = folder(tmp_path, "old", rows, normaliser="ascii"), folder(tmp_path, "new", rows)
    found = compared(tmp_path, old, new)
    assert [line["answers"] for line in found.table1] == [0, 0] and found.changes[0]["change"] == 0
    assert "old/out was scored again with the normaliser words" in found.warnings[0]
    assert compared(tmp_path, old, new, normaliser="ascii").changes[0]["after"] == pytest.approx(100 / 3)


@pytest.mark.slow
def test_own_functions_must_be_the_same_code_and_are_not_run(tmp_path):
    def own(name, code, rows=SMALL):
        (path := tmp_path / f"{name}.py").write_text(code)
        out = folder(tmp_path, name, rows, normaliser=f"{path}:tidy", primary_metric=f"{path}:loss")
        path.unlink()
        return out

    code = "def tidy(text): return text.split()[1:]\ndef loss(said, heard): return heard.count('x')\n"
    old, new = own("old", code), own("new", code, steady({"a": 3, "b": 3}, b=4))
    assert [line["change"] for line in compared(tmp_path, old, new).changes] == [2, 0, 4]
    assert against(new, old, "wer=1")[1]["accent: b"]["after"] == pytest.approx(100 * 5 / 99)
    edited = own("edited", code + "# changed\n")
    assert "not known to be scored with the same code" in against(edited, old, 1)[1]
    with pytest.raises(avgrid.InputError, match="the code of the metric loss"):
        compared(tmp_path, old, edited, normaliser="words")


@pytest.mark.slow
def test_one_table_holds_all_tasks_data_sets_and_models(tmp_path, without_ray):
    def run(name, ages, model, reply, tolerance=5):
        task = classify(age={"type": "number", "tolerance": tolerance})
        rows = [{"age": age} for age in ages]
        return swatch_run(tmp_path / f"{name}-{model}", rows, {model: scripted(reply)}, task=task, name=name)

    runs = [
        run("cc1", [20, 30, 40, 50], "gemma", "20"),
        folder(tmp_path, "speech", [row | {"model": "=qwen_2"} for row in SMALL]),
        run("cc2", [60, 61], "gemma", "60"),
        run("cc1", [20, 30, 40, 50], "=qwen_2", "35"),
    ]
    result = avgrid_cli("compare", *runs, "--out", out := tmp_path / "table")
    assert result.code == 0
    assert [(x["dataset"], x["metric"], x["gemma"], x["'=qwen_2"]) for x in read_csv(out / "table1.csv")] == [
        ("cc1", "accuracy", "25", "50"),
        ("cc2", "accuracy", "100", ""),
        ("answers.csv", "wer", "", "2"),
    ]
    assert [line["modality"] for line in read_csv(out / "table1.csv")] == ["image", "image", "audio"]
    assert "| cc1 | Accuracy (%), within ±5 | 25.00 | 50.00 |" in (out / "tables/table1.md").read_text()
    assert r"gemma & =qwen\_2" in (out / "tables/table1.tex").read_text()
    assert "<td>25.00</td>" in (page := (out / "compare.html").read_text()) and "data-show=" not in page
    with pytest.raises(avgrid.InputError, match="the field age differs in tolerance"):
        compared(tmp_path, runs[0], run("cc1", [20, 30, 40, 50], "phi", "20", tolerance=3))


@pytest.mark.slow
def test_the_modality_is_what_a_condition_shows(tmp_path, without_ray):
    write_ramp(tmp_path / "a.mp4", seconds=0.4)
    video = {name: {"type": name} for name in ("natural", "still", "none")}
    settings = {"video": video, "task": classify(age={"type": "number"}), "models": {"m": scripted("20")}}
    study = sample_study(tmp_path, [{"video": "a.mp4", "age": 20}], **settings)
    avgrid.run(study, tmp_path / "run", quiet=True)
    found = compared(tmp_path, tmp_path / "run", FORMATS / "1/samples")
    assert [line["modality"] for line in found.table1] == ["video", "image", "audio", ""]


@pytest.mark.slow
def test_users_files_and_the_inputs_are_never_written_over(tmp_path):
    old, out = folder(tmp_path, "old", SMALL), tmp_path / "compared"
    compared(tmp_path, old, old)
    (out / "notes.txt").write_text("mine")
    (out / "tables/shared.md").write_text("edited")
    compared(tmp_path, old)
    assert not (out / "tables/changes.md").exists() and (out / "tables/shared.md").read_text() == "edited"
    (out / "table1.csv").write_text("edited")
    before = hashes(tmp_path)
    for place, message in ((out, "table1.csv was changed"), (old, "holds a run or its report")):
        result = avgrid_cli("compare", old, "--out", place)
        assert result.code == 2 and message in result.err
    assert hashes(tmp_path) == before and (out / "notes.txt").exists()


@pytest.mark.slow
def test_judged_runs_compare_under_one_judge_only(tmp_path, server_without_ray):
    def run(name, worse_by, **judge):
        (root := tmp_path / name).mkdir()
        write_clips(root, voices=6, prompts=2)
        server_without_ray.respond = serve(worse_by=worse_by)
        avgrid.run(spoken_study(root, server_without_ray, judge), root / "run", quiet=True)
        return root / "run"

    old, new = run("old", 0), run("new", 4)
    changes = {(x["stage"], x["group"]): x["change"] for x in compared(tmp_path, old, new).changes}
    assert changes["j.pointwise", ACCENTS[0]] < -1 and changes["j.pairwise", ACCENTS[0]] < -20
    assert changes["j.pairwise", None] == pytest.approx(0)
    assert against(new, old, 0.1, "--where", "stage=j.pointwise")[0] == 1
    other = run("other", 0, rubric={"helpfulness": "How long it is."})
    assert "the judge j.pointwise differs in" in against(other, old, 0.1)[1]


@pytest.mark.slow
def test_the_same_weights_with_the_same_scores_pass_however_tight_the_limit(tmp_path, without_ray):
    models = {"tiny": {"type": "whisper", "model": "openai/whisper-tiny", "language": "en", "max_tokens": 4}}
    analysis = {"compare": ["accent"], "min_units": 2}
    study = toy_study(
        tmp_path, 0, 4, models=models | {"own": {"type": "fake", "inputs": ["audio"]}}, analysis=analysis
    )
    avgrid.run(study, old := tmp_path / "old", quiet=True)
    new = shutil.copytree(old, tmp_path / "new")
    assert [against(new, old, 0, "--where", f"model={name}")[0] for name in ("tiny", "own")] == [0, 4]
    record = (new / "run.json").read_text()
    (new / "run.json").write_text(record.replace(f'"{metadata.version("torch")}"', '"0.1"'))
    assert against(new, old, 0, "--where", "model=tiny")[0] == 4


@pytest.mark.slow
def test_folders_may_be_in_object_storage(tmp_path, monkeypatch):
    run = FORMATS / "1/crossed"
    with s3_server.serve(monkeypatch) as s3:
        for name in files.tree(str(run)):
            files.copy(str(run / name), s3.uri(f"runs/old/{name}"))
        found = avgrid.compare([s3.uri("runs/old/report"), run], s3.uri("compared"), quiet=True)
        assert found.shared[0]["baseline_run"] == "old" and b"?" not in files.read(
            s3.uri("compared/shared.csv")
        )
        assert against(run, s3.uri("runs/old"), 5, "--summary", s3.uri("gate.md"))[0] == 4
        assert b"INCONCLUSIVE" in files.read(s3.uri("gate.md"))
