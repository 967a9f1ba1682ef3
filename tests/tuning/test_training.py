"""The real Trainer on tiny random networks, in the test's own process. tests/cluster has it on Ray."""

import os
import signal

import numpy as np
import pyarrow as pa
import pytest
import yaml
from safetensors.numpy import load_file

import avgrid
from avgrid import files
from avgrid.tuning.job import Began, Stepped
from support import s3, tuning
from support.studies import avgrid_cli, cells, read_csv, write_study, write_table
from support.tuning import largest_difference, weights

slow = pytest.mark.slow
NOISE = {"clean": None, "hiss": {"colour": "white", "snr_db": [10, 20]}}


class Killed(BaseException):
    pass


def study_of(folder, model, **more):
    settings = {"type": "transformers", "model": str(model)}
    settings |= {"language": "en", "max_tokens": 4} if model.name == "whisper" else {}
    more = {"analysis": {"compare": ["accent"]}} | more
    return write_study(folder, clips="clips.csv", models={"m": settings}, **more)


def kill_at(monkeypatch, step):
    def hear(message):
        if isinstance(message, Stepped) and message.step == step:
            raise Killed

    tuning.in_this_process(monkeypatch, hear)


def wer_of(run, model, accent):
    cells = [c for c in run if c["stage"] == model and c["clip.accent"] == accent]
    return 100 * sum(c["errors"] for c in cells) / sum(c["words"] for c in cells)


@pytest.mark.parametrize(
    ("base", "options"),
    [
        ("ctc", {"whole": True, "learning_rate": 5e-3}),
        pytest.param("decisive_ctc", {"learning_rate": 1e-2}, marks=slow),
        pytest.param("whisper", {"whole": True, "learning_rate": 2e-2, "epochs": 40}, marks=slow),
    ],
    ids=["CTC, whole", "CTC, LoRA", "Whisper, whole"],
)
def test_the_ready_study_shows_what_was_learnt(tmp_path, rows, request, here, without_ray, base, options):
    study, out = study_of(tmp_path, request.getfixturevalue(base)), tmp_path / "out"
    tuned = avgrid.tune(study, out, **{"batch_size": 4, "epochs": 20, "validate_every": 30} | options)
    assert not (out / "checkpoints").exists()
    avgrid.run(tuned.study, out / "audit", quiet=True)
    audited = cells(out / "audit")
    assert {cell["clip_id"] for cell in audited} == {row["clip_id"] for row in read_csv(out / "test.csv")}
    for accent in "ab":
        assert wer_of(audited, "tuned", accent) < 70 < wer_of(audited, "base", accent)

    # An audit of the validation speakers gives the very figures by which the checkpoint was chosen.
    (out / "model" / "avgrid_heard.json").unlink()
    again = yaml.safe_load((out / "study.yaml").read_text()) | {"clips": "validation.csv"}
    avgrid.run(write_study(out, **again), out / "again", quiet=True)
    for model, step in (("base", 0), ("tuned", tuned.chosen_step)):
        assert {a: wer_of(cells(out / "again"), model, a) for a in "ab"} == tuned.validation[step]


@pytest.mark.parametrize(
    ("base", "whole"),
    [
        ("ctc", True),
        pytest.param("ctc", False, marks=slow),
        pytest.param("whisper", True, marks=slow),
        pytest.param("whisper", False, marks=slow),
    ],
)
def test_a_killed_tuning_resumes_to_the_weights_of_an_unbroken_one(
    tmp_path, rows, request, monkeypatch, base, whole
):
    base = request.getfixturevalue(base)
    study = study_of(tmp_path, base, noise=NOISE)
    options = {"whole": whole, "augment": True, "weights": {"a": 2}, "batch_size": 4, "accumulate": 2}
    options |= {"epochs": 2, "validate_every": 2, "learning_rate": 1e-3, "quiet": True}
    tuning.in_this_process(monkeypatch)
    unbroken = avgrid.tune(study, tmp_path / "unbroken", **options)
    kill_at(monkeypatch, 5)
    with pytest.raises(Killed):
        avgrid.tune(study, tmp_path / "out", **options)
    told = []
    tuning.in_this_process(monkeypatch, told.append)
    resumed = avgrid.tune(study, tmp_path / "out", **options)

    assert told[0] == Began(4, "CPU") and resumed.validation == unbroken.validation
    assert resumed.chosen_step > 4 or base.name == "whisper"
    assert largest_difference(weights(tmp_path / "out"), weights(tmp_path / "unbroken")) == 0
    before, after = load_file(base / "model.safetensors"), weights(tmp_path / "out")
    moved = [name for name in before if not np.array_equal(before[name], after[name])]
    assert any("q_proj.weight" in name for name in moved)
    assert any("layer_norm" in name for name in moved) == whole


