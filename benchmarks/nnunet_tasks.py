"""Tasks from the sample data, which nnU-Net plans and preprocesses."""

import json
import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from nnunetv2.experiment_planning import plan_and_preprocess_api as api

from benchmarks.preparation import chest

CONFIGURATION = "3d_fullres"


def preprocess(root, name, cases, modality, classes, change_plan):
    """`cases` maps names to images and masks. nnU-Net's variables are left pointing to `root`."""
    for folder in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{folder}"] = str(root / folder)
    raw, numbers = root / "raw" / name, [int(name.removeprefix("Dataset")[:3])]
    for folder in ("imagesTr", "labelsTr"):
        (raw / folder).mkdir(parents=True)
    for case, (image, mask) in cases.items():
        sitk.WriteImage(image, raw / f"imagesTr/{case}_0000.nii")
        sitk.WriteImage(mask, raw / f"labelsTr/{case}.nii")
    description = {
        "channel_names": {"0": modality},
        "labels": {name: label for label, name in enumerate(["background", *classes])},
        "numTraining": len(cases),
        "file_ending": ".nii",
    }
    (raw / "dataset.json").write_text(json.dumps(description))
    api.extract_fingerprints(numbers, num_processes=1)
    api.plan_experiments(numbers)
    plans_file = root / "preprocessed" / name / "nnUNetPlans.json"
    plans = json.loads(plans_file.read_text())
    change_plan(plans["configurations"][CONFIGURATION])
    plans_file.write_text(json.dumps(plans))
    api.preprocess(numbers, configurations=[CONFIGURATION], num_processes=[1])
    return name


def lesions(root):
    """A CT of 280 × 600 × 600 with twelve generated lesions.

    They are of one class, since each further one would cost nnU-Net another pass, but not us.
    """
    image = chest()
    mask = np.zeros(image.shape, np.uint8)
    for z, y, x in np.random.default_rng(0).integers((20, 130, 100), (110, 380, 400), (12, 3)):
        mask[z : z + 8, y : y + 24, x : x + 24] = 1
    pair = list(map(sitk.GetImageFromArray, (image, mask)))
    for scan in pair:
        scan.SetSpacing((0.82, 0.82, 2.5))

    def change_plan(plan):
        plan.update(patch_size=[96, 160, 160], batch_size=2, spacing=[1.25, 0.7, 0.7])

    return preprocess(root, "Dataset015_Lesions", {"ct": pair}, "CT", ["lesion"], change_plan)


def hippocampus(root):
    """The 30 MR crops at 2 mm, with a network that a CPU can train."""
    folder, cases = Path(os.environ["PATCHMILL_SAMPLE_DATA"], "msd_hippocampus"), {}
    for path in sorted(folder.glob("images/*.nii.gz")):
        mask = sitk.ReadImage(folder / "labels" / path.name, sitk.sitkUInt8)
        cases[path.name.partition(".")[0]] = sitk.ReadImage(path), mask

    def change_plan(plan):
        plan.update(patch_size=[16, 24, 16], batch_size=2, spacing=[2, 2, 2])
        plan["architecture"]["arch_kwargs"].update(
            n_stages=3,
            features_per_stage=[8, 16, 32],
            kernel_sizes=[[3, 3, 3]] * 3,
            strides=[[1, 1, 1], [2, 2, 2], [2, 2, 2]],
            n_conv_per_stage=[1, 2, 2],
            n_conv_per_stage_decoder=[1, 1],
        )

    classes = ["anterior", "posterior"]
    return preprocess(root, "Dataset004_Hippocampus", cases, "MR", classes, change_plan)
