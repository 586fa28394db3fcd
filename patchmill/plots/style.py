"""What all figures share."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from patchmill.utils.errors import InputError
from patchmill.utils.files import atomic

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
PALETTE = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2")


def colour(label: int) -> str:
    """The colour of a class, counted from 1."""
    return PALETTE[(int(label) - 1) % len(PALETTE)]


def new_figure(width: float, height: float, layout: str | None = "constrained") -> Figure:
    """A figure that pyplot does not know about."""
    figure = Figure((width, height), dpi=100, layout=layout)  # type: ignore[arg-type]
    FigureCanvasAgg(figure)
    return figure


def add_panel(figure: Figure, left: float, top: float, pitch: float) -> Axes:
    """Square axes placed by inches from the top left. Layout engines take seconds for a grid."""
    (width, height), side = figure.get_size_inches(), pitch - 0.06
    box = left / width, 1 - (top + side) / height, side / width, side / height
    return figure.add_axes(box, xticks=[], yticks=[])


def literal(name: object, most: int = 40) -> str:
    """A user's text for a label: shortened in the middle, and never read as a formula."""
    text = " ".join(str(name).split())
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return text.replace("$", r"\$")


def save(figure: Figure, path: str | Path) -> None:
    """Write a figure, in the format of the path's extension."""
    known = figure.canvas.get_supported_filetypes()
    if Path(path).suffix[1:].lower() not in known:
        raise InputError(f"{Path(path).name} needs a picture's extension, such as .png or .pdf")
    with atomic(Path(path)) as partial:
        figure.savefig(partial)
