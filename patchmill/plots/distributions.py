"""Plots of counts, shares and sizes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from patchmill.plots.style import colour, literal, new_figure

_MOST_NAMED_ROWS = 40


def plot_bars(table: pd.DataFrame, quantity: str) -> Figure:
    """A group of bars for each row. A long table becomes curves, sorted by its first column."""
    figure = new_figure(min(5 + 0.25 * len(table), 12), 4)
    axes, positions, width = figure.subplots(), np.arange(len(table)), 0.8 / table.shape[1]
    handles: list[Any] = []
    if len(table) > _MOST_NAMED_ROWS:
        table = table.sort_values(table.columns[0], ascending=False)
        for number, name in enumerate(table, start=1):
            handles += axes.plot(
                positions, table[name], color=colour(number), drawstyle="steps-mid"
            )
        axes.set(xlabel=f"{literal(table.index.name)}, by rank", ylim=0)
    else:
        for number, name in enumerate(table, start=1):
            offset = (number - 0.5) * width - 0.4
            handles.append(axes.bar(positions + offset, table[name], width, color=colour(number)))
        axes.set_xticks(positions, list(map(literal, table.index)), rotation=45, ha="right")
    axes.set_ylabel(quantity)
    figure.legend(handles, list(map(literal, table)), loc="outside right upper")
    return figure


def plot_sizes(objects: pd.DataFrame) -> Figure:
    """A histogram of `diameter_mm` for each `class`."""
    figure = new_figure(7, 4)
    axes = figure.subplots()
    edges = np.histogram_bin_edges(objects["diameter_mm"].to_numpy(float), 30)
    groups = dict(list(objects.groupby("class", sort=False)["diameter_mm"]))
    handles = [
        axes.stairs(np.histogram(sizes, edges)[0], edges, color=colour(number), linewidth=2)
        for number, sizes in enumerate(groups.values(), start=1)
    ]
    axes.set(xlabel="diameter of a sphere of equal volume (mm)", ylabel="objects")
    if handles:
        figure.legend(handles, list(map(literal, groups)), loc="outside right upper")
    return figure
