"""Geometry as plans: they chain without touching a voxel, and are carried out in one pass."""
