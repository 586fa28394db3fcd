"""Transforms that move voxels."""
