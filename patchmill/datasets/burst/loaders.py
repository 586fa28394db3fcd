"""Clean, jittered bursts; finished ones from a cache; and whole photos in tiles."""

import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from patchmill.datasets.burst.config import Config
from patchmill.datasets.burst.dataset import Dataset
from patchmill.datasets.pictures.tiles import VolumeIterator
from patchmill.engine import stencils
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.separable import apply_stencils
from patchmill.loaders.base import TRAINING, VALIDATION, IndexedLoader, Ticket
from patchmill.loaders.order import positions_of, shuffled
from patchmill.transforms import DemosaicTransform
from patchmill.transforms.camera.sensor import SUB_PLANES
from patchmill.utils.files import atomic, digest
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import Seed, below, between
from patchmill.utils.types import Array, Batch
from patchmill.utils.volume import Volume

_BIG_JITTERS_PER_BURST = 1.5
_CACHE_VERSION = 1


class BatchGenerator(IndexedLoader):
    """Clean bursts two pixels larger than the patch, for `cf.pipeline` to degrade.

    An epoch is a random order of the photos, topped up to whole batches on every rank. When
    `validating`, it is each photo once, in order, with the same bursts every time. `jitter` holds
    each frame's offset in the photo's pixels.
    """

    def __init__(self, cf: Config, dataset: Dataset, validating: bool = False) -> None:
        role, length = VALIDATION if validating else TRAINING, -(-len(dataset) // cf.batch_size)
        super().__init__(cf.batch_size, cf.seed, (role,), length, repeatable=validating)
        self.cf, self.dataset = cf, dataset

    def pass_length(self, shard: Shard) -> int | None:
        return (
            super().pass_length(shard)
            if self.repeatable
            else -(-(self.length or 0) // shard.world_size)
        )

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        self.add_bursts(draft, self.pids_of(ticket), ticket.rng())

    def identity(self) -> dict[str, Any]:
        return {"data": self.dataset.identity(), "settings": [self.cf.identity(), self.stream]}

    def pids_of(self, ticket: Ticket) -> list[str]:
        """The photos of a batch."""
        count = len(self.dataset)
        if self.repeatable:
            return [self.dataset.pids[n] for n in positions_of(ticket, self.batch_size, count)]
        return [
            self.dataset.pids[n]
            for n in shuffled(ticket.pass_seed, count, positions_of(ticket, self.batch_size))
        ]

    def add_bursts(self, draft: Draft, pids: Sequence[str], rng: np.random.Generator) -> None:
        """Put a clean burst of each photo, and its first frame as `target`, into a draft."""
        cf, size = self.cf, self.cf.patch_size + 2
        shape = len(pids), 3 if cf.demosaicked_input else 1, cf.burst_length, size, size
        bursts = draft.allocate(shape, np.dtype(np.float32))
        jitters = [self._jitters(rng) for _ in pids]
        for burst, pid, offsets in zip(bursts, pids, jitters, strict=True):
            photo = self.dataset.stored(pid)
            room = [(side - cf.side) // 2 for side in photo.shape[1:]]
            corner = [2 * (below(rng, n + 1) if cf.cropping == "random" else n // 2) for n in room]
            for frame, (y, x) in enumerate(
                offsets + corner + cf.big_jitter * cf.down_sample // 2 * 2
            ):
                window = photo[:, y : y + size * cf.down_sample, x : x + size * cf.down_sample]
                for sites in [np.s_[...]] if cf.demosaicked_input else SUB_PLANES:
                    burst[:, frame][sites] = self._shrunk(window[sites])
        target = bursts[:, :, 0].copy()
        if not cf.demosaicked_input:
            target = DemosaicTransform().run({"data": target}, 0)["data"]
        draft.put("data", bursts)
        draft.batch |= {"target": target, "pid": list(pids), "jitter": np.array(jitters)}

    def _jitters(self, rng: np.random.Generator) -> Array:
        cf = self.cf
        chance = min(1, rng.poisson(_BIG_JITTERS_PER_BURST) / cf.burst_length)
        offsets = [[0, 0]]
        for _ in range(cf.burst_length - 1):
            most = (
                (cf.big_jitter if rng.random() < chance else cf.small_jitter) * cf.down_sample // 2
            )
            offsets.append([2 * between(rng, (-most, most)) for _ in range(2)])
        return np.array(offsets)

    def _shrunk(self, window: Array) -> Array:
        factor = self.cf.down_sample
        if self.cf.down_sample_method == "nearest":
            return self.dataset.linear(window[:, ::factor, ::factor])
        light = np.ascontiguousarray(self.dataset.linear(window))
        return apply_stencils(
            light, [stencils.grouping(side, factor, True) for side in window.shape[1:]]
        )


class CachedBursts(BatchGenerator):
    """Finished batches in which each photo always has the same burst, kept in `cf.cache_dir`."""

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        pids = self.pids_of(ticket)
        bursts = [self._burst(pid, ticket.pass_seed.entropy) for pid in pids]
        draft.batch |= {key: np.concatenate([burst[key] for burst in bursts]) for key in bursts[0]}
        draft.batch["pid"] = pids

    def _burst(self, pid: str, seed: int) -> Batch:
        cf = self.cf
        settings = {name: value for name, value in cf.identity().items() if name != "batch_size"}
        key = digest(
            [_CACHE_VERSION, pid, self.dataset.checksums[pid], settings, seed, self.stream]
        )
        path = Path(cf.cache_dir or "", "_" + quote(cf.dataset_name, safe=""), f"{key}.npz")
        with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), path.open("rb") as file:
            return dict(np.load(file))

        draft, frozen = Draft({}), Seed(int(key, 16))
        self.add_bursts(draft, [pid], frozen.rng())
        burst = cf.pipeline(True).run(draft.batch, frozen)
        del burst["pid"]
        try:
            with atomic(path) as partial:
                np.savez(partial, **burst)
        except OSError as error:
            warnings.warn(
                f"bursts cannot be cached in {path.parent}: {error.strerror}", stacklevel=1
            )
        return burst


class PatientBatchIterator(VolumeIterator):
    """Each clean photo in linear light, in tiles of `cf.patch_size`."""

    def __init__(self, cf: Config, dataset: Dataset, min_overlap: int = 16) -> None:
        super().__init__(dataset.pids, (cf.patch_size,) * 2, min_overlap, cf.seed)
        self.cf, self.dataset = cf, dataset
        self._latest: tuple[str, Volume] | None = None

    def volumes(self, pid: str) -> dict[str, Volume]:
        if self._latest is None or self._latest[0] != pid:
            light = self.dataset.linear(self.dataset.stored(self.pids[self.position_of(pid)]))
            channels = 3 if self.cf.demosaicked_input else 1
            self._latest = pid, Volume(np.broadcast_to(light, (channels, *light.shape[1:])))
        return {"data": self._latest[1]}
