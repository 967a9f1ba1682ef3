import sys

import pytest

from avgrid.user_code.modules import Modules


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    """Without Ray, users' modules are installed in this process."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield
    Modules().install()
