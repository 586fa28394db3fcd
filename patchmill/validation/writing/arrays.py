"""Save masks and images as PNG, TIFF, NumPy, Zarr or HDF5."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image

from patchmill.readers.pictures import PICTURES
from patchmill.readers.stacks import STACKS
from patchmill.utils.errors import import_extra
from patchmill.utils.regions import Region
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Converted, Volume
from patchmill.validation.outputs.spool import bands

_PNG_LAYOUTS = [(1, "uint8"), (3, "uint8"), (1, "uint16")]
_CHUNKS = {2: (1024, 1024), 3: (32, 256, 256)}
_TIFF_TILE, _MOST_PIXELS_IN_STRIPS = 512, 2**25
# Classic TIFF ends at 4 GB, and compression may add a little.
_MOST_BYTES_IN_CLASSIC_TIFF = 2**31
_MICROMETRES = 1000
_OME_TYPES = {"t": "time", "c": "channel"}


class Picture(NamedTuple):
    """A result, with what its file should say about it."""

    volume: Volume
    axes: str
    spacing: tuple[float, ...] | None
    """In millimetres."""
    source: Path | None

    @property
    def stored_axes(self) -> str:
        """A single channel has no axis."""
        return self.axes if self.volume.channel_count == 1 else f"c{self.axes}"

    @property
    def stored_shape(self) -> Shape:
        """The size along each of `stored_axes`."""
        return (self.volume.channel_count, *self.volume.shape)[-len(self.stored_axes) :]

    @property
    def micrometres(self) -> dict[str, float]:
        """The size of a voxel along each spatial axis, if it is known."""
        sizes = zip(self.axes, self.spacing or (), strict=False)
        return {axis: size * _MICROMETRES for axis, size in sizes if axis != "t"}


def suffix_for(picture: Picture) -> str:
    """The input's own. PNG stands in for lossy pictures, and TIFF for what PNG cannot hold."""
    suffix, volume = picture.source.suffix.lower() if picture.source else ".npy", picture.volume
    if suffix in (*STACKS, ".tif", ".tiff"):
        return suffix
    fits_png = len(volume.shape) == 2 and (volume.channel_count, volume.dtype.name) in _PNG_LAYOUTS
    return ".png" if suffix in PICTURES and fits_png else ".tif"


def write_picture(picture: Picture, path: Path) -> None:
    """Save in the format that the extension names. Only PNG takes all values into memory."""
    writers = {".png": _png, ".tif": _tiff, ".tiff": _tiff, ".npy": _numpy, ".zarr": _zarr}
    writers.get(path.suffix, _hdf5)(picture, path)


def _png(picture: Picture, path: Path) -> None:
    values, encoded = picture.volume.to_array(), io.BytesIO()
    pixels = values[0] if len(values) == 1 else np.moveaxis(values, 0, -1)
    Image.fromarray(pixels).save(encoded, "PNG")
    # Libraries that write through C's buffers can miss a full disk.
    path.write_bytes(encoded.getvalue())


