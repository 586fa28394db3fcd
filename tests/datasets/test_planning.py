"""What `prepare` chooses from the data, and that new scans get the same."""

import json
import re
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from typer.testing import CliRunner

from patchmill.cli import app
from patchmill.datasets import detection, volumes
from patchmill.readers.medical.scans import ScanReader
from patchmill.utils.errors import InputError
from tests.datasets.files import write_image

SAGITTAL = (0, 0, -1, 1, 0, 0, 0, -1, 0)
CORONAL = (1, 0, 0, 0, 0, 1, 0, -1, 0)


def chest(air, seed=0):
    """A CT (z, y, x) with a margin of air, and the mask of an organ of about 100 HU."""
    body = np.random.default_rng(seed).normal(0, 20, (12, 14, 16))
    mask = np.zeros(body.shape, np.uint8)
    mask[3:9, 4:11, 2:9] = 1
    image = np.pad(body + 100 * mask, air, constant_values=-1000)
    return image.round().astype(np.int16), np.pad(mask, air)


def head(margin, seed=0):
    """An MR whose background is cut away."""
    is_brain = sum((axis - 7.5) ** 2 for axis in np.ogrid[:16, :16, :16]) < 60
    image = is_brain * np.random.default_rng(seed).integers(1, 400 * (1 + seed), is_brain.shape)
    image[7, 7, 7] = 0
    return np.pad(image, margin).astype(np.int16), np.pad(image > 300, margin).astype(np.uint8)


def write_task(root, scans, channels=None, labels=None, **header):
    for number, (image, mask) in enumerate(scans):
        own = {name: values[number] for name, values in header.items()}
        for channel, values in enumerate(image.reshape(-1, *mask.shape)):
            write_image(root / f"imagesTr/s{number}_{channel:04}.nii.gz", values, **own)
        write_image(root / f"labelsTr/s{number}.nii.gz", mask, **own)
    if channels:
        description = {
            "channel_names": dict(enumerate(channels)),
            "labels": labels or {"background": 0, "organ": 1},
            "numTraining": len(scans),
            "file_ending": ".nii.gz",
        }
        (root / "dataset.json").write_text(json.dumps(description))
    return root


def prepared(root, scans, channels=None, **options):
    return volumes.prepare(write_task(root / "raw", scans, channels), None, root / "s", **options)


def voxels(store, pid="s0"):
    return store.open(pid).image().to_array().transpose(0, 3, 1, 2)


@pytest.mark.parametrize("channels", [["CT"], None])
def test_a_tissue_has_one_value_in_all_cts(tmp_path, channels):
    scans = [chest(1), chest(9, seed=1)]
    store = prepared(tmp_path, scans, channels)
    organs = np.concatenate([image[mask > 0] for image, mask in scans])
    window = np.percentile(organs, (0.5, 99.5), method="inverted_cdf")
    for pid, (image, _) in zip(("s0", "s1"), scans, strict=True):
        expected = (image.clip(*window) - organs.mean()) / organs.std()
        np.testing.assert_allclose(voxels(store, pid)[0], expected, atol=1e-4)


def test_a_flat_foreground_does_not_blank_a_ct(tmp_path):
    image, mask = chest(2)
    found = voxels(prepared(tmp_path, [(np.where(mask, 100, image.clip(max=40)), mask)], ["CT"]))[0]
    assert found[mask > 0].min() > found[mask == 0].max() > found[0, 0, 0] + 1


def test_phase_images_are_not_taken_for_ct(tmp_path):
    phase = np.random.default_rng(0).integers(-4096, 4096, (12, 14, 16)).astype(np.int16)
    assert prepared(tmp_path, [(phase, chest(0)[1])]).plan.channels[0].method == "cropped"


def test_a_head_without_background_is_scored_within_itself(tmp_path):
    image, mask = head(6)
    found = voxels(prepared(tmp_path, [(image, mask)], ["T1"]))[0]
    is_inside = ndimage.binary_fill_holes(image > 0)
    expected = (image - image[is_inside].mean()) / image[is_inside].std()
    np.testing.assert_allclose(found[is_inside], expected[is_inside], atol=0.003)
    assert not found[~is_inside].any()


