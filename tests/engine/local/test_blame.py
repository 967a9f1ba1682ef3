"""When failed cells stop their stage."""

import time

from avgrid.engine.local.blame import Failure, FailureStreak


def failures(count, item, error="no memory", killer=False):
    return [Failure(f"{item}-{number}", item, error, True, killer) for number in range(count)]


def test_a_long_streak_on_one_item_takes_linear_time():
    streak, commit, start = FailureStreak(), failures(50, "a"), time.thread_time()
    assert not any(streak.add(0, commit) for _ in range(4000))
    assert time.thread_time() - start < 2  # going through all earlier failures each time takes over 10 s
    reason = streak.add(1, failures(1, "b", "other") + failures(1, "c"))
    assert reason == "200,002 of the last 200,003 cells failed, 200,001 of them with: no memory"


def test_successes_end_a_streak():
    streak = FailureStreak()
    assert not streak.add(0, failures(99, "a", "earlier") + failures(7, "b", killer=True))
    assert not streak.add(10, [])
    assert not streak.add(0, failures(1, "c", killer=True) + failures(50, "d"))
    assert not streak.add(0, failures(49, "d"))
    assert streak.add(0, failures(1, "e")) == "101 of the last 101 cells failed, 101 of them with: no memory"
