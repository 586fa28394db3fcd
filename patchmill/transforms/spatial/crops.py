"""Transforms that change the size of samples without interpolating."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from patchmill.engine.plan import BORDER_MODES, PadMode, Resampling, Sampling, Traits
from patchmill.engine.plans import Plans
from patchmill.transforms.base import as_tuples
from patchmill.transforms.spatial.base import Effect, VectorisedTransform
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.seeds import below_each
from patchmill.utils.settings import Count, Natural, NonNegative, Plain, Size, per_axis
from patchmill.utils.types import Array, Shape

Corner = tuple[int, ...]

size_for = functools.lru_cache(256)(per_axis)
"""`per_axis`, for a setting that each sample asks for."""


@functools.lru_cache(256)
def central_corner(shape: Shape, size: Shape) -> Corner:
    """Where a centred crop starts."""
    return tuple([(whole - part) // 2 for whole, part in zip(shape, size, strict=True)])


def corner_ranges(room: Array, margins: Array) -> tuple[Array, Array]:
    """The first place at which a random crop may start, and the number of such places.

    `room` is by how much each sample exceeds its crop along each axis. A crop is centred along
    axes with no room for it and its margins.
    """
    play = room - 2 * margins
    return np.where(play >= 0, margins, room // 2), np.maximum(play, 0) + 1


@functools.lru_cache(64)
def _ranges_for(
    shapes: tuple[Shape, ...], crop_size: int | Shape, margins: int | Shape
) -> tuple[Array, Array]:
    dim = len(shapes[0])
    margins = margins[:dim] if isinstance(margins, tuple) else margins
    room = np.array(shapes) - per_axis(crop_size, dim, "crop_size")
    return corner_ranges(room, np.array(per_axis(margins, dim, "margins")))


class _Cropping(VectorisedTransform[Corner]):
    """A step whose parameters are the corner at which its output starts."""

    @abstractmethod
    def _size(self, shape: Shape) -> Shape:
        """The output's shape for an input's."""

    def _padding(self) -> Resampling | None:
        """What lies beyond a sample. None stands for zeros."""
        return None

    def plans(
        self, parameters: Sequence[Corner], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        samples = list(zip(parameters, shapes, strict=True))
        traits = {sample: self._traits(*sample) for sample in set(samples)}
        return Plans.crop(np.array(parameters), [traits[sample] for sample in samples])

    def effect(self) -> Effect:
        return Effect(Traits((), True, self._padding(), pads=True))

    def _traits(self, corner: Corner, shape: Shape) -> Traits:
        size = self._size(shape)
        for at, part, whole in zip(corner, size, shape, strict=True):
            if not 0 <= at <= whole - part:
                return Traits(size, True, self._padding(), pads=True)
        return _plain_crop(size)


class _CroppingToSize(_Cropping):
    crop_size: Count | Size

    def _size(self, shape: Shape) -> Shape:
        return size_for(self.crop_size, len(shape), "crop_size")

    def effect(self) -> Effect:
        return Effect(_plain_crop(tuple(np.ravel(self.crop_size).tolist())))


@functools.lru_cache(256)
def _plain_crop(size: Shape) -> Traits:
    return Traits(size, exact=True)


@functools.lru_cache(256)
def _at_least(shape: Shape, new_size: Shape) -> Shape:
    return tuple(map(max, shape, per_axis(new_size, len(shape), "new_size")))


@dataclass(repr=False)
class CenterCropTransform(_CroppingToSize):
    """Cut out the centre of each sample. Smaller samples are padded with zeros.

    Parameters
    ----------
    crop_size
        The output's spatial shape, or one side for all axes.

    Examples
    --------
    >>> CenterCropTransform(2)(data=np.arange(16).reshape(1, 1, 4, 4))["data"].tolist()
    [[[[5, 6], [9, 10]]]]
    """

    crop_size: Count | Size
    data_key: str = "data"
    label_key: str | None = "seg"

    def draws(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> list[Corner]:
        corners = {shape: central_corner(shape, self._size(shape)) for shape in set(shapes)}
        return [corners[shape] for shape in shapes]


@dataclass(repr=False)
class RandomCropTransform(_CroppingToSize):
    """Cut out a patch at a random place. Smaller samples are padded with zeros.

    Parameters
    ----------
    crop_size
        The output's spatial shape, or one side for all axes.
    margins
        The least distance from the edges in voxels: one for all axes, or one for each. Along an
        axis that has no room for them, the patch is centred.

    Examples
    --------
    >>> RandomCropTransform((4, 3))(data=np.ones((2, 1, 9, 9)))["data"].shape
    (2, 1, 4, 3)
    """

    crop_size: Count | Size = 128
    margins: Annotated[Natural | tuple[Natural, ...], Plain] = (0, 0, 0)
    data_key: str = "data"
    label_key: str | None = "seg"

    def draws(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> list[Corner]:
        firsts, counts = _ranges_for(tuple(shapes), self.crop_size, self.margins)
        return as_tuples(firsts + below_each(rng, counts))


@dataclass(repr=False)
class PadTransform(_Cropping):
    """Pad samples evenly, with the odd voxel at the far end.

    Parameters
    ----------
    new_size
        The least spatial shape. Longer axes stay as they are.
    pad_mode_data, pad_mode_seg
        The mode of `numpy.pad` for images, and that for labels.
    np_pad_kwargs_data, np_pad_kwargs_seg
        The one keyword of `numpy.pad` that is taken: a single `constant_values`.

    Examples
    --------
    >>> PadTransform((1, 5), "edge")(data=np.array([[[[1, 2]]]]))["data"].tolist()
    [[[[1, 1, 2, 2, 2]]]]
    """

    new_size: Size
    pad_mode_data: PadMode = "constant"
    pad_mode_seg: PadMode = "constant"
    np_pad_kwargs_data: dict[Literal["constant_values"], float] | None = None
    np_pad_kwargs_seg: dict[Literal["constant_values"], float] | None = None
    data_key: str = "data"
    label_key: str | None = "seg"

    def draws(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> list[Corner | None]:
        corners = {
            shape: tuple([-before for before in central_corner(size, shape)])
            for shape in set(shapes)
            if (size := self._size(shape)) != shape
        }
        return [corners.get(shape) for shape in shapes]

    def _size(self, shape: Shape) -> Shape:
        return _at_least(shape, self.new_size)

    def _padding(self) -> Resampling:
        image_fill = (self.np_pad_kwargs_data or {}).get("constant_values", 0)
        label_fill = (self.np_pad_kwargs_seg or {}).get("constant_values", 0)
        image = Sampling(0, BORDER_MODES[self.pad_mode_data], image_fill)
        return Resampling(image, Sampling(0, BORDER_MODES[self.pad_mode_seg], label_fill))


@dataclass(repr=False)
class ShiftTransform(_Cropping):
    """Shift by whole voxels: pad each axis, and crop back at a random place.

    Parameters
    ----------
    room
        By what share of its length an axis is padded: one for all axes, two for y and x alone, or
        three for the array's axes.
    mode
        How images are padded, as in `numpy.pad`. Labels and weights get zeros.

    Examples
    --------
    >>> rows = ShiftTransform((0, 0.7)).run({"data": np.tile([1, 2, 3], (40, 1, 1, 1))}, seed=0)
    >>> np.unique(rows["data"][:, 0, 0], axis=0).tolist()
    [[0, 1, 2], [1, 2, 3], [2, 3, 0]]
    """

    room: NonNegative | tuple[NonNegative, ...] = 0.1
    mode: PadMode = "constant"
    data_key: str = "data"
    label_key: str | None = "seg"

    def __post_init__(self) -> None:
        super().__post_init__()
        names_every_axis = isinstance(self.room, tuple) and len(self.room) == 3
        self.axis_order = None if names_every_axis else SLICES_FIRST

    def draws(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> list[Corner]:
        room, sides = self.room, np.array(shapes)
        if isinstance(room, tuple) and (len(room), sides.shape[1]) == (2, 3):
            room = (0, *room)
        shares = np.array(per_axis(room, sides.shape[1], "room"))
        extra = (sides * (1 + shares)).astype(int) - sides
        return as_tuples(below_each(rng, extra + 1) - extra // 2)

    def _size(self, shape: Shape) -> Shape:
        return shape

    def _padding(self) -> Resampling:
        return Resampling(Sampling(0, BORDER_MODES[self.mode]))