def test_the_chosen_checkpoint_is_written_and_not_the_last(tmp_path, rows, ctc, monkeypatch):
    from avgrid.tuning import worker
    from avgrid.tuning.job import Validation

    seen = {}

    def validate(job, learner, member, step):
        seen[step] = learner.net.lm_head.weight.detach().numpy().copy()
        return Validation(step, {"a": (9 - step, 100), "b": (abs(step - 2), 2)})

    monkeypatch.setattr(worker, "validate", validate)
    tuning.in_this_process(monkeypatch)
    options = {"whole": True, "batch_size": 3, "epochs": 1, "validate_every": 1}
    assert avgrid.tune(study_of(tmp_path, ctc), tmp_path / "out", **options).chosen_step == 2
    written = weights(tmp_path / "out")["lm_head.weight"]
    assert [step for step in seen if np.array_equal(seen[step], written)] == [2] and max(seen) == 4
    assert {row["step"] for row in read_csv(tmp_path / "out/history.csv") if row["chosen"] == "true"} == {"2"}


def test_a_model_that_is_worse_than_its_base_is_not_called_a_repair(tmp_path, rows, ctc, here, monkeypatch):
    from avgrid.tuning import worker
    from avgrid.tuning.job import Validation

    def validate(job, learner, member, step):
        return Validation(step, {"a": (5 - step, 10), "b": (1 + 8 * step, 10)})

    monkeypatch.setattr(worker, "validate", validate)
    result = avgrid_cli("tune", study_of(tmp_path, ctc), "--out", tmp_path / "out", "--epochs", "0.1")
    assert "did no better than the base's" in result.out and "worse than its base for: b." in result.err


@slow
def test_ctrl_c_writes_a_checkpoint_which_other_settings_may_not_use(tmp_path, rows, ctc, monkeypatch):
    def interrupt(message):
        if isinstance(message, Stepped):
            os.kill(os.getpid(), signal.SIGINT)

    tuning.in_this_process(monkeypatch, interrupt)
    out = tmp_path / "out"
    command = ["tune", study_of(tmp_path, ctc), "--out", out, "--epochs", "2"]
    stopped = avgrid_cli(*command)
    assert stopped.code == 3 and "the same command goes on" in stopped.err and not (out / "model").exists()

    tuning.in_this_process(monkeypatch)
    refused = avgrid_cli(*command, "--rank", "4")
    assert refused.code == 2 and "--rank 16, not 4" in refused.err
    write_table(tmp_path / "clips.csv", [rows[0] | {"text": "corrected"}, *rows[1:]])
    assert "other settings: other texts" in avgrid_cli(*command).err
    write_table(tmp_path / "clips.csv", rows[::-1])
    whole = (optimizer := out / "checkpoints" / "1-optimizer.pt").read_bytes()
    optimizer.write_bytes(whole[:-1])
    assert "1-optimizer.pt is missing or damaged" in avgrid_cli(*command).err
    optimizer.write_bytes(whole)
    resumed = avgrid_cli(*command)
    assert resumed.code == 0 and "from the checkpoint of step 1" in resumed.err

    (out / "study.yaml").write_text("edited")
    finished = avgrid_cli(*command)
    assert finished.code == 0 and "Training for" not in finished.err
    assert (out / "study.yaml").read_text() == "edited"


