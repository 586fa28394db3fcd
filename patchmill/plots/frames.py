"""Plot sequences of colour frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from patchmill.plots.style import GAP_INCHES, add_panel, literal, new_figure
from patchmill.plots.windows import Window, caption, show_picture
from patchmill.utils.colours import to_srgb
from patchmill.utils.types import Array, to_numpy

_WIDTH_INCHES, _USUAL_PANEL_INCHES, _PIXELS_PER_INCH = 16, 1.8, 100
_CAPTION_INCHES = 0.22
MOST_CLIPS = 5


def view_frames(rows: Sequence[tuple[object, Array]]) -> Figure:
    """Plot rows of frames, in colour or grey, with 0 as black and 1 as white.

    Parameters
    ----------
    rows
        For each row, its name and its frames `(1 or 3, frames, y, x)`.

    Examples
    --------
    >>> clip = np.random.default_rng(0).random((3, 4, 16, 16))
    >>> figure = view_frames([("clip", clip), ("darker", clip / 2)])
    >>> len(figure.axes)
    8
    """
    columns = max(frames.shape[1] for _, frames in rows)
    side = max(max(frames.shape[2:]) for _, frames in rows)
    # Large frames keep their pixels, as far as there is room.
    full_size = min(side / _PIXELS_PER_INCH + GAP_INCHES, _WIDTH_INCHES / len(rows))
    pitch = min(max(full_size, _USUAL_PANEL_INCHES), _WIDTH_INCHES / columns)
    figure = new_figure(0.3 + pitch * columns, 0.06 + pitch * len(rows) + _CAPTION_INCHES, None)
    for row, (name, frames) in enumerate(rows):
        for column, frame in enumerate(frames.swapaxes(0, 1)):
            axes = add_panel(figure, 0.3 + pitch * column, 0.06 + pitch * row, pitch, pitch)
            show_picture(axes, frame, Window(0, 1), interpolation="nearest")
            axes.set_ylabel(literal(name, 24) if column == 0 else "", fontsize=8)
    values = np.concatenate([frames.ravel() for _, frames in rows])
    width, height = figure.get_size_inches()
    figure.text(0.3 / width, 0.06 / height, caption("frames", values, Window(0, 1)), fontsize=8)
    return figure


def view_clips(batch: Mapping[str, Any], samples: Sequence[int]) -> Figure:
    """Each sample's frames, above those of its target, or after a target that is one picture."""
    rows = []
    for sample in samples:
        data, target = to_numpy(batch["data"][sample]), to_numpy(batch["target"][sample])
        name = batch["pid"][sample] if "pid" in batch else sample
        if "kind_names" in batch:
            name = batch["kind_names"][int(batch["kind"][sample])]
        if target.ndim == data.ndim:
            rows += [(name, held_frames(data, target.shape[1])), ("target", target)]
        else:
            rows.append((f"target | {name}", np.concatenate([target[:, None], data], axis=1)))
    if batch.get("colour_space") == "linear":
        rows = [(name, to_srgb(frames)) for name, frames in rows]
    return view_frames(rows)


def held_frames(frames: Array, length: int) -> Array:
    """`(c, t, y, x)` with each frame repeated for as long as it lasts among `length`."""
    return frames[:, np.arange(length) * frames.shape[1] // length]
