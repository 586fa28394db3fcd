"""Work out what a batch's masks hold, and draw them with a legend."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from scipy import ndimage

from patchmill.engine.draft import Draft
from patchmill.plots.style import COLOUR_COUNT, PALETTE, colour
from patchmill.plots.views import View
from patchmill.transforms.targets.classes import seg_as_classes
from patchmill.utils.label_scheme import LabelScheme
from patchmill.utils.labels import most_likely, sums_to_one
from patchmill.utils.types import Array, to_numpy

_OPACITY = 0.35
_IGNORED: dict[str, Any] = {"facecolor": (0.5, 0.5, 0.5, 0.45), "hatch": "////", "linewidth": 0}
_MOST_LEGEND_CLASSES = 150
# A number is written on a region that covers this share of its picture.
_LEAST_NUMBERED = 0.001


class Mask(NamedTuple):
    """The labels of a picture."""

    labels: Array
    holds: str
    """One of "classes", "foreground", and "ids" of objects that have no classes."""
    ids: Array
    """Values that differ between touching objects, as far as those are known."""

    def classes(self) -> list[int]:
        """The classes that are present."""
        return np.unique(self.labels[self.labels > 0]).tolist() if self.holds == "classes" else []


def annotation_in(batch: Mapping[str, Any], view: View) -> Mask:
    """The view of a batch's `seg`, as classes if the batch knows those."""
    plane = view.plane(batch["seg"])
    if len(plane) > 1:
        return prediction_in({"probabilities": batch["seg"]}, view, LabelScheme.of(dict(batch)))
    ids = _whole_numbers(plane[0])
    holds = _seg_holds(batch, view.sample)
    if holds == "ids" and batch.get("class_targets") is not None:
        keys = batch.keys() & {"class_targets", "roi_ids"}
        sample: dict[str, Any] = {key: [to_numpy(batch[key][view.sample])] for key in keys}
        classes = seg_as_classes(Draft(sample | {"seg": ids[None, None], "seg_holds": "ids"}))
        return Mask(classes[0, 0], "classes", ids)
    if batch.get("seg_ids") is not None:
        return Mask(ids, holds, _whole_numbers(view.plane(batch["seg_ids"])[0]))
    return Mask(ids, holds, ids)


def prediction_in(predictions: Mapping[str, Any], view: View, scheme: LabelScheme) -> Mask:
    """The view of a predicted `seg`, or else of the most likely class by `probabilities`."""
    if predictions.get("seg") is not None:
        labels = _whole_numbers(view.plane(predictions["seg"])[0])
        return Mask(labels, "classes", labels)
    probabilities = view.plane(predictions["probabilities"])
    # A softmax over the classes may have as many channels as there are regions.
    is_softmax = len(probabilities) > 1 and sums_to_one(probabilities)
    if len(probabilities) == len(scheme.regions) and not is_softmax:
        # The class whose regions agree best with the predicted ones.
        classes = np.array([0, *sorted(set().union(*scheme.regions.values()))])
        votes = np.where(probabilities > 0.5, 1, -1)
        labels = classes[np.tensordot(scheme.region_masks(classes).T, votes, 1).argmax(axis=0)]
    else:
        labels = most_likely(probabilities).astype(np.int64)
    return Mask(labels, "classes", labels)


def draw_mask(axes: Axes, mask: Mask, aspect: float, numbered: bool) -> None:
    """Tint and outline each class or object, and hatch what is ignored."""
    labels = mask.labels
    if mask.holds == "ids":
        labels = np.where(labels > 0, (labels - 1) % COLOUR_COUNT + 1, labels)
    values, places = np.unique(labels, return_inverse=True)
    tints = [to_rgba(colour(value), _OPACITY) if value > 0 else (0, 0, 0, 0) for value in values]
    overlay = to_rgba_array(tints)[places.reshape(labels.shape)]
    axes.imshow(overlay, interpolation="nearest", aspect=aspect)
    shown = [value for value in values.tolist() if value]
    outlines = [_outline(np.where(labels == value, mask.ids, 0)) for value in shown]
    colours = [colour(value) if value > 0 else "white" for value in shown]
    axes.add_collection(LineCollection(outlines, colors=colours, linewidths=0.6), autolim=False)
    if values[0] < 0:
        axes.add_artist(PathPatch(_area(labels < 0), edgecolor="white", **_IGNORED))
    for value in mask.classes() if numbered else ():
        _write_number(axes, labels == value, value)


