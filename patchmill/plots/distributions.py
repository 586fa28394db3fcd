"""Plots of counts, shares and sizes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from patchmill.plots.style import PALETTE, add_legend, colour, literal, new_figure

_MOST_NAMED_ROWS = 150
_ROW_INCHES = 0.2
_DIAMETER = "diameter of a sphere of equal volume (mm)"


def plot_bars(table: pd.DataFrame, quantity: str) -> Figure:
    """Plot a group of bars for each row of a table.

    Parameters
    ----------
    table
        Numbers, with a bar for each column. Over 150 rows become curves, sorted by the first
        column.
    quantity
        What the numbers are, for the axis.

    Examples
    --------
    >>> counts = pd.DataFrame({"train": [40, 8], "val": [10, 2]}, ["liver", "tumour"])
    >>> figure = plot_bars(counts, "objects")
    >>> [int(bar.get_width()) for bar in figure.axes[0].patches]
    [40, 8, 10, 2]
    """
    positions = np.arange(len(table))
    handles: list[Any] = []
    if len(table) > _MOST_NAMED_ROWS:
        figure = new_figure(12, 4)
        axes = figure.subplots()
        ranked = table.sort_values(table.columns[0], ascending=False)
        for number, name in enumerate(ranked, start=1):
            style: dict[str, Any] = {"color": colour(number), "drawstyle": "steps-mid"}
            handles += axes.plot(positions, ranked[name], **style)
        rows = literal(table.index.name or "rows")
        axes.set(xlabel=f"{rows}, by rank", ylabel=literal(quantity), ylim=0)
    else:
        figure, axes = _named_rows(list(table.index))
        height = 0.8 / table.shape[1]
        for number, name in enumerate(table, start=1):
            offset = (number - 0.5) * height - 0.4
            handles.append(axes.barh(positions + offset, table[name], height, color=colour(number)))
        axes.set_xlabel(literal(quantity))
    add_legend(figure, handles, table.columns, loc="outside right upper")
    return figure


def plot_sizes(objects: pd.DataFrame) -> Figure:
    """Plot the sizes of each class's objects: as histograms, or for over 7 classes as a row each.

    Parameters
    ----------
    objects
        A row for each object, with its `class` and its `diameter_mm`.

    Examples
    --------
    >>> nodules = pd.DataFrame({"class": ["benign", "malignant"], "diameter_mm": [4.0, 18.5]})
    >>> [text.get_text() for text in plot_sizes(nodules).legends[0].get_texts()]
    ['benign', 'malignant']
    """
    groups = dict(list(objects.groupby("class", sort=False)["diameter_mm"]))
    if len(groups) > len(PALETTE):
        figure, axes = _named_rows(list(groups))
        axes.eventplot([sizes.to_numpy(float) for sizes in groups.values()], linelengths=0.7)
        axes.set_xlabel(_DIAMETER)
        return figure
    figure = new_figure(7, 4)
    axes = figure.subplots()
    edges = np.histogram_bin_edges(objects["diameter_mm"].to_numpy(float), 30)
    handles = [
        axes.stairs(np.histogram(sizes, edges)[0], edges, color=colour(number), linewidth=2)
        for number, sizes in enumerate(groups.values(), start=1)
    ]
    axes.set(xlabel=_DIAMETER, ylabel="objects")
    add_legend(figure, handles, groups, loc="outside right upper")
    return figure


def _named_rows(names: list[Any]) -> tuple[Figure, Axes]:
    figure = new_figure(8, max(1 + _ROW_INCHES * len(names), 3))
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), [literal(name) for name in names], fontsize=8)
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
    axes.set_axisbelow(True)
    axes.grid(axis="x", alpha=0.3)
    return figure, axes
