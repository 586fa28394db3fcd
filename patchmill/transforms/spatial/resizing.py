"""Transforms that change the resolution."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.plan import Order, Plan, Resampling, Sampling, Tiebreak
from patchmill.transforms.base import Transform
from patchmill.transforms.spatial.base import GeometricTransform
from patchmill.transforms.targets.classes import seg_as_classes
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Count, Plain, Share, Size, per_axis
from patchmill.utils.types import Array, Shape

_Scale = Share | Annotated[tuple[Share, ...], Plain]


@dataclass(repr=False)
class ResizeTransform(GeometricTransform[Shape]):
    """Stretch samples to `target_size`, so that their outer edges meet, without antialiasing.

    Samples of different sizes may come as a list. They always go out as one array, whatever
    `concatenate_list` says.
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
        image = Sampling(self.order, "mirror", clips=True)
        label = Sampling(self.order_seg, "nearest", 0, self.seg_tiebreak)
        resampling = Resampling(image, label, as_float=True, weight=Sampling(0, "nearest"))
        return Plan.resize(shape, parameters, resampling)


@dataclass(repr=False)
class DownsampleSegForDSTransform(Transform):
    """For deep supervision, add a list with `seg` at each of several scales, one or per axis.

    Where a generator's `seg` holds ids, the list has their classes.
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
            if size != shape:
                level.move({"seg": "label"}, [Plan.resize(shape, size, resampling)] * len(labels))
            levels.append(level.resolve()["seg"])
        draft.batch[self.output_key] = levels
