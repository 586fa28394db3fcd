"""Plot a batch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from patchmill.plots.frames import MOST_CLIPS, view_clips
from patchmill.plots.panels import lay_out
from patchmill.plots.sheet import Sheet
from patchmill.plots.style import save
from patchmill.plots.views import choose_samples, choose_views, whole_case
from patchmill.plots.windows import looks_like_colours
from patchmill.utils.errors import InputError
from patchmill.utils.types import Batch, to_numpy


def view_batch(
    batch: Mapping[str, Any],
    predictions: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    samples: Sequence[int] | None = None,
    slices: Sequence[int] | None = None,
    axis: str | None = None,
    window: tuple[float, float] | Sequence[tuple[float, float]] | None = None,
    boxes: bool | None = None,
    sides: bool = True,
    class_names: Mapping[int, str] | None = None,
    rgb: bool | None = None,
    max_views: int = 24,
) -> Figure:
    """Plot each sample's channels, and below them its annotation and any predictions.

    All samples share one window, which is printed with the range of their values. Masks are
    coloured by class and get a legend, ignored voxels are hatched, and pixels have the aspect of
    the batch's `spacing`. A patient's batch shows its whole scan, and clips with a target are shown
    frame by frame.

    Parameters
    ----------
    batch
        A batch of arrays or tensors. Only `data` is needed.
    predictions
        Any of `seg` or `probabilities`, and `boxes` with `classes`, `scores` and `regression`, each
        with an entry per sample. `probabilities` has a channel for each class and the background,
        or for each of the batch's `regions`, or one for the foreground.
    out
        A file to save the figure to.
    samples
        The samples to show, counted from 0. None stands for the first `max_views`.
    slices
        The slices to show of each volume, counted from 0. With None, they go through its objects.
    axis
        The one of the batch's `axes` to slice along, such as "y". None stands for z or t.
    window
        The values of `data` that are black and white, or such a pair for each channel. With None,
        the window suits the labelled voxels and what surrounds them.
    boxes
        Whether to draw boxes. With None, they are drawn unless a semantic mask is.
    sides
        Whether to mark the sides of the body, where the batch's `scan_directions` tell them.
    class_names
        The name of each class. None stands for the batch's own.
    rgb
        Whether three channels are colours. With None they are if they lie between 0 and 1, and are
        not of scans.
    max_views
        The most samples and slices to show, where those are not given.

    Examples
    --------
    >>> import numpy as np
    >>> seg = np.zeros((2, 1, 32, 32, 8), int)
    >>> seg[:, :, 8:20, 10:24, 2:6] = 1
    >>> batch = {"data": 100.0 * seg, "seg": seg, "class_names": {1: "liver"}}
    >>> figure = view_batch(batch, samples=[1], slices=[3, 7], window=(-50, 150), out="batch.png")
    >>> figure.texts[0].get_text()
    'data: window -50 to 150, values 0 to 100'
    >>> [text.get_text() for text in figure.legends[0].get_texts()]
    ['1 liver']
    """
    shown = whole_case(batch) if "patient_data" in batch else dict(batch)
    if getattr(shown.get("data"), "ndim", 0) not in (4, 5) or 0 in shown["data"].shape:
        raise InputError(
            "view_batch needs 'data' of shape (batch, channel, and 2 or 3 spatial axes)"
        )
    if max_views < 1:
        raise InputError(f"max_views={max_views} must be 1 or more")
    wants_planes = any(given is not None for given in (predictions, slices, axis, window))
    if not wants_planes and _holds_clips(shown):
        figure = view_clips(shown, choose_samples(shown, samples, min(max_views, MOST_CLIPS)))
    else:
        if class_names:
            shown["class_names"] = class_names
        if rgb is None and "orientation" in shown:
            rgb = False
        sheet = Sheet(shown, predictions, rgb, window, boxes, sides)
        chosen = choose_samples(shown, samples, max_views)
        views = choose_views(shown, chosen, slices, axis, sheet.shows_boxes(shown), max_views)
        columns = [sheet.column(view) for view in views]
        figure = lay_out(columns, sheet.captions(views), sheet.scheme.class_names)
    if out is not None:
        save(figure, out)
    return figure


def _holds_clips(batch: Batch) -> bool:
    if batch.get("axes") != "tyx" or "target" not in batch or batch["data"].shape[1] not in (1, 3):
        return False
    return looks_like_colours(to_numpy(batch["data"]))
