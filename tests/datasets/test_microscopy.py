import h5py
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from scipy import ndimage
from skimage.segmentation import find_boundaries

from patchmill.datasets import microscopy
from patchmill.datasets.microscopy.operations import builders
from patchmill.loaders import MultiThreadedAugmenter, SingleThreadedAugmenter
from patchmill.loaders.samplers.placement import foreground_map
from patchmill.utils.errors import InputError
from patchmill.utils.volume import Volume
from patchmill.validation import predict_patient
from tests.datasets.files import write_picture
from tests.support import assert_same

RNG = np.random.default_rng(0)
GEOMETRIC = [
    "zoom",
    "rand_rot",
    "rotation90",
    "cutmix",
    "misalignment",
    "shear",
    "shift",
    "vflip",
    "hflip",
    "zflip",
    "elastic",
]
SWITCHES = list(builders(microscopy.Config(data_dir="")))


def save(path, array, axes=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(
            path, array, photometric="minisblack", metadata={"axes": axes} if axes else {}
        )
    elif path.suffix == ".zarr":
        zarr.create_array(path, data=array, chunks=(8,) * array.ndim)
    elif path.suffix == ".h5":
        with h5py.File(path, "a") as file:
            file["volume"] = array
    else:
        (np.save if path.suffix == ".npy" else write_picture)(path, array)


def stream_of(root, workers=0, start_method=None, **settings):
    cf = microscopy.Config(data_dir=root, **{"normalisation": "div"} | settings)
    generator = microscopy.BatchGenerator(cf, microscopy.Dataset(cf))
    return MultiThreadedAugmenter(
        generator, cf.pipeline(cf.do_aug), workers, start_method=start_method
    )


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    """Instances 7 and 300 in volumes whose image is their mask."""
    root = tmp_path_factory.mktemp("blocks")
    for n in range(3):
        mask = np.kron(RNG.choice([0, 7, 300], (2, 4, 4)), np.ones((4, 16, 16))).astype("u2")
        save(root / f"images/{n}.tif", mask, "ZYX")
        save(root / f"masks/{n}.tif", mask, "ZYX")
    return root


@pytest.mark.parametrize("patch", [(48, 48), (6, 48, 48)])
@pytest.mark.parametrize("name", SWITCHES)
def test_each_switch_acts_and_only_geometry_reaches_the_mask(blocks, name, patch):
    if name == "zflip" and len(patch) == 2:
        pytest.skip("planes have no z")
    settings = {
        "workflow": "instance",
        "patch_size": patch,
        "normalisation": "none",
        "da_prob": 1,
        "random_patch": True,
    }
    plain, batch = (next(stream_of(blocks, **settings, **{name: on})) for on in (False, True))
    assert (batch["data"] != plain["data"]).any() == (name not in ("grayscale", "channel_shuffle"))
    assert set(np.unique(batch["seg"])) == {0, 7, 300} or name == "cutmix"
    if name not in GEOMETRIC:
        assert_same(batch["seg"], plain["seg"])
    elif name == "cutmix":
        np.testing.assert_array_equal(batch["data"] > 0, batch["seg"] > 0)
    else:
        assert np.mean((batch["data"] > 150) != (batch["seg"] == 300)) < 0.01


def test_a_switch_fires_with_da_prob_and_its_faults_are_named(blocks):
    settings = {
        "workflow": "instance",
        "patch_size": (64, 64),
        "batch_size": 400,
        "normalisation": "none",
    }
    data = next(stream_of(blocks, brightness={"factor": (0.5, 0.5)}, **settings))["data"]
    assert np.mean(data[:, 0, 0, 0] % 1 == 0.5) == pytest.approx(0.5, abs=0.07)
    for wrong, message in [
        ({"zoom": {"factor": 2}}, "zoom=.*factor"),
        ({"workflow": "classification", "cutout": True}, "cutout is not"),
    ]:
        with pytest.raises(InputError, match=message):
            microscopy.Config(data_dir=blocks, **wrong)


def test_every_format_axis_order_and_way_of_reading_agrees(tmp_path):
    image, mask = (
        RNG.integers(0, 9999, (2, 10, 30, 26), "u2"),
        RNG.integers(0, 2, (10, 30, 26), "u1"),
    )
    forms = {
        "czyx.tif": (image, "CZYX", {}),
        "zcyx.tif": (image.swapaxes(0, 1), "ZCYX", {"in_memory": False}),
        "zyxc.npy": (image.transpose(1, 2, 3, 0), None, {"axes": "ZYXC"}),
        "tzcyx.zarr": (image.swapaxes(0, 1)[None], None, {"axes": "TZCYX"}),
        "czyx.h5": (image, None, {"axes": "CZYX", "workers": 1, "start_method": "spawn"}),
    }
    common = {
        "patch_size": (8, 16, 32),
        "random_patch": True,
        "normalisation": "percentile",
        "percentiles": (2, 99),
        "rand_rot": True,
    }
    batches = []
    for name, (array, axes, settings) in forms.items():
        save(tmp_path / name / "images" / name, array, axes)
        save(tmp_path / name / "masks" / name, mask)
        with stream_of(tmp_path / name, **common, **settings) as stream:
            batches.append(next(stream) | {"pid": None})
        assert_same(batches[-1], batches[0])
    with pytest.raises(InputError, match=r"zyxc\.npy: .*ambiguous: set axes"):
        stream_of(tmp_path / "zyxc.npy", **common)


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({"normalisation": "div"}, lambda x: x / 65535),
        ({"normalisation": "custom"}, lambda x: (x - x.mean()) / x.std()),
        ({"normalisation": "custom", "mean": 3, "std": 2}, lambda x: (x - 3.0) / 2),
        (
            {"normalisation": "percentile", "percentiles": (10, 90)},
            lambda x: ((x - np.percentile(x, 10)) / np.ptp(np.percentile(x, (10, 90)))).clip(0, 1),
        ),
    ],
)
def test_normalisations_and_their_inversion(tmp_path, settings, formula):
    image = RNG.integers(0, 200, (120, 110), "u2")
    save(tmp_path / "a.tif", image)
    save(tmp_path / "flat.tif", np.full_like(image, 3 * ("div" not in settings.values())))
    batch = next(
        stream_of(
            tmp_path,
            workflow="masked_autoencoding",
            patch_size=image.shape,
            batch_size=2,
            **settings,
        )
    )
    at, inner = batch["pid"].index("a.tif"), (image > 30) & (image < 170)
    np.testing.assert_allclose(
        batch["data"][at, 0], formula(image), atol=1e-2 if "percentiles" in settings else 1e-5
    )
    offset, spread = batch["normalisation"][at]
    np.testing.assert_allclose(
        (batch["data"][at, 0] * spread + offset)[inner], image[inner], atol=1e-3
    )
    assert not batch["data"][1 - at].any()