def needs_numbers(classes: Iterable[int]) -> bool:
    """Whether there are too many classes to tell them apart by colour alone."""
    colours = [colour(label) for label in classes]
    return len(colours) > len(PALETTE) or len(set(colours)) < len(colours)


def legend_entries(
    masks: list[Mask], classes: list[int], names: Mapping[int, str]
) -> list[tuple[Patch, str]]:
    """A swatch and a text for each of the classes, and for all else that the masks show."""
    entries = []
    for label in classes[:_MOST_LEGEND_CLASSES]:
        name = str(names.get(label, f"label {label}"))
        text = name if name.endswith(f" {label}") else f"{label} {name}"
        entries.append((Patch(color=colour(label)), text))
    if len(classes) > _MOST_LEGEND_CLASSES:
        entries.append((Patch(visible=False), f"and {len(classes) - len(entries)} more"))
    shown = {mask.holds for mask in masks if mask.labels.max() > 0}
    if "foreground" in shown:
        entries.append((Patch(color=colour(1), alpha=_OPACITY), "foreground of any class"))
    if "ids" in shown:
        entries.append((Patch(visible=False), "colours only tell objects apart"))
    if any(mask.labels.min() < 0 for mask in masks):
        entries.append((Patch(edgecolor="white", **_IGNORED), "ignored"))
    return entries


def _seg_holds(batch: Mapping[str, Any], sample: int) -> str:
    if "seg_holds" in batch:
        return str(batch["seg_holds"])
    classes, mask_kind = batch.get("class_targets"), batch.get("mask_kind")
    if batch.get("bb_target") is None:
        has_objects = mask_kind == "instance" or (mask_kind is None and classes is not None)
        return "ids" if has_objects else "classes"
    has_other_classes = classes is not None and (to_numpy(classes[sample]) > 1).any()
    return "foreground" if has_other_classes and batch["seg"][sample].max() == 1 else "classes"


def _whole_numbers(plane: Array) -> Array:
    return np.asarray(np.rint(np.nan_to_num(plane.astype(float))), np.int64)


def _outline(values: Array) -> Array:
    """The edges between unequal pixels, as one line of (x, y) that NaN interrupts."""
    padded = np.pad(values, 1)
    rows, columns = np.nonzero(padded[1:-1, 1:] != padded[1:-1, :-1])
    vertical = np.stack([columns, rows], axis=1)[:, None] + [(0, 0), (0, 1), (np.nan, np.nan)]
    rows, columns = np.nonzero(padded[1:, 1:-1] != padded[:-1, 1:-1])
    horizontal = np.stack([columns, rows], axis=1)[:, None] + [(0, 0), (1, 0), (np.nan, np.nan)]
    points: Array = np.concatenate([vertical, horizontal]).reshape(-1, 2) - 0.5
    return points


def _area(is_inside: Array) -> Path:
    """Exactly these pixels, as a rectangle for each run of them in a row."""
    changes = np.diff(is_inside.astype(np.int8), axis=1, prepend=0, append=0)
    rows, starts = np.nonzero(changes == 1)
    stops = np.nonzero(changes == -1)[1]
    corners = np.array([[starts, rows], [stops, rows], [stops, rows + 1], [starts, rows + 1]])
    return Path.make_compound_path_from_polys(corners.transpose(2, 0, 1) - 0.5)


def _write_number(axes: Axes, is_inside: Array, number: int) -> None:
    if is_inside.mean() < _LEAST_NUMBERED:
        return
    (box,) = ndimage.find_objects(is_inside.view(np.uint8))
    depths = ndimage.distance_transform_edt(np.pad(is_inside[box], 1))[1:-1, 1:-1]
    row, column = np.unravel_index(depths.argmax(), depths.shape)
    backing = {"facecolor": "black", "alpha": 0.45, "pad": 0.3, "linewidth": 0}
    style: dict[str, Any] = {"color": "white", "fontsize": 6, "ha": "center", "va": "center"}
    axes.text(box[1].start + column, box[0].start + row, str(number), bbox=backing, **style)
