"""Walk whole scans, images or clips tile by tile."""

import bisect
import itertools
import math
from fractions import Fraction
from typing import Any

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import kinds_of
from patchmill.engine.plan import Plan
from patchmill.loaders.base import PATIENTS, IndexedLoader, Ticket
from patchmill.loaders.collection import Collection
from patchmill.loaders.patches import add_patches
from patchmill.loaders.samplers.base import Pick
from patchmill.loaders.tiling import tile_coordinates
from patchmill.loaders.units import ImageUnits, image_units
from patchmill.readers.case import Case
from patchmill.utils.axes import slice_axis
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.machine import Shard
from patchmill.utils.types import Array, Batch, Shape


class TiledIterator(IndexedLoader):
    """One batch for each case, with all its tiles and, in keys that start with `patient_`, itself.

    If tiles have one axis fewer than the cases, each slice is tiled. For large cases, `in_chunks`
    yields a few tiles at a time.

    Parameters
    ----------
    cf, dataset
        The settings, and the cases.
    min_overlap
        Of tiles, in voxels. By default that of the settings.
    tile_size
        By default the settings' `patch_size`.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.datasets import arrays
    >>> cf, masks = arrays.Config(patch_size=(8, 8)), {"a": np.eye(12, dtype=np.uint8)}
    >>> patients = TiledIterator(cf, arrays.Dataset(cf, masks, masks, "yx"), min_overlap=4)
    >>> batch = next(patients)
    >>> batch["data"].shape, batch["patient_data"].shape
    ((4, 1, 8, 8), (1, 1, 12, 12))
    """

    merges_slices = True
    """Whether boxes found slice by slice stand for 3D objects."""
    has_run_lengths = False
    """Whether predicted masks also go into a table of run lengths by default."""

    def __init__(
        self,
        cf: Any,
        dataset: Collection,
        min_overlap: int | None = None,
        tile_size: Shape | None = None,
    ) -> None:
        super().__init__(1, cf.seed, (PATIENTS,), len(dataset), repeatable=True)
        self.cf, self.dataset = cf, dataset.under(cf)
        self.pids = list(dataset.pids)
        self.tile_size: Shape = tile_size or cf.patch_size
        self.min_overlap: int = cf.min_overlap if min_overlap is None else min_overlap
        self.tiles_per_chunk: int = cf.batch_size

    def case(self, pid: str) -> Case:
        """The case that an id names. Its `target` is what a perfect network would return."""
        self._check(pid)
        return self.dataset[pid]

    def scored(self) -> "TiledIterator":
        """The iterator that `validate` walks: this one, unless its targets have to be made."""
        return self

    def image_units(self, pid: str) -> ImageUnits:
        """How an image that a network makes of a case is stored."""
        return image_units(self.dataset, pid)

    def frame_rate(self, pid: str) -> Fraction | None:
        """The frames a second of a case that comes from a video file."""
        return None

    def size_of(self, pid: str) -> Shape:
        """The size at which a network sees a case's tiles."""
        return self.tile_size

    def sliced_axis(self, pid: str) -> int | None:
        """The axis of a case along which tiles are one slice thick, if they are flat."""
        self._check(pid)
        axes = self.dataset.axes_of(pid)
        return slice_axis(axes) if len(self.tile_size) < len(axes) else None

    def tiles(self, pid: str) -> Array:
        """The start and stop along each of a case's axes of each of its tiles."""
        size = list(self.tile_size)
        if (axis := self.sliced_axis(pid)) is not None:
            size.insert(axis, 1)
        return tile_coordinates(self.dataset.shape_of(pid), tuple(size), self.min_overlap)

    def pick(self, case: Case, corner: list[int]) -> Pick:
        """The tile that starts at a corner. Small cases are padded at the far end."""
        axis = self.sliced_axis(case.id)
        index = None if axis is None else corner.pop(axis)
        return Pick(case, Plan.crop(corner, self.tile_size, self.dataset.padding), index)

    def add_tiles(self, draft: Draft, pid: str, tiles: Array) -> None:
        """Put the per-tile keys into a draft."""
        case = self.case(pid)
        picks = [self.pick(case, corner) for corner in tiles[:, ::2].tolist()]
        add_patches(draft, self.dataset, picks)

    def whole(self, pid: str) -> Batch:
        """The whole case as a batch of one sample."""
        case = self.case(pid)
        arrays = {key: volume.to_array()[None] for key, volume in case.volumes.items()}
        return arrays | {"axes": case.axes}

    def chunk(self, pid: str, tiles: Array, draft: Draft | None = None) -> Batch:
        """The batch of some of a case's tiles."""
        draft = draft or Draft({})
        self.add_tiles(draft, pid, tiles)
        shape = (1, draft.channel_count("data"), *self.dataset.shape_of(pid))
        draft.batch |= {"patch_crop_coords": tiles, "original_img_shape": shape}
        return draft.resolve()

    def mirrored(self, chunk: Batch, flips: Shape) -> Batch:
        """A chunk with its tiles flipped along some of their axes."""
        draft = Draft(chunk)
        if flips:
            size = chunk["data"].shape[2:]
            plan = Plan.reorient(size, range(len(size)), flips)
            draft.move(kinds_of(chunk), [plan] * len(chunk["data"]))
        return draft.resolve()

    def in_chunks(self, tiles_per_chunk: int | None = None) -> "TileChunks":
        """A loader over all cases' tiles, a few at a time, so that large ones cost no more."""
        count = self.tiles_per_chunk if tiles_per_chunk is None else tiles_per_chunk
        return TileChunks(self, count)

    def generate_train_batch(self, pid: str | None = None) -> Batch:
        """The batch of the given case, or else of the next one."""
        return super().generate_train_batch() if pid is None else self._batch(Draft({}), pid)

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        self._batch(draft, self.pids[ticket.number])

    def identity(self) -> dict[str, Any]:
        settings = [self.cf.identity(), self.tile_size, self.min_overlap]
        return {"data": self.dataset.fingerprint(), "settings": settings}

    def _check(self, pid: str) -> None:
        if pid not in self.dataset:
            raise InputError(f"this iterator has no patient {pid!r}; it has {shortlist(self.pids)}")

    def _batch(self, draft: Draft, pid: str) -> Batch:
        self.chunk(pid, self.tiles(pid), draft)
        draft.batch |= {f"patient_{key}": value for key, value in self.whole(pid).items()}
        return draft.batch


