"""What the models that transformers loads have in common."""

from typing import Any

from pydantic import PrivateAttr

from avgrid import hub
from avgrid.errors import InputError
from avgrid.models.base import Model
from avgrid.settings import Precision

# Used in training only, and absent from well-known checkpoints.
_HARMLESS_IF_MISSING = ("masked_spec_embed",)


class Pretrained(Model):
    model: hub.NameOrFolder
    """A name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    """A branch, tag or commit. A run folder keeps to the commit that it first saw."""
    precision: Precision = "float32"

    _repository: hub.Repository = PrivateAttr()

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        self._repository = hub.find(self.model, self.revision, pins)
        return {"type": self.type, "model": self._repository.identity, "precision": self.precision}

    def _fetch(self, loader: Any, **options: Any) -> Any:
        return loader.from_pretrained(self._repository.location, revision=self._repository.commit, **options)

    def _weights(self, loader: Any, device: str, **options: Any) -> Any:
        import torch

        net, found = self._fetch(
            loader, dtype=getattr(torch, self.precision), output_loading_info=True, **options
        )
        # transformers would fill these with random numbers, and only log it.
        if missing := sorted(
            name for name in found["missing_keys"] if not name.endswith(_HARMLESS_IF_MISSING)
        ):
            raise InputError(
                f"{self.model} lacks {len(missing)} tensors (first: {missing[0]}). Give a whole model."
            )
        return net.to(device).eval()
