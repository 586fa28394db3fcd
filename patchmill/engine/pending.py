"""Geometry that a batch has been given, but that has not touched its voxels yet."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from patchmill.engine.anchor import Anchor
from patchmill.engine.cpu.render import render
from patchmill.engine.kernels.spline import MARGIN
from patchmill.engine.plan import Plan, Resampling
from patchmill.utils.regions import overlap, whole
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_PLAIN = Resampling()


@dataclass
class PendingGeometry:
    """Volumes, and for each sample the plan to read them by."""

    kinds: Mapping[str, str]
    """The keys that follow the plans, boxes and points included."""
    sources: Mapping[str, Sequence[Volume]]
    """A volume per sample for each array. The plans are on the grid of the first key."""
    plans: Sequence[Plan]
    anchors: Sequence[Anchor | None] = ()
    """What each sample must keep in view, if anything."""

    def fuse(self, steps: Sequence[Plan | None]) -> bool:
        """Chain a step to each plan. If any takes a second pass, change none and return False."""
        fused = []
        for plan, step in zip(self.plans, steps, strict=True):
            both = plan if step is None else plan.then(step)
            if both is None:
                return False
            fused.append(both)
        for sample, (anchor, step) in enumerate(zip(self.anchors, steps, strict=False)):
            if anchor is None or step is None:
                continue
            if not (step.exact and anchor.is_shown_by(fused[sample])):
                fused[sample] = anchor.place(fused[sample])
        self.plans = fused
        return True

    def input_shapes(self) -> list[Shape]:
        """The spatial shape that each plan reads."""
        return [volume.shape for volume in next(iter(self.sources.values()))]

    def plans_for(self, key: str) -> Sequence[Plan]:
        """The plans on a key's own grid. Continuous targets and weights may be finer."""
        first = next(iter(self.sources))
        if key == first:
            return self.plans
        volumes = self.sources[key]
        if len(volumes) != len(self.plans):
            raise ValueError(
                f"{key!r} has {len(volumes)} samples, but {first!r} has {len(self.plans)}"
            )
        plans = list(self.plans)
        for sample, (volume, shape) in enumerate(zip(volumes, self.input_shapes(), strict=True)):
            if volume.shape == shape:
                continue
            factors = _whole_factors(volume.shape, shape)
            if factors is None or self.kinds[key] not in ("continuous", "weight"):
                raise ValueError(
                    f"{key!r} has spatial shape {volume.shape}, but {first!r} has {shape}"
                )
            plans[sample] = plans[sample].at_resolution(factors)
        return plans

    def prefetch(self) -> None:
        """Have the disk read for all samples at once, and go on while the first are rendered."""
        if not next(iter(self.sources.values()))[0].is_on_disk():
            return
        for key, volumes in self.sources.items():
            for volume, plan in zip(volumes, self.plans_for(key), strict=True):
                order = (plan.resampling or _PLAIN).of(self.kinds[key]).order
                margin = MARGIN + 1 if order == 3 and not plan.exact else 0
                spans = [
                    slice(math.floor(low) - margin, math.ceil(high) + 1 + margin)
                    for low, high in plan.footprint()
                ]
                if region := overlap(tuple(spans), whole(volume.shape)):
                    volume.prefetch(region)

    def render(self, key: str, allocate: Callable[[Shape, np.dtype], Array]) -> Array:
        """Carry out the plans for one key."""
        volumes, plans, kind = self.sources[key], self.plans_for(key), self.kinds[key]
        shapes = {
            (volume.channel_count, *plan.shape) for volume, plan in zip(volumes, plans, strict=True)
        }
        if len(shapes) > 1:
            raise ValueError(
                f"the samples of a batch come out in different shapes, {sorted(shapes)}: crop or "
                "resize them to one, and exchange only axes of equal length"
            )
        settings = {plan.resampling or _PLAIN for plan in plans}
        dtype = _output_dtype(np.result_type(*{v.dtype for v in volumes}), kind, settings)
        out = allocate((len(plans), *shapes.pop()), dtype)
        for volume, plan, target in zip(volumes, plans, out, strict=True):
            render(volume, plan, (plan.resampling or _PLAIN).of(kind), target)
        return out


def _whole_factors(fine: Shape, coarse: Shape) -> list[int] | None:
    if len(fine) != len(coarse) or np.mod(fine, coarse).any():
        return None
    return [many // few for many, few in zip(fine, coarse, strict=True)]


def _output_dtype(dtype: np.dtype, kind: str, settings: set[Resampling]) -> np.dtype:
    for resampling in settings:
        fill = resampling.of(kind).fill
        if kind in ("image", "continuous") and resampling.as_float:
            return np.dtype(np.float32)
        if fill and dtype.kind != "f":
            dtype = _widened(dtype, fill)
    return dtype


def _widened(dtype: np.dtype, fill: float) -> np.dtype:
    """An integer type for both the values and the fill, so that −1 never becomes 255."""
    if not float(fill).is_integer():
        return np.dtype(np.float32)
    if dtype.kind != "b" and np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max:
        return dtype
    wider = np.promote_types(dtype, np.min_scalar_type(int(fill)))
    return wider if wider.kind != "f" else np.dtype(np.int64)