def test_each_channel_has_its_own_rule_and_a_ct_window_leaves_pet_alone(tmp_path):
    image, mask = chest(2)
    pet = np.random.default_rng(1).gamma(2, 3000, image.shape).astype(np.float32)
    scans, scores = [(np.stack([image, pet]), mask)], (pet - pet.mean()) / pet.std()
    for options in ({}, {"normalisation": "window"}):
        found = voxels(prepared(tmp_path, scans, ["CT", "PET"], window=(-200, 300), **options))
        np.testing.assert_allclose(found, [(image.clip(-200, 300) + 200) / 500, scores], atol=1e-4)
    for rules in ({"ct": "none", 1: (0, 9000)}, ["none", (0, 9000)]):
        found = voxels(prepared(tmp_path, scans, ["CT", "PET"], normalisation=rules))
        np.testing.assert_allclose(found, [image, pet.clip(max=9000) / 9000], atol=1e-4)
    with pytest.raises(InputError, match="names the channel 'mr': use 0, 1, ct, pet"):
        prepared(tmp_path, scans, ["CT", "PET"], normalisation={"mr": "none"})


@pytest.mark.parametrize(
    ("shape", "spacings", "expected"),
    [
        ((8, 12, 12), [(0.7, 0.7, 1), (0.8, 0.8, 2), (1.5, 1.5, 1.5)], (0.8, 0.8, 1.5)),
        ((4, 24, 24), [(1, 1, 4), (1, 1, 8), (1, 1, 9)], (1, 1, 4.8)),
    ],
)
def test_all_scans_get_the_median_spacing_or_thin_slices(tmp_path, shape, spacings, expected):
    mask = np.ones(shape, np.uint8)
    raw = write_task(tmp_path / "raw", [(mask * 9.0, mask)] * 3, spacing=spacings)
    store = volumes.prepare(raw, None, tmp_path / "s")
    for pid in store.scans.index:
        assert store.open(pid).grid.steps == pytest.approx(expected)
    own = volumes.prepare(raw, None, tmp_path / "s", spacing="own").scans["spacing_z"]
    assert own.tolist() == [z for _, _, z in spacings]


@pytest.mark.parametrize(("direction", "sides"), [(SAGITTAL, "IPL"), (CORONAL, "ILP")])
def test_slices_lie_in_the_acquired_plane_and_sides_stay_true(tmp_path, direction, sides):
    mask = np.zeros((4, 16, 16), np.uint8)
    mask[0, 2:6, 2:6], mask[3, 2:6, 10:14] = 1, 2
    header = {"spacing": [(0.5, 0.5, 4)], "direction": [direction]}
    raw = write_task(tmp_path / "raw", [(mask * 1.0, mask)], **header)
    store = volumes.prepare(raw, None, tmp_path / "s", normalisation="none")
    source = sitk.ReadImage(raw / "labelsTr/s0.nii.gz")
    scan = store.open("s0")
    for voxel in np.argwhere(scan.classes["default"].to_array()[0] == 2):
        assert source[source.TransformPhysicalPointToIndex(scan.grid.to_world(voxel))] == 2

    cf = volumes.Config(data_dir=store.root, dim=2, n_workers=0, do_aug=False)
    batch = next(detection.training_batches(volumes.Dataset(cf)))
    assert (batch["data"].shape[2:], batch["spacing"][0].tolist()) == ((16, 16), [0.5, 0.5])
    assert batch["orientation"] == sides[:2]

    still = {"mirror": True, "do_rotation": False, "do_scale": False}
    cf = cf.replace(patch_size=(16, 16, 4), dim=3, do_aug=True, da_kwargs=still, partners=[(1, 2)])
    whole = volumes.Dataset(cf)["s0"]["seg"][0]
    for seg in next(detection.training_batches(volumes.Dataset(cf)))["seg"][:, 0]:
        leftward = sides.index("L")
        assert {*np.nonzero(seg == 1)[leftward]} == {*np.nonzero(whole == 1)[leftward]}


def test_margins_can_be_cropped_and_voxels_keep_their_place(tmp_path):
    image, mask = head(5)
    mask[1, 9, 9] = 1
    scan = prepared(tmp_path, [(image, mask)], ["T1"], crop=True, normalisation="none").open("s0")
    np.testing.assert_array_equal(
        scan.image().to_array()[0].transpose(2, 0, 1), image[1:21, 5:21, 5:21]
    )
    assert scan.original_grid.to_voxels(scan.grid.to_world(np.zeros(3))).tolist() == [5, 5, 1]
    assert prepared(tmp_path / "ct", [chest(4)], crop=True).open("s0").shape == (14, 16, 12)


def test_unchanged_scans_are_not_measured_again(tmp_path, monkeypatch):
    raw = write_task(tmp_path / "raw", [chest(1), chest(2)])
    plan = volumes.prepare(raw, None, tmp_path / "s").plan
    monkeypatch.setattr("patchmill.datasets.volumes.preparation.ScanReader", None)
    assert volumes.prepare(raw, None, tmp_path / "s").plan == plan


