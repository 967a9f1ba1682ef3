"""The fallback by segment: what the second model is sent, what is paid, and how the transcript is joined."""

import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import avgrid
from avgrid.models.base import Segment
from avgrid.study.cells.segments import doubtful, starts
from avgrid.tasks.transcribe.fillers import Fillers
from support.loopback import error
from support.studies import avgrid_cli, cells, write_sound, write_study, write_table

# By the clip's length in seconds.
SEGMENTS = {
    "2": [(0, 2, "all is well")],
    "3": [(0, 3, "uh um")],
    "6": [(0, 1.8, "Um, one"), (2.2, 4, "two three"), (4, 5, "four uh"), (5, 6, "uh five")],
}
FIRST = {"type": "detailed", "segments": {name: [*map(list, rows)] for name, rows in SEGMENTS.items()}}
PRICE = {"api": "transcription", "usd_per_audio_minute": 60, "attempts": 1}


@pytest.fixture
def study(tmp_path):
    rows = [{"clip_id": f"c{n}", "audio": f"{n}.wav", "text": "one two", "speaker": n} for n in SEGMENTS]
    for n, row in zip(SEGMENTS, rows, strict=True):
        write_sound(tmp_path / row["audio"], int(n), int(n))
    write_table(tmp_path / "clips.csv", rows)

    def write(second, models=None, hybrid=None, **settings):
        mixed = {"type": "hybrid", "first": FIRST, "second": second} | (hybrid or {})
        return write_study(tmp_path, clips="clips.csv", models=(models or {}) | {"mixed": mixed}, **settings)

    return write


@pytest.fixture
def service(server_without_ray):
    server_without_ray.respond = lambda call: f"HEARD{len(call.audio) / 16_000:g}"
    return server_without_ray


def transcripts(run, stage="mixed"):
    return {cell["clip_id"]: cell["answer"] for cell in cells(run) if cell["stage"] == stage}


def test_a_paid_model_hears_only_the_doubtful_segments_and_only_once(study, service, tmp_path):
    path, run = study(service.openai(**PRICE)), tmp_path / "run"
    plan = avgrid.plan(path)
    assert plan.cost_usd == pytest.approx(11) and any("the most sound" in note for note in plan.notes)

    outcome = avgrid.run(path, run, quiet=True)

    assert outcome.status.complete and outcome.status.stages["mixed"].cells == 3
    long, short = (soundfile.read(tmp_path / f"{n}.wav", dtype="float32")[0] for n in (6, 3))
    wanted = [long[:32_000], long[64_000:], short]
    assert sorted(call.audio.tobytes() for call in service.calls) == sorted(x.tobytes() for x in wanted)
    assert transcripts(run) == {"c2": "all is well", "c3": "HEARD3", "c6": "HEARD2 two three HEARD2"}
    assert json.loads((run / "run.json").read_text())["format_version"] == 2
    assert avgrid.run(path, run, quiet=True).answers.asked == 0

    # Of the spans under another limit, one is new.
    path = study(service.openai(**PRICE), hybrid={"fillers": ["uh", "three"], "filler_rate": 40})
    assert avgrid.run(path, run, quiet=True).answers.asked == 1
    assert transcripts(run)["c6"] == "Um, one HEARD4"
    assert avgrid.run(path, run, refresh="mixed", quiet=True).answers.asked == 3 + 2


def test_a_whole_clip_shares_its_answer_with_the_second_model_alone(study, service, tmp_path):
    models = {"paid": service.openai(**PRICE), "own": FIRST}
    remedies = {"clean": {"type": "filler_filter", "model": "mixed"}}
    service.respond = lambda call: "so um yes"
    path = study("paid", models, {"first": "own"}, analysis={"remedies": remedies})
    assert [*avgrid.run(path, tmp_path / "run", quiet=True).status.stages] == ["paid", "own", "mixed"]
    assert len(service.calls) == 3 + 2
    assert transcripts(tmp_path / "run", "clean")["c6"] == "so yes two three so yes"


def test_without_a_doubtful_segment_nothing_is_asked(study, service, tmp_path):
    path, run = study(service.openai(**PRICE), analysis={"fillers": ["er"]}), tmp_path / "run"
    assert avgrid.run(path, run, quiet=True).status.complete and not service.calls
    assert transcripts(run) == transcripts(run, "mixed.first")


