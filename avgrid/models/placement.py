"""Where and how a model runs. None of it is in the cells' keys."""

from typing import Any, Self

from pydantic import Field, JsonValue, field_serializer, field_validator, model_validator

from avgrid.errors import suggestion
from avgrid.settings import Name, Settings

# Ray takes `working_dir` and `py_modules` from a local path only for a whole job.
_RUNTIME_ENV_KEYS = ("env_vars", "pip", "uv", "conda", "image_uri", "py_executable", "py_modules", "config")
_HIDDEN = "(hidden)"


class Placement(Settings):
    batch_size: int | None = Field(None, ge=1)
    """Cells per call. By default 16 on a CPU, and as many as fit on a GPU. Halved if memory runs out."""
    workers: int | None = Field(None, ge=1)
    """A fixed number of copies of the model. By default they fill the GPUs, or else one a machine."""
    min_workers: int | None = Field(None, ge=1)
    """The stage starts once the cluster has room for this many copies. By default 1."""
    max_workers: int | None = Field(None, ge=1)
    """The pool grows to this many copies, and an autoscaler adds nodes. By default, one for every GPU."""
    gpus: float | None = Field(None, ge=0)
    """For each copy: 0 for the CPU, a fraction to share a GPU, or a whole number. By default 1, if any."""
    accelerator_type: Name | None = None
    """The kind of GPU by Ray's name for it, such as A100 or L4."""
    runtime_env: dict[str, JsonValue] | None = Field(None, repr=False)
    """Ray's runtime environment for this model alone, such as `pip` or `env_vars`."""

    def default_batch_size(self, device: str) -> int | None:
        """Cells per call on `cpu` or `cuda`, unless the study sets `batch_size`. None follows free memory."""
        return 16 if device == "cpu" else None

    def whole_gpus(self) -> int:
        """How many GPUs each copy must have to itself, where there are GPUs. 0 if it can share one."""
        return 0

    @field_validator("gpus")
    @classmethod
    def _ray_can_reserve(cls, gpus: float | None) -> float | None:
        if gpus and (gpus < 0.001 or (gpus > 1 and gpus % 1)):
            raise ValueError("give 0, a fraction of one GPU from 0.001, or a whole number.")
        return gpus

    @field_validator("runtime_env")
    @classmethod
    def _ray_can_apply(cls, given: dict[str, Any] | None) -> dict[str, Any] | None:
        for key in given or ():
            if key not in _RUNTIME_ENV_KEYS:
                raise ValueError(f"unknown key '{key}'. {suggestion(key, _RUNTIME_ENV_KEYS)}")
        if not given or "env_vars" not in given:
            return given
        variables = given["env_vars"]
        if not isinstance(variables, dict) or any(type(v) not in (str, int) for v in variables.values()):
            raise ValueError('env_vars must map names to text, as in {NCCL_DEBUG: "INFO"}. Add quotes.')
        return given | {"env_vars": {name: str(value) for name, value in variables.items()}}

    @field_serializer("runtime_env")
    def _hide_values(self, given: dict[str, Any] | None) -> dict[str, Any] | None:
        """run.json gets the names alone: a variable or a package index's address can hold a secret."""
        return given and {
            key: dict.fromkeys(value, _HIDDEN) if key == "env_vars" else _HIDDEN
            for key, value in given.items()
        }

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.workers and (self.min_workers or self.max_workers):
            raise ValueError("`workers` fixes the number. Remove it, or `min_workers` and `max_workers`.")
        if self.min_workers and self.max_workers and self.min_workers > self.max_workers:
            raise ValueError("`min_workers` is above `max_workers`. Lower it.")
        if self.accelerator_type and self.gpus == 0:
            raise ValueError("`gpus: 0` asks for no GPU. Remove it, or `accelerator_type`.")
        if self.gpus and self.gpus < (needed := self.whole_gpus()):
            raise ValueError(
                f"each copy of this model needs {needed} whole GPU(s). Raise `gpus`, or remove it."
            )
        return self
