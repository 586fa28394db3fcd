"""The bricks of format 2: what they hold, what they take on disk, and what a patch reads."""

import json
import os
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from patchmill.datasets import volumes
from patchmill.engine import Plan, Resampling, Sampling
from patchmill.engine.cpu.render import render
from patchmill.engine.field import Field
from patchmill.loaders import SingleThreadedAugmenter
from patchmill.utils.regions import EVERYWHERE
from patchmill.utils.store import Scan, Store, Truth
from patchmill.utils.store.blocks import Block, BlockVolume
from patchmill.utils.store.bricks import BrickVolume, write_bricks
from patchmill.utils.store.mapping import MappedFile, _DiskWatch
from patchmill.utils.volume import Slice, Volume
from tests.support import store_of

SIDES = st.sampled_from([1, 3, 4, 5, 15, 16, 17, 33, 70])


class DamageError(Exception):
    pass


def report_damage():
    raise DamageError


def random_values(rng, dtype, shape):
    """Values (c, z, y, x) whose slices span different numbers of bits, from none to all."""
    bits = 8 * np.dtype(dtype).itemsize
    spans = 2 ** rng.integers(0, bits + 1, (*shape[:2], 1, 1))
    patterns = rng.integers(0, spans, shape) + rng.integers(0, 2**bits, spans.shape)
    return patterns.astype(f"u{bits // 8}").view(dtype)


def write(path, values):
    with path.open("wb") as file:
        return write_bricks(file, values)


def assert_same_bits(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


@given(
    seed=st.integers(0, 999),
    dtype=st.sampled_from(["u1", "i2", "i4", "f4"]),
    shape=st.tuples(SIDES, SIDES, SIDES),
)
def test_any_region_reads_back_bit_for_bit(tmp_path_factory, seed, dtype, shape):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("bricks") / "values"
    values = random_values(rng, dtype, (3, *shape))
    place = write(path, values)
    volume = BrickVolume(MappedFile(path), place, report_damage, channels=[2, 0])
    expected = values[[2, 0]].transpose(0, 2, 3, 1)
    assert_same_bits(volume.to_array(), expected)
    for _ in range(5):
        region = tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False))) for n in volume.shape)
        volume.prefetch(region)
        assert_same_bits(volume.read(region), expected[:, *region])


class WholeRegions(BrickVolume):
    def read_outlined(self, region, outline):
        return super().read_outlined(region, EVERYWHERE)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["slice", "3d", "columns"])
@given(
    seed=st.integers(0, 9999),
    order=st.sampled_from([0, 1]),
    mode=st.sampled_from(["constant", "nearest", "mirror"]),
)
def test_warps_need_nothing_beyond_their_outline(tmp_path_factory, kind, seed, order, mode):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("bricks") / "values"
    values = rng.integers(1, 1000, (1, 20, 150, 140), np.int16)
    place = write(path, values)
    pair = []
    for reader in (BrickVolume, WholeRegions):
        block = Block(np.s_[5:155, 9:149, 0:20], reader(MappedFile(path), place, report_damage))
        pair.append(BlockVolume([block], (155, 149, 20), values.dtype))

    dim = 2 if kind == "slice" else 3
    linear = rng.normal(size=(dim, dim)) * (0.8, 0.8, 0.1)[:dim]
    if kind == "slice":
        pair = [Slice(volume, 2, 7) for volume in pair]
    elif kind == "columns":
        linear[2, :2] = linear[:2, 2] = 0
    shape, centre = (60, 50, 6)[:dim], rng.uniform(0.2, 0.8, dim) * pair[0].shape
    field = Field.elastic(seed, shape, 100, 6, (0, 1)) if seed % 2 else None
    plan = Plan.about(centre, linear, shape, Resampling(), field)
    found, expected = np.empty((2, 1, *shape), np.float32)
    render(pair[0], plan, Sampling(order, mode), found)
    render(pair[1], plan, Sampling(order, mode), expected)
    np.testing.assert_array_equal(found, expected)


def test_tiles_beyond_an_outline_are_not_read(tmp_path):
    values = random_values(np.random.default_rng(0), "i2", (1, 1, 128, 128))
    place = write(tmp_path / "values", values)
    with (tmp_path / "values").open("r+b") as file:
        file.write(bytes(96))
    volume = BrickVolume(MappedFile(tmp_path / "values"), place, report_damage)
    diamond = np.array([[30, 30, 0, 64, 1.0], [30, -30, 0, 64, 1.0]])
    found = volume.read_outlined(np.s_[:, :, :], diamond)[0, ..., 0]
    is_inside = np.abs(np.indices(found.shape) - 64).sum(axis=0) <= 62
    np.testing.assert_array_equal(found[is_inside], values[0, 0][is_inside])
    with pytest.raises(DamageError):
        volume.to_array()


