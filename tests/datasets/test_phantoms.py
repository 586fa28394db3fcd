"""All that a batch delivers for phantoms of known side, size and class is what its images show.

The checks read the images alone. Their channels are the objects, a ramp from right to left, and
the lesion. The two kidneys look alike, so only the ramp tells which is which.
"""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from patchmill import transforms as t
from patchmill.datasets import burst, detection, lidc, microscopy, salt, toy, video, volumes
from patchmill.loaders import SingleThreadedAugmenter
from patchmill.utils.boxes import corners
from patchmill.utils.store import Scan, Source, Truth, build_store
from tests.datasets.files import write_image, write_picture
from tests.support import store_of

RIGHT, LEFT, LESION = 1, 2, 3
NAMES = {RIGHT: "kidney right", LEFT: "kidney left", LESION: "lesion"}
SIDE = 40
# By id, which differs from the class: the class, the centre (y, x, z) and the radius.
BALLS = [(LESION, (30, 19, 22), 5.2), (RIGHT, (13, 9, 19), 6.3), (LEFT, (14, 30, 20), 7.1)]
BIN_EDGES = (700, 1100, 1500)
REGRESSION = {
    "prediction_tasks": ("class", "regression"),
    "regression_columns": ("volume_mm3",),
    "bin_edges": BIN_EDGES,
}
COMMON = {"n_workers": 0, "batch_size": 6}
TILT = dict.fromkeys(("angle_x", "angle_y", "angle_z"), (-0.1, 0.1))
WARP = {"random_crop": False, "order_data": 1, "border_mode_data": "constant"}

GRID = np.moveaxis(np.indices((SIDE,) * 3), 0, -1)
IDS = sum(
    number * (np.linalg.norm(GRID - centre, axis=-1) <= radius)
    for number, (_, centre, radius) in enumerate(BALLS, start=1)
).astype(np.uint8)
CLASSES = np.array([0, *(ball[0] for ball in BALLS)], np.uint8)[IDS]
IMAGE = np.array([IDS > 0, GRID[..., 1] / SIDE, CLASSES == LESION], np.float32)


def class_shown(image, piece):
    if image[2][piece].mean() > 0.5:
        return LESION
    # Away from the patch's padding, the ramp falls where left and right have changed places.
    slopes = [np.median(slope[piece]) for slope in np.gradient(image[1])]
    is_mirrored = max(slopes, key=abs) < 0
    return LEFT if (np.median(image[1][piece]) > 0.5) != is_mirrored else RIGHT


def pieces_in(image, least=60):
    labels, count = ndimage.label(image[0] > 0.5)
    pieces = [labels == number for number in range(1, count + 1)]
    return [piece for piece in pieces if piece.sum() >= least]


def is_whole(piece):
    return piece[(slice(1, -1),) * piece.ndim].sum() == piece.sum()


def assert_masks_agree(batch, classify=class_shown):
    checked = 0
    for sample, (image, (seg,)) in enumerate(zip(batch["data"], batch["seg"])):
        assert not (seg > 0)[ndimage.maximum_filter(image[0], 3) < 0.1].any()
        for piece in pieces_in(image):
            expected = classify(image, piece)
            assert np.mean(seg[piece] == expected) > 0.75
            for level in batch.get("seg_scales", ()):
                coarse = ndimage.zoom(piece, np.divide(level.shape[2:], piece.shape), order=0)
                assert {*level[sample, 0][coarse].tolist()} <= {0, expected}
            checked += 1
    return checked


