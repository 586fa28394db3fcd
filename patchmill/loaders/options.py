"""Check an augmenter's arguments, and build the job and the executor that they describe."""

import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from patchmill.loaders.base import IndexedLoader
from patchmill.loaders.executor import Executor, InCaller
from patchmill.loaders.jobs import IndexedJob, IterableJob, Job, PerWorkerJob
from patchmill.loaders.schedule import (
    IndexedSchedule,
    IterableSchedule,
    PerWorkerSchedule,
    Schedule,
)
from patchmill.loaders.workers.pool import ProcessPool
from patchmill.utils.config import Settings
from patchmill.utils.errors import InputError, import_extra
from patchmill.utils.files import digest
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Count, Natural, Plain, Positive

StartMethod = Literal["fork", "spawn", "forkserver"]


class Options(Settings):
    """The arguments of `MultiThreadedAugmenter`, which explains them."""

    num_processes: Annotated[Natural, Field(le=1024)]
    num_cached_per_queue: Annotated[Count, Field(le=128)]
    seeds: Annotated[tuple[Natural | None, ...], Plain] | None
    pin_memory: bool
    seed: Annotated[Natural, Plain] | None
    batches_per_epoch: Count | None
    tensors: bool
    device: Any
    cluster: str | None
    shard: tuple[Natural, Count] | None
    start_method: StartMethod | None
    stall_timeout: Annotated[Positive, Field(le=10**6)] | None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Check those of an augmenter's arguments that are options."""
        return cls(**{name: arguments[name] for name in cls.model_fields})

    def schedule_for(self, loader: Any) -> Schedule:
        """The way to run this kind of loader, with the seed and the shard."""
        seed = int(digest(self.seeds), 16) if self._has_seeds() else self.seed
        shard = Shard(*self.shard) if self.shard else Shard.detect()
        if isinstance(loader, IndexedLoader):
            own_seed = Seed.of(loader.seed if seed is None else seed)
            return IndexedSchedule(IndexedJob(loader, own_seed, shard), self.start)
        if not isinstance(loader, Iterable) and not hasattr(loader, "__next__"):
            raise TypeError(f"data_loader is a {type(loader).__name__}, which yields no batches")
        parts = loader, Seed.of(seed), shard
        if not hasattr(loader, "set_thread_id"):
            return IterableSchedule(IterableJob(*parts), self.start, loader, seed is not None)
        if self.cluster:
            raise InputError("cluster needs an IndexedLoader, whose batches any worker can make")
        return PerWorkerSchedule(PerWorkerJob(*parts), self.start)

    def pass_length(self, job: Job) -> int | None:
        """The number of batches in a pass, where it is known."""
        own = job.loader.pass_length(job.shard) if isinstance(job, IndexedJob) else None
        if own is not None and self.batches_per_epoch is not None:
            raise InputError(
                f"batches_per_epoch is for endless loaders; this one has {own} batches"
            )
        return self.batches_per_epoch or own

    def start(self, job: Job) -> Executor:
        """Start whatever makes and delivers the batches."""
        if not self._needs_torch():
            return self._start_workers(job)
        pytorch = import_extra("patchmill.loaders.pytorch", "torch")
        # This comes first, so that an unknown device leaves no workers behind.
        delivery = pytorch.Delivery(self.tensors, self.pin_memory, self.device)
        executor: Executor = pytorch.TensorExecutor(self._start_workers(job), delivery)
        return executor

    def _start_workers(self, job: Job) -> Executor:
        has_no_work = isinstance(job, IterableJob) and job.transform is None
        if has_no_work or not self.num_processes:
            return InCaller(job)
        workers = self.num_processes, self.num_cached_per_queue
        if not self.cluster:
            return ProcessPool(job, *workers, self.start_method, self.stall_timeout)
        self._check_cluster()
        ray = import_extra("patchmill.loaders.ray_cluster", "ray")
        executor: Executor = ray.RayExecutor(job, *workers, self.cluster, self.stall_timeout)
        return executor

    def _needs_torch(self) -> bool:
        return self.tensors or self.pin_memory or self.device is not None

    def _has_seeds(self) -> bool:
        return any(seed is not None for seed in self.seeds or ())

    def _check_cluster(self) -> None:
        # Ray lets this variable stand in for "auto".
        if self.cluster == "auto" and os.environ.get("RAY_ADDRESS") == "local":
            raise InputError(
                "cluster='auto' would start Ray, since RAY_ADDRESS is 'local': unset that, or give "
                "your cluster's address"
            )
        if self.cluster == "local":
            raise InputError("cluster='local' would start Ray: leave it out to use local workers")

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self._has_seeds() and self.seed is not None:
            raise ValueError("give seed or seeds, not both")
        if self.seeds is not None and len(self.seeds) != self.num_processes:
            raise ValueError(f"seeds needs one entry for each of {self.num_processes} processes")
        if self.shard and self.shard[0] >= self.shard[1]:
            raise ValueError(f"shard={self.shard} needs a rank under its world size")
        if self.cluster and not self.num_processes:
            raise ValueError("cluster needs num_processes of 1 or more")
        self._check_cluster()
        return self
