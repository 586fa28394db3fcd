"""Transforms that change the resolution."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.plan import Order, Plan, Resampling, Sampling, Tiebreak, Traits
from patchmill.transforms.base import Transform
from patchmill.transforms.spatial.base import Effect, GeometricTransform
from patchmill.transforms.targets.classes import seg_as_classes
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Count, Plain, Share, Size, per_axis
from patchmill.utils.types import Array, Shape

_Scale = Share | Annotated[tuple[Share, ...], Plain]


@dataclass(repr=False)
class ResizeTransform(GeometricTransform[Shape]):
    """Stretch samples to one size, so that their outer edges meet, without antialiasing.

    Parameters
    ----------
    target_size
        The output's spatial shape, or one side for all axes.
    order, order_seg
        For images and for labels: 0 is nearest neighbour, 1 linear and 3 a cubic B-spline.
    concatenate_list
        Has no effect. Samples of different sizes may come as a list, and go out as one array.
    seg_tiebreak
        Which of two tied labels wins: that of the nearest voxel, the lowest or the highest.

    Examples
    --------
    >>> ResizeTransform((1, 2), order=1)(data=np.array([[[[0, 2, 4, 6]]]]))["data"].tolist()
    [[[[1.0, 5.0]]]]
    """

    target_size: Count | Size
    order: Order = 3
    order_seg: Order = 1
    concatenate_list: bool = False
    data_key: str = "data"
    label_key: str | None = "seg"
    _: KW_ONLY
    seg_tiebreak: Tiebreak = "nearest"

    changes_spacing = True

    def draw(self, rng: np.random.Generator, shape: Shape) -> Shape:
        return per_axis(self.target_size, len(shape), "target_size")

    def plan(self, parameters: Shape, shape: Shape, spacing: Array | None) -> Plan:
        return Plan.resize(shape, parameters, self._resampling())

    def effect(self) -> Effect:
        size = tuple(np.ravel(self.target_size).tolist())
        return Effect(Traits(size, resampling=self._resampling(), stays_inside=True))

    def _resampling(self) -> Resampling:
        image = Sampling(self.order, "mirror", clips=True)
        label = Sampling(self.order_seg, "nearest", 0, self.seg_tiebreak)
        return Resampling(image, label, as_float=True, weight=Sampling(0, "nearest"))


@dataclass(repr=False)
class DownsampleSegForDSTransform(Transform):
    """For deep supervision, add a list with the labels at each of several scales.

    Where a generator's `seg` holds ids, the list has their classes.

    Parameters
    ----------
    ds_scales
        For each level, its size as a share of the labels': one for all axes, or one for each.
    order
        0 takes the nearest label. With 1 or 3, the largest interpolated indicator wins.
    input_key, output_key
        The keys of the labels, and of the list.

    Examples
    --------
    >>> levels = DownsampleSegForDSTransform()(seg=np.ones((1, 1, 8, 8), int))["seg_scales"]
    >>> [level.shape[2:] for level in levels]
    [(8, 8), (4, 4), (2, 2)]
    """

    ds_scales: Annotated[tuple[_Scale, ...], Plain] = (1, 0.5, 0.25)
    order: Order = 0
    input_key: str = "seg"
    output_key: str = "seg_scales"

    def process(self, draft: Draft, seed: Seed) -> None:
        labels = seg_as_classes(draft) if self.input_key == "seg" else draft.read(self.input_key)
        shape, levels = labels.shape[2:], []
        resampling = Resampling(label=Sampling(self.order, "nearest", 0, "nearest"))
        for scale in self.ds_scales:
            factors = per_axis(scale, len(shape), "ds_scales")
            sides = zip(shape, factors, strict=True)
            size = tuple(max(1, round(side * factor)) for side, factor in sides)
            level = Draft({"seg": labels}, draft.allocate)
            steps, remainders = np.divmod(shape, size)
            if size != shape and self.order == 0 and not remainders.any():
                # The nearest voxels are evenly spaced, and a plain copy is several times as fast.
                nearest = tuple(slice(step // 2, None, step) for step in steps.tolist())
                level.batch["seg"] = labels[:, :, *nearest]
                level.writable("seg")
            elif size != shape:
                level.move({"seg": "label"}, [Plan.resize(shape, size, resampling)] * len(labels))
            levels.append(level.resolve()["seg"])
        draft.batch[self.output_key] = levels