def test_dataset_statistics_are_of_the_training_data_and_stay_fresh(tmp_path):
    for folder, level in (("train", 10), ("val", 200), ("test", 90)):
        save(tmp_path / folder / "a.png", (level + 2 * np.indices((8, 8))[0] % 4).astype("u1"))
    folders = {
        "data_dir": tmp_path / "train",
        "val_data_dir": tmp_path / "val",
        "test_data_dir": tmp_path / "test",
        "exp_dir": tmp_path / "run",
    }
    cf = microscopy.Config(
        workflow="denoising",
        normalisation="custom",
        application_mode="dataset",
        patch_size=(8, 8),
        n_workers=0,
        **folders,
    )
    with pytest.raises(InputError, match="testing needs the statistics"):
        microscopy.get_test_generator(cf)
    assert next(microscopy.get_train_generators(cf)["val_sampling"])["normalisation"].tolist() == [
        [11, 1]
    ]
    assert next(microscopy.get_test_generator(cf)["test"])["data"].mean() == 80
    save(tmp_path / "train/a.png", np.full((8, 8), 50, "u1"))
    assert next(microscopy.get_test_generator(cf)["test"])["data"].mean() == 80
    assert next(microscopy.get_train_generators(cf)["train"])["normalisation"][0].tolist() == [
        50,
        0,
    ]