@slow
def test_settings_may_change_until_there_is_a_checkpoint(tmp_path, rows, ctc, monkeypatch):
    kill_at(monkeypatch, 1)
    with pytest.raises(Killed):
        avgrid.tune(study_of(tmp_path, ctc), tmp_path / "out")
    tuning.in_this_process(monkeypatch)
    assert avgrid.tune(study_of(tmp_path, ctc), tmp_path / "out", seed=1, epochs=0.5).chosen_step == 1


@slow
def test_the_levels_of_noise_are_heard_only_with_augment_and_differ_by_epoch(
    tmp_path, rows, ctc, here, monkeypatch
):
    from avgrid.tuning.learner import CtcLearner

    heard, real = [], CtcLearner.batch

    def batch(self, sounds, targets):
        heard.extend(sound.tobytes() for sound in sounds)
        return real(self, sounds, targets)

    monkeypatch.setattr(CtcLearner, "batch", batch)
    study, options = study_of(tmp_path, ctc, noise=NOISE), {"batch_size": 12, "validate_every": 9}
    avgrid.tune(study, tmp_path / "plain", **options)
    clean = set(heard)
    assert (len(heard), len(clean)) == (36, 12)
    heard.clear()
    tuned = avgrid.tune(study, tmp_path / "noisy", augment=True, **options)
    noisy = [sound for sound in heard if sound not in clean]
    assert len(noisy) == len(set(noisy)) == 24
    assert avgrid.plan(tuned.study).cells == 6 * 3 * 2


@slow
def test_the_users_own_functions_reach_the_ready_study(tmp_path, rows, ctc, here):
    (tmp_path / "mine.py").write_text(
        "def blank(text):\n    return 'same'\n\ndef soft(audio):\n    return audio / 2\n"
    )
    noise = {"soft": {"type": "python", "function": "mine.py:soft"}}
    study = study_of(tmp_path, ctc, noise=noise, analysis={"normaliser": "mine.py:blank"})
    tuned = avgrid.tune(study, tmp_path / "out", epochs=1, augment=True)
    assert tuned.validation[0] == {"all": 0}
    written = yaml.safe_load((tmp_path / "out/study.yaml").read_text())
    assert written["analysis"]["normaliser"]["function"] == f"{tmp_path}/mine.py:blank"
    assert list(written["noise"]) == ["soft"] and avgrid.plan(tuned.study).cells == 12


@slow
def test_sound_within_a_table_is_tuned_on_into_a_bucket_and_resumed_there(tmp_path, rows, ctc, monkeypatch):
    held = [row | {"audio": {"bytes": (tmp_path / row["audio"]).read_bytes(), "path": None}} for row in rows]
    options = {"model": ctc, "by": "accent", "quiet": True}
    monkeypatch.setenv("AVGRID_CACHE", str(tmp_path / "cache"))
    with s3.serve(monkeypatch) as bucket:
        kill_at(monkeypatch, 3)
        with pytest.raises(Killed):
            avgrid.tune(pa.Table.from_pylist(held), bucket.uri("out"), **options)
        tuning.in_this_process(monkeypatch)
        tuned = avgrid.tune(pa.Table.from_pylist(held), bucket.uri("out"), **options)
        assert avgrid.plan(tuned.study).cells == 12
        written = files.read(files.join(tuned.model, "model.safetensors"))
        seen = {"name": "seen", "clips": tmp_path / "clips.csv"}
        with pytest.raises(avgrid.InputError, match="18 of the 24 clips were used"):
            avgrid.plan(seen | {"models": {"m": {"type": "transformers", "model": tuned.model}}})
    avgrid.tune(tmp_path / "clips.csv", tmp_path / "out", **options)
    assert written == (tmp_path / "out/model/model.safetensors").read_bytes()


@slow
@pytest.mark.parametrize("kind", ["parakeet_ctc", "lasr_ctc"])
def test_other_ctc_families_are_tuned(tmp_path, rows, here, without_ray, kind):
    from support import tiny_recognisers

    tiny_recognisers.build(kind, tmp_path / kind)
    tuned = avgrid.tune(study_of(tmp_path, tmp_path / kind), tmp_path / "out", epochs=1)
    assert largest_difference(weights(tmp_path / "out"), load_file(tmp_path / kind / "model.safetensors")) > 0
    assert avgrid.run(tuned.study, tmp_path / "audit", quiet=True).status.complete
