"""What all figures share."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure

from patchmill.utils.errors import InputError
from patchmill.utils.files import atomic

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
PALETTE = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2")
COLOUR_COUNT = 256
GAP_INCHES = 0.06


def colour(label: int) -> str:
    """The colour of a class, counted from 1. The first `COLOUR_COUNT` all differ."""
    index = (int(label) - 1) % COLOUR_COUNT
    return PALETTE[index] if index < len(PALETTE) else _long_palette()[index]


@functools.cache
def _long_palette() -> list[str]:
    """`PALETTE`, and then each time the colour that is furthest from all before it."""
    from skimage.color import rgb2lab  # few figures need so many colours

    grid = np.array(list(itertools.product(np.linspace(0, 1, 16), repeat=3)))
    lab = rgb2lab(grid)
    # Dark and greyish colours would vanish on a scan.
    is_visible = (lab[:, 0] > 35) & (np.hypot(lab[:, 1], lab[:, 2]) > 25)
    grid, lab = grid[is_visible], lab[is_visible]
    first = rgb2lab(to_rgba_array(PALETTE)[:, :3])
    distances = np.linalg.norm(lab[:, None] - first, axis=2).min(axis=1)
    colours = list(PALETTE)
    while len(colours) < COLOUR_COUNT:
        best = distances.argmax()
        colours.append(to_hex(grid[best]))
        distances = np.minimum(distances, np.linalg.norm(lab - lab[best], axis=1))
    return colours


def new_figure(width: float, height: float, layout: str | None = "constrained") -> Figure:
    """A figure that pyplot does not know about."""
    figure = Figure((width, height), dpi=100, layout=layout)  # type: ignore[arg-type]
    FigureCanvasAgg(figure)
    return figure


def add_panel(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Axes in a cell placed by inches from the top left. Layout engines take seconds for a grid."""
    figure_width, figure_height = figure.get_size_inches()
    width, height = width - GAP_INCHES, height - GAP_INCHES
    bottom = 1 - (top + height) / figure_height
    box = left / figure_width, bottom, width / figure_width, height / figure_height
    return figure.add_axes(box, xticks=[], yticks=[])


def add_legend(
    figure: Figure, handles: Sequence[Artist], names: Iterable[object], **options: Any
) -> None:
    """A legend of users' names, if there are any."""
    if not handles:
        return
    # matplotlib may leave out a label that starts with an underscore, so the names come later.
    legend = figure.legend(handles, ["name"] * len(handles), **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(literal(name))


def literal(name: object, most: int = 40) -> str:
    """A user's text for a label: shortened in the middle, and never read as a formula."""
    text = " ".join(str(name).split())
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return text.replace("$", r"\$")


def save(figure: Figure, path: str | Path) -> None:
    """Write a figure to a file. A failed write leaves no part of one behind.

    Parameters
    ----------
    figure
        Any of matplotlib's figures.
    path
        The file, whose extension gives the format, such as .png, .pdf or .svg.

    Examples
    --------
    >>> from patchmill.plots import view_batch
    >>> save(view_batch({"data": np.eye(8)[None, None]}), "batch.pdf")
    >>> Path("batch.pdf").read_bytes()[:4]
    b'%PDF'
    """
    known = figure.canvas.get_supported_filetypes()
    if Path(path).suffix[1:].lower() not in known:
        raise InputError(f"{Path(path).name} needs a picture's extension, such as .png or .pdf")
    with atomic(Path(path)) as partial:
        figure.savefig(partial)