def test_scans_are_read_once_where_nothing_is_left_to_plan(tmp_path, monkeypatch):
    raw, read = write_task(tmp_path / "raw", [chest(1), chest(2), chest(3)]), []

    def reader(files, *settings):
        read.append(files.pid)
        return ScanReader(files, *settings)

    monkeypatch.setattr("patchmill.datasets.volumes.preparation.ScanReader", reader)
    choices = {"spacing": "own", "slices": "axial", "normalisation": "zscore"}
    volumes.prepare(raw, None, tmp_path / "s", **choices)
    assert sorted(read) == ["s0", "s0", "s1", "s2"]
    read.clear()
    volumes.prepare(raw, None, tmp_path / "new", like=tmp_path / "s")
    assert sorted(read) == ["s0", "s1", "s2"]
    for pid in ("s0", "s2"):
        (raw / f"imagesTr/{pid}_0000.nii.gz").write_text("broken")
    with pytest.raises(InputError, match=r"(?s)s0: .*s2: "):
        volumes.prepare(raw, None, tmp_path / "s", **choices)


def test_an_intercept_far_from_zero_costs_no_levels(tmp_path):
    values = chest(0)[0]
    image = nibabel.Nifti1Image(values.T, np.diag([-1, -1, 1, 1]))
    image.header.set_slope_inter(1, 1e9)
    nibabel.save(image, tmp_path / "s0.nii")
    store = volumes.prepare(tmp_path / "s0.nii", None, tmp_path / "s", healthy=["*"])
    np.testing.assert_allclose(voxels(store)[0], (values - values.mean()) / values.std(), atol=1e-4)


def test_the_background_cannot_be_the_label_to_ignore(tmp_path):
    with pytest.raises(InputError, match=r"ignore_label=0: 0 is the background.*give --sparse"):
        prepared(tmp_path, [chest(0)], ignore_label=0)
    raw = write_task(tmp_path / "task", [chest(0)], ["CT"], {"ignore": 0, "organ": 1})
    with pytest.raises(InputError, match=r"dataset\.json is 0, the background"):
        volumes.prepare(raw, None, tmp_path / "s")


def test_the_command_prints_its_choices(tmp_path):
    image, mask = chest(2)
    raw = write_task(tmp_path / "raw", [(np.stack([image, image]), mask)], ["CT", "PET"])
    command = ["prepare", "volumes", "--images", str(raw), "--out", str(tmp_path / "s")]
    printed = CliRunner().invoke(app, [*command, "--normalisation", "pet=-5:7.5"]).output
    assert "spacing: 1 × 1 × 2 mm" in printed
    assert "channel 0 (CT): clipped to " in printed
    assert "channel 1 (PET): clipped to -5 to 7.5, mapped to 0 to 1" in printed


@pytest.fixture
def trained(tmp_path):
    """The settings of a training on CTs, and the folder of a new scan."""
    store = prepared(tmp_path, [chest(1 + n, n) for n in range(5)], ["CT"])
    write_image(tmp_path / "new/a.nii", chest(1)[0], spacing=(1, 1, 2))
    write_image(tmp_path / "new/b.nii", chest(3)[0], spacing=(2, 2, 2))
    cf = volumes.Config(data_dir=store.root, exp_dir=tmp_path / "run", n_workers=0)
    volumes.get_train_generators(cf)
    return cf, tmp_path / "new"


@pytest.mark.parametrize("model", ["s", "run"])
def test_new_scans_need_neither_labels_nor_the_training_files(tmp_path, trained, model):
    cf, new = trained
    expected = volumes.Dataset(cf)["s0"]["data"]
    store = volumes.prepare(new, None, tmp_path / "test", like=tmp_path / model)
    assert store.open("b").grid.steps == (1, 1, 2)
    shutil.rmtree(cf.data_dir)
    shutil.rmtree(tmp_path / "raw")
    for exp_dir in (cf.exp_dir, None):
        settings = cf.replace(test_data_dir=store.root, exp_dir=exp_dir)
        assert settings.patch_size == cf.patch_size
        batch = next(volumes.get_test_generator(settings)["test"])
        np.testing.assert_array_equal(batch["patient_data"][0], expected)
        assert (batch["class_names"], "seg" in batch) == ({1: "organ"}, False)
    with pytest.raises(InputError, match=r"a, b in .* were prepared without labels"):
        detection.training_batches(volumes.Dataset(volumes.Config(data_dir=store.root)))


