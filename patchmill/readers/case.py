"""A scan, a picture or a clip, with what its arrays mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patchmill.utils.axes import check_axes
from patchmill.utils.errors import InputError
from patchmill.utils.label_scheme import MaskKind
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume


class Objects(NamedTuple):
    """What sampling needs to know about a case's objects, so that it never reads the mask.

    Arrays have a row per object, in the order of `ids`. Positions follow the case's axes.
    """

    ids: Array
    """Each object's value in `seg`. In a semantic mask, all voxels of a class are one object."""
    boxes: Array
    items: Mapping[str, Array]
    """`class_targets`, and whatever else batches hold for each object."""
    anchors: Array
    """Voxels within the objects. Each has `anchor_counts` of them, from `first_anchors` on."""
    first_anchors: Array
    anchor_counts: Array
    ignored_slices: Sequence[int]
    """The slices, or a picture's rows, of which every voxel is to be ignored."""
    are_boxes: bool = False
    """Whether `boxes` were annotated, so that the mask only pictures them and may hide some."""

    def anchors_of(self, row: int) -> Array:
        """Voxels that lie within one object."""
        first = self.first_anchors[row]
        return self.anchors[first : first + self.anchor_counts[row]]

    def by_id(self, values: Array) -> Array:
        """A value per object as a new array in which id k has entry k − 1."""
        if not len(self.ids) or self.ids[-1] == len(self.ids):
            return values.copy()
        table = np.zeros((self.ids[-1], *values.shape[1:]), values.dtype)
        table[self.ids - 1] = values
        return table


@dataclass(frozen=True)
class Case:
    """A scan, a picture or a clip.

    Parameters
    ----------
    id
        The name that batches give as `pid`.
    volumes
        `data` first, and then any of `seg`, `target` and others, under their keys in a batch.
    axes
        The spatial axes of the volumes in order, such as "yx", "zyx", "yxz" or "tyx".
    group
        The person or the movie, which no split divides. By default the case is alone.
    spacing
        The size of a voxel along each axis, in millimetres for scans.
    kinds
        What the volumes besides `data` and `seg` are. Those not named are "continuous".
    mask_kind
        Whether the values of `seg` are classes ("semantic") or objects ("instance").
    objects
        The index by which patches are placed on objects.
    attributes
        Values that batches hold for each sample, such as its class in `label`.
    source
        The file that the case was read from.
    source_axes
        The order of the axes in that file, such as "xyzc". Results are saved in it.

    Examples
    --------
    >>> case = Case("a", {"data": Volume(np.ones((1, 4, 6)))}, "yx")
    >>> case.shape, case.group, case["data"].sum().item()
    ((4, 6), 'a', 24.0)
    """

    id: str
    volumes: Mapping[str, Volume]
    axes: str
    group: str = ""
    spacing: tuple[float, ...] | None = None
    kinds: Mapping[str, str] = field(default_factory=dict)
    mask_kind: MaskKind = "semantic"
    objects: Objects | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    source: Path | None = None
    source_axes: str | None = None

    def __post_init__(self) -> None:
        if not self.group:
            object.__setattr__(self, "group", self.id)

    @property
    def shape(self) -> Shape:
        """The spatial shape of `data`."""
        return self.volumes["data"].shape

    def check(self) -> None:
        """Refuse volumes that do not fit the axes, or one another."""
        if next(iter(self.volumes), None) != "data":
            raise InputError(f"the first of {self.id}'s volumes must be its image, under 'data'")
        check_axes(self.axes, 2 if len(self.axes) <= 2 else 3)
        for key, volume in self.volumes.items():
            if not isinstance(volume, Volume):
                raise InputError(f"{key!r} of {self.id} is no Volume: write Volume(array)")
            shape = (volume.channel_count, *volume.shape)
            if len(volume.shape) != len(self.axes) or (key == "seg" and shape != (1, *self.shape)):
                raise InputError(
                    f"{key!r} of {self.id} has shape {shape}, but volumes are (channels, "
                    f"{', '.join(self.axes)}), and a mask is one channel of its image's size"
                )

    def with_volumes(self, **changes: Volume | None) -> "Case":
        """The case with some volumes added or replaced, and without those set to None."""
        volumes = {**self.volumes, **changes}
        return replace(self, volumes={key: v for key, v in volumes.items() if v is not None})

    def indexed_objects(self) -> Objects:
        """`objects`, for code that cannot do without them."""
        if self.objects is None:
            raise TypeError(f"{self.id} has no index of its objects")
        return self.objects

    def __getitem__(self, key: str) -> Any:
        """What a batch holds under a key, for the whole case."""
        if key in self.volumes:
            return self.volumes[key].to_array()
        items = self.objects.items if self.objects else {}
        return {"pid": self.id, "spacing": np.array(self.spacing), **self.attributes, **items}[key]
