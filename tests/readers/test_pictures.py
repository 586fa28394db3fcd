"""Pictures and stacks come back as they were written, whatever their form."""

import itertools
import json
import tracemalloc

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from patchmill.datasets import microscopy, salt
from patchmill.readers.stacks import File, StackReader, read_picture
from patchmill.utils.errors import InputError

RNG = np.random.default_rng(0)
GREY = RNG.integers(256, size=(20, 28), dtype="u1")
SIZES = {"T": 2, "C": 2, "Z": 3, "Y": 18, "X": 34}
SPACING = {"Z": 3.0, "Y": 0.5, "X": 0.25}


def samples_of(path, dim=2, budget=2**30, **options):
    return StackReader(dim, budget).samples(File(path, **options))


def arrays_of(path, dim=2, **options):
    return [sample.volume.to_array() for sample in samples_of(path, dim, **options).values()]


def write_ome_zarr(group, values, axes, version="0.5"):
    """A pyramid of two levels, in nanometres, whose scale is in two factors."""
    scale = [500 * SPACING.get(axis, 1) for axis in axes]
    group.create_array("full", data=values, chunks=(2,) * (values.ndim - 2) + (8, 8))
    group.create_array("half", data=values[..., ::2, ::2])
    kinds = {"T": {"type": "time"}, "C": {"type": "channel"}}
    space = {"type": "space", "unit": "nanometer"}
    pyramid = {
        "axes": [{"name": axis.lower(), **kinds.get(axis, space)} for axis in axes],
        "datasets": [
            {"path": path, "coordinateTransformations": [{"type": "scale", "scale": scale}]}
            for path in ("full", "half")
        ],
        "coordinateTransformations": [{"type": "scale", "scale": [2] * len(axes)}],
    }
    about = {"multiscales": [pyramid]}
    group.attrs.update({"ome": about | {"version": version}} if version == "0.5" else about)


def write_stack(folder, form, values, axes, compression):
    """The file, and whether it says its spacing."""
    tiff = {"photometric": "minisblack", "compression": compression}
    if form == "ome-tiff":
        about = {f"PhysicalSize{axis}": size for axis, size in SPACING.items()}
        path = folder / "a.ome.tif"
        tifffile.imwrite(path, values, metadata={"axes": axes, **about}, tile=(16, 16), **tiff)
    elif form == "imagej":
        about = {"axes": axes, "spacing": 3, "unit": "micron"}
        path = folder / "a.tif"
        tifffile.imwrite(path, values, imagej=True, resolution=(4, 2), metadata=about, **tiff)
    elif form == "tiff":
        tifffile.imwrite(
            path := folder / "a.TIFF", values, byteorder=">", metadata={"axes": axes}, **tiff
        )
    elif form in ("0.4", "0.5"):
        group = zarr.open_group(
            path := folder / "a.ome.zarr", zarr_format=2 if form == "0.4" else 3
        )
        write_ome_zarr(group, values, axes, form)
    elif form == "zarr":
        zarr.create_array(path := folder / "a.zarr", data=values, dimension_names=[*axes.lower()])
    elif form == "xarray":
        names = {"_ARRAY_DIMENSIONS": [*axes]}
        zarr.create_array(path := folder / "a.zarr", data=values, zarr_format=2, attributes=names)
    else:
        with h5py.File(path := folder / "a.h5", "w") as file:
            array = file.create_dataset(
                "volume/data", data=values, compression=compression and "gzip"
            )
            array.attrs["element_size_um"] = list(SPACING.values())
            if form == "ilastik":
                array.attrs["axistags"] = json.dumps({"axes": [{"key": a} for a in axes.lower()]})
            else:
                for dimension, axis in zip(array.dims, axes):
                    dimension.label = axis
    return path, form not in ("tiff", "zarr", "xarray")


