"""NIfTI-1 and NIfTI-2, through nibabel. ITK would turn NaN into 0, and refuses shear."""

import gzip
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import array_from_file
from numpy.lib.recfunctions import structured_to_unstructured

from patchmill.readers.medical.images import (
    Placement,
    axes_of,
    check_size,
    grid_of,
    is_sheared,
    real_values,
    spans_space,
)
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.types import Array

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
# By the lowest three bits of `xyzt_units`.
_MILLIMETRES = {1: 1000.0, 3: 0.001}
_GZIP_MAGIC = b"\x1f\x8b"
_MOST_DEFLATION = 1032


def read_nifti(path: Path) -> tuple[Array, Placement]:
    """The values (c, z, y, x), and where they lie."""
    with path.open("rb") as file:
        is_compressed = file.read(2) == _GZIP_MAGIC
    with gzip.open(path) if is_compressed else path.open("rb") as stream:
        header = _read_header(stream)
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        check_size(shape, str(path))
        room = path.stat().st_size * (_MOST_DEFLATION if is_compressed else 1)
        if not 0 < math.prod(shape) * dtype.itemsize <= room:
            raise EOFError(f"it cannot hold the {shape} voxels that its header declares")
        offset = max(header.get_data_offset(), header.single_vox_offset)
        values = array_from_file(shape, dtype, stream, offset, mmap=False).T
        # gzip compares its checksum at the end.
        stream.read(1)

    size = (*shape, 1, 1)[:3]
    if sum(length > 1 for length in shape[3:]) + bool(dtype.names) > 1:
        raise InputError(f"{path} has size {shape}: only one axis of channels is allowed")
    if dtype.names:
        values = np.moveaxis(structured_to_unstructured(values), -1, 0)
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0) and dtype.kind in "iuf":
        values = real_values(values, slope, intercept)
    return values.reshape(-1, *size[::-1]), Placement.of(*_grids(header, size))


def nifti_header(grid: Grid, dtype: np.dtype) -> nibabel.Nifti1Header:
    """The header that voxels (z, y, x) follow directly. The grid may be sheared."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes_of(grid), grid.origin
    # No voxel is stored for this image, whose header is all that is wanted.
    blank = np.broadcast_to(np.zeros((), dtype), grid.size)
    image = nibabel.Nifti1Image(blank, _RAS_TO_LPS @ affine, dtype=dtype)
    if not is_sheared(grid):
        image.set_qform(image.affine, "scanner", update_affine=False)
    image.set_sform(image.affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_slope_inter(1, 0)
    return image.header


def _read_header(stream: Any) -> Any:
    start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    if len(start) < nibabel.Nifti1Header.sizeof_hdr:
        raise EOFError("its header is incomplete")
    stream.seek(0)
    if nibabel.Nifti2Header.may_contain_header(start):
        return nibabel.Nifti2Header.from_fileobj(stream)
    return nibabel.Nifti1Header.from_fileobj(stream)


def _grids(header: Any, size: tuple[int, ...]) -> list[Grid]:
    """The sform and then the qform, as far as they are set, or else the bare voxel sizes."""
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
    grids, unitless = [], []
    for form in (header.get_sform, header.get_qform):
        # One form may be garbage where the other is in use.
        with suppress(HeaderDataError, ValueError), np.errstate(invalid="ignore"):
            affine, code = form(coded=True)
            if code and np.isfinite(affine).all() and spans_space(affine[:3, :3]):
                axes, origin = np.hsplit((_RAS_TO_LPS @ affine)[:3], [3])
                grids.append(grid_of(axes * unit, origin * unit, size))
                # A mask that is saved with this matrix mostly loses the unit.
                if unit != 1:
                    unitless.append(grid_of(axes, origin, size))
    sizes = [float(step) * unit if 0 < step < np.inf else 1.0 for step in header["pixdim"][1:4]]
    return [*grids, *unitless] or [Grid(tuple(map(int, size)), tuple(sizes))]
