"""The settings of the volumes data set."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from patchmill.loaders import DetectionConfig
from patchmill.loaders.detection.config import batch_size_by_dim
from patchmill.utils.errors import InputError
from patchmill.utils.label_scheme import has_side
from patchmill.utils.settings import Count, Size
from patchmill.utils.store.preprocessing import medians_of
from patchmill.utils.store.reader import read_manifest

_MOST_VOXELS = {2: 320**2, 3: 128**3}
# Networks halve their input several times.
_MULTIPLE = 8
_FLAT = 3


def _manifest(*stores: Path | None) -> dict[str, Any] | None:
    """That of the first store that exists. Settings may be written before any does."""
    for store in filter(None, stores):
        with suppress(InputError):
            return read_manifest(store)
    return None


def _suitable_patch(values: dict[str, Any]) -> tuple[int, ...]:
    """By default the median scan, shortened along its longest side in millimetres until it has at
    most 128³ voxels, or 320² in 2D.
    """
    dim = values["dim"]
    shape, spacing = [320 if dim == 2 else 128] * 3, [1.0] * 3
    if manifest := _manifest(values["data_dir"], values["test_data_dir"]):
        medians = medians_of(manifest)
        shape, spacing = medians["median_shape"], medians["median_spacing"]
    patch = [max(size - size % _MULTIPLE, _MULTIPLE) for size in shape[:dim]]
    while math.prod(patch) > _MOST_VOXELS[dim]:
        longest = max(
            range(dim), key=lambda axis: (patch[axis] > _MULTIPLE, patch[axis] * spacing[axis])
        )
        patch[longest] -= _MULTIPLE
    return tuple(patch)


class Config(DetectionConfig):
    """The settings for a store of your own scans. The default patch suits their size.

    Examples
    --------
    >>> cf = Config(data_dir="store", patch_size=(96, 96))
    >>> cf.dim, cf.batch_size
    (2, 20)
    """

    patch_size: Size = Field(default_factory=_suitable_patch)
    batch_size: Count = Field(default_factory=batch_size_by_dim)

    def default_da_kwargs(self) -> dict[str, Any]:
        mirror = {"mirror": _may_be_mirrored(_manifest(self.data_dir, self.test_data_dir))}
        return super().default_da_kwargs() | gentle_warp(self) | mirror


def _may_be_mirrored(manifest: dict[str, Any] | None) -> bool:
    """Several semantic classes are anatomy, which a mirror could falsify, as it would one side."""
    if manifest is None:
        return False
    names = list(manifest["class_names"].values())
    # Format 1 does not say whether its masks were semantic.
    may_be_semantic = manifest["semantic_truths"] or manifest["format"] == 1
    return not (may_be_semantic and len(names) > 1) and not any(map(has_side, names))


def gentle_warp(cf: DetectionConfig) -> dict[str, Any]:
    """Rotation by up to 15° about each axis, and scaling by up to 15%, each of a third of samples.

    The rest stay as sharp as the scans that the network will be given. A patch that is flat, and
    not just long, rotates only within its plane, since a tilt would take it out of a thin scan.
    """
    patch_size = cf.patch_size
    names = ("angle_x", "angle_y", "angle_z")
    angles = dict.fromkeys(names, (-math.pi / 12, math.pi / 12))
    across = patch_size.index(min(patch_size))
    if len(patch_size) == 3 and sorted(patch_size)[1] > _FLAT * patch_size[across]:
        angles |= dict.fromkeys({*names} - {names[across]}, (0, 0))
    shares = {"p_rot_per_sample": _share(cf, *names), "p_scale_per_sample": _share(cf, "scale")}
    return angles | {"scale": (0.85, 1.15)} | shares


def _share(cf: DetectionConfig, *ranges: str) -> float:
    """A user's own range holds for all samples. So does a border mode, which a crop ignores."""
    return 1 if cf.da_kwargs.keys() & {*ranges, "border_mode_data"} else 1 / 3
