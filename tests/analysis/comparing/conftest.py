"""Folders to compare. Their own reports' permutation tests are not under test here."""

import pytest


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("avgrid.analysis.results.draws_for", lambda *_: 19)
