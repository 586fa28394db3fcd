"""Walk whole scans, images or clips tile by tile."""

import bisect
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from patchmill.engine.draft import Draft
from patchmill.loaders.base import PATIENTS, IndexedLoader, Ticket
from patchmill.loaders.tiling import tile_coordinates
from patchmill.utils.errors import InputError, some
from patchmill.utils.types import Array, Batch, Shape


class TiledIterator(IndexedLoader):
    """One batch for each patient, with all its tiles and its whole truth.

    Where there are no patients, `pids` name images or clips. If `tile_size` has one axis fewer
    than a scan, each slice along the scan's last axis is tiled.
    """

    plane_axes = (0, 1)
    """Which of a tile's spatial axes are y and x."""
    merges_slices = False
    """Whether boxes found slice by slice stand for 3D objects."""
    tiles_per_chunk = 8

    def __init__(self, pids: Sequence[str], tile_size: Shape, min_overlap: int, seed: int) -> None:
        super().__init__(1, seed, (PATIENTS,), len(pids), repeatable=True)
        self.pids, self.tile_size, self.min_overlap = list(pids), tile_size, min_overlap
        self._positions = {pid: position for position, pid in enumerate(pids)}

    @abstractmethod
    def shape_of(self, pid: str) -> Shape:
        """The spatial shape of a whole scan."""

    @abstractmethod
    def add_tiles(self, draft: Draft, pid: str, tiles: Array) -> None:
        """Put the per-tile keys into a draft. Small scans are padded at the far end."""

    @abstractmethod
    def patient_data(self, pid: str) -> Array:
        """The whole scan, `(1, c, *spatial)`."""

    def patient_truth(self, pid: str) -> Batch:
        """The other `patient_` keys."""
        return {}

    def tiles(self, pid: str) -> Array:
        """The start and stop along each axis of each of a patient's tiles."""
        shape = self.shape_of(pid)
        return tile_coordinates(shape, (*self.tile_size, 1)[: len(shape)], self.min_overlap)

    def chunk(self, pid: str, tiles: Array, draft: Draft | None = None) -> Batch:
        """The batch of some of a patient's tiles."""
        draft = draft or Draft({})
        self.add_tiles(draft, pid, tiles)
        shape = (1, draft.channel_count("data"), *self.shape_of(pid))
        draft.batch |= {"patch_crop_coords": tiles, "original_img_shape": shape}
        return draft.resolve()

    def in_chunks(self, tiles_per_chunk: int | None = None) -> "TileChunks":
        """A loader over all patients' tiles, a few at a time, so that large scans cost no more."""
        return TileChunks(
            self, self.tiles_per_chunk if tiles_per_chunk is None else tiles_per_chunk
        )

    def generate_train_batch(self, pid: str | None = None) -> Batch:
        """The batch of the given patient, or else of the next one."""
        return super().generate_train_batch() if pid is None else self._whole(Draft({}), pid)

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        self._whole(draft, self.pids[ticket.number])

    def position_of(self, pid: str) -> int:
        """A patient's place in `pids`."""
        if pid not in self._positions:
            raise InputError(f"this iterator has no patient {pid!r}; it has {some(self.pids)}")
        return self._positions[pid]

    def _whole(self, draft: Draft, pid: str) -> Batch:
        self.chunk(pid, self.tiles(pid), draft)
        draft.batch |= {"patient_data": self.patient_data(pid)} | self.patient_truth(pid)
        return draft.batch


class TileChunks(IndexedLoader):
    """The tiles of all patients in order, in batches that never mix patients.

    A chunk has the per-tile keys of a patient's batch, and `is_last_chunk` of its patient.
    """

    def __init__(self, patients: TiledIterator, tiles_per_chunk: int) -> None:
        if tiles_per_chunk < 1:
            raise InputError(f"tiles_per_chunk={tiles_per_chunk} must be 1 or more")
        counts = (-(-len(patients.tiles(pid)) // tiles_per_chunk) for pid in patients.pids)
        self._patients, self._starts = patients, [0, *itertools.accumulate(counts)]
        super().__init__(tiles_per_chunk, patients.seed, patients.stream, self._starts[-1], True)

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        scan = bisect.bisect_right(self._starts, ticket.number) - 1
        pid = self._patients.pids[scan]
        first = (ticket.number - self._starts[scan]) * self.batch_size
        self._patients.chunk(pid, self._patients.tiles(pid)[first:][: self.batch_size], draft)
        draft.batch["is_last_chunk"] = ticket.number + 1 == self._starts[scan + 1]

    def identity(self) -> dict[str, Any]:
        identity = self._patients.identity()
        return identity | {"settings": [identity["settings"], self.batch_size]}
