"""Samplers choose the cases of a batch, and the place in each. They read no voxel."""
