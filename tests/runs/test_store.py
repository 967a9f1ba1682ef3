import errno
import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.base import Answer
from avgrid.runs import parquet
from avgrid.runs.store import Lookup, Store, Stored

STAGE = "0123456789abcdef"
PARTITION = f"{STAGE}/clip"
ANSWERS = st.builds(
    lambda **fields: Stored(**fields),  # the other fields keep their defaults
    key=st.sampled_from("abcd"),
    status=st.sampled_from(["ok", "refused", "failed"]),
    answer=st.text("xy", max_size=2),
    error=st.none(),
    answered_ns=st.integers(0, 10**6),
    cost_usd=st.none() | st.just(0.25),
)


def parts(run):
    return sorted((run / "answers" / PARTITION).iterdir())


def filled(run, count=6):
    for number in range(count):
        Store(str(run)).commit(PARTITION, [Stored(f"k{number}", "ok", "words", None, number)])
    return dict(Store(str(run)).answers(PARTITION))


def test_an_answer_comes_back_whole(tmp_path):
    stored = Stored.of("k", Answer("dŵr \ud800", language="cy", input_tokens=3))
    Store(str(tmp_path)).commit(PARTITION, [stored])
    found = Store(str(tmp_path)).answers(PARTITION)["k"]
    assert (found.answer, found.language, found.input_tokens) == ("dŵr ?", "cy", 3)


@settings(max_examples=25)
@given(st.lists(ANSWERS, min_size=5, max_size=9, unique_by=lambda a: a.answered_ns), st.integers(0, 9))
def test_compaction_changes_no_winner_and_no_bill_wherever_it_is_cut_short(tmp_path_factory, stored, cut):
    run = tmp_path_factory.mktemp("run")
    for answer in stored:
        Store(str(run)).commit(PARTITION, [answer])
    winners = {}
    for key in {answer.key for answer in stored}:
        in_time = sorted((a for a in stored if a.key == key), key=lambda a: a.answered_ns)
        winners[key] = next((a for a in in_time if a.status != "failed"), in_time[-1])
    removed, remove = [], files.remove

    def remove_until_killed(path):
        if len(removed) == cut:
            raise KeyboardInterrupt
        removed.append(remove(path))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "remove", remove_until_killed)
        if cut < len(stored):
            with pytest.raises(KeyboardInterrupt):
                Store(str(run)).compact(STAGE)
    for _ in range(2):
        assert Store(str(run)).answers(PARTITION) == winners
        assert sorted(Store(str(run)).history(STAGE), key=repr) == sorted(stored, key=repr)
        found = Lookup(str(run))(PARTITION, pa.chunked_array([list("abcd")]))["answered_ns"].to_pylist()
        assert found == [winners[key].answered_ns if key in winners else None for key in "abcd"]
        Store(str(run)).compact(STAGE)
    assert len(parts(run)) <= 4


def test_a_reader_misses_nothing_when_parts_are_merged_under_it(tmp_path, monkeypatch):
    expected, listing = filled(tmp_path), files.listing

    def listed_then_merged(folder):
        names = listing(folder)
        monkeypatch.setattr(files, "listing", listing)
        Store(str(tmp_path)).compact(STAGE)
        return names

    monkeypatch.setattr(files, "listing", listed_then_merged)
    assert Store(str(tmp_path)).answers(PARTITION) == expected
    assert len(parts(tmp_path)) == 1


def test_compaction_keeps_a_damaged_part_and_a_later_releases_column(tmp_path, caplog):
    filled(tmp_path)
    damaged, newer, *_ = parts(tmp_path)
    damaged.write_bytes(damaged.read_bytes()[:200])
    pq.write_table(pq.read_table(newer).append_column("mood", pa.array(["calm"])), newer)
    with caplog.at_level(logging.WARNING):
        Store(str(tmp_path)).compact(STAGE)
    assert f"{damaged} is damaged" in caplog.text
    (merged,) = set(parts(tmp_path)) - {damaged}
    assert damaged.exists() and pq.read_table(merged)["mood"].to_pylist().count("calm") == 1
    assert len(Store(str(tmp_path)).answers(PARTITION)) == 5


def test_a_part_that_cannot_be_read_is_not_taken_for_unanswered_cells(tmp_path, monkeypatch):
    expected, read, failures = filled(tmp_path), files.read, [1, 1]

    def failing(path):
        if failures and failures.pop():
            raise InputError("cannot be read") from OSError(errno.ESTALE, "Stale file handle")
        return read(path)

    monkeypatch.setattr(files, "read", failing)
    assert Store(str(tmp_path)).answers(PARTITION) == expected
    failures += [1] * 100
    monkeypatch.setenv("AVGRID_STORAGE_PATIENCE_S", "0")
    with pytest.raises(InputError, match="cannot be read"):
        Store(str(tmp_path)).answers(PARTITION)


def test_rows_are_found_by_positions_of_a_type_too_small_for_the_file(tmp_path):
    path = tmp_path / "t.parquet"
    path.write_bytes(parquet.to_bytes([pa.table({"n": range(at, at + 200)}) for at in (0, 200)]))
    found = parquet.rows_at(str(path), [np.array([5], np.int8), np.array([150, 399], np.int16)], ["n"])
    assert [table["n"].to_pylist() for table, _ in found] == [[5, 150], [399]]