def test_probability_maps_weigh_foreground_and_place_patches(tmp_path):
    mask = np.zeros((60, 80), "u1")
    mask[:20, :20], mask[40:42, 60:62] = 1, 2
    settings = {"random_patch": True, "probability_map": True, "n_classes": 3, "patch_size": (8, 8)}
    chances = foreground_map(Volume(mask[None]), 0.94, 0.06, True).to_array()
    assert [chances[mask == n].sum() for n in range(3)] == pytest.approx([0.06, 0.47, 0.47])
    assert foreground_map(Volume(mask[None]), 0.94, 0.06, True, True).to_array()[
        mask == 2
    ].sum() == pytest.approx(0.94)
    np.testing.assert_allclose(
        foreground_map(Volume(0 * mask[None]), 0.94, 0.06).to_array(), 1 / mask.size
    )
    save(tmp_path / "images/a.png", mask)
    save(tmp_path / "masks/a.png", mask)
    assert np.mean(
        next(stream_of(tmp_path, batch_size=600, **settings))["seg"].max(axis=(1, 2, 3)) == 2
    ) == pytest.approx(0.47, abs=0.07)


def test_epochs_ranks_and_validation(tmp_path):
    for n in range(22):
        save(tmp_path / f"images/{n}.png", np.full((8, 16), n, "u1"))
        save(tmp_path / f"masks/{n}.png", np.full((8, 16), 255, "u1"))
    cf = microscopy.Config(
        data_dir=tmp_path,
        patch_size=(8, 8),
        batch_size=3,
        accumulation=2,
        extra_data_factor=2,
        n_workers=0,
    )
    generators = microscopy.get_train_generators(cf)
    train, val = generators["train"].generator, generators["val_sampling"].generator
    ranks = [SingleThreadedAugmenter(train, None, shard=(rank, 2)) for rank in range(2)]
    epochs = [[pid for rank in ranks for batch in rank for pid in batch["pid"]] for _ in range(2)]
    assert len(ranks[0]) == len(ranks[1]) == 2 * (20 * 2 * 2 // (3 * 2 * 2))
    assert epochs[0] != epochs[1]
    assert max(map(epochs[0].count, epochs[0])) == 4
    seen = [
        batch for rank in range(2) for batch in SingleThreadedAugmenter(val, None, shard=(rank, 2))
    ]
    assert sorted(pid for batch in seen for pid in batch["pid"]) == sorted(
        2 * list({*generators["val_patient"].pids} - {*epochs[0]})
    )
    assert (len(val.dataset), seen[0]["seg"].max()) == (2, 1)
    folds = [microscopy.get_test_generator(cf.replace(fold=fold))["test"].pids for fold in range(5)]
    assert len({pid for fold in folds for pid in fold}) == sum(map(len, folds)) == 22


def test_a_doubled_target_still_matches_after_cropping_and_flipping(tmp_path):
    image = RNG.integers(0, 255, (20, 40), "u1")
    save(tmp_path / "images/a.png", image)
    save(tmp_path / "masks/a.png", image.repeat(2, 0).repeat(2, 1))
    flips = {"vflip": True, "hflip": True, "rotation90": True, "random_patch": True}
    batch = next(
        stream_of(
            tmp_path,
            workflow="super_resolution",
            random_crop_scale=(2, 2),
            patch_size=(16, 16),
            **flips,
        )
    )
    np.testing.assert_array_equal(batch["target"], batch["data"].repeat(2, 2).repeat(2, 3))


def test_several_raws_and_self_supervision(tmp_path):
    for name, level in {"images/s/a": 51, "images/s/b": 102, "masks/s/t": 255}.items():
        save(tmp_path / f"{name}.png", np.full((8, 8), level, "u1"))
    cf = microscopy.Config(
        data_dir=tmp_path,
        workflow="several_raws",
        normalisation="div",
        patch_size=(8, 8),
        batch_size=32,
        val_data_dir=tmp_path,
        test_data_dir=tmp_path,
        test_float16=True,
    )
    generators = microscopy.get_train_generators(cf.replace(n_workers=0))
    batch = next(generators["train"])
    assert (
        len(generators["train"].generator.sampler.samples),
        set(batch["pid"]),
        batch["target"].min(),
    ) == (1, {"s/a.png", "s/b.png"}, 1)
    assert next(generators["val_sampling"])["pid"] == ["s/a.png", "s/b.png"]
    test = next(microscopy.get_test_generator(cf)["test"])
    assert (test["data"].dtype, test["patient_target"].max()) == (np.float16, 255)
    noisy = next(
        stream_of(
            tmp_path / "masks/s",
            workflow="self_supervised",
            patch_size=(8, 8),
            pepper={"amount": 0.5},
            degradation_factor=1,
            da_prob=1,
        )
    )
    assert (noisy["target"].min(), noisy["data"].min()) == (1, 0)


def test_classes_are_balanced_and_small_images_enlarged(tmp_path):
    for n in range(9):
        save(
            tmp_path / f"{'cell' if n else 'debris'}/{n}.png",
            np.full((30, 10), 255 * (n == 0), "u1"),
        )
    settings = {"workflow": "classification", "patch_size": (16, 16), "convert_to_rgb": True}
    batch = next(stream_of(tmp_path, **settings))
    assert (batch["data"].shape, batch["label"].sum()) == ((8, 3, 16, 16), 4)
    np.testing.assert_allclose(batch["data"].min(axis=(1, 2, 3)), batch["label"], atol=1e-6)
    test = microscopy.get_test_generator(
        microscopy.Config(data_dir=tmp_path, test_data_dir=tmp_path, **settings)
    )["test"]
    assert [(len(b["data"]), *b["label"]) for b in test] == [(1, 0)] * 8 + [(1, 1)]


def test_instances_have_boxes_and_distances_interpolate(tmp_path):
    ids = np.zeros((32, 32), "f4")
    ids[4:12, 6:20] = 300
    save(tmp_path / "images/a.tif", ids)
    save(tmp_path / "masks/a.tif", np.stack([ids, ids / 300]), "CYX")
    settings = {
        "workflow": "instance",
        "patch_size": (32, 32),
        "continuous_channels": [1],
        "boxes": True,
    }
    assert next(stream_of(tmp_path, **settings))["bb_target"][0].tolist() == [[4, 6, 12, 20]]
    batch = next(stream_of(tmp_path, rand_rot=True, da_prob=1, **settings))
    assert set(np.unique(batch["seg"])) == {0, 300}
    np.testing.assert_allclose(batch["continuous"], batch["data"] / 300, atol=1e-5)


def test_instance_targets_are_of_the_augmented_patch_and_its_voxel_size(tmp_path):
    ids = np.zeros((12, 40, 40), "u2")
    ids[3:9, 10:30, 8:20], ids[3:9, 10:30, 20:32] = 7, 300
    save(tmp_path / "images/a.tif", ids, "ZYX")
    save(tmp_path / "masks/a.tif", ids, "ZYX")
    settings = {"workflow": "instance", "patch_size": ids.shape, "resolution": (1, 0.5, 0.5)}
    settings |= {"instance_targets": {"normalise_distance": False}, "border_weights": True}
    batch = next(stream_of(tmp_path, zoom=True, rand_rot=True, batch_size=3, da_prob=1, **settings))
    assert batch["spacing"][0].tolist() == [0.001, 0.0005, 0.0005]
    for (seg,), targets, (weight,) in zip(*map(batch.get, ("seg", "instance_targets", "weight"))):
        depths = sum(ndimage.distance_transform_edt(seg == n, (2, 1, 1)) for n in (7, 300))
        np.testing.assert_allclose(targets[2], depths, atol=1e-4)
        np.testing.assert_array_equal(targets[1], find_boundaries(seg, mode="inner"))
        assert weight.max() == pytest.approx(1 + 10 * np.exp(-1 / 50))


def test_heat_maps_of_points_follow_warps_and_reflections(tmp_path):
    points, image = [(3.5, 30, 1), (20, 12.25, 2), (38, 38, 1)], np.zeros((2, 40, 44), "f4")
    y, x = np.indices((40, 44))
    for row, column, label in points:
        image[label - 1] += np.exp(-((y - row) ** 2 + (x - column) ** 2) / 8)
    save(tmp_path / "images/a.tif", image, "CYX")
    (tmp_path / "masks").mkdir()
    rows = ["y,x,class", *(",".join(map(str, point)) for point in points)]
    (tmp_path / "masks/a.csv").write_text("\n".join(rows))
    switches = dict.fromkeys(("zoom", "rand_rot", "cutmix", "hflip", "random_patch"), True)
    settings = {"workflow": "detection", "n_classes": 3, "normalisation": "none"}
    batch = next(stream_of(tmp_path, patch_size=(56, 56), **settings, **switches))
    assert batch["heat_maps"].max() > 0.9
    np.testing.assert_allclose(batch["heat_maps"], batch["data"], atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"p_fg": 1, "rand_rot": True}, {"probability_map": True}])