def test_a_failed_segment_leaves_its_clip_unscored_until_it_is_answered(study, service, tmp_path):
    path, run, usual = study(service.openai(**PRICE)), tmp_path / "run", service.respond
    end = soundfile.read(tmp_path / "6.wav", dtype="float32")[0][64_000:]
    service.respond = lambda call: error(400) if np.array_equal(call.audio, end) else usual(call)
    assert avgrid.run(path, run, quiet=True).status.failed == 1
    statuses = {cell["clip_id"]: cell["status"] for cell in cells(run) if cell["stage"] == "mixed"}
    assert statuses == {"c2": "ok", "c3": "ok", "c6": "failed"}
    service.respond = usual
    assert avgrid.run(path, run, quiet=True).answers.asked == 1
    assert transcripts(run)["c6"] == "HEARD2 two three HEARD2"


def test_each_condition_and_repeat_is_cut_from_its_own_sound(study, service, tmp_path):
    noise = {"clean": None, "fast": [{"type": "speed", "factor": 2}]}
    first = FIRST | {"segments": FIRST["segments"] | {"1": [[0, 1, "fine"]]}}
    path = study(service.openai(**PRICE), hybrid={"first": first}, noise=noise, repeats=2)
    avgrid.run(path, tmp_path / "run", quiet=True)
    own = [cell for cell in cells(tmp_path / "run") if (cell["stage"], cell["clip_id"]) == ("mixed", "c6")]
    found = {(cell["noise"], cell["repeat"]): cell["answer"] for cell in own}
    each = {"clean": "HEARD2 two three HEARD2", "fast": "HEARD3"}
    assert found == {(name, repeat): text for name, text in each.items() for repeat in (0, 1)}


def test_among_many_models_a_hybrid_and_a_remedy_still_meet_their_bases(study, tmp_path, without_ray):
    models = {f"m{n}": {"type": "fake"} for n in range(4)}
    remedies = {"clean": {"type": "filler_filter", "model": "m3"}}
    path = study({"type": "fake"}, models, analysis={"remedies": remedies})
    contrasts = avgrid.run(path, tmp_path / "run", quiet=True).report.contrasts
    pairs = {(line["model"], line["baseline"]) for line in contrasts if line["baseline"] != "m0"}
    assert pairs == {("mixed", "mixed.first"), ("clean", "m3")}


def test_wordings_do_not_reach_a_hybrid(study, service, tmp_path):
    path = study("chat", {"chat": service.openai()}, prompts={"terse": "Write it down."})
    avgrid.run(path, tmp_path / "run", quiet=True)
    assert [call.text == "Write it down." for call in service.calls] == [True] * 3 + [False] * 3
    assert transcripts(tmp_path / "run")["c6"] == "HEARD2 two three HEARD2"


def test_preview_and_check_take_a_hybrid(study, tmp_path, without_ray):
    path = study({"type": "fake"})
    assert any("doubtful segments" in note for note in avgrid.preview(path, tmp_path / "preview").notes)
    assert avgrid.check(path).stages["mixed"].answered == 6


@pytest.mark.parametrize(
    ("hybrid", "settings", "cause"),
    [
        ({"first": {"type": "fake"}}, {}, "timestamps: true"),
        ({"second": {"type": "fake", "inputs": ["text"]}}, {}, "can hear nothing"),
        ({"second": "nobody"}, {}, "no plain model named 'nobody'"),
        ({"second": {"type": "hybrid", "first": "a", "second": "b"}}, {}, "cannot hold another hybrid"),
        ({"filler_rate": 100}, {}, "filler_rate"),
        ({}, {"task": {"type": "respond"}}, "this task makes none"),
    ],
)
def test_bad_input_is_refused_by_plan(study, hybrid, settings, cause):
    result = avgrid_cli("plan", study({"type": "fake"}, hybrid=hybrid, **settings))
    assert result.code == 2 and cause in result.err


TIMES = st.floats(-1, 12)


