"""Clean, jittered bursts, and finished ones from a cache."""

import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np

from patchmill.datasets.burst.config import Config
from patchmill.datasets.burst.dataset import Dataset
from patchmill.datasets.burst.frames import clean_targets, cut_frames, sample_jitters
from patchmill.datasets.burst.patients import PatientBatchIterator
from patchmill.datasets.docstrings import with_shared_sections
from patchmill.engine.draft import Draft
from patchmill.loaders import PatchLoader, Ticket
from patchmill.loaders.samplers.epochs import OrderedSampler, ShuffledSampler, each_case
from patchmill.loaders.samplers.placement import WholeCases
from patchmill.utils.files import atomic, digest
from patchmill.utils.seeds import Seed, below
from patchmill.utils.types import Batch
from patchmill.utils.volume import Volume

_CACHE_VERSION = 2


@with_shared_sections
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

    @property
    def patients(self) -> PatientBatchIterator:
        """The same photos whole, as `validate` and `predict_all` take them."""
        assert isinstance(self.dataset, Dataset)
        return PatientBatchIterator(self.cf, self.dataset)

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
        jitters = [sample_jitters(cf, rng) for _ in pids]
        for burst, pid, offsets in zip(bursts, pids, jitters, strict=True):
            photo = self.dataset.raw(pid).volumes["data"]
            cut_frames(cf, photo, offsets + self._corner(rng, photo), burst)
        draft.put("data", bursts)
        draft.batch |= {"target": clean_targets(cf, bursts), "jitter": np.array(jitters)}

    def _corner(self, rng: np.random.Generator, photo: Volume) -> list[int]:
        """Where the first frame starts. Even positions keep a mosaic's phase."""
        cf = self.cf
        margin = cf.big_jitter * cf.down_sample // 2
        room = [(side - cf.side) // 2 for side in photo.shape]
        if cf.cropping == "center":
            return [2 * (margin + spare // 2) for spare in room]
        return [2 * (margin + below(rng, spare + 1)) for spare in room]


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