def test_a_small_object_is_sampled_as_often_as_a_large_one(tmp_path, settings):
    ids = np.zeros((200, 200), "u1")
    ids[20:50, 20:50], ids[150:152, 150:152] = 1, 2
    save(tmp_path / "images/a.png", ids)
    save(tmp_path / "masks/a.png", ids)
    common = {"workflow": "instance", "patch_size": (8, 8), "random_patch": True}
    stream = stream_of(tmp_path, batch_size=625, **common, **settings)
    shown = np.concatenate([stream.batch(n)["seg"].max(axis=(1, 2, 3)) for n in range(4)])
    share = 0.48 if settings else 0.25
    assert [np.mean(shown == 1), np.mean(shown == 2)] == pytest.approx([share, share], abs=0.06)
    assert len(stream_of(tmp_path, batch_size=25, **common, **settings)) == 25


def test_self_supervised_inputs_are_degraded_until_they_are_tested(tmp_path):
    image = ndimage.gaussian_filter(RNG.random((64, 64), "f4"), 2)
    for name in "ab":
        save(tmp_path / f"{name}.tif", image)
    folders = {"data_dir": tmp_path, "test_data_dir": tmp_path}
    cf = microscopy.Config(workflow="self_supervised", patch_size=(64, 64), n_workers=0, **folders)
    generators = microscopy.get_train_generators(cf)
    clean = next(microscopy.get_test_generator(cf)["test"])["data"][0]
    for name in ("train", "val_sampling", "val_patient"):
        batch = next(iter(generators[name]))
        np.testing.assert_allclose(batch["target"][0], clean, atol=1e-6)
        assert 0.08 < np.std(batch["data"] - batch["target"]) < 0.13
        again = microscopy.get_train_generators(cf)[name]
        assert_same(batch["data"], next(iter(again))["data"])


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("patch", [(16, 16), (8, 16, 16)])
def test_one_stack_validates_on_a_part_that_training_never_sees(tmp_path, patch, in_memory):
    depths = np.broadcast_to(np.arange(50, dtype="u1")[:, None, None], (50, 16, 16))
    save(tmp_path / "images/a.tif", depths, "ZYX")
    save(tmp_path / "masks/a.tif", depths + 1, "ZYX")
    settings = {"workflow": "instance", "normalisation": "none", "in_memory": in_memory}
    cf = microscopy.Config(
        data_dir=tmp_path, patch_size=patch, batch_size=1, n_workers=0, **settings
    )
    generators, seen = microscopy.get_train_generators(cf), {}
    for name in ("train", "val_sampling", "val_patient"):
        batches = list(generators[name])
        assert all((batch["seg"] == batch["data"] + 1).all() for batch in batches)
        seen[name] = {depth for batch in batches for depth in np.unique(batch["data"]).tolist()}
    assert seen["val_sampling"] == seen["val_patient"]
    assert not seen["train"] & seen["val_patient"]
    assert (len(seen["train"]), len(seen["val_patient"])) == (
        (41, 5) if len(patch) == 2 else (42, 8)
    )


