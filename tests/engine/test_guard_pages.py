"""Kernels check no bounds, so each one runs here between pages that may not be touched."""

import itertools
import signal
import sys
import tempfile
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from patchmill import transforms as t
from patchmill.engine.anchor import Anchor
from patchmill.engine.cpu.render import render
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.bilateral import bilateral
from patchmill.engine.kernels.copy import copy
from patchmill.engine.kernels.frames import mean_frames, resize_blocks, stencil_table
from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.labels import find_objects, relabel
from patchmill.engine.kernels.runs import Runs
from patchmill.engine.plan import BorderMode, Plan, Resampling, Sampling
from patchmill.engine.stencils import resizing
from patchmill.transforms.camera.base import CameraStage
from patchmill.transforms.intensity.base import IntensityTransform
from patchmill.utils.regions import whole
from patchmill.utils.store.bricks import BrickVolume
from patchmill.utils.store.mapping import MappedFile
from patchmill.utils.store.objects import split_classes
from patchmill.utils.volume import Volume
from patchmill.validation.blending import Blender
from tests.engine.guard_pages import guarded_kernels
from tests.engine.test_batches import moved, random_warp
from tests.engine.test_render import MAPS, Sparse, positions_of, random_case, scrambled
from tests.support import finish, start_script
from tests.transforms.examples import EXAMPLES, example_batch
from tests.utils.test_store_bricks import random_values, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")

LINEAR = Resampling(Sampling(1), as_float=True)
SIDES = [1, 2, 3, 15, 16, 17, 33, 67]


def random_shape(rng, dim):
    return tuple(rng.choice(SIDES, dim).tolist())


def run_warps(rng):
    for kind, order, mode in itertools.product(MAPS, (0, 1, 3), get_args(BorderMode)):
        source, plan = random_case(rng, kind)
        image = rng.random((2, *source), np.float32)
        positions_of(plan)
        for values in (image, scrambled(rng, image)):
            out = np.empty((2, *plan.shape), np.float32)
            render(Volume(values), plan, Sampling(order, mode), out)
        if order < 3:
            labels = rng.integers(0, 3, (1, *source), np.uint8)
            out = np.empty((1, *plan.shape), np.uint8)
            render(Volume(labels), plan, Sampling(order, mode, 0, "nearest"), out)


