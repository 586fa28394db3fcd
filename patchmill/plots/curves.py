"""Plots of curves."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from patchmill.plots.style import PALETTE, add_legend, colour, literal, new_figure

_LINE_STYLES = ("-", "--", ":", "-.")
_LEGEND_ROWS = 20


def plot_curves(curves: Mapping[str, pd.DataFrame], x: str, y: str, **axis_settings: Any) -> Figure:
    """Plot a line for each of several named tables, with a legend.

    Parameters
    ----------
    curves
        The tables by their names.
    x, y
        The columns to plot, which also name the axes.
    **axis_settings
        Arguments of matplotlib's `Axes.set`, such as `xscale` or `ylim`.

    Examples
    --------
    >>> losses = pd.DataFrame({"step": [1, 2, 3], "loss": [0.9, 0.5, 0.4]})
    >>> figure = plot_curves({"training": losses}, "step", "loss", ylim=(0, 1))
    >>> figure.axes[0].lines[0].get_ydata().tolist()
    [0.9, 0.5, 0.4]
    """
    legend_columns = max(math.ceil(len(curves) / _LEGEND_ROWS), 1)
    figure = new_figure(5 + 2.5 * legend_columns, 4)
    axes = figure.subplots()
    lines = []
    for number, table in enumerate(curves.values()):
        style = _LINE_STYLES[number // len(PALETTE) % len(_LINE_STYLES)]
        lines += axes.plot(table[x], table[y], style, color=colour(number + 1))
    names = {"xlabel": literal(x.replace("_", " ")), "ylabel": literal(y.replace("_", " "))}
    axes.set(**names | axis_settings)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    add_legend(figure, lines, curves, loc="outside right upper", ncols=legend_columns, fontsize=8)
    return figure
