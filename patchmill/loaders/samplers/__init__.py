"""Samplers choose the cases of a batch, and the place in each. Picking reads no voxel."""
