"""Figures. They need no display, and leave matplotlib's global state alone."""

from patchmill.plots.batches import view_batch
from patchmill.plots.curves import plot_curves
from patchmill.plots.distributions import plot_bars, plot_sizes
from patchmill.plots.frames import view_frames
from patchmill.plots.style import save

__all__ = ["plot_bars", "plot_curves", "plot_sizes", "save", "view_batch", "view_frames"]