@given(st.lists(st.builds(Segment, TIMES, TIMES, st.sampled_from(["uh", "word", ""])), min_size=1))
def test_whatever_the_times_every_filler_is_in_one_span_that_is_long_enough(segments):
    spans, samples = doubtful(segments, 160_000, Fillers(["uh"]), 0), 160_000
    edges = [edge for start, end in spans for edge in (start, end or samples)]
    assert all(np.diff(edges) >= 8000) and all(0 <= edge <= samples for edge in edges)
    for segment, at in zip(segments, starts(segments), strict=True):
        assert segment.text != "uh" or sum(a <= at and (b is None or at < b) for a, b in spans) == 1


@pytest.mark.parametrize(
    ("text", "segments", "sent_s", "joined"),
    [
        ("One two. Um, four.", [(0, 2, "one"), (2, 4, "two"), (4, 6, "um four")], 2, "One two. X"),
        ("I don't know, um", [(0, 1, "I don"), (1, 4, "'t know,"), (4, 6, " um")], 2, "I don't know, X"),
        ("¿Sí? Um ¿No?", [(0, 1, "sí"), (1, 4, "um"), (4, 6, "no")], 3, "¿Sí? X ¿No?"),
        ("one two uh", [(0, 0, "one"), (2, 0, "two"), (4, 0, "uh")], 2, "one two X"),
        ("one two uh", [(0, None, "one"), (2, None, "two"), (4, None, "uh")], 2, "one two X"),
        ("one two uh", [(0, 6, "one"), (2, 6, "two"), (4, 6, "uh")], 2, "one two X"),
        ("one uh three four", [(0, 2, "one"), (2, 4, "uh"), (4, 5, "three")], 6, "X"),
        ("one uh three", [(0, 2, "one"), (4, 6, "uh"), (2, 4, "three")], 6, "X"),
    ],
    ids=["bare", "mid-word", "marks", "ends of 0", "no ends", "overlaps", "words missing", "out of order"],
)
def test_untidy_segments_lose_no_word_and_send_the_right_sound(
    study, service, tmp_path, text, segments, sent_s, joined
):
    first = FIRST | {"segments": {"2": [[0, 2, "a"]], "3": [[0, 3, "b"]], "6": [*map(list, segments)]}}
    service.respond = lambda call: "X"
    path = study(service.openai(**PRICE), hybrid={"first": first | {"texts": {"6": text}}})
    avgrid.run(path, tmp_path / "run", quiet=True)
    assert [len(call.audio) / 16_000 for call in service.calls] == [sent_s]
    assert transcripts(tmp_path / "run")["c6"] == joined


def test_a_script_without_spaces_gains_none(study, service, tmp_path):
    segments = {"2": [[0, 2, "a"]], "3": [[0, 3, "b"]], "6": [[0, 2, "今天"], [2, 4, "天气"], [4, 6, "嗯"]]}
    first = FIRST | {"segments": segments, "texts": {"6": "今天天气嗯"}}
    service.respond = lambda call: "很好"
    path = study(service.openai(**PRICE), hybrid={"first": first, "fillers": ["嗯"]})
    avgrid.run(path, tmp_path / "run", quiet=True)
    assert transcripts(tmp_path / "run")["c6"] == "今天天气很好"


def test_part_of_a_recording_is_cut_from_that_part_and_the_budget_holds(study, service, tmp_path):
    write_sound(tmp_path / "long.wav", 1, 30)
    rows = [
        {"clip_id": f"c{at}", "audio": "long.wav", "start_s": at, "end_s": at + 6, "text": "one two"}
        for at in (3, 10, 20)
    ]
    write_table(tmp_path / "clips.csv", rows)
    path, run = study(service.openai(**PRICE, budget_usd=7)), tmp_path / "run"
    avgrid.run(path, run, quiet=True)
    assert 0 < sum(len(call.audio) for call in service.calls) <= 7 * 16_000
    assert avgrid.run(study(service.openai(**PRICE, budget_usd=13)), run, quiet=True).status.complete
    sound = soundfile.read(tmp_path / "long.wav", dtype="float32")[0]
    wanted = [sound[16_000 * at : 16_000 * (at + 2)] for at in (3, 7, 10, 14, 20, 24)]
    assert sorted(call.audio.tobytes() for call in service.calls) == sorted(x.tobytes() for x in wanted)
