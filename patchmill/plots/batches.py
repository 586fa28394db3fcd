"""Draw a batch."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from patchmill.plots.frames import view_clips
from patchmill.plots.style import PALETTE, add_panel, colour, literal, new_figure, save
from patchmill.plots.views import Outlined, View, choose_views
from patchmill.utils.labels import most_likely
from patchmill.utils.types import Array, to_numpy

_COLUMNS, _PANEL_INCHES = 8, 2.1
_MOST_CHANNELS, _MOST_CAPTIONS = 4, 12


class _Panel(NamedTuple):
    name: str
    picture: Array
    labels: Array | None = None
    objects: tuple[Outlined, ...] = ()


def view_batch(
    batch: Mapping[str, Any],
    predictions: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    class_names: Mapping[int, str] | None = None,
    rgb: bool | None = None,
    max_views: int = 24,
) -> Figure:
    """Draw each sample's channels, and below them its mask, boxes and targets.

    Volumes are shown by slices through their objects, and a patient's batch by its whole scan.
    The batch's `axes` say which way slices lie. Clips with a target are shown frame by frame.

    Parameters
    ----------
    predictions
        Any of `seg` or `probabilities`, and `boxes` with `classes`, `scores` and `regression`, each
        with an entry per sample. They are drawn below the truth.
    out
        A file to save the figure to.
    class_names
        By default the batch's own.
    rgb
        Whether three channels are colours. By default they are if they lie between 0 and 1.
    """
    if "patient_data" in batch:
        whole = {
            k.removeprefix("patient_"): v for k, v in batch.items() if k.startswith("patient_")
        }
        kept = {key: batch[key] for key in ("pid", "class_names") if key in batch}
        batch = kept | whole
    if getattr(batch.get("data"), "ndim", 0) not in (4, 5):
        raise ValueError(
            "view_batch needs 'data' of shape (batch, channel, and 2 or 3 spatial axes)"
        )
    if batch.get("axes") == "tyx" and "target" in batch and predictions is None:
        figure = view_clips(batch)
    else:
        names = class_names or batch.get("class_names") or {}
        figure = _view_planes(batch, predictions, names, rgb, max_views)
    if out is not None:
        save(figure, out)
    return figure


def _view_planes(
    batch: Mapping[str, Any],
    predictions: Mapping[str, Any] | None,
    names: Mapping[int, str],
    rgb: bool | None,
    max_views: int,
) -> Figure:
    views = choose_views(batch, max_views)
    stacks = [_panels(batch, predictions, view, rgb) for view in views]
    bands = math.ceil(len(views) / _COLUMNS)
    columns, height = math.ceil(len(views) / bands), max(map(len, stacks))
    figure = new_figure(
        0.3 + _PANEL_INCHES * columns, (0.25 + _PANEL_INCHES * height) * bands, None
    )
    for number, (view, stack) in enumerate(zip(views, stacks, strict=True)):
        band, column = divmod(number, columns)
        for row, panel in enumerate(stack):
            left = 0.3 + _PANEL_INCHES * column
            top = 0.25 * (band + 1) + _PANEL_INCHES * (band * height + row)
            axes = add_panel(figure, left, top, _PANEL_INCHES)
            _draw(axes, panel, names, _aspect(batch, view))
            axes.set_ylabel(literal(panel.name, 24) if column == 0 else "", fontsize=9)
            axes.set_title(_title(batch, view, names) if row == 0 else "", fontsize=8, pad=3)
    return figure


def _panels(
    batch: Mapping[str, Any], predictions: Mapping[str, Any] | None, view: View, rgb: bool | None
) -> list[_Panel]:
    panels = _image_panels("data", view.plane(batch["data"]), rgb)
    if "plot_bg" in batch:
        background = view.plane(batch["plot_bg"])[0]
    else:
        chosen = batch.get("plot_bg_chan", 0)
        background = view.plane(batch["data"])[chosen] if chosen else panels[0].picture
    depth = None if view.axis is None else batch["data"].shape[view.axis + 2]
    for key, kind in batch.get("kinds", {}).items():
        if kind in ("image", "continuous", "weight") and key != "plot_bg" and key in batch:
            panels += _image_panels(key, view.plane(batch[key], depth), rgb)
    if batch.get("seg") is not None or batch.get("bb_target") is not None:
        labels = None if batch.get("seg") is None else view.plane(batch["seg"])[0]
        items = map(batch.get, ("bb_target", "class_targets", "regression_targets"))
        panels.append(_Panel("truth", background, labels, tuple(view.objects(*items))))
    if predictions is not None:
        labels = None
        if predictions.get("seg") is not None:
            labels = view.plane(predictions["seg"])[0]
        elif predictions.get("probabilities") is not None:
            labels = most_likely(view.plane(predictions["probabilities"]))
        items = map(predictions.get, ("boxes", "classes", "scores", "regression"))
        panels.append(_Panel("prediction", background, labels, tuple(view.objects(*items))))
    return panels


def _image_panels(key: str, plane: Array, rgb: bool | None) -> list[_Panel]:
    # Augmentation takes colours a little beyond their range.
    if len(plane) == 3 and (plane.min() >= -0.5 and plane.max() <= 1.5 if rgb is None else rgb):
        scale = 255 if plane.max() > 4 else 1
        return [_Panel(key, (plane.transpose(1, 2, 0) / scale).clip(0, 1))]
    if len(plane) == 1:
        return [_Panel(key, plane[0])]
    return [_Panel(f"{key} {n}", channel) for n, channel in enumerate(plane[:_MOST_CHANNELS])]


def _draw(axes: Axes, panel: _Panel, names: Mapping[int, str], aspect: float) -> None:
    picture = panel.picture.astype(np.float32)
    finite = picture[np.isfinite(picture)]
    low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
    limits = (low, high) if low < high else (finite.min(initial=0), finite.max(initial=1))
    axes.imshow(picture, "gray", vmin=limits[0], vmax=limits[1], aspect=aspect)
    if panel.labels is not None:
        labels = np.rint(panel.labels.astype(float)).astype(np.int64)
        overlay = to_rgba_array(PALETTE)[(labels - 1) % len(PALETTE)]
        overlay[..., 3] = 0.45 * (labels > 0)
        axes.imshow(overlay, interpolation="nearest", aspect=aspect)
    for (y1, x1, y2, x2), label, numbers in panel.objects:
        corner = x1 - 0.5, y1 - 0.5
        axes.add_patch(Rectangle(corner, x2 - x1, y2 - y1, fill=False, edgecolor=colour(label)))
        if len(panel.objects) <= _MOST_CAPTIONS:
            caption = " ".join(
                [literal(names.get(label, label), 20), *(f"{n:.3g}" for n in numbers)]
            )
            is_right, is_top = x1 > 0.6 * picture.shape[1], y1 < 0.08 * picture.shape[0]
            axes.text(
                (x2 if is_right else x1) - 0.5,
                min(y2, 0.92 * picture.shape[0]) if is_top else y1 - 1,
                caption,
                color=colour(label),
                fontsize=7,
                ha="right" if is_right else "left",
                va="top" if is_top else "bottom",
                clip_on=True,
                bbox={"facecolor": "black", "alpha": 0.6, "pad": 0.5, "linewidth": 0},
            )


def _aspect(batch: Mapping[str, Any], view: View) -> float:
    if batch.get("spacing") is None:
        return 1.0
    spacing = to_numpy(batch["spacing"])
    spacing = spacing[view.sample] if spacing.ndim == 2 else spacing
    rows, columns = spacing[list(view.plane_axes)]
    return float(rows / columns)


def _title(batch: Mapping[str, Any], view: View, names: Mapping[int, str]) -> str:
    pids = batch.get("pid", range(len(batch["data"])))
    parts = [literal(pids if isinstance(pids, str) else pids[view.sample], 22)]
    if view.axis is not None:
        name = batch["axes"][view.axis] if "axes" in batch else "z"
        parts.append(f"{name}={view.depth}")
    if batch.get("label") is not None:
        label = int(batch["label"][view.sample])
        parts.append(literal(names.get(label, label), 14))
    if "rater_id" in batch:
        parts.append(f"reader {int(batch['rater_id']) + 1}")
    return "  ".join(parts)
