"""The mirrored views in which a network sees each tile."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from patchmill.loaders import TiledIterator
from patchmill.loaders.config import LoaderConfig
from patchmill.transforms import Compose, MirrorTransform, OneOf, ReorientTransform
from patchmill.utils.axes import plane_axes
from patchmill.utils.errors import InputError
from patchmill.utils.label_scheme import LabelScheme, Pairs
from patchmill.utils.types import Array, Batch, Shape
from patchmill.validation.options import Outputs, PredictionOptions
from patchmill.validation.tasks import is_class_specific, regions_look_like_classes, steps_in

_Flips = frozenset[int]
_PLAIN: _Flips = frozenset()


class View(NamedTuple):
    """The axes of a tile that are flipped, and the classes that change places by it."""

    flips: Shape = ()
    partners: Pairs = ()
    region_order: Shape = ()
    """For a network with a channel for each region, the channel of each one's partner."""

    def show(self, patients: TiledIterator, chunk: Batch) -> Batch:
        """A chunk as training would have mirrored it."""
        shown = patients.mirrored(chunk, self.flips)
        if not self.partners or "seg" not in shown:
            return shown
        has_boxes = "bb_target" in shown
        if has_boxes:
            shown["class_targets"] = list(map(self.exchanged, shown["class_targets"]))
        holds_classes = has_boxes or patients.case(chunk["pid"][0]).mask_kind == "semantic"
        if holds_classes and is_class_specific(patients):
            shown["seg"] = self.exchanged(shown["seg"])
        return shown

    def undo(self, values: Array) -> Array:
        """The output `(channels, *tile)` for the tile as it lies."""
        values = np.flip(values, tuple(axis + 1 for axis in self.flips))
        if len(values) == len(self.region_order):
            return values[list(self.region_order)]
        # An output for the foreground alone knows no sides.
        if self.partners and len(values) > np.max(self.partners):
            return np.asarray(values[self.exchanged(np.arange(len(values)))])
        return values

    def exchanged(self, classes: Array) -> Array:
        """Each class replaced by its partner."""
        result = classes.copy()
        for left, right in self.partners:
            result[classes == left], result[classes == right] = right, left
        return result


def views_of(patients: TiledIterator, pid: str, settings: PredictionOptions) -> list[View]:
    """The views of a case's tiles. The plain one is last, as a network may change its input."""
    dataset, sliced = patients.dataset, patients.sliced_axis(pid)
    axes, orientation = dataset.axes_of(pid), dataset.orientation or ""
    if sliced is not None:
        axes, orientation = (text[:sliced] + text[sliced + 1 :] for text in (axes, orientation))
    side_axis, partners = _sides(patients.cf, dataset.labels, orientation)
    exchanging = _exchanging_view(partners, dataset.labels, getattr(settings, "outputs", None))
    barred: set[int | None] = set()
    if partners and settings.test_aug is None:
        plane = plane_axes(axes, len(axes))
        barred = {mirror.barred_axis(plane, side_axis) for mirror in _mirrors(patients.cf)}
    views = []
    for flips in mirrored_views(settings.test_aug, patients.cf, axes):
        if barred.intersection(flips):
            continue
        if side_axis not in flips:
            views.append(View(flips))
        elif exchanging is not None:
            views.append(exchanging._replace(flips=flips))
    return views


def _mirrors(cf: LoaderConfig) -> list[MirrorTransform]:
    return list(steps_in(Compose(cf.augmentation_steps(cf.do_aug)), MirrorTransform))


def _sides(cf: LoaderConfig, labels: LabelScheme, orientation: str) -> tuple[int, Pairs]:
    """The axis between left and right, or −1, and the classes that training exchanged along it."""
    axis = orientation.replace("R", "L").find("L")
    for mirror in _mirrors(cf):
        own_axis = axis if mirror.swap_axis is None else mirror.swap_axis
        if mirror.swap_labels is not None and own_axis in mirror.axes:
            return own_axis, mirror.swap_labels
    return axis, labels.partners


def _exchanging_view(partners: Pairs, labels: LabelScheme, outputs: Outputs | None) -> View | None:
    """None if some channel has no partner among the others, or if it is not known which it is."""
    view = View((), partners)
    if not (partners and labels.regions and outputs in (None, "regions")):
        return view
    if outputs is None and regions_look_like_classes(labels):
        return None
    regions = [set(members) for members in labels.regions.values()]
    mirrored = [set(view.exchanged(np.array([*members])).tolist()) for members in regions]
    if any(members not in regions for members in mirrored):
        return None
    return view._replace(region_order=tuple(map(regions.index, mirrored)))


def mirrored_views(
    test_aug: bool | tuple[Shape, ...] | None, cf: LoaderConfig, axes: str
) -> list[Shape]:
    """The flipped axes of each view, and last those of the plain one."""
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
    return {
        frozenset(flips) for size in sizes for flips in itertools.combinations(mirror.axes, size)
    }