def test_other_preprocessing_is_refused(tmp_path, trained):
    cf, new = trained
    store = volumes.prepare(new, None, tmp_path / "test", healthy=["*"])
    for exp_dir in (cf.exp_dir, None):
        model = re.escape(str(exp_dir or cf.data_dir))
        with pytest.raises(InputError, match=rf"(?s)--like {model}.*spacing: 1.5.*channel 0: "):
            volumes.get_test_generator(cf.replace(test_data_dir=store.root, exp_dir=exp_dir))
    with pytest.raises(InputError, match="leave out spacing"):
        volumes.prepare(new, None, tmp_path / "test", like=cf.data_dir, spacing=(1, 1, 1))
    volumes.prepare(tmp_path / "raw", None, cf.data_dir, window=(0, 80))
    with pytest.raises(InputError, match="use a new exp_dir"):
        volumes.get_test_generator(cf)


def write_structures(root, image, structures):
    write_image(root / "a/ct.nii", image)
    for name, mask in structures.items():
        write_image(root / f"a/segmentations/{name}.nii", mask.astype(np.uint8))
    return root


def test_a_value_to_ignore_is_no_missing_structure(tmp_path, caplog):
    image, mask = chest(1)
    raw = write_structures(tmp_path / "raw", image, {"liver": mask})
    assert volumes.prepare(raw, None, tmp_path / "s", ignore_label=255).class_names == {1: "liver"}
    assert "its masks have no" not in caplog.text


def test_new_structures_get_the_numbers_of_training(tmp_path):
    image, mask = chest(1)
    both = write_structures(tmp_path / "raw", image, {"aorta": image < -500, "liver": mask})
    volumes.prepare(both, None, tmp_path / "s")
    one = write_structures(tmp_path / "new", image, {"Liver": mask})
    store = volumes.prepare(one, None, tmp_path / "test", like=tmp_path / "s")
    assert (store.objects["class"].tolist(), store.class_names) == ([2], {1: "aorta", 2: "liver"})
    other = write_structures(tmp_path / "other", image, {"spleen": mask})
    with pytest.raises(InputError, match="no class 'spleen'"):
        volumes.prepare(other, None, tmp_path / "test", like=tmp_path / "s")


def test_structures_within_others_make_regions(tmp_path):
    image, liver = chest(1)
    tumour = ndimage.binary_erosion(liver)
    core, vein = ndimage.binary_erosion(tumour), np.zeros_like(liver)
    vein[4, 5] = 1
    structures = {"core": core, "liver": liver, "tumour": tumour, "vein": vein}
    volumes.prepare(write_structures(tmp_path / "raw", image, structures), None, tmp_path / "s")
    cf = volumes.Config(data_dir=tmp_path / "s")
    scheme = volumes.Dataset(cf).labels
    assert scheme.regions == {"liver": (1, 2, 3), "tumour": (1, 3), "core": (1,), "vein": (4,)}
    whole = cf.replace(region_masks=True, do_aug=False, n_workers=0, patch_size=(16, 18, 14))
    masks = next(detection.training_batches(volumes.Dataset(whole)))["region_masks"][0]
    np.testing.assert_array_equal(masks[3].transpose(2, 0, 1), vein)
    np.testing.assert_array_equal(masks[0].transpose(2, 0, 1), liver & ~vein)
    named = volumes.Dataset(cf.replace(regions={"blood": ["Vein", 1]})).labels
    assert named.regions == {"blood": (4, 1)}
    with pytest.raises(InputError, match="regions names the class artery, but there are 1 core"):
        detection.training_batches(volumes.Dataset(cf.replace(regions={"blood": ["artery"]})))


def test_unlabelled_slices_and_a_named_value_can_be_ignored(tmp_path):
    image, mask = chest(0)
    mask[4:8], mask[3, 0] = 0, 255
    store = prepared(tmp_path, [(image, mask)], sparse=True, ignore_label=255)
    expected = np.full(mask.shape, -1)
    expected[[3, 8]] = np.where(mask == 255, -1, mask.astype(int))[[3, 8]]
    seg = store.open("s0").classes["default"].to_array()[0].transpose(2, 0, 1)
    np.testing.assert_array_equal(seg, expected)


