"""Measure whether speech and multimodal models serve people worse because of how they look or sound.

The names in `__all__` are the whole public interface. Each loads on first use, so importing is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from avgrid.api.checking import check as check
    from avgrid.api.consulting import gate as gate
    from avgrid.api.consulting import power as power
    from avgrid.api.consulting import show as show
    from avgrid.api.importing import import_dataset as import_dataset
    from avgrid.api.importing import make_babble as make_babble
    from avgrid.api.planning import plan as plan
    from avgrid.api.rating import export_ratings as export_ratings
    from avgrid.api.rating import import_ratings as import_ratings
    from avgrid.api.reporting import analyze as analyze
    from avgrid.api.reporting import make_report as make_report
    from avgrid.api.running import run as run
    from avgrid.api.running import run_demo as run_demo
    from avgrid.api.running import status as status
    from avgrid.api.speaking import speak as speak
    from avgrid.api.transitions import make_transitions as make_transitions
    from avgrid.engine.halt import RunStopped as RunStopped
    from avgrid.errors import InputError as InputError
    from avgrid.models.base import Answer as Answer
    from avgrid.models.base import Model as Model
    from avgrid.models.base import Request as Request
    from avgrid.settings import File as File

# No name here may also be that of a subpackage, which would replace it on import.
_HOMES = {
    "import_dataset": "api.importing",
    "make_babble": "api.importing",
    "make_transitions": "api.transitions",
    "plan": "api.planning",
    "check": "api.checking",
    "run": "api.running",
    "run_demo": "api.running",
    "status": "api.running",
    "make_report": "api.reporting",
    "analyze": "api.reporting",
    "gate": "api.consulting",
    "power": "api.consulting",
    "show": "api.consulting",
    "speak": "api.speaking",
    "export_ratings": "api.rating",
    "import_ratings": "api.rating",
    "InputError": "errors",
    "RunStopped": "engine.halt",
    "Answer": "models.base",
    "Model": "models.base",
    "Request": "models.base",
    "File": "settings",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'avgrid' has no attribute '{name}'")
    return getattr(import_module(f"avgrid.{_HOMES[name]}"), name)
