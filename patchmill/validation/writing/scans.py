"""Save masks of scans with their files' headers."""

import errno
from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from nibabel.openers import Opener

from patchmill.engine.kernels.copy import copy
from patchmill.readers.medical.files import NIFTI, read_channels
from patchmill.readers.medical.nifti import nifti_header
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.store.reader import StoredScan
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume
from patchmill.validation.originals import OriginalMask
from patchmill.validation.outputs.spool import bands
from patchmill.validation.writing.files import result_file


def export_mask(labels: Array | Volume, scan: StoredScan, path: str | Path) -> None:
    """Save a mask on the grid of a scan's original file. What a store cropped away is background.

    Parameters
    ----------
    labels
        Whole numbers `(y, x, z)` on the store's grid.
    scan
        What `Store.open` gives.
    path
        Its extension decides the format: NIfTI, which is written by slabs, NRRD or MHA.

    Examples
    --------
    >>> import tempfile
    >>> from patchmill.utils.store import Scan, Source, Truth, build_store
    >>> labels = np.ones((4, 6, 2), np.uint8)
    >>> source = Source("a", lambda: Scan(labels[None], {"default": Truth(0 * labels, [])}))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     store = build_store(Path(folder, "store"), [source], kind="volumes", n_workers=0)
    ...     export_mask(labels, store.open("a"), Path(folder, "mask.nii.gz"))
    ...     Path(folder, "mask.nii.gz").exists()
    True
    """
    mask = OriginalMask(labels if isinstance(labels, Volume) else Volume(labels[None]), scan)
    with result_file(Path(path)) as partial:
        if partial.name.lower().endswith(NIFTI):
            _write_nifti(mask, scan.original_grid, partial)
        else:
            _write_by_itk(_slices_first(mask.to_array()), scan.original_grid, partial)


def _write_nifti(mask: Volume, grid: Grid, path: Path) -> None:
    with Opener(str(path), "wb") as file:
        nifti_header(grid, mask.dtype).write_to(file)
        for region in bands(mask, axis=2):
            file.write(_slices_first(mask.read(region)).tobytes())


def _slices_first(labels: Array) -> Array:
    """Contiguous (z, y, x) of (1, y, x, z)."""
    transposed = labels.transpose(0, 3, 1, 2)
    copy(transposed, contiguous := np.empty(transposed.shape, labels.dtype))
    return np.asarray(contiguous[0])


def _write_by_itk(values: Array, grid: Grid, path: Path) -> None:
    image = sitk.GetImageFromArray(values)
    image.SetSpacing(grid.spacing)
    image.SetOrigin(grid.origin)
    image.SetDirection(grid.direction)
    try:
        sitk.WriteImage(image, str(path), useCompression=True)
    except RuntimeError as error:
        raise OSError(errno.EIO, str(error)) from None
    # ITK misses a disk that fills with the last bytes.
    with suppress(InputError):
        if np.array_equal(read_channels(path, as_labels=True)[0].values, values):
            return
    raise OSError(errno.EIO, "it was not written whole: is the disk full?")
