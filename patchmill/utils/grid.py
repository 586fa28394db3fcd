"""Where voxels lie in the world."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from patchmill.utils.types import Array, Shape

if TYPE_CHECKING:
    from SimpleITK import Image


class Grid(NamedTuple):
    """A grid in ITK's terms: axes in the order (x, y, z), and millimetres in the LPS frame.

    Parameters
    ----------
    size
        The number of voxels along each axis.
    spacing
        The distance between voxels along each axis.
    origin
        The centre of the first voxel.
    direction
        A matrix, row by row, whose columns are the directions of the axes.

    Examples
    --------
    >>> Grid((4, 6, 2), spacing=(0.5, 0.5, 3)).to_world(np.array([2, 0, 1])).tolist()
    [0.0, 1.0, 3.0]
    """

    size: tuple[int, ...]
    spacing: tuple[float, ...] = (1.0, 1.0, 1.0)
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    direction: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)

    @classmethod
    def of(cls, image: "Image") -> "Grid":
        """The grid of a SimpleITK image."""
        return cls(image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection())

    @property
    def shape(self) -> Shape:
        """The size along (y, x, z)."""
        return self.size[1], self.size[0], self.size[2]

    @property
    def steps(self) -> tuple[float, ...]:
        """The spacing along (y, x, z)."""
        return self.spacing[1], self.spacing[0], self.spacing[2]

    def to_world(self, voxels: Array) -> Array:
        """World coordinates (x, y, z) of positions (y, x, z) in voxels."""
        world: Array = voxels[..., [1, 0, 2]] @ self._axes().T + self.origin
        return world

    def to_voxels(self, world: Array) -> Array:
        """The inverse of `to_world`."""
        voxels: Array = (world - self.origin) @ np.linalg.inv(self._axes()).T
        return voxels[..., [1, 0, 2]]

    def _axes(self) -> Array:
        axes: Array = np.reshape(self.direction, (3, 3)) * self.spacing
        return axes