class TileChunks(IndexedLoader):
    """The tiles of all cases in order, in batches that never mix cases.

    A chunk has the per-tile keys of a case's batch, and `is_last_chunk` of its case. Ranks take
    whole cases.

    Parameters
    ----------
    patients
        The cases, and how they are tiled.
    tiles_per_chunk
        The most tiles in a batch.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.datasets import arrays
    >>> cf, masks = arrays.Config(patch_size=(8, 8)), {"a": np.eye(12, dtype=np.uint8)}
    >>> patients = TiledIterator(cf, arrays.Dataset(cf, masks, masks, "yx"))
    >>> [(len(chunk["data"]), chunk["is_last_chunk"]) for chunk in TileChunks(patients, 3)]
    [(3, False), (1, True)]
    """

    def __init__(self, patients: TiledIterator, tiles_per_chunk: int) -> None:
        if tiles_per_chunk < 1:
            raise InputError(f"tiles_per_chunk={tiles_per_chunk} must be 1 or more")
        counts = (math.ceil(len(patients.tiles(pid)) / tiles_per_chunk) for pid in patients.pids)
        self._patients, self._starts = patients, [0, *itertools.accumulate(counts)]
        super().__init__(tiles_per_chunk, patients.seed, patients.stream, self._starts[-1], True)
        self._numbers: dict[Shard, list[int]] = {}

    def pass_length(self, shard: Shard) -> int:
        return len(self._numbers_of(shard))

    def batch_number(self, step: int, shard: Shard) -> int:
        return self._numbers_of(shard)[step]

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        position = bisect.bisect_right(self._starts, ticket.number) - 1
        pid = self._patients.pids[position]
        first = (ticket.number - self._starts[position]) * self.batch_size
        tiles = self._patients.tiles(pid)[first : first + self.batch_size]
        self._patients.chunk(pid, tiles, draft)
        draft.batch["is_last_chunk"] = ticket.number + 1 == self._starts[position + 1]

    def identity(self) -> dict[str, Any]:
        identity = self._patients.identity()
        return identity | {"settings": [identity["settings"], self.batch_size]}

    def _numbers_of(self, shard: Shard) -> list[int]:
        """The chunks of a rank's cases."""
        if shard not in self._numbers:
            spans = list(itertools.pairwise(self._starts))[shard.rank :: shard.world_size]
            self._numbers[shard] = [number for span in spans for number in range(*span)]
        return self._numbers[shard]
