"""Where this process runs."""

import os
import sys
from collections.abc import Mapping
from typing import NamedTuple


def usable_cpus() -> int:
    """The number of CPUs that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Shard(NamedTuple):
    """This process's place among those that train together."""

    rank: int = 0
    world_size: int = 1

    def share(self, count: int, completely: bool) -> int:
        """This rank's share of some batches: so that none is left, or else the same for all."""
        if completely:
            return len(range(self.rank, count, self.world_size))
        return count // self.world_size

    @classmethod
    def detect(cls, default: "Shard | None" = None) -> "Shard":
        """Ask `torch.distributed` if it is running, or else read what the launcher has set."""
        return cls.of_process_group() or cls._of_launcher() or default or cls()

    @classmethod
    def of_process_group(cls) -> "Shard | None":
        """What `torch.distributed` says, if it is running."""
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return None

    @classmethod
    def _of_launcher(cls) -> "Shard | None":
        environment = os.environ
        for names in _rank_variables(environment):
            values = [environment.get(name, "") for name in names]
            if all(map(str.isdecimal, values)):
                return cls(*map(int, values))
        return None


def _rank_variables(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    """The names of the variables that may hold the rank and the number of ranks, best first."""
    candidates = [("RANK", "WORLD_SIZE")]
    # Lightning's launcher. The ranks of its further nodes are known once their group has started.
    if environment.get("NODE_RANK", "0") == "0":
        candidates.append(("LOCAL_RANK", "WORLD_SIZE"))
    candidates.append(("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"))
    # A batch script and a terminal see their allocation's tasks too, but run alone.
    is_batch_script = "SLURM_JOB_ID" in environment and "SLURM_STEP_ID" not in environment
    if not is_batch_script and "SLURM_PTY_PORT" not in environment:
        candidates += [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("SLURM_PROCID", "SLURM_NTASKS")]
    return candidates
