"""Measure whether speech and multimodal models serve people worse because of how they look or sound.

The names in `__all__` are the whole public interface. Each loads on first use, so importing is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from avgrid.api.check import check as check
    from avgrid.api.comparing import compare as compare
    from avgrid.api.corrections import import_corrections as import_corrections
    from avgrid.api.corrections import review as review
    from avgrid.api.datasets import import_dataset as import_dataset
    from avgrid.api.datasets import make_babble as make_babble
    from avgrid.api.demo import run_demo as run_demo
    from avgrid.api.plan import plan as plan
    from avgrid.api.preview import preview as preview
    from avgrid.api.ratings import export_ratings as export_ratings
    from avgrid.api.ratings import import_ratings as import_ratings
    from avgrid.api.report import analyze as analyze
    from avgrid.api.report import make_report as make_report
    from avgrid.api.results import gate as gate
    from avgrid.api.results import power as power
    from avgrid.api.results import show as show
    from avgrid.api.run import run as run
    from avgrid.api.run import status as status
    from avgrid.api.tune import tune as tune
    from avgrid.datasets.transitions import make_transitions as make_transitions
    from avgrid.errors import InputError as InputError
    from avgrid.models.base import Answer as Answer
    from avgrid.models.base import Model as Model
    from avgrid.models.base import Request as Request
    from avgrid.settings import File as File
    from avgrid.signals import RunStopped as RunStopped
    from avgrid.speech.synthesise import speak as speak

# No name here may also be that of a subpackage, which would replace it on import.
_HOMES = {
    "import_dataset": "api.datasets",
    "make_babble": "api.datasets",
    "make_transitions": "datasets.transitions",
    "plan": "api.plan",
    "preview": "api.preview",
    "check": "api.check",
    "run": "api.run",
    "run_demo": "api.demo",
    "status": "api.run",
    "make_report": "api.report",
    "analyze": "api.report",
    "compare": "api.comparing",
    "gate": "api.results",
    "power": "api.results",
    "show": "api.results",
    "tune": "api.tune",
    "speak": "speech.synthesise",
    "export_ratings": "api.ratings",
    "import_ratings": "api.ratings",
    "review": "api.corrections",
    "import_corrections": "api.corrections",
    "InputError": "errors",
    "RunStopped": "signals",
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
