"""Running one function on a group of workers with Ray Train. Import this only within `cluster.connect`."""

import os
import socket
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import ray
from pyarrow import fs
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from avgrid import files, signals
from avgrid.engine.allocator import KEEPING_MEMORY
from avgrid.engine.ray import capacity, cluster, shared_paths, sizing
from avgrid.engine.training import Member, Team
from avgrid.errors import InputError, describe
from avgrid.study.materials import Materials

_RESTARTS = 3  # of the whole group, after a worker or its node is lost
_PATIENCE = timedelta(minutes=30)  # of one worker for another, as in Ray Train's own process group
_POLL_S = 0.5
_MOST_THREADS = 16  # a small batch gains nothing from more
_CPUS_BESIDE_A_GPU = 4


@dataclass(frozen=True)
class _Share:
    """What each worker gets."""

    cpus: float
    gpus: int


def train(
    work: Callable[[Member], None],
    team: Team,
    materials: Materials,
    out: str,
    on_message: Callable[[Any], None],
) -> None:
    """Call `work` on every worker, and again if one is lost. It must find its own checkpoint.

    `on_message` gets what workers tell, and None when they have told nothing for a moment. It may raise.
    """
    share = _share(team, capacity.nodes())
    shared_paths.check(out, materials, [node.id for node in capacity.nodes() if node.cpus or node.gpus])
    is_private = cluster.is_private()
    with _folder_for_ray(out, is_private) as folder, _leader(is_private) as leader:
        running = leader.fit.remote(shared_paths.portable(work), team.workers, share, folder, is_private)
        has_begun = False
        while True:
            has_ended = bool(ray.wait([running], timeout=_POLL_S)[0])
            try:
                messages = ray.get(leader.collect.remote(bool(signals.reason())))
                failure = ray.get(running) if has_ended else None
            except ray.exceptions.RayError as error:
                messages, failure = [], _last_line(error)
            for message in messages or [None]:
                on_message(message)
            has_begun |= bool(messages)
            if failure:
                raise signals.RunStopped(f"the training failed ({failure})")
            if has_ended or (signals.reason() and not has_begun):
                return