@pytest.mark.parametrize("in_memory", [True, False])
def test_unlabelled_pictures_and_slices_may_be_ignored(tmp_path, in_memory):
    mask = np.zeros((4, 8, 8), "u1")
    mask[1, 2:4, 2:4] = 1
    for name, own in {"a": mask, "empty": 0 * mask, "bare": None}.items():
        save(tmp_path / f"images/{name}.tif", mask, "ZYX")
        if own is not None:
            save(tmp_path / f"masks/{name}.tif", own, "ZYX")
    cf = microscopy.Config(data_dir=tmp_path, ignore_unlabelled=True, in_memory=in_memory)
    assert microscopy.Dataset(cf).pids == ["a.tif z=1"]
    (case,) = microscopy.Dataset(cf.replace(dim=3)).values()
    assert case["seg"][0, :, 2, 1:3].tolist() == [[-1, -1], [0, 1], [-1, -1], [-1, -1]]
    assert not foreground_map(case.volumes["seg"], 0.5, 0.5).to_array()[[0, 2, 3]].any()
    with pytest.raises(InputError, match=r"bare\.tif has no mask"):
        microscopy.Dataset(cf.replace(ignore_unlabelled=False))


@pytest.mark.parametrize("normalisation", ["robust", "zscore"])
@pytest.mark.parametrize("name", [name for name in SWITCHES if name not in GEOMETRIC])
def test_no_intensity_step_erases_a_dim_image(tmp_path, name, normalisation):
    cells = np.kron(np.random.default_rng(0).random((8, 8)) < 0.4, np.ones((8, 8), "u2"))
    image = 100 + 200 * cells
    # Z-scores are not meant to withstand a hot pixel.
    image[5, 5] = 60000 if normalisation == "robust" else 300
    save(tmp_path / "images/a.tif", image)
    save(tmp_path / "masks/a.tif", cells)
    settings = {"patch_size": (64, 64), "normalisation": normalisation, "da_prob": 1}
    data = next(stream_of(tmp_path, **settings, **{name: True}))["data"]
    kept = [np.corrcoef(own.clip(-3, 3).ravel(), cells.ravel())[0, 1] for own in data]
    assert np.median(kept) > 0.5


