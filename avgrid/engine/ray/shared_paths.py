"""Workers never assume the driver's disk: what they must see is checked, and what moves is found again."""

import io
import os
import pickle
import re
import socket
import sys
import uuid
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar, cast

from avgrid import files, signals, storage_retry
from avgrid.errors import InputError, Problems, describe
from avgrid.runs import lease

if TYPE_CHECKING:
    from avgrid.study.materials import Materials

Shipped = TypeVar("Shipped")

_WORKING_DIR = re.compile(r".*/runtime_resources/working_dir_files/[^/]+")
_FOLDERS_TRIED = 8
_SHARE = "Use a disk that every node mounts at the same path, or an s3:// or gs:// URI."


def working_dir() -> str | None:
    """Where this node has unpacked the folder given to `ray job submit --working-dir`."""
    found = (_WORKING_DIR.match(path) for path in (os.getcwd(), *map(str, sys.path)))
    return next((match[0] for match in found if match), None)


def refuse_temporary(run: str) -> None:
    if _WORKING_DIR.match(run):
        raise InputError(
            f"{run} is inside the job's working directory, which Ray deletes after the job. {_SHARE}"
        )


def portable(value: Shipped) -> Shipped:
    """Wrap an actor's argument. It arrives as itself, its paths moved to that node's working directory."""
    return cast(Shipped, _Portable(value, root)) if (root := working_dir()) else value


class _Portable:
    def __init__(self, value: Any, root: str) -> None:
        from ray import cloudpickle

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, found: Any) -> bytes | None:
                inside = type(found) is str and found.startswith(root) and found[len(root) :][:1] in ("", "/")
                return os.fsencode(found[len(root) :]) if inside else None

        data = io.BytesIO()
        Pickler(data).dump(value)
        self._packed = data.getvalue(), root

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._packed

    def __deepcopy__(self, _: Any) -> "_Portable":
        return self


def _unpack(data: bytes, drivers_root: str) -> Any:
    root = working_dir() or drivers_root

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, rest: bytes) -> str:
            return root + os.fsdecode(rest)

    return Unpickler(io.BytesIO(data)).load()


@dataclass(frozen=True)
class Probe:
    """What a worker tries before it does any work."""

    run: str
    marker: str  # exists in the driver's run folder, and in no other of the same name
    inputs: list[str]

    @classmethod
    def of(cls, run: str, materials: "Materials") -> "Probe":
        held = files.listing(lease.folder(run))
        marker = files.join(lease.folder(run), held[0]) if len(held) == 1 else files.join(run, "run.json")
        tables = (
            (face.image for face in materials.faces.values()),
            (file for item in materials.items.values() for file in item.media.values()),
            (file for sound in materials.sounds.values() for file in sound.sources.values()),
            (file for picture in materials.pictures.values() for file in picture.sources.values()),
        )
        stored = (filter(None, (source.stored_in for source in table)) for table in tables)
        one_a_folder = ({files.parent(path): path for path in islice(some, 1000)}.values() for some in stored)
        return cls(
            run, marker, list(chain.from_iterable(islice(paths, _FOLDERS_TRIED) for paths in one_a_folder))
        )

    def problems(self) -> list[str]:
        node = f"a worker on {socket.gethostname()}"
        try:
            if not files.patiently(self.run, lambda: files.exists(self.marker)):
                return [f"{node} does not see the run folder {self.run}. {_SHARE}"]
            self._try_writing()
            missing = next((path for path in self.inputs if not files.exists(path)), None)
        except (OSError, InputError) as error:
            return [f"{node} cannot use {self.run} or the inputs ({describe(error)}). Give each node access."]
        return [f"{node} does not see {missing}. {_SHARE}"] if missing else []

    def _try_writing(self) -> None:
        trial = files.join(lease.folder(self.run), f".{uuid.uuid4().hex}")
        try:
            files.write(trial, b".")
            files.remove(trial)
        except OSError as error:
            if not storage_retry.cause_of(error):  # a full disk is no reason to refuse: commits wait for it
                raise


def check(run: str, materials: "Materials", node_ids: list[str]) -> None:
    """Raise `InputError` if any of these nodes, other than the driver's, fails the probe."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not (others := set(node_ids) - {ray.get_runtime_context().get_node_id()}):
        return
    probe, task = portable(Probe.of(run, materials)), ray.remote(num_cpus=0, max_retries=0)(_problems)
    pending = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(probe)
        for node in others
    ]
    problems = Problems()
    while pending and not problems and not signals.reason():
        ready, pending = ray.wait(pending, timeout=0.5)
        try:
            problems += chain.from_iterable(ray.get(ready))
        except ray.exceptions.RayTaskError as error:
            last = str(error).strip().splitlines()[-1]
            problems.append(f"a worker cannot run avgrid ({last}). Install the same release on every node.")
        except ray.exceptions.RayError:
            pass  # the node is gone. Workers on the one that replaces it try the probe as they start
    problems.raise_any()


def _problems(probe: Probe) -> list[str]:
    return probe.problems()