def with_empty_row(*arrays):
    return [np.pad(array, [(0, 0), (0, 1), (0, 0)]) for array in arrays]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("channel", "scans"),
    [
        ("CT", [chest(1 + n, n) for n in range(3)]),
        ("T1", [head(4 + n, n) for n in range(3)]),
        ("T2", [with_empty_row(*chest(0, n)) for n in range(3)]),
    ],
)
def test_values_are_nnunets(tmp_path, channel, scans):
    pytest.importorskip("nnunetv2")
    from nnunetv2.experiment_planning.dataset_fingerprint import fingerprint_extractor
    from nnunetv2.preprocessing.cropping.cropping import crop_to_nonzero
    from nnunetv2.preprocessing.normalization.map_channel_name_to_normalization import (
        get_normalization_scheme,
    )

    collect = fingerprint_extractor.DatasetFingerprintExtractor.collect_foreground_intensities
    pooled = np.concatenate([collect(m[None], i[None], num_samples=10**5)[0][0] for i, m in scans])
    low, high = np.percentile(pooled, (0.5, 99.5))
    found = {"mean": pooled.mean(), "std": pooled.std()}
    scheme = get_normalization_scheme(channel)(
        channel == "T1", found | {"percentile_00_5": low, "percentile_99_5": high}
    )
    store = prepared(tmp_path, scans, [channel])
    for number, (image, mask) in enumerate(scans):
        cropped, seg, box = crop_to_nonzero(image[None].astype("f4"), mask[None].astype("i1"))
        ours = voxels(store, f"s{number}")[0][tuple(slice(*ends) for ends in box)]
        np.testing.assert_allclose(ours, scheme.run(cropped[0], seg[0]), rtol=0.01, atol=0.01)


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("spacing", [(1, 1, 2), (2, 2, 4), (3, 3, 6.5)])
def test_lone_slices_of_any_plane_outlast_resampling(tmp_path, axis, spacing):
    mask = np.zeros((24, 24, 24), np.uint8)
    np.moveaxis(mask, axis, 0)[[5, 18], 6:18, 6:18] = 1
    store = prepared(tmp_path, [(mask * 1.0, mask)], sparse=True, spacing=spacing)
    seg = store.open("s0").classes["default"].to_array()[0].transpose(2, 0, 1)
    known = [plane for plane in np.moveaxis(seg, axis, 0) if plane.max() >= 0]
    assert len(known) == 2
    assert [plane.mean() for plane in known] == pytest.approx([0.25] * 2, abs=0.09)


def test_a_scan_in_other_units_than_the_plans_is_refused(tmp_path):
    scans = [chest(1), chest(2), (chest(1)[0] + 1500, chest(1)[1] * 0)]
    with pytest.raises(InputError, match="s2: channel 0 spans 500 to"):
        prepared(tmp_path, scans, ["CT"])


def test_settings_that_would_falsify_the_values_are_refused(trained):
    cf, _ = trained
    with pytest.raises(InputError, match="training had normalisation=None, not 'zscore'"):
        volumes.get_test_generator(cf.replace(normalisation="zscore"))
    with pytest.raises(InputError, match="give the window to prepare"):
        volumes.Dataset(cf.replace(normalisation=(-200, 300)))
    with pytest.raises(InputError, match="must be in radians"):
        cf.replace(da_kwargs={"angle_z": (-15, 15)})


def test_one_class_with_a_side_is_not_mirrored(tmp_path):
    store = prepared(tmp_path, [chest(1)], mask_kind="binary", classes=["Lt Parotid"])
    steps = volumes.Config(data_dir=store.root).own_augmentation()
    assert [type(step).__name__ for step in steps] == ["SpatialTransform"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_ct_has_no_part_in_the_region_of_a_masked_mr(tmp_path, order):
    image, mask = head(6)
    channels = np.stack([np.where(image > 0, 40, -1000).astype(np.int16), image])[::order]
    store = prepared(tmp_path, [(channels, mask)], ["CT", "T1"][::order])
    values = store.open("s0").image().to_array()[::order][1].transpose(2, 0, 1)
    is_inside = ndimage.binary_fill_holes(image > 0)
    assert (values[is_inside].mean(), values[is_inside].std()) == pytest.approx((0, 1), abs=0.01)
    assert not values[~is_inside].any()


def test_a_ct_of_whole_numbers_stays_int16_beside_one_of_floats(tmp_path):
    (image, mask), (other, _) = chest(2), chest(2, seed=1)
    store = prepared(tmp_path, [(image, mask), (other + np.float32(0.37), mask)], ["CT"])
    assert store.open("s0").image().read(np.s_[:1, :1, :1]).dtype == np.int16


def test_a_change_of_plan_is_announced(tmp_path, caplog):
    for _ in range(2):
        prepared(tmp_path, [chest(2)], ["CT"])
    assert "another plan" not in caplog.text
    prepared(tmp_path, [chest(2)], ["CT"], normalisation="zscore")
    assert re.search("another plan.*--like.*\n.*z-scored per scan", caplog.text)
