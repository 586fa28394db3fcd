"""Draw single pictures with their masks and boxes, and lay them out above a legend."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from patchmill.plots.masks import Mask, draw_mask, legend_entries, needs_numbers
from patchmill.plots.style import add_legend, add_panel, colour, literal, new_figure
from patchmill.plots.views import ShownBox
from patchmill.plots.windows import Window, show_picture
from patchmill.utils.types import Array

_MOST_COLUMNS, _MOST_BOX_CAPTIONS = 8, 12
# In inches.
_USUAL_WIDTH, _LEAST_WIDTH = 16.8, 5.5
_LARGEST_PANEL = 3.4
_MARGIN, _TITLE, _LINE, _CHARACTER = 0.3, 0.25, 0.18, 0.066
# In points.
_SIDE_INSET = 7

_BACKING = {"facecolor": "black", "alpha": 0.6, "pad": 0.5, "linewidth": 0}


class Panel(NamedTuple):
    """A picture `(1 or 3, y, x)`, and what is drawn over it."""

    name: str
    picture: Array
    window: Window
    mask: Mask | None = None
    boxes: Sequence[ShownBox] = ()


class Column(NamedTuple):
    """The panels of one view."""

    title: str
    panels: list[Panel]
    aspect: float
    """A pixel's height over its width."""
    sides: Mapping[str, Array]
    """For each side of the body, its direction along the rows and the columns."""
    is_upside_down: bool


def lay_out(columns: list[Column], captions: list[str], names: Mapping[int, str]) -> Figure:
    """A figure with the columns side by side, and below them the captions and a legend."""
    panels = [panel for column in columns for panel in column.panels]
    masks = [panel.mask for panel in panels if panel.mask is not None]
    classes = {label for mask in masks for label in mask.classes()}
    numbered = needs_numbers(classes)
    classes |= {box.label for panel in panels for box in panel.boxes}
    entries = legend_entries(masks, sorted(classes), names)

    bands = math.ceil(len(columns) / _MOST_COLUMNS)
    per_band = math.ceil(len(columns) / bands)
    panel_width, panel_height = _panel_size(columns[0], per_band)
    band_height = _TITLE + panel_height * len(columns[0].panels)
    width = max(_MARGIN + panel_width * per_band, _LEAST_WIDTH)
    entry_width = 0.45 + _CHARACTER * max((len(literal(text)) for _, text in entries), default=0)
    per_row = max(int((width - _MARGIN) / entry_width), 1)
    legend_top = bands * band_height + _LINE * len(captions)
    height = legend_top + _LINE * math.ceil(len(entries) / per_row) + 0.1

    figure = new_figure(width, height, None)
    for number, column in enumerate(columns):
        band, place = divmod(number, per_band)
        for row, panel in enumerate(column.panels):
            top = band * band_height + _TITLE + row * panel_height
            axes = add_panel(figure, _MARGIN + place * panel_width, top, panel_width, panel_height)
            _draw(axes, panel, column, names, numbered)
            if place == 0:
                axes.set_ylabel(literal(panel.name, 24), fontsize=9)
            if row == 0:
                axes.set_title(column.title, fontsize=8, pad=3, y=1)
                _mark_sides(axes, column)
    for number, caption in enumerate(captions):
        top = bands * band_height + number * _LINE
        figure.text(_MARGIN / width, 1 - top / height, literal(caption, 200), fontsize=8, va="top")
    add_legend(
        figure,
        [swatch for swatch, _ in entries],
        [text for _, text in entries],
        loc="upper left",
        bbox_to_anchor=(_MARGIN / width, 1 - legend_top / height),
        ncols=per_row,
        fontsize=8,
        frameon=False,
        borderpad=0,
        borderaxespad=0,
        handlelength=1.5,
        columnspacing=1,
    )
    return figure


def _panel_size(column: Column, per_band: int) -> tuple[float, float]:
    rows, columns = column.panels[0].picture.shape[1:]
    shape = float(np.clip(column.aspect * rows / columns, 0.2, 2))
    width = min(_USUAL_WIDTH / per_band, _LARGEST_PANEL)
    return width, width * shape


def _draw(
    axes: Axes, panel: Panel, column: Column, names: Mapping[int, str], numbered: bool
) -> None:
    show_picture(axes, panel.picture, panel.window, aspect=column.aspect)
    if panel.mask is not None:
        draw_mask(axes, panel.mask, column.aspect, numbered)
    for box in panel.boxes:
        y1, x1, y2, x2 = box.box
        corner = x1 - 0.5, y1 - 0.5
        edge = colour(box.label)
        axes.add_patch(Rectangle(corner, x2 - x1, y2 - y1, fill=False, edgecolor=edge))
        if len(panel.boxes) <= _MOST_BOX_CAPTIONS:
            _caption_box(axes, box, names, panel.picture.shape[1:])
    if column.is_upside_down:
        axes.invert_yaxis()


def _caption_box(
    axes: Axes, box: ShownBox, names: Mapping[int, str], shape: tuple[int, ...]
) -> None:
    y1, x1, y2, x2 = box.box
    height, width = shape
    words = [literal(names.get(box.label, box.label), 20), *(f"{n:.3g}" for n in box.numbers)]
    place: dict[str, Any] = {"x": x1 - 0.5, "ha": "left", "y": y1 - 1, "va": "bottom"}
    if x1 > 0.6 * width:
        place |= {"x": x2 - 0.5, "ha": "right"}
    if y1 < 0.08 * height:
        place |= {"y": min(y2, 0.92 * height), "va": "top"}
    text_colour = colour(box.label)
    axes.text(
        s=" ".join(words), color=text_colour, fontsize=7, clip_on=True, bbox=_BACKING, **place
    )


def _mark_sides(axes: Axes, column: Column) -> None:
    """Write each side's letter at the edge toward which it lies from the centre."""
    rows, columns = column.panels[0].picture.shape[1:]
    for letter, direction in column.sides.items():
        shares = direction / (rows * column.aspect, columns)
        down, right = shares / np.abs(shares).max()
        up = down if column.is_upside_down else -down
        axes.annotate(
            letter,
            (0.5 + right / 2, 0.5 + up / 2),
            (-_SIDE_INSET * right, -_SIDE_INSET * up),
            xycoords="axes fraction",
            textcoords="offset points",
            color="white",
            fontsize=8,
            ha="center",
            va="center",
            bbox=_BACKING,
        )