@pytest.mark.parametrize(
    "form", ["ome-tiff", "imagej", "tiff", "0.4", "0.5", "zarr", "xarray", "ilastik", "hdf5"]
)
@settings(max_examples=10)
@given(
    order=st.permutations("TCZYX"),
    absent=st.sets(st.sampled_from("TC")),
    dtype=st.sampled_from(["u1", "u2", "f4"]),
    compression=st.sampled_from([None, "lzw", "zlib", "packbits"]),
    budget=st.sampled_from([0, 2**30]),
)
def test_a_stack_comes_back_in_any_form(
    tmp_path_factory, form, order, absent, dtype, compression, budget
):
    if form == "imagej":
        order = "TZCYX"
    elif form in ("ome-tiff", "tiff", "0.4", "0.5"):
        order = [*(axis for axis in order if axis in "TCZ"), "Y", "X"]
    whole = RNG.integers(200, size=[1 if a in absent else n for a, n in SIZES.items()]).astype(
        dtype
    )
    values = whole.transpose(["TCZYX".index(axis) for axis in order]).squeeze()
    axes = "".join(axis for axis in order if axis not in absent)
    path, has_spacing = write_stack(tmp_path_factory.mktemp("a"), form, values, axes, compression)

    samples = list(samples_of(path, 3, budget).values())
    np.testing.assert_array_equal([sample.volume.to_array() for sample in samples], whole)
    part = samples[-1].volume.read(np.s_[1:3, 5:17, 15:20])
    np.testing.assert_array_equal(part, whole[-1, :, 1:3, 5:17, 15:20])
    assert part.dtype == dtype
    assert samples[0].spacing == (pytest.approx((3e-3, 5e-4, 2.5e-4)) if has_spacing else None)
    slices = whole.swapaxes(1, 2).reshape(-1, whole.shape[1], 18, 34)
    np.testing.assert_array_equal(arrays_of(path, 2, budget=budget), slices)


def test_ome_zarr_gives_its_labels_its_levels_and_all_its_positions(tmp_path):
    values = RNG.integers(9, size=(2, 3, 8, 10), dtype="u1")
    root = zarr.open_group(path := tmp_path / "a.zarr", attributes={"bioformats2raw.layout": 3})
    root.create_group("OME")
    for number in range(2):
        write_ome_zarr(root.create_group(str(number)), values + number, "CZYX")
    write_ome_zarr(root.create_group("0/labels/cells"), values[0], "ZYX")
    assert list(samples_of(path, 3)) == [" s=0", " s=1"]
    np.testing.assert_array_equal(arrays_of(path, 3), [values, values + 1])
    np.testing.assert_array_equal(arrays_of(path, 3, key="0/labels/cells"), [values[:1]])
    np.testing.assert_array_equal(arrays_of(path, 3, key="1/half"), [values[..., ::2, ::2] + 1])
    with pytest.raises(InputError, match="holds 0, 1, OME: name the path of one"):
        samples_of(path, 3, key="raw")


def test_unnamed_axes_are_asked_about_unless_they_are_clear(tmp_path):
    zarr.create_array(path := tmp_path / "a.zarr", data=np.ones((1, 2, 6, 8, 9), "u1"))
    with pytest.raises(InputError, match="ambiguous: set axes"):
        samples_of(path, 3)
    assert arrays_of(path, 3, axes="TCZYX")[0].shape == (2, 6, 8, 9)
    np.save(path := tmp_path / "a.npy", np.ones((1, 6, 1, 8, 9)))
    assert [(place, s.volume.shape) for place, s in samples_of(path, 3).items()] == [
        ("", (6, 8, 9))
    ]


def test_no_page_position_or_channel_of_a_tiff_is_dropped(tmp_path):
    planes = RNG.integers(4096, size=(5, 20, 28), dtype="u2")
    for plane in planes:
        tifffile.imwrite(tmp_path / "appended.tif", plane, append=True)
    np.testing.assert_array_equal(arrays_of(tmp_path / "appended.tif", 3), [[planes]])
    with pytest.raises(InputError, match=r"\(5, 20, 28\) are ambiguous"):
        samples_of(tmp_path / "appended.tif")

    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(planes[0], subifds=1)
        writer.write(planes[0, ::2, ::2], subfiletype=1)
        writer.write(planes[1, :9])
    first, second = arrays_of(tmp_path / "a.ome.tif")
    np.testing.assert_array_equal(first[0], planes[0])
    np.testing.assert_array_equal(second[0], planes[1, :9])

    tifffile.imwrite(tmp_path / "four.tif", np.moveaxis(planes[:4], 0, -1))
    np.testing.assert_array_equal(arrays_of(tmp_path / "four.tif", drops_alpha=False), [planes[:4]])
    tifffile.imwrite(
        tmp_path / "planar.tif", planes[:3], photometric="rgb", planarconfig="separate"
    )
    np.testing.assert_array_equal(read_picture(tmp_path / "planar.tif"), planes[:3])
    np.testing.assert_array_equal(arrays_of(tmp_path / "planar.tif", 3), [[planes[:3]]])


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_alpha_is_a_channel_of_a_micrograph_unless_it_is_opaque(tmp_path, dtype, opaque):
    values = RNG.integers(np.iinfo(dtype).max, size=(20, 28, 4), dtype=dtype)
    if opaque:
        values[..., 3] = np.iinfo(dtype).max
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    cf = microscopy.Config(data_dir=tmp_path, workflow="denoising", normalisation=None)
    expected = np.moveaxis(values, -1, 0)
    np.testing.assert_array_equal(microscopy.Dataset(cf)["a.png"]["data"], expected[: 4 - opaque])
    assert len(microscopy.Dataset(cf.replace(drop_alpha=True))["a.png"]["data"]) == 3


