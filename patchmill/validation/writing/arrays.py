"""Save masks and images as PNG, TIFF, NumPy, Zarr or HDF5."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tifffile
from PIL import Image

from patchmill.readers.pictures import PICTURES
from patchmill.readers.stacks import STACKS
from patchmill.utils.errors import import_extra
from patchmill.utils.regions import Region, whole
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Converted, Slice, Volume
from patchmill.validation.outputs.spool import bands

_PNG_LAYOUTS = [(1, "uint8"), (3, "uint8"), (1, "uint16")]
_TIFFS = (".tif", ".tiff")
_CHUNKS = {2: (1024, 1024), 3: (32, 256, 256), 4: (1, 32, 256, 256)}
_TIFF_TILE, _MOST_PIXELS_IN_STRIPS = 512, 2**25
# Classic TIFF ends at 4 GB, and compression may add a little.
_MOST_BYTES_IN_CLASSIC_TIFF = 2**31
_MICROMETRES = 1000
_OME_TYPES = {"t": "time", "c": "channel"}

Item = TypeVar("Item")


class Picture(NamedTuple):
    """A result, with what its file should say about it."""

    volume: Volume
    axes: str
    spacing: tuple[float, ...] | None
    """In millimetres, and NaN along an axis for which it is not known."""
    source: Path | None
    channel_axis: int | None = None
    """The number of spatial axes before the channels. By default as is usual for the format."""

    def in_order(self, source_axes: str) -> "Picture":
        """The picture with its axes in the order of a file's, which may have others too."""
        letters = dict.fromkeys(source_axes.replace("s", "c"))
        stored = "".join(axis for axis in letters if axis in f"c{self.axes}")
        axes = stored.replace("c", "")
        order = [self.axes.index(axis) for axis in axes]
        volume = self.volume if axes == self.axes else _Transposed(self.volume, order)
        spacing = self.spacing and tuple(self.spacing[axis] for axis in order)
        channel_axis = stored.index("c") if "c" in stored else None
        return Picture(volume, axes, spacing, self.source, channel_axis)

    @property
    def stored_axes(self) -> str:
        """A single channel has no axis."""
        if self.volume.channel_count == 1:
            return self.axes
        position = self.channel_axis or 0
        return f"{self.axes[:position]}c{self.axes[position:]}"

    @property
    def stored_shape(self) -> Shape:
        """The size along each of `stored_axes`."""
        return self.in_stored_order(self.volume.channel_count, self.volume.shape)

    def in_stored_order(self, of_channels: Item, of_space: Sequence[Item]) -> tuple[Item, ...]:
        """An item for each of `stored_axes`."""
        items = dict(zip(self.axes, of_space, strict=True), c=of_channels)
        return tuple(items[axis] for axis in self.stored_axes)

    def read(self, region: Region) -> Array:
        """A region with `stored_axes`."""
        values = self.volume.read(region)
        return values[0] if len(values) == 1 else np.moveaxis(values, 0, self.channel_axis or 0)

    @property
    def micrometres(self) -> dict[str, float]:
        """The size of a voxel along each spatial axis, if it is known."""
        sizes = zip(self.axes, self.spacing or (), strict=False)
        known = {axis: size for axis, size in sizes if axis != "t" and not math.isnan(size)}
        return {axis: size * _MICROMETRES for axis, size in known.items()}


class _Transposed(Volume):
    """A volume with its spatial axes in another order."""

    def __init__(self, source: Volume, order: list[int]) -> None:
        self._source, self._order = source, order
        self.shape = tuple(source.shape[axis] for axis in order)
        self.channel_count, self.dtype = source.channel_count, source.dtype

    def read(self, region: Region) -> Array:
        values = self._source.read(tuple(region[axis] for axis in np.argsort(self._order)))
        return values.transpose(0, *(axis + 1 for axis in self._order))


def suffix_for(picture: Picture) -> str:
    """The input's own. PNG stands in for lossy pictures, and TIFF for what PNG cannot hold."""
    volume, suffix = picture.volume, picture.source.suffix.lower() if picture.source else ""
    fits_png = len(volume.shape) == 2 and (volume.channel_count, volume.dtype.name) in _PNG_LAYOUTS
    if fits_png and suffix in PICTURES and suffix not in _TIFFS:
        return ".png"
    return stack_suffix(picture.source)


def stack_suffix(source: Path | None) -> str:
    """The input's own if that can hold any array, and else TIFF's. Without a file, NumPy's."""
    suffix = source.suffix.lower() if source else ".npy"
    return suffix if suffix in (*STACKS, *_TIFFS) else ".tif"


def write_picture(picture: Picture, path: Path) -> None:
    """Save in the format that the extension names. A PNG or a small flat TIFF is held whole."""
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
        for values in _stored_bands(picture):
            file.write(np.ascontiguousarray(values).data)


