"""The mirrored views in which a network sees each tile."""

import itertools
from typing import Any

from patchmill.loaders.config import LoaderConfig
from patchmill.transforms import Compose, MirrorTransform, OneOf, ReorientTransform
from patchmill.utils.axes import plane_axes
from patchmill.utils.errors import InputError
from patchmill.utils.types import Shape

_Flips = frozenset[int]
_PLAIN: _Flips = frozenset()


def mirrored_views(
    test_aug: bool | tuple[Shape, ...] | None, cf: LoaderConfig, axes: str
) -> list[Shape]:
    """The flipped axes of each view. The plain one is last, as a network may change its input."""
    if test_aug is None:
        views = _training_mirrors(cf, axes)
    elif test_aug is True:
        y, x = plane_axes(axes, len(axes))
        views = [(y,), (x,), (y, x)]
    else:
        views = list(test_aug or ())
    if any(axis >= len(axes) for view in views for axis in view):
        raise InputError(f"test_aug={views} names an axis that tiles with axes {axes!r} lack")
    return [*filter(None, views), ()]


def _training_mirrors(cf: LoaderConfig, axes: str) -> list[Shape]:
    outcomes = _outcomes(Compose(cf.augmentation_steps(cf.do_aug)), axes)
    views = {tuple(sorted(axis for axis in flips if axis < len(axes))) for flips in outcomes}
    # Frames that a network adds would lie on the other side of the given ones in reversed time.
    return sorted(view for view in views if all(axes[axis] != "t" for axis in view))


def _outcomes(step: Any, axes: str) -> set[_Flips]:
    """Each way in which a step can mirror a sample."""
    if isinstance(step, Compose):
        outcomes = {_PLAIN}
        for inner in step.transforms:
            outcomes = {a ^ b for a, b in itertools.product(outcomes, _outcomes(inner, axes))}
        return outcomes
    if isinstance(step, ReorientTransform):
        return _reorientation_outcomes(step, axes)
    if not isinstance(step, MirrorTransform | OneOf) or step.p_per_sample == 0:
        return {_PLAIN}
    if isinstance(step, OneOf):
        weights = step.weights or [1] * len(step.transforms)
        options = itertools.compress(step.transforms, weights)
        outcomes = {flips for option in options for flips in _outcomes(option, axes)}
    else:
        outcomes = _mirror_outcomes(step)
    return outcomes if step.p_per_sample == 1 else outcomes | {_PLAIN}


def _reorientation_outcomes(step: ReorientTransform, axes: str) -> set[_Flips]:
    y, x = step.plane or plane_axes(axes, len(axes))
    outcomes = {_PLAIN}
    if step.p_flip:
        outcomes |= {frozenset(flips) for flips in ({y}, {x}, {y, x})}
    if step.p_reversal:
        others = frozenset(range(len(axes))) - {y, x}
        outcomes |= {flips | others for flips in outcomes}
    return outcomes


def _mirror_outcomes(mirror: MirrorTransform) -> set[_Flips]:
    if mirror.p_per_axis == 0:
        return {_PLAIN}
    sizes = [len(mirror.axes)] if mirror.p_per_axis == 1 else range(len(mirror.axes) + 1)
    outcomes = {
        frozenset(flips) for size in sizes for flips in itertools.combinations(mirror.axes, size)
    }
    if mirror.swap_labels:
        # In these views the network would name each organ's partner.
        return {flips for flips in outcomes if mirror.swap_axis not in flips}
    return outcomes
