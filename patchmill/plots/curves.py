"""Plots of curves."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from patchmill.plots.style import PALETTE, colour, literal, new_figure

_LINE_STYLES = ("-", "--", ":", "-.")


def plot_curves(curves: Mapping[str, pd.DataFrame], x: str, y: str, **axis_settings: Any) -> Figure:
    """One line for each named table. `axis_settings` go to `Axes.set`."""
    figure = new_figure(7, 4)
    axes, lines = figure.subplots(), []
    for number, table in enumerate(curves.values()):
        style = _LINE_STYLES[number // len(PALETTE) % len(_LINE_STYLES)]
        lines += axes.plot(table[x], table[y], style, color=colour(number + 1))
    axes.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "), **axis_settings)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    if lines:
        figure.legend(lines, list(map(literal, curves)), loc="outside right upper")
    return figure