def test_the_manual_suffices_to_read_an_image(tmp_path):
    values = random_values(np.random.default_rng(0), "i2", (1, 6, 40, 70))
    store_of(tmp_path, {"a": Scan(Volume(values.transpose(0, 2, 3, 1)), {})})
    (folder,) = tmp_path.glob("scans/*")
    place = json.loads((folder / "scan.json").read_text())["image"]
    words = np.fromfile(folder / "image.bin", "<u2", offset=place["offset"])
    starts = np.fromfile(folder / "image.bin", "<i8", offset=place["index"])
    found = np.zeros((8, 64, 96), np.uint16)
    for start, (z, y, x) in zip(starts, np.ndindex(2, 2, 3)):
        minima, ends = words[start : start + 32].reshape(2, 16)
        rows = np.split(words[start + 48 :][: 16 * ends[-1]].reshape(-1, 16), ends[:-1])
        for minimum, tile, (k, i, j) in zip(minima, rows, np.ndindex(4, 2, 2)):
            bits = np.unpackbits(tile.T.copy().view(np.uint8), axis=1, bitorder="little")
            columns = bits.reshape(16, 16, len(tile)) @ 2 ** np.arange(len(tile))
            found[4 * z + k, 32 * y + 16 * i :, 32 * x + 16 * j :][:16, :16] = minimum + columns.T
    np.testing.assert_array_equal(found[:6, :40, :70].view("i2"), values[0])


@pytest.mark.parametrize(("dtype", "crc"), [("i2", 0x613A5CA7), ("i4", 0xEEC66028)])
def test_the_bytes_of_format_2_stay_as_they_are(tmp_path, dtype, crc):
    """Stores outlive the code. If this changes, checksums included, so must the format's number."""
    values = np.arange(5 * 33 * 40).reshape(1, 5, 33, 40) ** 2 % 1009 - 500
    write(tmp_path / "values", values.astype(dtype))
    assert zlib.crc32((tmp_path / "values").read_bytes()) == crc


@pytest.mark.parametrize("depth", [4, 16])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_damage_is_reported_or_changes_nothing(tmp_path, dtype, depth):
    rng = np.random.default_rng(0)
    values = random_values(rng, dtype, (1, depth, 32, 64))
    place = write(tmp_path / "whole", values)
    whole, reports = np.fromfile(tmp_path / "whole", np.uint8), 0
    for trial in range(90):
        damaged, at = whole.copy(), rng.integers(len(whole))
        if trial % 3 == 0:
            damaged[at] ^= 1 << int(rng.integers(8))
        elif trial % 3 == 1:
            damaged[at : at + 4096] = 0
        else:
            at = rng.choice([0, at, place["index"]])
            damaged[at : at + 100] = rng.integers(0, 256, len(damaged[at : at + 100]))
        damaged.tofile(path := tmp_path / f"damaged-{trial}")
        volume = BrickVolume(MappedFile(path), place, report_damage)
        volume.prefetch(np.s_[0:32, 0:64, 0:depth])
        try:
            assert_same_bits(volume.to_array(), values.transpose(0, 2, 3, 1))
        except DamageError:
            reports += 1
    assert reports > 60


@pytest.fixture(scope="module")
def ct_store(tmp_path_factory):
    """A smooth scan with the noise of a CT, and a mask that fills a third of it."""
    rng = np.random.default_rng(0)
    coarse = rng.normal(0, 300, (6, 6, 4)).astype(np.float32)
    smooth = ndimage.zoom(coarse, 8, order=1).repeat(14, 0).repeat(14, 1).repeat(2, 2)
    image = np.rint(smooth + 20 * rng.standard_normal(smooth.shape, np.float32))
    scan = Scan(Volume(image.astype(np.int16)[None]), {"default": Truth(smooth > 100)})
    return store_of(tmp_path_factory.mktemp("ct"), {"a": scan})


def test_a_noisy_scan_with_a_dense_mask_takes_little_over_a_byte_a_voxel(ct_store):
    size = sum(path.stat().st_size for path in ct_store.glob("scans/*/*"))
    assert size < 1.25 * 672 * 672 * 64


def bytes_read():
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def drop_from_cache(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/self/io")
@pytest.mark.parametrize(("patch_size", "most"), [((128, 128, 32), 3), ((256, 256), 6)])
def test_an_uncached_patch_reads_little_more_than_itself(ct_store, tmp_path, patch_size, most):
    def first_batch(root):
        cf = volumes.Config(data_dir=root, patch_size=patch_size, batch_size=2, p_fg=0)
        generator = volumes.BatchGenerator(cf, volumes.Dataset(cf))
        return SingleThreadedAugmenter(generator, cf.pipeline(True)).batch(0)

    first_batch(ct_store)
    staged = Store(ct_store, tmp_path)
    staged.require(["a"])
    for path in staged.root.glob("scans/*/*.bin"):
        drop_from_cache(path)
    before = bytes_read()
    batch = first_batch(staged.root)
    if (count := bytes_read() - before) == 0:
        pytest.skip("this file system does not count reads from disk")
    assert count < most * 2 * batch["data"].size


@pytest.mark.parametrize(
    ("blocks", "faults", "is_reading"),
    [(0, 0, False), (256, 1, False), (9000, 0, True), (0, 8, True)],
)
def test_a_trickle_from_disk_does_not_keep_batches_prefetching(
    monkeypatch, blocks, faults, is_reading
):
    resource = pytest.importorskip("resource")
    usages = (SimpleNamespace(ru_inblock=n * blocks, ru_majflt=n * faults) for n in range(1, 9))
    with monkeypatch.context() as patch:
        patch.setattr(resource, "getrusage", lambda _: next(usages))
        watch = _DiskWatch()
        answers = [watch.is_reading() for _ in range(8)]
    assert answers[0]
    assert answers[3:] == [is_reading] * 5