def test_each_frame_of_an_animated_png_is_a_sample(tmp_path):
    frames = [Image.fromarray(GREY // n) for n in (1, 2, 3)]
    frames[0].save(tmp_path / "a.png", save_all=True, append_images=frames[1:])
    np.testing.assert_array_equal(arrays_of(tmp_path / "a.png"), np.array(frames)[:, None])


# For each EXIF orientation: whether the file holds the transpose, and the axes that it reverses.
STORED_AS = dict(enumerate(itertools.product((False, True), [(), (1,), (0, 1), (0,)]), start=1))


@given(
    kind=st.sampled_from(["png L", "png RGB", "png RGBA", "png I;16", "jpg L", "bmp L", "bmp RGB"]),
    blocks=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    orientation=st.integers(1, 8),
    seed=st.integers(0, 99),
)
def test_any_picture_comes_back_upright(tmp_path_factory, kind, blocks, orientation, seed):
    suffix, mode = kind.split()
    dtype = np.uint16 if mode == "I;16" else np.uint8
    shape = (*blocks, Image.getmodebands(mode))
    levels = np.random.default_rng(seed).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    # JPEG keeps flat blocks of 8 × 8, and BMP has no EXIF.
    upright = levels.repeat(8, 0).repeat(8, 1)
    exif = Image.Exif()
    exif[0x0112] = 1 if suffix == "bmp" else orientation
    is_transposed, reversed_axes = STORED_AS[exif[0x0112]]
    stored = np.flip(upright, reversed_axes)
    stored = stored.swapaxes(0, 1) if is_transposed else stored
    path = tmp_path_factory.mktemp("picture") / f"a.{suffix}"
    Image.fromarray(stored.squeeze()).save(path, exif=exif, quality=100)
    (read,) = arrays_of(path, drops_alpha=False)
    np.testing.assert_array_equal(read, upright.transpose(2, 0, 1))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_lie_as_a_viewer_shows_them(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.dstack([GREY, GREY // 2, GREY // 3]))
    stored.save(tmp_path / name, exif=exif)
    stored.save(reference := tmp_path / ("b.jpg" if name == "a.jpg" else "b.png"), exif=exif)
    with Image.open(reference) as picture:
        expected = np.array(ImageOps.exif_transpose(picture)).transpose(2, 0, 1)
    np.testing.assert_array_equal(read_picture(tmp_path / name), expected)


@pytest.mark.parametrize(
    ("compression", "mode"), [("tiff_lzw", "L"), ("jpeg", "RGB"), ("group4", "1")]
)
def test_compressed_tiffs_open(tmp_path, compression, mode):
    smooth = Image.fromarray(np.add.outer(np.arange(32), 4 * np.arange(48)).astype("u1"))
    smooth.convert(mode).save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as picture:
        expected = np.atleast_3d(picture).transpose(2, 0, 1).astype(int)
    np.testing.assert_allclose(read_picture(tmp_path / "a.tif"), expected, atol=2 * (mode == "RGB"))


@pytest.mark.parametrize("budget", [0, 2**30])
@pytest.mark.parametrize(
    ("mode", "compression"), [("L", "raw"), ("L", "tiff_lzw"), ("1", "raw"), ("1", "group4")]
)
def test_a_tiff_whose_zero_is_white_looks_as_it_was_saved(tmp_path, mode, compression, budget):
    picture = Image.fromarray(GREY).convert(mode)
    picture.save(path := tmp_path / "a.tif", compression=compression, tiffinfo={262: 0})
    assert (tifffile.imread(path) != np.array(picture)).all()
    np.testing.assert_array_equal(arrays_of(path, budget=budget), [[picture]])
    if mode == "1":
        np.testing.assert_array_equal(read_picture(path, as_labels=True), [picture])


def test_white_is_the_lowest_value_of_any_depth_but_not_of_alpha(tmp_path):
    path, white = tmp_path / "a.tif", {"photometric": "miniswhite"}
    for stored, bits, expected in [
        (GREY.astype("u2"), 16, 65535 - GREY.astype("u2")),
        (GREY.astype("u2"), 12, 4095 - GREY.astype("u2")),
        (GREY.view("i1"), 8, -1 - GREY.view("i1")),
    ]:
        tifffile.imwrite(path, stored, bitspersample=bits, **white)
        np.testing.assert_array_equal(read_picture(path), [expected])
    tifffile.imwrite(path, np.dstack([GREY, GREY]), extrasamples=["unassalpha"], **white)
    np.testing.assert_array_equal(arrays_of(path, drops_alpha=False), [[255 - GREY, GREY]])


@pytest.mark.parametrize("as_labels", [False, True])
def test_numbers_under_a_white_zero_stay_numbers(tmp_path, as_labels):
    path, white = tmp_path / "a.tif", {"photometric": "miniswhite"}
    cases = [
        (GREY > 99, {}),
        (GREY.astype("f4"), white),
        (GREY, white | {"description": "ImageJ=1.54f\n", "metadata": None}),
    ]
    if as_labels:
        cases.append((GREY % 3, white))
    for stored, options in cases:
        tifffile.imwrite(path, stored, **options)
        np.testing.assert_array_equal(read_picture(path, as_labels), [stored])


def test_each_position_of_an_ome_tiff_has_its_own_voxel_size(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for size in (1, 2):
            writer.write(GREY, metadata={"PhysicalSizeX": size, "PhysicalSizeY": 3})
    spacings = [sample.spacing for sample in samples_of(tmp_path / "a.ome.tif").values()]
    np.testing.assert_allclose(spacings, [(3e-3, 1e-3), (3e-3, 2e-3)])


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_a_tiff_that_is_cut_short_is_refused(tmp_path, options, share):
    path, values = tmp_path / "a.tif", RNG.integers(256, size=(6, 40, 48), dtype="u1")
    tifffile.imwrite(path, values, metadata={"axes": "ZYX"}, **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    cf = microscopy.Config(data_dir=tmp_path, workflow="denoising", in_memory=False)
    with pytest.raises(InputError, match=r"a\.tif: it is cut short"):
        microscopy.Dataset(cf)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_stack_is_read_by_region(tmp_path, compression):
    values = np.zeros((64, 512, 512), "u1")
    values[10:12, 100:120, 100:128] = GREY
    tifffile.imwrite(tmp_path / "a.tif", values, metadata={"axes": "ZYX"}, compression=compression)
    tracemalloc.start()
    (sample,) = samples_of(tmp_path / "a.tif", 3, budget=0).values()
    patch = sample.volume.read(np.s_[10:12, 100:120, 100:128])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(patch, [[GREY] * 2])
    assert peak < values.nbytes / 4


def test_a_voxel_size_reaches_the_batch_if_all_files_have_one(tmp_path):
    write_stack(tmp_path, "imagej", np.ones((3, 18, 34), "u1"), "ZYX", None)
    cf = microscopy.Config(data_dir=tmp_path, workflow="denoising", patch_size=(2, 8, 8))
    batch = next(microscopy.BatchGenerator(cf, microscopy.Dataset(cf)))
    np.testing.assert_allclose(batch["spacing"][0], (3e-3, 5e-4, 2.5e-4))
    np.save(tmp_path / "b.npy", np.ones((3, 18, 34), "u1"))
    assert "spacing" not in next(microscopy.BatchGenerator(cf, microscopy.Dataset(cf)))


def test_a_phone_picture_fits_its_mask(tmp_path):
    mask = np.zeros((32, 48), "u1")
    mask[:16, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    Image.fromarray(np.rot90(mask)).save(tmp_path / "images/a.jpg", exif=exif)
    Image.fromarray(mask).save(tmp_path / "masks/a.png")
    for module in (microscopy, salt):
        case = module.Dataset(module.Config(data_dir=tmp_path))["a.jpg"]
        np.testing.assert_array_equal(case["data"] > 0.5, case["seg"])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_cut_chunk_is_named_and_never_read_as_values(tmp_path, zarr_format):
    values = RNG.integers(6000, size=(5, 20, 30), dtype="u2")
    codec = {"id": "blosc"} if zarr_format == 2 else "auto"
    path = tmp_path / "a.zarr"
    zarr.create_array(
        path, data=values, chunks=(2, 8, 8), zarr_format=zarr_format, compressors=codec
    )
    np.testing.assert_array_equal(arrays_of(path, 3), [[values]])
    chunk = path / ("1.2.1" if zarr_format == 2 else "c/1/2/1")
    chunk.write_bytes(chunk.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"a\.zarr has a damaged or cut chunk"):
        arrays_of(path, 3)