def assert_objects_agree(batch, classify=class_shown, slack=1, sizes=True):
    for sample, image in enumerate(batch["data"]):
        lower, upper = corners(batch["bb_target"][sample])
        assert len(lower) <= len(BALLS)
        for piece in pieces_in(image):
            voxels = np.argwhere(piece)
            errors = np.hstack([lower - voxels.min(axis=0), upper - voxels.max(axis=0) - 1])
            row = np.abs(errors).max(axis=1).argmin()
            assert batch["class_targets"][sample][row] == classify(image, piece)
            if not is_whole(piece):
                continue
            assert np.abs(errors[row]).max() <= slack
            if sizes and "regression_targets" in batch and piece.ndim == 3:
                (stated,) = batch["regression_targets"][sample][row]
                shown = piece.sum() * batch["spacing"][sample].prod()
                assert stated == pytest.approx(shown, rel=0.15)
                assert batch["rg_bin_targets"][sample][row] == 1 + np.sum(stated >= BIN_EDGES)
    delivered = np.concatenate(batch[batch["balance_target"]]).tolist()
    assert batch["roi_counts"].tolist() == list(map(delivered.count, batch["balance_values"]))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    root = tmp_path_factory.mktemp("phantoms")
    rows = [
        {"class": kind, "volume_mm3": float(np.sum(number == IDS))}
        for number, (kind, *_) in enumerate(BALLS, start=1)
    ]
    store_of(root / "instance", {"a": Scan(IMAGE, {"default": Truth(IDS, rows)})}, NAMES)

    for number, channel in enumerate(IMAGE):
        write_image(root / f"imagesTr/a_{number:04}.nii", channel.transpose(2, 0, 1), (1, 1, 1))
    write_image(root / "labelsTr/a.nii", CLASSES.transpose(2, 0, 1), (1, 1, 1))
    labels = {"background": 0} | {name: label for label, name in NAMES.items()}
    task = {"channel_names": dict.fromkeys("012", "MR"), "labels": labels}
    (root / "dataset.json").write_text(json.dumps(task))
    volumes.prepare(root, None, root / "semantic", normalisation="none", n_workers=1)

    ratings = [{"malignancy": 5 if kind == LESION else 1, "rated_by": 4} for kind, *_ in BALLS]
    source = Source("a", lambda: Scan(IMAGE, {"merged": Truth(IDS, ratings)}))
    build_store(root / "lidc", [source], kind="lidc", class_names={1: "nodule"}, n_workers=1)
    return root


def batches_of(dataset, count=3):
    stream = detection.training_batches(dataset)
    return [next(stream) for _ in range(count)]


@pytest.mark.parametrize("da_kwargs", [{}, {"mirror": True}])
@pytest.mark.parametrize("patch_size", [(32, 32), (32, 32, 24)])
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("semantic", {}),
        ("instance", REGRESSION),
        ("instance", REGRESSION | {"balance_target": "rg_bin_targets"}),
    ],
)
def test_volumes(stores, kind, changes, patch_size, da_kwargs):
    chosen = {"patch_size": patch_size, "da_kwargs": da_kwargs, **changes, **COMMON}
    batches = batches_of(volumes.Dataset(volumes.Config(data_dir=stores / kind, **chosen)))
    assert sum(map(assert_masks_agree, batches)) > 8
    for batch in batches:
        assert_objects_agree(batch)
    if changes:
        sizes = np.concatenate([own for batch in batches for own in batch["regression_targets"]])
        assert len(np.unique(sizes)) > 2 * len(BALLS)


def test_the_forced_bin_is_that_of_the_scaled_object(stores):
    chosen = REGRESSION | COMMON | {"balance_target": "rg_bin_targets", "p_fg": 1}
    cf = volumes.Config(data_dir=stores / "instance", patch_size=(96, 96), **chosen)
    for batch in batches_of(volumes.Dataset(cf.replace(da_kwargs={"scale": (0.7, 0.75)}))):
        for sample, roi in enumerate(batch["forced_roi"]):
            is_forced = batch["class_targets"][sample] == BALLS[roi - 1][0]
            assert batch["rg_bin_targets"][sample][is_forced] == batch["forced_bin"][sample] + 1 > 2


@pytest.mark.parametrize("patch_size", [(32, 32), (32, 32, 24)])
def test_lidc(stores, patch_size):
    def rating_shown(image, piece):
        return 2 if image[2][piece].mean() > 0.5 else 1

    cf = lidc.Config(data_dir=stores / "lidc", patch_size=patch_size, **COMMON)
    batches = batches_of(lidc.Dataset(cf))
    assert sum(assert_masks_agree(batch, rating_shown) for batch in batches) > 8
    for batch in batches:
        assert_objects_agree(batch, rating_shown)


