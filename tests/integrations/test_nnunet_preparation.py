"""`prepare`'s defaults against nnU-Net's fingerprint, plan and preprocessing, on real scans."""

import json
import tarfile

import numpy as np
import pytest
import SimpleITK as sitk

pytest.importorskip("nnunetv2")

from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import (
    DatasetFingerprintExtractor,
)
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import (
    ExperimentPlanner,
)
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from patchmill.datasets import lidc, volumes

pytestmark = pytest.mark.thorough
TASK = "Dataset001_Real"


def hippocampi(sample_data, scratch):
    for path in sorted((sample_data / "msd_hippocampus/images").glob("*.nii.gz")):
        yield sitk.ReadImage(path), sitk.ReadImage(path.parents[1] / "labels" / path.name)


def nodules(sample_data, scratch, size=(360, 360, 12)):
    """Three CTs of different spacings, cropped around a nodule.

    This size is a whole number of planned voxels in each, so nnU-Net does not stretch its grid.
    """
    with tarfile.open(sample_data / "lidc_dicom.tar.xz") as archive:
        archive.extractall(scratch / "download", filter="data")
    store = lidc.prepare(scratch / "download", scratch / "lidc", spacing="own", n_workers=1)
    for pid in store.scans.index:
        folder = next(scratch.glob(f"download/*/{pid}/*/*/*.dcm")).parent
        image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder))
        labels = store.open(pid).labels["merged1"].to_array()[0].transpose(2, 0, 1)
        mask = sitk.GetImageFromArray((labels > 0).astype(np.uint8))
        mask.CopyInformation(image)
        voxels = np.argwhere(labels > 0)[:, ::-1]
        centre = voxels[len(voxels) // 2] if len(voxels) else np.array([160, 256, 0])
        start = (centre - np.array(size) // 2).clip(0, np.subtract(image.GetSize(), size))
        yield tuple(sitk.RegionOfInterest(own, size, start.tolist()) for own in (image, mask))


def write_task(root, scans, channel, classes):
    for folder in ("imagesTr", "labelsTr"):
        (root / folder).mkdir(parents=True)
    for number, (image, mask) in enumerate(scans):
        sitk.WriteImage(image, root / f"imagesTr/s{number}_0000.nii.gz")
        sitk.WriteImage(mask, root / f"labelsTr/s{number}.nii.gz")
    description = {
        "channel_names": {"0": channel},
        "labels": {name: label for label, name in enumerate(["background", *classes])},
        "numTraining": number + 1,
        "file_ending": ".nii.gz",
    }
    (root / "dataset.json").write_text(json.dumps(description))
    return description


def by_nnunet(root, description):
    """Each case's id, and its spacing, image and mask along the file's (z, y, x)."""
    extractor = DatasetFingerprintExtractor(root.name, num_processes=1)
    extractor.num_foreground_voxels_for_intensitystats = 10**6
    extractor.run()
    plans = PlansManager(ExperimentPlanner(root.name).plan_experiment())
    configuration, order = plans.get_configuration("3d_fullres"), plans.transpose_backward
    for pid, files in extractor.dataset.items():
        image, mask, _ = DefaultPreprocessor(False).run_case(
            files["images"], files["label"], plans, configuration, description
        )
        spacing = np.take(configuration.spacing, order)
        yield pid, spacing, image[0].transpose(order), mask[0].transpose(order)


def as_in_file(scan, volume):
    """A store's array along its file's (z, y, x). These files differ from it by mirrors alone."""
    signs = np.diag(np.reshape(scan.original_grid.direction, (3, 3)))[::-1]
    return np.flip(volume.to_array()[0].transpose(2, 0, 1), tuple(np.flatnonzero(signs < 0)))


@pytest.mark.parametrize(
    ("scans", "channel", "classes"),
    [(hippocampi, "MRI", ["anterior", "posterior"]), (nodules, "CT", ["nodule"])],
)
def test_real_scans_come_out_as_nnunets(
    sample_data, tmp_path, monkeypatch, scans, channel, classes
):
    for name in ("nnUNet_raw", "nnUNet_preprocessed"):
        monkeypatch.setenv(name, str(tmp_path / name))
    root = tmp_path / "nnUNet_raw" / TASK
    description = write_task(root, scans(sample_data, tmp_path), channel, classes)
    store = volumes.prepare(root, None, tmp_path / "store", n_workers=1)
    for pid, spacing, image, mask in by_nnunet(root, description):
        scan = store.open(pid)
        assert scan.grid.spacing[::-1] == pytest.approx(spacing, rel=1e-4)
        ours = as_in_file(scan, scan.image())
        np.testing.assert_allclose(ours, image, rtol=0, atol=0.01 * np.ptp(image))
        differing = as_in_file(scan, scan.classes["default"]) != mask.clip(0)
        assert differing.sum() <= 0.05 * (mask > 0).sum()
