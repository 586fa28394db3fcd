"""What `prepare` can be told. This imports nothing, so that the command line's help is quick."""

from typing import Literal

Plane = Literal["axial", "coronal", "sagittal"]
Interpolation = Literal["linear", "cubic"]
Method = Literal["ct", "zscore", "cropped", "nonzero", "robust", "window", "none"]
"""How a scan's channel is normalised."""
MaskValues = Literal["binary", "semantic", "instance"]
"""What the values in a scan's mask file stand for."""