def run_sparse_masks(rng):
    for kind in MAPS * 20:
        source, plan = random_case(rng, kind)
        box = tuple(slice(size // 2, size // 2 + 1) for size in source)
        mask = Sparse(np.zeros((1, *source), np.uint8), box)
        render(mask, plan, Sampling(), np.empty((1, *plan.shape), np.uint8))


def run_batches(rng):
    for mode, dim in itertools.product(get_args(BorderMode) * 3, (2, 3)):
        source, shape = (tuple(rng.choice(SIDES[:-1], dim).tolist()) for _ in range(2))
        images = rng.random((2, 2, *source), np.float32)
        resampling = Resampling(Sampling(int(rng.integers(2)), mode))
        crop = Plan.crop(rng.integers(-9, 9, dim), shape, resampling)
        moved(images, [crop, crop.then(Plan.reorient(shape, range(dim), [dim - 1]))])
        moved(scrambled(rng, images), [crop, crop])
        for is_elastic in (False, True):
            moved(images, [random_warp(rng, shape, resampling, is_elastic) for _ in images])
            stored = (images * 99).astype(np.int16)
            draft = Draft({})
            plans = [random_warp(rng, shape, LINEAR, is_elastic) for _ in images]
            draft.defer({"data": [Sparse(image, whole(source)) for image in stored]}, plans)
            draft.resolve()


def run_anchors(rng):
    for dim in (2, 3):
        anchor = Anchor(
            rng.integers(20, size=dim), rng.random(dim), *[(n,) * dim for n in (1, 9, 20)]
        )
        anchor.place(random_warp(rng, (9,) * dim, LINEAR))


def run_copies(rng):
    for dtype in ("f4", "i2", "f2") * 40:
        source = rng.integers(0, 99, (2, *rng.choice([16, 17, 33], 3))).astype(dtype)
        copy(scrambled(rng, source), np.empty(source.shape, np.float32))
        out = np.empty((2, source.shape[1] // 3, *source.shape[2:]), np.float32)
        mean_frames(source.astype(np.uint8), (source.shape[1] % 3, 0, 0), 3, 3, out)
        pixels = np.ones((40, rng.integers(70, 90), 3), dtype)
        copy(np.moveaxis(pixels, -1, 0), np.empty((3, *pixels.shape[:2]), np.float32))


def run_video_blocks(rng):
    for side, size in itertools.product(SIDES, (1, 3, 16, 17)):
        clip = rng.integers(0, 255, (3, 4, side, side), np.uint8)
        table = stencil_table([resizing(side, size, "cubic", True)], size)
        boxes, first = np.array([[(0, 4), (0, side), (0, side)]]), np.zeros(1, int)
        resize_blocks(clip, first, boxes, True, first, table, np.empty((1, 3, 2, size, size), "f4"))


def run_labels_and_tiles(rng):
    for _ in range(30):
        shape = random_shape(rng, 3)
        labels = rng.integers(0, rng.choice([1, 3]), shape, np.uint8)
        find_objects(labels)
        t.ConvertSegToBoundingBoxCoordinates(3, [])(seg=labels[None, None])
        relabel(labels.ravel(), np.array([1, 2]), np.array([2, 1]))
        tiles = np.array([[end for side in shape for end in (0, side)]])
        Blender(tiles, shape, "gaussian", 1).add(np.ones((2, *shape), np.float32), tiles[0])


def run_wide_filters(rng):
    for _ in range(20):
        bilateral(rng.random((1, *random_shape(rng, 2)), np.float32), rng.uniform(2, 9), 0.1)
        t.GaussianBlurTransform()(data=rng.random((1, 1, 45, rng.integers(250, 290)), np.float32))


def run_bricks(rng):
    for dtype in ("u1", "i2", "f4") * 5:
        values = random_values(rng, dtype, (1, *random_shape(rng, 3)))
        with tempfile.TemporaryDirectory() as folder:
            place = write(path := Path(folder, "bricks"), values)
            volume = BrickVolume(MappedFile(path), place, pytest.fail)
            volume.prefetch(np.s_[:, :, :])
            volume.to_array()
            # Headers that are wrong but plausible, under a true index.
            words = np.fromfile(path, np.int16)
            words[: place["index"] // 2] = np.arange(place["index"] // 2) % 16 * 16
            words.tofile(path)
            BrickVolume(MappedFile(path), place, lambda: None).to_array()
        split_classes(Runs.of(rng.integers(0, 3, values.shape[1:])))


def run_transforms(rng):
    for transform, dim in EXAMPLES:
        batch = example_batch(transform, dim)
        if not isinstance(transform, IntensityTransform | CameraStage):
            transform.run(batch, 0)
        else:
            for seed in range(4):
                shape = random_shape(rng, dim)
                if isinstance(transform, t.DemosaicTransform):
                    shape = tuple(side + 1 for side in shape)
                data = rng.random((1, batch["data"].shape[1], *shape), np.float32)
                transform.run({"data": data}, seed)


RUNS = (
    run_warps,
    run_sparse_masks,
    run_batches,
    run_anchors,
    run_copies,
    run_video_blocks,
    run_labels_and_tiles,
    run_wide_filters,
    run_bricks,
    run_transforms,
)


def run_all(at_end):
    """Print the kernels that did not run."""
    rng = np.random.default_rng(at_end)
    with guarded_kernels(at_end) as called:
        for run in RUNS:
            run(rng)
    for name, module in sys.modules.items():
        if name.startswith(("patchmill.engine", "patchmill.transforms")):
            for value in vars(module).values():
                if isinstance(value, kernel) and value not in called:
                    print(value.__module__, value.__name__)


@pytest.mark.thorough
def test_no_kernel_reaches_beyond_its_arrays(tmp_path):
    script = """
        from tests.engine.test_guard_pages import run_all
        run_all(at_end=True)
        run_all(at_end=False)
    """
    # In development mode, Python also finds writes beyond the kernels' own scratch arrays.
    code, not_run, errors = finish(start_script(tmp_path, script, "-X", "dev"), timeout=280)
    assert code == 0, errors
    assert not not_run


@pytest.mark.parametrize(("at_end", "offset"), [(True, 1), (False, -1)])
def test_the_guards_catch_a_load_that_is_one_off(tmp_path, at_end, offset):
    script = f"""
        import resource
        import numpy as np
        from patchmill.engine.kernels.jit import kernel
        from patchmill.engine.kernels.memory import load, store
        from tests.engine.guard_pages import guarded_kernels

        @kernel
        def shift(values, offset):
            store(values, 0, load(values, offset) + 1, 16)

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with guarded_kernels({at_end}):
            for offset in (0, {offset}):
                shift(np.zeros(16, np.float32), offset)
                print(offset, flush=True)
    """
    code, survived, _ = finish(start_script(tmp_path, script))
    assert (code, survived) == (-signal.SIGSEGV, "0\n")
