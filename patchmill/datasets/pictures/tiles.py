"""Whole pictures, volumes and clips, tile by tile."""

from abc import abstractmethod

from patchmill.engine.draft import Draft
from patchmill.engine.plan import Plan, Resampling, Sampling
from patchmill.loaders import TiledIterator
from patchmill.utils.types import Array, Batch, Shape
from patchmill.utils.volume import Volume

MIRRORED = Resampling(Sampling(0, "mirror"), Sampling(0, "mirror"), as_float=True)
"""Pads by reflection."""


class VolumeIterator(TiledIterator):
    """A tiled iterator over whatever `volumes` returns. Small ones are padded by reflection."""

    @abstractmethod
    def volumes(self, pid: str) -> dict[str, Volume]:
        """`data`, and perhaps `seg` or `target`."""

    def shape_of(self, pid: str) -> Shape:
        return self.volumes(pid)["data"].shape

    def add_tiles(self, draft: Draft, pid: str, tiles: Array) -> None:
        volumes = self.volumes(pid)
        draft.batch |= {"pid": [pid] * len(tiles), **describe(volumes)}
        plans = [Plan.crop(corner, self.tile_size, MIRRORED) for corner in tiles[:, ::2].tolist()]
        draft.defer({key: [volume] * len(tiles) for key, volume in volumes.items()}, plans)

    def patient_data(self, pid: str) -> Array:
        return self.volumes(pid)["data"].to_array()[None]

    def patient_truth(self, pid: str) -> Batch:
        others = {key: volume for key, volume in self.volumes(pid).items() if key != "data"}
        return {f"patient_{key}": volume.to_array()[None] for key, volume in others.items()}


def describe(volumes: dict[str, Volume]) -> Batch:
    """The keys that tell transforms and plots what these arrays are."""
    kinds = {
        key: "weight" if key == "weight" else "continuous"
        for key in volumes
        if key not in ("data", "seg")
    }
    return {"kinds": kinds} | ({"slice_axis": 0} if len(volumes["data"].shape) == 3 else {})
