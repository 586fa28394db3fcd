"""Where this process runs."""

import os
import sys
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
    def detect(cls) -> "Shard":
        """Ask `torch.distributed` if it is running, or else read what `torchrun` sets."""
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        return cls()
