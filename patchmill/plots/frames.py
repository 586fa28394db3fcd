"""Draw sequences of colour frames."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from patchmill.plots.style import add_panel, literal, new_figure
from patchmill.utils.types import Array

_WIDTH_INCHES, _LARGEST_PANEL_INCHES = 16, 1.8


def view_frames(rows: Sequence[tuple[str, Array]]) -> Figure:
    """A named row for each `(c, frames, y, x)` of values from 0 to 1, in colour or grey."""
    columns = max(frames.shape[1] for _, frames in rows)
    pitch = min(_WIDTH_INCHES / columns, _LARGEST_PANEL_INCHES)
    figure = new_figure(0.3 + pitch * columns, 0.06 + pitch * len(rows), None)
    for row, (name, frames) in enumerate(rows):
        for column, frame in enumerate(frames.transpose(1, 2, 3, 0).clip(0, 1)):
            axes = add_panel(figure, 0.3 + pitch * column, 0.06 + pitch * row, pitch)
            axes.imshow(frame, "gray", vmin=0, vmax=1, interpolation="nearest")
            axes.set_ylabel(literal(name, 24) if column == 0 else "", fontsize=8)
    return figure
