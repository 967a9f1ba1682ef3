import os
import signal
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

from avgrid.engine import runner
from avgrid.engine.local import warm_process
from avgrid.engine.ray import cluster
from support.in_process import InProcessPools
from support.lab import lab  # noqa: F401
from support.services import endpoint, server, server_without_ray  # noqa: F401

# Workers and child processes must find the plug-ins too.
_PLUGINS = str(Path(__file__).parent / "plugins")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_PLUGINS, os.environ.get("PYTHONPATH")]))
os.environ["AVGRID_TRACEBACK"] = "1"
os.environ.pop("RAY_ADDRESS", None)
# A shell's background jobs ignore Ctrl-C, and the runs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Drawing takes longer than the rest of a small report, so only the tests that may look at figures do it.

    A hook, unlike a fixture, also reaches the reports that a module's fixtures make.
    """
    module = vars(item.module)
    in_a_browser = "report" in item.path.parent.parts[-2:] and any(
        getattr(each, "__module__", "") == "support.browser" for each in module.values()
    )
    wanted = "drawn" in item.fixturenames or in_a_browser or item.get_closest_marker("slow")
    os.environ["AVGRID_NO_FIGURES"] = "0" if wanted else "1"


@pytest.fixture(scope="session")
def drawn():
    """The reports that a test makes have their figures."""


@pytest.fixture(scope="session")
def data():
    """Gives the path of a real file or folder. Where the data is promised, a missing file fails."""
    if not (root := os.environ.get("AVGRID_TEST_DATA")):
        pytest.skip("needs real data: set AVGRID_TEST_DATA (see docs/development.md)")

    def path(name):
        found = Path(root).resolve() / "data" / name
        assert found.exists(), f"{found} is missing"
        return found

    return path


@pytest.fixture(scope="module")
def shared_ray():
    """One private Ray for a module's in-process runs."""
    with cluster.connect():
        yield


@pytest.fixture
def without_ray(monkeypatch):
    """Runs call the real workers in this process. For tests that watch them, or that are not about Ray."""
    with InProcessPools() as pools:
        monkeypatch.setattr(cluster, "connect", nullcontext)
        monkeypatch.setattr(runner, "open_pools", lambda: nullcontext(pools))
        monkeypatch.setattr(warm_process, "suits", lambda model: False)
        yield pools