@pytest.mark.parametrize("mode", ["reflect", "mirror", "grid-wrap"])
def test_a_store_that_reflects_its_images_labels_and_boxes_each_reflection(stores, mode):
    chosen = {"patch_size": (72, 72, 16), "da_kwargs": {"border_mode_data": mode}, "p_fg": 1}
    cf = volumes.Config(data_dir=stores / "instance", **chosen, **COMMON)
    (batch,) = batches_of(volumes.Dataset(cf), 1)
    assert np.mean((batch["data"][:, :1] > 0.5) != (batch["seg"] > 0)) < 0.01
    lower, upper = corners(np.concatenate(batch["bb_target"]))
    assert len(lower) > len(BALLS) * cf.batch_size
    assert (upper - lower).max() <= 19


def test_slivers_of_a_store_are_ignored(stores):
    cf = volumes.Config(
        data_dir=stores / "instance", patch_size=(16,) * 3, sliver_width=3, **COMMON
    )
    batches = batches_of(volumes.Dataset(cf))
    assert min(batch["seg"].min() for batch in batches) == -1
    for batch in batches:
        assert (batch["data"][:, :1][batch["seg"] < 0] > 0.1).all()
        lower, upper = corners(np.concatenate(batch["bb_target"]))
        assert (upper - lower)[(lower == 0) | (upper == 16)].min() > 3
        assert batch["roi_counts"].sum() == len(lower)


@pytest.mark.parametrize("da_kwargs", [{}, {"do_scale": True}])
def test_toy(tmp_path, da_kwargs):
    toy.prepare(
        tmp_path, 6, 0, 1, shape=(64, 64, 4), noise=0, ambiguity=0, class_weights=(1, 1, 0, 0)
    )
    tasks = {"prediction_tasks": ("class", "regression"), "da_kwargs": da_kwargs, "p_fg": 1}
    cf = toy.Config(data_dir=tmp_path, patch_size=(96, 96), **tasks, **COMMON)
    dataset, checked = toy.Dataset(cf), 0
    for batch in batches_of(dataset):
        for sample, image in enumerate(batch["data"]):
            for row, (y1, x1, y2, x2) in enumerate(batch["bb_target"][sample]):
                if min(y1, x1) == 0 or max(y2, x2) == 96:
                    continue
                is_round = dataset.class_names[batch["class_targets"][sample][row]] == "cylinder"
                radius = np.sqrt(image[0, y1:y2, x1:x2].sum() / (np.pi if is_round else 4))
                assert batch["regression_targets"][sample][row] == pytest.approx(radius, abs=0.7)
                checked += 1
    assert checked > 8


GEOMETRY = [
    t.MirrorTransform(),
    t.Rot90Transform(p_per_sample=0.7),
    t.TransposeAxesTransform(),
    t.ReorientTransform(p_reversal=0.5),
    t.SpatialTransform(None, do_elastic_deform=False, scale=(0.85, 1.1), **TILT, **WARP),
    t.AffineTransform((0.9, 1.15), (-6, 6), mode="constant", p_per_sample=0.7),
    t.OneOf([t.MirrorTransform((1,)), t.AffineTransform((1.1, 1.1), mode="constant")]),
    t.ResizeTransform(46, order=1),
    t.PadTransform((48, 48, 48)),
    t.GaussianNoiseTransform((0, 1e-4)),
    t.ConvertIdsToClasses(),
    t.DownsampleSegForDSTransform((1, 0.5)),
]


@pytest.mark.thorough
@settings(max_examples=80)
@given(
    steps=st.lists(st.sampled_from(GEOMETRY), max_size=5),
    place=st.integers(0, 5),
    balanced=st.sampled_from(["class_targets", "rg_bin_targets"]),
    seed=st.integers(0, 999),
)
def test_random_chains(stores, steps, place, balanced, seed):
    chosen = REGRESSION | {"balance_target": balanced, "seed": seed, "batch_size": 2, "p_fg": 0}
    cf = volumes.Config(data_dir=stores / "instance", patch_size=(SIDE,) * 3, **chosen)
    chain = t.Compose([*steps[:place], cf.box_step(), *steps[place:]])
    batch = next(SingleThreadedAugmenter(volumes.BatchGenerator(cf, volumes.Dataset(cf)), chain))
    assert assert_masks_agree(batch) >= 2
    assert_objects_agree(batch, slack=2)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    for number in range(5):
        image = np.moveaxis(IMAGE[..., 18 + number], 0, -1)
        write_picture(root / f"images/{number}.png", np.uint8(255 * image))
        for name, mask in {
            "masks": IDS > 0,
            "lesions": CLASSES // 3 + (IDS > 0),
            "ids": IDS,
        }.items():
            write_picture(root / f"{name}/{number}.png", np.uint8(mask[..., 18 + number]))
    return root


