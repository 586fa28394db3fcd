"""Geometry as plans, which chain without touching a voxel and are carried out in one pass."""

from patchmill.engine.anchor import Anchor
from patchmill.engine.draft import Draft
from patchmill.engine.plan import Plan, Resampling, Sampling
from patchmill.engine.plans import Plans
from patchmill.utils.volume import Volume

__all__ = ["Anchor", "Draft", "Plan", "Plans", "Resampling", "Sampling", "Volume"]
