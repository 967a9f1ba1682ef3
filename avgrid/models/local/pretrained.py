"""What the models that are saved in transformers' layout have in common."""

import os
from typing import Any, ClassVar

from pydantic import PrivateAttr

from avgrid import hub
from avgrid.errors import InputError
from avgrid.models.base import Model
from avgrid.models.local import adapters, file_checks, model_parts
from avgrid.settings import Precision

# Used in training only, and absent from well-known checkpoints.
_HARMLESS_IF_MISSING = ("masked_spec_embed",)


class Pretrained(Model):
    model: hub.NameOrFolder
    """A name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    """A branch, tag or commit. A run folder keeps to the commit that it first saw."""
    precision: Precision = "float32"

    IS_CODE: ClassVar[bool] = False  # whether its loader may read any of its files
    _parts: model_parts.Parts = PrivateAttr()
    _has_code: bool = PrivateAttr(False)  # of its own, which it is allowed to run
    _code_commit: str | None = PrivateAttr(None)  # if that is in another repository

    def identify(self, pins: hub.Pins) -> dict[str, Any]:
        self._parts = self._find(pins)
        own, base = self._parts.own, self._parts.base
        identity: dict[str, Any] = {"type": self.type, "model": own.identity, "precision": self.precision}
        if self._parts.has_adapter:
            identity["adapter of"] = (base or own).identity
        return identity | self._identify_code(pins)

    def repositories(self) -> list[hub.Repository]:
        """Where `identify` found its files: its own, then those of an adapter's base."""
        return [found for found in (self._parts.own, self._parts.base) if found]

    def _find(self, pins: hub.Pins) -> model_parts.Parts:
        own = hub.find(self.model, self.revision, pins, own_code=self.IS_CODE)
        file_checks.check_files(own)
        if own.has(model_parts.ADAPTER) or any(map(own.has, model_parts.ADAPTER_WEIGHTS)):
            raise InputError(
                f"{self.model} holds an adapter, which `type: {self.type}` cannot apply. {adapters.MERGE}"
            )
        return model_parts.Parts(own)

    def _identify_code(self, pins: hub.Pins) -> dict[str, Any]:
        """A model's own code may stand in for transformers', and may be fetched from another repository."""
        if (trusted := getattr(self, "trust_remote_code", None)) is None:
            return {}
        maps = [self._parts.json(name).get("auto_map") for name in hub.NAMING_CODE]
        classes = [name for found in maps if found for name in _strings(found)]
        self._has_code, state = bool(trusted and classes), "trusted" if trusted else "not run"
        others = sorted({name.partition("--")[0] for name in classes if "--" in name}) if trusted else []
        if len(others) > 1:
            raise InputError(
                f"{self.model} runs code from {' and '.join(others)}. Copy that into its folder."
            )
        if others:
            state = self._code_commit = str(hub.find(others[0], None, pins).commit)
        subject = f"code of {self._parts.own.identity}"
        return {"code": state} if classes and hub.enters_keys(pins, subject, state) else {}

    def _runs_here(self) -> bool:
        """A cluster's nodes, or the model's own environment, may have libraries that this process lacks."""
        return not self.runtime_env and os.environ.get("RAY_ADDRESS", "local") in ("", "local")

    def _trust(self) -> dict[str, Any]:
        code = {"code_revision": self._code_commit} if self._code_commit else {}
        return {"trust_remote_code": getattr(self, "trust_remote_code", False), **code}

    def _fetch(self, loader: Any, **options: Any) -> Any:
        with self._parts.without_adapter() as (location, revision):
            loaded = loader.from_pretrained(location, revision=revision, **options)
        for repository in filter(None, (self._parts.own, self._parts.base)):
            repository.check()  # again, since loading can take minutes
        return loaded


class Adaptable(Pretrained):
    """transformers runs it, so an adapter can be applied."""

    base_model: hub.NameOrFolder | None = None
    """The model under an adapter that was saved alone. By default, the one that the adapter names."""

    def _find(self, pins: hub.Pins) -> model_parts.Parts:
        own = hub.find(self.model, self.revision, pins)
        file_checks.check_files(own)
        if own.has(model_parts.ADAPTER):
            adapters.check(own)
            if self._runs_here():
                adapters.require_peft()
        elif any(map(own.has, model_parts.ADAPTER_WEIGHTS)):
            raise InputError(
                f"{self.model} has an adapter's weights, but no {model_parts.ADAPTER}. "
                "Copy the whole adapter."
            )
        elif not own.has("config.json") and (
            inner := [n for n in own.names if n.endswith(f"/{model_parts.ADAPTER}")]
        ):
            raise InputError(
                f"{self.model} holds no model, but an adapter in {inner[0].rpartition('/')[0]}. "
                "Give that folder, on a disk or in a bucket."
            )
        found = model_parts.find(own, self.base_model, pins)
        if found.base:
            file_checks.check_files(found.base)
        return found

    def _weights(self, loader: Any, device: str, **options: Any) -> Any:
        import torch

        net, found = self._fetch(
            loader, dtype=getattr(torch, self.precision), output_loading_info=True, **options
        )
        given = adapters.apply(net, self._parts.own) if self._parts.has_adapter else set()
        # transformers would fill these with random numbers, and only log it.
        if missing := sorted(
            name for name in set(found["missing_keys"]) - given if not name.endswith(_HARMLESS_IF_MISSING)
        ):
            raise InputError(
                f"{self.model} lacks {len(missing)} tensors (first: {missing[0]}). Give a whole model."
            )
        return net.to(device).eval()


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [
            text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item)
        ]
    return [value] if isinstance(value, str) else []