@pytest.mark.parametrize("seed", range(3))
def test_microscopy(pictures, seed):
    names = "zoom", "rand_rot", "rotation90", "shear", "shift", "hflip", "vflip", "elastic"
    switches = dict.fromkeys(names, True) | {"normalisation": "div", "seed": seed}
    cf = microscopy.Config(data_dir=pictures, patch_size=(56, 56), **switches, **COMMON)
    semantic = cf.replace(masks_dir="lesions", n_classes=3)
    batch = microscopy.get_train_generators(semantic)["train"].batch(0)
    assert assert_masks_agree(batch, lambda image, piece: 1 + (image[2][piece].mean() > 0.5)) > 8

    targets = dict.fromkeys(("boxes", "instance_targets", "random_patch"), True)
    instance = cf.replace(workflow="instance", masks_dir="ids", **targets)
    batch = microscopy.get_train_generators(instance)["train"].batch(0)
    assert np.mean((batch["data"][:, 0] > 0.5) != batch["instance_targets"][:, 0]) < 0.03
    for (seg,), boxes, ids in zip(batch["seg"], batch["bb_target"], batch["roi_ids"]):
        covered = np.zeros(seg.shape, bool)
        for (y1, x1, y2, x2), label in zip(boxes, ids, strict=True):
            covered[y1:y2, x1:x2] |= seg[y1:y2, x1:x2] == label
            assert max(y2 - y1, x2 - x1) <= 2 * BALLS[label - 1][2] * 1.5 + 2
        np.testing.assert_array_equal(covered, seg > 0)


@pytest.mark.parametrize("adjust", ["resize", "reflect"])
def test_salt(pictures, adjust):
    cf = salt.Config(data_dir=pictures, patch_size=(56, 56), adjust=adjust, n_workers=0)
    batch = salt.get_train_generators(cf)["train"].batch(0)
    counts = batch["weight"] > 0
    assert 0.3 < counts.mean() < 1
    assert np.mean(((batch["data"][:, :1] > 0.5) != batch["seg"])[counts]) < 0.02


def test_video(tmp_path):
    for number in range(SIDE):
        write_picture(tmp_path / f"{number}.png", np.uint8(255 * IMAGE[..., number].T))
    cf = video.Config(
        data_dir=tmp_path, patch_size=(8, 8, 8), spatial_resize_options=(1, 0.8), **COMMON
    )
    batch = video.get_train_generators(cf)["train"].batch(0)
    assert batch["target"].std() > 0.1
    exposures = (batch["target"][:, :, ::2] + batch["target"][:, :, 1::2]) / 2
    np.testing.assert_allclose(batch["data"], exposures, atol=1e-6)


@pytest.mark.thorough
def test_burst(tmp_path):
    spots = np.kron(np.random.default_rng(0).random((12, 12)) < 0.5, np.ones((6, 6)))
    write_picture(tmp_path / "a.png", np.uint8(60 + 150 * np.dstack([spots] * 3)))
    cf = burst.Config(data_dir=tmp_path, patch_size=32, down_sample=1, **COMMON)
    batch = burst.get_train_generators(cf)["train"].batch(0)
    for reference, target in zip(batch["data"][:, 1, 0], batch["target"][:, 1]):
        fits = {}
        for shift in itertools.product(range(-2, 3), repeat=2):
            shifted = np.roll(target, shift, (0, 1))
            fits[shift] = np.corrcoef(reference.ravel(), shifted.ravel())[0, 1]
        assert max(fits, key=fits.get) == (0, 0)
