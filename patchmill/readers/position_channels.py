"""Channels that tell a network where in its picture a pixel lies."""

import numpy as np

from patchmill.utils.colours import LUMINANCE
from patchmill.utils.regions import Region
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume


class WithDepth(Volume):
    """The grey image, a ramp from top to bottom, and an arch from left to right."""

    def __init__(self, image: Volume) -> None:
        self._image, self.shape = image, image.shape
        self.channel_count, self.dtype = 3, np.dtype(np.float32)

    def read(self, region: Region) -> Array:
        image = self._image.to_array(region)
        down = np.linspace(0, 1, self.shape[0])[region[0], None]
        across = np.linspace(0, 1, self.shape[1])[region[1]]
        grey = np.einsum("c,cyx->yx", LUMINANCE, image) if len(image) == 3 else image[0]
        return np.array(np.broadcast_arrays(grey, down, across * (1 - across)), np.float32)
