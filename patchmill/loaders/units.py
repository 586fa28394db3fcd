"""The way from the images that a network gives back to the values of their files."""

from dataclasses import dataclass

import numpy as np

from patchmill.loaders.collection import Collection
from patchmill.utils.normalisation import Scaling
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume


@dataclass(frozen=True)
class ImageUnits:
    """The type in which an image is stored, and how its values were normalised."""

    dtype: np.dtype
    scaling: Scaling

    def stored(self, values: Array) -> Array:
        """Normalised values `(c, *spatial)` as a file holds them."""
        restored = self.scaling.for_channels(len(values)).restore(
            values.astype(np.float32, copy=False)
        )
        if self.dtype.kind not in "iu":
            return restored.astype(self.dtype, copy=False)
        limits = np.iinfo(self.dtype)
        # float32 would round the limits of wider types outwards.
        rounded = np.rint(restored, dtype=np.float32 if self.dtype.itemsize < 4 else float)
        return np.asarray(rounded.clip(limits.min, limits.max, out=rounded), self.dtype)


def image_units(dataset: Collection, pid: str) -> ImageUnits:
    """The units of a case's result. A new image has no target, so its values never enter."""
    volumes, rule = dataset.raw(pid).volumes, dataset.cf.normalisation_rule()
    given = volumes["data"].dtype
    known = dict(dataset.training_dtypes)
    known |= {key: volume.dtype.name for key, volume in volumes.items()}
    scalings = dataset.scalings_of(pid)
    if "target" in scalings:
        return ImageUnits(_savable(np.dtype(known.get("target", "f4"))), scalings["target"])
    dtype = np.dtype(known.get("target", given.name))
    if rule is None:
        return ImageUnits(np.dtype(np.float32), Scaling())
    if not rule.is_measured:
        stand_in = Volume(np.zeros((len(rule.rules), 1, 1), dtype))
        return ImageUnits(_savable(dtype), rule.fit([stand_in]))
    return ImageUnits(_savable(dtype), scalings["data"].for_type(given, dtype))


def _savable(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind in "iu" else np.dtype(np.float32)
