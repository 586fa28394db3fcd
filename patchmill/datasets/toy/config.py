"""The settings of the toy data set."""

import math
from pathlib import Path
from typing import Any

from pydantic import Field, FiniteFloat

from patchmill.loaders import DetectionConfig
from patchmill.loaders.detection.config import batch_size_by_dim
from patchmill.utils.settings import Count, Size
from patchmill.utils.units import UnitName

NOISY, EXACT = "noisy", "exact"
TEST_FOLDER = "test"


def _usual_patch(values: dict[str, Any]) -> tuple[int, ...]:
    """By default 320 × 320 × 8, or 320 × 320 in 2D."""
    return (320, 320, 8)[: values["dim"]]


def _test_folder(values: dict[str, Any]) -> Path | None:
    """By default the folder `test` in `data_dir`, under `held_out_test_set`."""
    return values["data_dir"] / TEST_FOLDER if values["held_out_test_set"] else None


class Config(DetectionConfig):
    """The settings of the toy shapes. Training uses the noisy annotation.

    Examples
    --------
    >>> Config(data_dir="store").test_data_dir.as_posix()
    'store/test'
    """

    patch_size: Size = Field(default_factory=_usual_patch)
    batch_size: Count = Field(default_factory=batch_size_by_dim)
    regression_columns: tuple[str, ...] = ("radius",)
    units: dict[str, UnitName] = Field(default={"radius": "px"})
    bin_edges: tuple[FiniteFloat, ...] = (10, 20, 30, 40)
    held_out_test_set: bool = True
    test_data_dir: Path | None = Field(default_factory=_test_folder)

    val_against_exact_gt: bool = False
    """Validate against the exact annotation, and not the noisy one."""
    test_against_exact_gt: bool = True
    """Test against the exact annotation, and not the noisy one."""

    @property
    def training_truths(self) -> tuple[str, ...]:
        return (NOISY,)

    @property
    def validation_truth(self) -> str:
        return EXACT if self.val_against_exact_gt else NOISY

    @property
    def test_truth(self) -> str:
        return EXACT if self.test_against_exact_gt else NOISY

    def default_da_kwargs(self) -> dict[str, Any]:
        # The radii vary enough as they are, and a block rotated by 45° is a diamond.
        tilt = (-math.pi / 18, math.pi / 18)
        in_plane = {"do_scale": False, "plane": (0, 1), "angle_x": tilt}
        return super().default_da_kwargs() | in_plane