def _share(team: Team, nodes: list[sizing.Node]) -> _Share:
    gpus = int(any(node.gpus for node in nodes)) if team.gpus is None else team.gpus

    def room(cpus: int) -> int:
        return sum(int(min(node.cpus // cpus, node.gpus if gpus else team.workers)) for node in nodes)

    for cpus in range(_CPUS_BESIDE_A_GPU if gpus else _MOST_THREADS, 0, -1):
        if room(cpus) >= team.workers:
            return _Share(cpus, gpus)
    if gpus and sum(int(node.gpus) for node in nodes) >= team.workers:
        return _Share(0, gpus)
    if not cluster.is_private() and capacity.is_elastic():
        return _Share(1, gpus)
    each = "a GPU" if gpus else "a CPU"
    raise InputError(
        f"{team.workers} workers need {each} each, and the cluster has {sizing.summary(nodes)}. "
        f"Lower --workers{', or give --gpus 0' if gpus else ''}."
    )


@contextmanager
def _folder_for_ray(out: str, is_private: bool) -> Iterator[str]:
    """Ray Train wants one that all workers see. It holds nothing that a later attempt needs."""
    if is_private:
        with tempfile.TemporaryDirectory(prefix="avgrid-train-", ignore_cleanup_errors=True) as folder:
            yield folder
        return
    folder = files.join(out, f".ray-{uuid.uuid4().hex[:8]}")
    try:
        yield folder
    finally:
        with suppress(OSError):
            system, path = _located(folder)
            system.delete_dir(path)


def _located(folder: str) -> tuple[fs.FileSystem, str]:
    return fs.FileSystem.from_uri(folder) if files.is_uri(folder) else (fs.LocalFileSystem(), folder)


@contextmanager
def _leader(is_private: bool) -> Iterator[Any]:
    context = ray.get_runtime_context()
    variables = {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600"}  # an autoscaler's node takes minutes
    variables["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # a process whose news no worker reads
    if is_private:  # or Ray Train would search this machine for a Ray to ask about its controller
        variables["RAY_ADDRESS"] = context.gcs_address
    actor = (
        ray.remote(_Leader)
        .options(
            num_cpus=0,
            max_concurrency=4,
            scheduling_strategy=NodeAffinitySchedulingStrategy(context.get_node_id(), soft=False),
            runtime_env={"env_vars": variables},
        )
        .remote()
    )
    try:
        yield actor
    finally:
        if ray.is_initialized():
            ray.kill(actor)


class _Leader:
    """Starts Ray Train and passes messages on. Ray Train cannot be cancelled, but it ends with this actor."""

    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._stopping, self._lock = False, threading.Lock()

    def tell(self, message: Any) -> bool:
        with self._lock:
            self._messages.append(message)
        return self._stopping

    def collect(self, stopping: bool) -> list[Any]:
        with self._lock:
            messages, self._messages, self._stopping = self._messages, [], stopping
        return messages

    def fit(
        self, work: Callable[[Member], None], workers: int, share: _Share, folder: str, is_private: bool
    ) -> str | None:
        """Gives the cause, if the training fails."""
        from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError

        leader, shipped = ray.get_runtime_context().current_actor, shared_paths.portable(work)
        variables = {} if share.gpus else {"CUDA_VISIBLE_DEVICES": "", **KEEPING_MEMORY}
        if is_private:
            variables |= {"GLOO_SOCKET_IFNAME": _loopback(), "NCCL_SOCKET_IFNAME": _loopback()}
        system, path = _located(folder)
        meets_itself = is_private or workers == 1
        trainer = _trainer(meets_itself)(
            lambda: _work(shipped, leader, share, folder if meets_itself else None),
            scaling_config=ScalingConfig(
                num_workers=workers,
                use_gpu=bool(share.gpus),
                resources_per_worker={"CPU": share.cpus} | ({"GPU": share.gpus} if share.gpus else {}),
            ),
            run_config=RunConfig(
                name="train",
                storage_path=path,
                storage_filesystem=system,
                failure_config=FailureConfig(max_failures=_RESTARTS, controller_failure_limit=_RESTARTS),
                worker_runtime_env={"env_vars": variables},
            ),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            return _last_line(error)
        return None


def _loopback() -> str:
    return "lo" if "lo" in (name for _, name in socket.if_nameindex()) else "lo0"


def _last_line(error: BaseException) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()]
    return lines[-1].strip()[:500] if lines else describe(error)


def _trainer(meets_itself: bool) -> Callable[..., Any]:
    """Workers on one machine set up their own process group: torch's usual meeting point listens on every
    interface, and looks up its clients' names. That also spares two of Ray's processes the import of torch.
    """
    if not meets_itself:
        from ray.train.torch import TorchTrainer

        return TorchTrainer
    from ray.train.backend import Backend, BackendConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class SharingGpus(Backend):
        share_cuda_visible_devices = True  # as NCCL needs

    class Config(BackendConfig):
        backend_cls = SharingGpus

    return partial(DataParallelTrainer, backend_config=Config())


def _work(work: Callable[[Member], None], leader: Any, share: _Share, meeting_folder: str | None) -> None:
    import ray.train
    import torch

    context = ray.train.get_context()
    rank, workers = context.get_world_rank(), context.get_world_size()
    threads = max(1, int(share.cpus))
    os.environ["OMP_NUM_THREADS"] = str(threads)  # without it, accelerate chooses its own number
    torch.set_num_threads(threads)
    if meeting_folder and workers > 1:
        _meet_on_this_machine(meeting_folder, rank, workers, bool(share.gpus))

    def tell(message: Any) -> bool:
        try:
            return bool(ray.get(leader.tell.remote(message)))
        except ray.exceptions.RayActorError:
            return True

    work(Member(rank, workers, bool(share.gpus), tell))


def _meet_on_this_machine(folder: str, rank: int, workers: int, on_gpu: bool) -> None:
    import torch.distributed
    from ray.train.collective import broadcast_from_rank_zero
    from ray.train.torch import get_device

    os.environ.update(RANK=str(rank), WORLD_SIZE=str(workers), LOCAL_WORLD_SIZE=str(workers))
    os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1")
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(get_device())
    if on_gpu:
        torch.cuda.set_device(get_device())
    name = broadcast_from_rank_zero(uuid.uuid4().hex)  # a restarted group must not meet in the old file
    store = torch.distributed.FileStore(os.path.join(folder, name), workers)
    torch.distributed.init_process_group(
        "nccl" if on_gpu else "gloo", store=store, rank=rank, world_size=workers, timeout=_PATIENCE
    )