def _numpy(picture: Picture, path: Path) -> None:
    volume = picture.volume
    header = {"descr": volume.dtype.str, "fortran_order": False, "shape": picture.stored_shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for channel in range(volume.channel_count):
            for region in bands(volume):
                file.write(np.ascontiguousarray(volume.read(region)[channel]).data)


def _tiff(picture: Picture, path: Path) -> None:
    volume, axes, shape = picture.volume, picture.stored_axes.upper(), picture.stored_shape
    is_colour = volume.channel_count == 3 and volume.dtype.kind == "u"
    if is_colour:
        axes, shape = f"{axes[1:]}S", (*volume.shape, 3)
    is_tiled = math.prod(volume.shape[-2:]) > _MOST_PIXELS_IN_STRIPS
    sizes = {f"PhysicalSize{axis.upper()}": size for axis, size in picture.micrometres.items()}
    tifffile.imwrite(
        path,
        _tiff_segments(volume, is_colour, is_tiled),
        shape=shape,
        dtype=volume.dtype,
        photometric="rgb" if is_colour else "minisblack",
        tile=(_TIFF_TILE, _TIFF_TILE) if is_tiled else None,
        compression="zlib",
        compressionargs={"level": 1},
        bigtiff=math.prod(shape) * volume.dtype.itemsize > _MOST_BYTES_IN_CLASSIC_TIFF,
        ome=bool(sizes),
        metadata={"axes": axes, **sizes},
    )


def _tiff_segments(volume: Volume, is_colour: bool, is_tiled: bool) -> Iterator[Array]:
    """The pages in order, or else their tiles."""
    for channel in range(1 if is_colour else volume.channel_count):
        for region in _tiff_regions(volume, is_tiled):
            values = volume.read(region)
            pixels = np.moveaxis(values, 0, -1) if is_colour else values[channel]
            yield from pixels if len(region) == 3 else [pixels]


def _tiff_regions(volume: Volume, is_tiled: bool) -> Iterator[Region]:
    *planes, height, width = volume.shape
    if not is_tiled:
        yield from bands(volume) if planes else [(slice(0, height), slice(0, width))]
        return
    for index in np.ndindex(*planes):
        for y in range(0, height, _TIFF_TILE):
            for x in range(0, width, _TIFF_TILE):
                tile = slice(y, min(y + _TIFF_TILE, height)), slice(x, min(x + _TIFF_TILE, width))
                yield (*(slice(at, at + 1) for at in index), *tile)


def _zarr(picture: Picture, path: Path) -> None:
    """An OME-Zarr image of one level if the source is one, and else a plain array."""
    import zarr  # a third of a second to import

    source, names = zarr.open(picture.source, mode="r"), list(picture.stored_axes)
    version = source.metadata.zarr_format
    is_ome = "ome" in source.attrs or "multiscales" in source.attrs
    if is_ome:
        zarr.create_group(path, zarr_format=version, attributes=_ome_attributes(picture, version))
    array = zarr.create_array(
        path,
        name="0" if is_ome else None,
        zarr_format=version,
        dimension_names=names if version == 3 else None,
        chunk_key_encoding={"name": "default" if version == 3 else "v2", "separator": "/"},
        attributes=_element_size(picture) | ({"_ARRAY_DIMENSIONS": names} if version == 2 else {}),
        **_layout(picture),
    )
    _fill(array, picture)


def _ome_attributes(picture: Picture, zarr_format: int) -> dict[str, Any]:
    axes, sizes = [], picture.micrometres
    for axis in picture.stored_axes:
        unit = {"unit": "micrometer"} if axis in sizes else {}
        axes.append({"name": axis, "type": _OME_TYPES.get(axis, "space"), **unit})
    scale = {"type": "scale", "scale": [sizes.get(axis, 1.0) for axis in picture.stored_axes]}
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": [scale]}]}
    if zarr_format == 2:
        return {"multiscales": [{"version": "0.4", **image}]}
    return {"ome": {"version": "0.5", "multiscales": [image]}}


def _hdf5(picture: Picture, path: Path) -> None:
    # Python's own file reports a full disk, where HDF5 would only print it.
    with path.open("w+b") as file, import_extra("h5py", "microscopy").File(file, "w") as root:
        array = root.create_dataset("prediction", compression="gzip", **_layout(picture))
        array.attrs.update(_element_size(picture))
        for dimension, axis in zip(array.dims, picture.stored_axes, strict=True):
            dimension.label = axis
        _fill(array, picture)


def _layout(picture: Picture) -> dict[str, Any]:
    volume = picture.volume
    chunks = (1, *map(min, _CHUNKS[len(volume.shape)], volume.shape))[-len(picture.stored_axes) :]
    return {"shape": picture.stored_shape, "dtype": volume.dtype, "chunks": chunks}


def _element_size(picture: Picture) -> dict[str, list[float]]:
    sizes = list(picture.micrometres.values())
    return {"element_size_um": sizes} if sizes else {}


def _fill(array: Any, picture: Picture) -> None:
    """Write whole chunks, so that none is read back."""
    aligned = Converted(picture.volume, np.asarray, picture.volume.dtype)
    aligned.chunks = array.chunks[-len(aligned.shape) :]
    for region in aligned.blocks():
        values = aligned.read(region)
        array[..., *region] = values[0] if len(values) == 1 else values
