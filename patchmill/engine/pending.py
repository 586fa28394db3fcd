"""Geometry that a batch has been given, but that has not touched its voxels yet."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from patchmill.engine.anchor import AnchorTracker
from patchmill.engine.cpu.batch import group_by_traits, render_batch
from patchmill.engine.cpu.render import footprint_within
from patchmill.engine.cpu.route import OUTLINE_MARGIN
from patchmill.engine.kernels.spline import MARGIN
from patchmill.engine.plan import Resampling, Traits
from patchmill.engine.plans import Plans
from patchmill.engine.stack import Stack, have_same_shapes, shapes_of
from patchmill.utils.regions import EVERYWHERE
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume


@dataclass
class PendingGeometry:
    """Volumes, and for each sample the plan to read them by."""

    kinds: Mapping[str, str]
    """The keys that follow the plans, boxes and points included."""
    sources: Mapping[str, Sequence[Volume]]
    """A volume per sample for each array. The plans are on the grid of the first key."""
    plans: Plans
    anchors: AnchorTracker | None = None
    """What the samples must keep in view. The plans lack those shifts until `show_anchors`."""
    waiting: list[Callable[[], None]] = field(default_factory=list)
    """What to call once the plans are carried out."""

    def fuse(self, steps: Plans) -> bool:
        """Chain a step to each plan. If any takes a second pass, change none and return False."""
        fused = self.plans.then(steps)
        if fused is None or self._resizes_beside_padding(steps):
            return False
        self.plans = fused
        if self.anchors:
            self.anchors.follow(fused, steps)
        return True

    def show_anchors(self) -> None:
        """Shift the plans so far to keep the anchors in view."""
        if self.anchors:
            self.plans = self.anchors.shifted(self.plans)

    def _resizes_beside_padding(self, steps: Plans) -> bool:
        """A resize's border modes differ between image and mask, and must not fill padding."""
        if not any(own.stays_inside for own in (*self.plans.traits, *steps.traits)):
            return False
        self.show_anchors()
        for sample, (first, second) in enumerate(zip(self.plans.traits, steps.traits, strict=True)):
            if first.exact and second.stays_inside:
                source = next(iter(self.sources.values()))[sample]
                if not all(self.plans[sample].inside_along(source.shape)):
                    return True
            crops_a_resize = first.stays_inside and second.exact
            if crops_a_resize and not all(steps[sample].inside_along(first.shape)):
                return True
        return False

    def input_shapes(self) -> list[Shape]:
        """The spatial shape that each plan reads."""
        return shapes_of(next(iter(self.sources.values())))

    def plans_for(self, key: str) -> Plans:
        """The plans on a key's own grid. Continuous targets and weights may be finer."""
        first = next(iter(self.sources))
        if key == first or have_same_shapes(self.sources[key], self.sources[first]):
            return self.plans
        shapes, input_shapes = shapes_of(self.sources[key]), self.input_shapes()
        if len(shapes) != len(self.plans):
            raise ValueError(
                f"{key!r} has {len(shapes)} samples, but {first!r} has {len(self.plans)}"
            )
        plans = []
        for plan, fine, coarse in zip(self.plans, shapes, input_shapes, strict=True):
            factors = _whole_factors(fine, coarse)
            may_differ = self.kinds[key] in ("continuous", "weight")
            if factors is None or (fine != coarse and not may_differ):
                raise ValueError(f"{key!r} has spatial shape {fine}, but {first!r} has {coarse}")
            plans.append(plan if fine == coarse else plan.at_resolution(factors))
        return Plans.of(plans)

    def prefetch(self) -> None:
        """Have the disk read for all samples at once, and go on while the first are rendered."""
        first = next(iter(self.sources.values()))
        if isinstance(first, Stack) or not first[0].is_on_disk():
            return
        for key, volumes in self.sources.items():
            plans = self.plans_for(key)
            outlines = plans.outlines(OUTLINE_MARGIN)
            for volume, plan, outline in zip(volumes, plans, outlines, strict=True):
                is_cubic = plan.traits.sampling(self.kinds[key]).order == 3 and not plan.exact
                if region := footprint_within(plan, volume.shape, MARGIN + 1 if is_cubic else 0):
                    volume.prefetch(region, EVERYWHERE if is_cubic else outline)

    def render(self, allocate: Callable[[Shape, np.dtype], Array]) -> dict[str, Array]:
        """Carry out the plans for every array."""
        arrays, on_first_grid = {}, []
        groups = group_by_traits(self.plans)
        for key, volumes in self.sources.items():
            plans, kind = self.plans_for(key), self.kinds[key]
            own_groups = groups if plans is self.plans else group_by_traits(plans)
            if len(volumes) != len(plans):
                raise ValueError(f"there are {len(plans)} plans for {len(volumes)} samples")
            shape, dtype = _sample_layout(_inputs_of(volumes), tuple(own_groups), kind)
            arrays[key] = allocate((len(volumes), *shape), dtype)
            target = volumes, kind, arrays[key]
            if plans is self.plans:
                on_first_grid.append(target)
            else:
                render_batch(plans, own_groups, [target])
        render_batch(self.plans, groups, on_first_grid)
        return arrays


def _inputs_of(volumes: Sequence[Volume]) -> frozenset[tuple[int, np.dtype]]:
    if isinstance(volumes, Stack):
        return frozenset([(volumes.array.shape[1], volumes.array.dtype)])
    return frozenset([(volume.channel_count, volume.dtype) for volume in volumes])


@functools.lru_cache(256)
def _sample_layout(
    inputs: frozenset[tuple[int, np.dtype]], all_traits: tuple[Traits, ...], kind: str
) -> tuple[Shape, np.dtype]:
    """The shape and the dtype of an output, given the inputs' channel counts and dtypes."""
    shapes = {(count, *traits.shape) for count, _ in inputs for traits in all_traits}
    if len(shapes) > 1:
        raise ValueError(
            f"the samples of a batch come out in different shapes, {sorted(shapes)}: crop or "
            "resize them to one, and exchange only axes of equal length"
        )
    settings = {traits.resampling for traits in all_traits if traits.resampling}
    dtype = np.result_type(*[dtype for _, dtype in inputs])
    return shapes.pop(), _output_dtype(dtype, kind, settings)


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
