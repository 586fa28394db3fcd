"""W12: tiling and blending, the clustering of boxes, and the validation of a whole scan."""

import tempfile

import numpy as np
import SimpleITK as sitk
import torch
from monai.inferers import sliding_window_inference

from benchmarks.harness import Race, Reading, median_seconds, phantom, take_turns
from benchmarks.large_volume import in_own_process
from patchmill.datasets import volumes
from patchmill.loaders import Case, Collection, EpochConfig, TiledIterator
from patchmill.loaders.tiling import tile_coordinates
from patchmill.utils.boxes import from_corners
from patchmill.utils.store.scan import Scan, Truth
from patchmill.utils.store.writer import Source, build_store
from patchmill.utils.volume import Volume
from patchmill.validation import predict_patient, weighted_box_clustering
from patchmill.validation.tables import box_table

SHAPE, TILE = (512, 512, 300), (128, 128, 128)


def race_tiling(source, patients, image):
    def ours():
        return predict_patient(
            patients, "scan", lambda chunk: chunk["data"], test_aug=False
        ).probabilities

    def theirs():
        return sliding_window_inference(
            torch.from_numpy(image[None]), TILE, 4, lambda x: x, 0.25, "gaussian"
        )[0]

    for run in (ours, theirs):
        np.testing.assert_allclose(run(), image, atol=1e-4)
    text = f"tiling and blending 512×512×300, {source}"
    return Race("W12", text, *take_turns(ours, {"MONAI": theirs}), 3, 5)


def w12():
    image = phantom(SHAPE)[0][None]

    class InMemory(Collection):
        def read(self):
            yield Case("scan", {"data": Volume(image)}, "yxz")

    with tempfile.TemporaryDirectory() as folder:
        settings = {"data_dir": folder, "patch_size": TILE, "batch_size": 4}
        cf = EpochConfig(normalisation="none", **settings)
        patients = TiledIterator(cf, InMemory(cf, labelled=False), min_overlap=32)
        yield race_tiling("both from memory", patients, image)

        scan = Scan(image, {"default": Truth(np.zeros(SHAPE, np.uint8), [])})
        build_store(folder, [Source("scan", lambda: scan)], kind="volumes")
        cf = volumes.Config(min_overlap=32, **settings)
        patients = volumes.PatientBatchIterator(cf, volumes.Dataset(cf))
        yield race_tiling("ours from a store, with its mask", patients, image)


def clustering():
    rng, tiles = np.random.default_rng(0), tile_coordinates(SHAPE, TILE, 32)
    homes = rng.integers(len(tiles), size=50_000)
    start, stop = tiles[homes, ::2], tiles[homes, 1::2]
    centres, halves = rng.uniform(start, stop), rng.uniform(2, 12, start.shape)
    boxes = from_corners(np.maximum(centres - halves, start), np.minimum(centres + halves, stop))
    table = box_table(boxes, rng.integers(1, 3, len(boxes)), rng.random(len(boxes)))
    table = table.assign(tile=homes, view=rng.integers(4, size=len(boxes)))
    seconds = median_seconds(lambda: weighted_box_clustering(table, tiles, views=4))
    yield Reading(
        "Stitching and clustering 50,000 boxes of one patient", f"{seconds:.2f} s", "under 2 s"
    )


def dice_validation():
    shape = 512, 512, 265
    levels = phantom(shape)[0]
    classes = np.digitize(levels, [0.5, 0.8, 1.1]).astype(np.int16).transpose(2, 0, 1)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("scan.nii", "scan_mask.nii"):
            sitk.WriteImage(sitk.GetImageFromArray(classes), f"{folder}/{name}")
        volumes.prepare(folder, None, f"{folder}/store", normalisation="none", n_workers=0)
        # The first run may compile kernels.
        _, (seconds, gigabytes) = (in_own_process("validate_store", folder) for _ in range(2))
    yield Reading(
        "Validating 512×512×265 with four classes by Dice, apart from the predictor",
        f"{seconds:.1f} s, {gigabytes:.2f} GB",
        "3 s, 1 GB",
    )
