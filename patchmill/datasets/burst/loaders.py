"""Clean, jittered bursts; finished ones from a cache; and whole photos in tiles."""

import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np

from patchmill.datasets.burst.config import Config
from patchmill.datasets.burst.dataset import Dataset, linear_light
from patchmill.engine import stencils
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.separable import apply_stencils
from patchmill.loaders import PatchLoader, Ticket, TiledIterator
from patchmill.loaders.samplers.epochs import OrderedSampler, ShuffledSampler, each_case
from patchmill.loaders.samplers.placement import WholeCases
from patchmill.transforms import DemosaicTransform
from patchmill.transforms.camera.sensor import SUB_PLANES
from patchmill.utils.files import atomic, digest
from patchmill.utils.seeds import Seed, below, between
from patchmill.utils.types import Array, Batch
from patchmill.utils.volume import Volume

_BIG_JITTERS_PER_BURST = 1.5
_CACHE_VERSION = 2


class BatchGenerator(PatchLoader):
    """Clean bursts two pixels larger than the patch, for `cf.pipeline` to degrade.

    An epoch is a random order of the photos, topped up to whole batches on every rank. When
    `validating`, it is each photo once, in order, with the same bursts every time. `jitter` holds
    each frame's offset in the photo's pixels.
    """

    cf: Config

    def __init__(self, cf: Config, dataset: Dataset, validating: bool = False) -> None:
        dataset = dataset.under(cf)
        kind = OrderedSampler if validating else ShuffledSampler
        super().__init__(dataset, kind(dataset, each_case(dataset), WholeCases((), "never")))

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        self.add_bursts(draft, self.describe(draft, ticket), ticket.rng())

    def describe(self, draft: Draft, ticket: Ticket) -> list[str]:
        """Choose a batch's photos, say what it will hold, and return their ids."""
        pids = [pick.case.id for pick in self.sampler.picks(ticket)]
        draft.batch |= self.dataset.batch_keys() | {"pid": pids, "axes": "tyx"}
        return pids

    def add_bursts(self, draft: Draft, pids: Sequence[str], rng: np.random.Generator) -> None:
        """Put a clean burst of each photo, and its first frame as `target`, into a draft."""
        cf, size = self.cf, self.cf.patch_size + 2
        shape = len(pids), 3 if cf.demosaicked_input else 1, cf.burst_length, size, size
        bursts = draft.allocate(shape, np.dtype(np.float32))
        jitters = [self._jitters(rng) for _ in pids]
        for burst, pid, offsets in zip(bursts, pids, jitters, strict=True):
            photo = self.dataset.raw(pid).volumes["data"]
            self._cut_frames(photo, offsets + self._corner(rng, photo), burst)
        target = bursts[:, :, 0].copy()
        if not cf.demosaicked_input:
            target = DemosaicTransform().run({"data": target}, 0)["data"]
        draft.put("data", bursts)
        draft.batch |= {"target": target, "jitter": np.array(jitters)}

    def _corner(self, rng: np.random.Generator, photo: Volume) -> list[int]:
        """Where the first frame starts. Even positions keep a mosaic's phase."""
        cf = self.cf
        margin = cf.big_jitter * cf.down_sample // 2
        room = [(side - cf.side) // 2 for side in photo.shape]
        if cf.cropping == "center":
            return [2 * (margin + spare // 2) for spare in room]
        return [2 * (margin + below(rng, spare + 1)) for spare in room]

    def _cut_frames(self, photo: Volume, corners: Array, burst: Array) -> None:
        side = burst.shape[-1] * self.cf.down_sample
        planes = [np.s_[...]] if self.cf.demosaicked_input else SUB_PLANES
        for frame, (y, x) in enumerate(corners.tolist()):
            window = photo.read((slice(y, y + side), slice(x, x + side)))
            for sites in planes:
                burst[:, frame][sites] = self._shrunk(window[sites])

    def _jitters(self, rng: np.random.Generator) -> Array:
        cf = self.cf
        offsets = [[0, 0]]
        for _ in range(cf.burst_length - 1):
            chance = rng.poisson(_BIG_JITTERS_PER_BURST) / cf.burst_length
            jitter = cf.big_jitter if rng.random() < chance else cf.small_jitter
            most = jitter * cf.down_sample // 2
            offsets.append([2 * between(rng, (-most, most)) for _ in range(2)])
        return np.array(offsets)

    def _shrunk(self, window: Array) -> Array:
        factor = self.cf.down_sample
        if self.cf.down_sample_method == "nearest":
            return linear_light(self.cf.linearise, window[:, ::factor, ::factor])
        light = np.ascontiguousarray(linear_light(self.cf.linearise, window))
        return apply_stencils(
            light, [stencils.grouping(side, factor, True) for side in window.shape[1:]]
        )


class CachedBursts(BatchGenerator):
    """Finished batches in which each photo always has the same burst, kept in `cf.cache_dir`."""

    def __init__(self, cf: Config, dataset: Dataset, validating: bool = False) -> None:
        super().__init__(cf, dataset, validating)
        self._checksums = {pid: dataset.raw(pid).volumes["data"].checksum() for pid in dataset}

    def pipeline(self) -> None:
        """The bursts have been through the camera already."""

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        pids = self.describe(draft, ticket)
        bursts = [self._burst(pid, ticket.pass_seed.entropy) for pid in pids]
        draft.batch |= {key: np.concatenate([burst[key] for burst in bursts]) for key in bursts[0]}

    def _burst(self, pid: str, seed: int) -> Batch:
        cf = self.cf
        settings = {name: value for name, value in cf.identity().items() if name != "batch_size"}
        key = digest([_CACHE_VERSION, pid, self._checksums[pid], settings, seed, self.stream])
        path = Path(cf.cache_dir or "", "_" + quote(cf.dataset_name, safe=""), f"{key}.npz")
        with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), path.open("rb") as file:
            return dict(np.load(file))

        draft, frozen = Draft({}), Seed(int(key, 16))
        self.add_bursts(draft, [pid], frozen.rng())
        burst = cf.pipeline(True).run(draft.batch, frozen)
        try:
            with atomic(path) as partial:
                np.savez(partial, **burst)
        except OSError as error:
            warnings.warn(
                f"bursts cannot be cached in {path.parent}: {error.strerror}", stacklevel=1
            )
        return burst


class PatientBatchIterator(TiledIterator):
    """Each clean photo in linear light, in tiles of `cf.patch_size`."""

    def __init__(self, cf: Config, dataset: Dataset, min_overlap: int = 16) -> None:
        super().__init__(cf, dataset, min_overlap, (cf.patch_size, cf.patch_size))