def _stored_bands(picture: Picture) -> Iterator[Array]:
    """The values in the order in which they are stored, a few planes at a time."""
    volume, axes = picture.volume, picture.stored_axes
    # With time points, each has bands of its own.
    banded = max(len(picture.axes) - 3, 0)
    outer = axes[: axes.index(picture.axes[banded])]
    inner = Slice(volume, 0, 0) if banded else volume
    for indices in np.ndindex(*picture.stored_shape[: len(outer)]):
        fixed = dict(zip(outer, indices, strict=True))
        place = [slice(fixed[axis], fixed[axis] + 1) for axis in picture.axes[:banded]]
        for band in bands(inner):
            region = (*place, *band)
            yield volume.read(region)[fixed["c"]] if "c" in fixed else picture.read(region)


def _tiff(picture: Picture, path: Path) -> None:
    volume, dim = picture.volume, len(picture.axes)
    fits_colours = volume.channel_count == 3 and volume.dtype.kind == "u"
    if picture.channel_axis is None and fits_colours:
        picture = picture._replace(channel_axis=dim)
    elif picture.channel_axis == dim - 1:
        # Channels cannot lie between a page's rows and its columns.
        picture = picture._replace(channel_axis=0)
    axes, shape = picture.stored_axes.upper(), picture.stored_shape
    if has_samples := axes.endswith("C"):
        axes = axes.replace("C", "S")
    is_tiled = math.prod(volume.shape[-2:]) > _MOST_PIXELS_IN_STRIPS
    sizes = {f"PhysicalSize{axis.upper()}": size for axis, size in picture.micrometres.items()}
    # Readers take a lone page for rows and columns, as they did the input's.
    names = {} if picture.axes == "xy" else {"axes": axes}
    tifffile.imwrite(
        path,
        _tiff_tiles(picture) if is_tiled else _tiff_pages(picture),
        shape=shape,
        dtype=volume.dtype,
        photometric="rgb" if has_samples and fits_colours else "minisblack",
        planarconfig="contig" if has_samples else None,
        tile=(_TIFF_TILE, _TIFF_TILE) if is_tiled else None,
        compression="zlib",
        compressionargs={"level": 1},
        bigtiff=math.prod(shape) * volume.dtype.itemsize > _MOST_BYTES_IN_CLASSIC_TIFF,
        ome=bool(sizes) and picture.axes.endswith("yx"),
        metadata=names | sizes,
    )


def _tiff_pages(picture: Picture) -> Iterator[Array]:
    page = picture.stored_shape[-3 if picture.stored_axes.endswith("c") else -2 :]
    if len(picture.axes) == 2:
        yield from picture.read(whole(picture.volume.shape)).reshape(-1, *page)
        return
    for values in _stored_bands(picture):
        yield from values.reshape(-1, *page)


def _tiff_tiles(picture: Picture) -> Iterator[Array]:
    """The tiles of page after page."""
    volume, axes = picture.volume, picture.stored_axes
    has_samples, (height, width) = axes.endswith("c"), volume.shape[-2:]
    outer = axes[: -3 if has_samples else -2]
    for indices in np.ndindex(*picture.stored_shape[: len(outer)]):
        page = dict(zip(outer, indices, strict=True))
        planes = [slice(page[axis], page[axis] + 1) for axis in picture.axes[:-2]]
        for y in range(0, height, _TIFF_TILE):
            for x in range(0, width, _TIFF_TILE):
                tile = slice(y, min(y + _TIFF_TILE, height)), slice(x, min(x + _TIFF_TILE, width))
                values = volume.read((*planes, *tile))
                pixels = np.moveaxis(values, 0, -1) if has_samples else values[page.get("c", 0)]
                yield pixels[(0,) * len(planes)]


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
    chunks = picture.in_stored_order(1, _chunks(volume))
    return {"shape": picture.stored_shape, "dtype": volume.dtype, "chunks": chunks}


def _chunks(volume: Volume) -> Shape:
    return tuple(map(min, _CHUNKS[len(volume.shape)], volume.shape))


def _element_size(picture: Picture) -> dict[str, list[float]]:
    """Always along z, y and x, whatever the order of the array's axes."""
    sizes = [picture.micrometres[axis] for axis in "zyx" if axis in picture.micrometres]
    return {"element_size_um": sizes} if sizes else {}


def _fill(array: Any, picture: Picture) -> None:
    """Write whole chunks, so that none is read back."""
    aligned = Converted(picture.volume, np.asarray, picture.volume.dtype)
    aligned.chunks = _chunks(aligned)
    for region in aligned.blocks():
        array[picture.in_stored_order(slice(None), region)] = picture.read(region)