def test_faulty_files_are_named_in_one_error_and_nothing_is_written(tmp_path):
    palette = Image.fromarray(np.eye(8, dtype="u1")).convert("P")
    palette.putpalette([9, 9, 9, 200, 0, 0])
    for name in "abcde":
        save(tmp_path / f"images/{name}.PNG", np.full((8, 8, 4), 255, "u1"))
    write_picture(tmp_path / "masks/a.png", palette)
    save(tmp_path / "masks/b.png", np.ones((8, 9), "u1"))
    save(tmp_path / "masks/c.png", np.full((8, 8), 5, "u1"))
    (tmp_path / "masks/d.png").write_bytes(b"junk")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(
        InputError,
        match=r"(?s)files:\n[^\n]*b\.PNG.*\(8, 9\)"
        r".*d\.png is unfit.*e\.PNG has no mask.*c\.PNG.*n_classes=2",
    ):
        stream_of(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


def test_examples_exports_and_tiled_prediction(blocks, tmp_path):
    stream = stream_of(
        blocks, workflow="instance", patch_size=(4, 32, 32), batch_size=12, rand_rot=True
    )
    microscopy.save_examples(stream.generator, tmp_path / "examples", count=2, grid=True)
    assert len(list((tmp_path / "examples").iterdir())) == 2
    assert microscopy.export_tiff(stream, tmp_path / "all") == 24
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "all/seg/000013.tif"), stream.batch(1)["seg"][1]
    )
    images = microscopy.PatientBatchIterator(stream.generator.cf, stream.generator.dataset)
    whole = predict_patient(images, "1.tif", lambda chunk: chunk["data"]).probabilities
    np.testing.assert_allclose(
        whole[0], tifffile.imread(blocks / "images/1.tif") / 65535, atol=1e-7
    )


@pytest.mark.parametrize(
    ("folder", "settings", "least_id"),
    [
        ("dsb2018_png", {"masks_dir": "instances"}, 256),
        ("stardist_2d", {}, 126),
        ("plantseg_3d", {"dim": 3, "image_key": "raw", "mask_key": "label"}, 918),
    ],
)
def test_real_instances_keep_their_ids(sample_data, folder, settings, least_id):
    with stream_of(
        sample_data / folder, 2, workflow="instance", boxes=True, hflip=True, **settings
    ) as stream:
        batches = list(stream)
    assert max(batch["seg"].max() for batch in batches) >= least_id
    assert {*batches[0]["roi_ids"][0]} == {*np.unique(batches[0]["seg"][0])} - {0}


def test_boxes_stay_tight_when_parts_move_between_reflecting_warps(blocks):
    switches = dict.fromkeys(("rand_rot", "cutmix", "misalignment", "shear", "boxes"), True)
    batch = next(stream_of(blocks, workflow="instance", patch_size=(80, 80), **switches))
    assert "seg_copies" not in batch
    for (seg,), boxes, ids in zip(batch["seg"], batch["bb_target"], batch["roi_ids"]):
        assert {*ids} == {*np.unique(seg)} - {0}
        for (y1, x1, y2, x2), label in zip(boxes, ids):
            inside = seg[y1:y2, x1:x2] == label
            assert inside[[0, -1]].any(axis=1).all()
            assert inside[:, [0, -1]].any(axis=0).all()
