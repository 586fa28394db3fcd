"""Small tasks that nnU-Net has preprocessed, and trainers for them."""

import json
from pathlib import Path

import nibabel
import numpy as np
import torch
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2, nnUNetDatasetNumpy
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from scipy import ndimage

TASK = "Dataset007_Blobs"
CLASSES = {"background": 0, "rim": 1, "core": 2}
REGIONS = {"background": 0, "whole": [1, 2], "core": 2}
PATCHES = {"3d_fullres": [12, 16, 16], "2d": [16, 20], "flat": [6, 20, 20]}
CASCADE = "3d_cascade_fullres"


class Brief(nnUNetTrainer):
    def initialize(self):
        self.num_epochs, self.save_every = 2, 1
        self.num_iterations_per_epoch, self.num_val_iterations_per_epoch = 3, 2
        super().initialize()


def configuration(name, patch, is_masked):
    dim = len(patch)
    network = {
        "n_stages": 3,
        "features_per_stage": [4, 8, 8],
        "conv_op": f"torch.nn.Conv{dim}d",
        "kernel_sizes": [[3] * dim] * 3,
        "strides": [[1] * dim, [2] * dim, [1, 2, 2][-dim:]],
        "n_conv_per_stage": 1,
        "n_conv_per_stage_decoder": 1,
        "nonlin": "torch.nn.ReLU",
    }
    settings = {
        "data_identifier": f"nnUNetPlans_{name}",
        "batch_size": 3,
        "patch_size": patch,
        "spacing": [1.0] * dim,
        "normalization_schemes": ["ZScoreNormalization"] * 2,
        "use_mask_for_norm": [is_masked, False],
        "batch_dice": False,
        "preprocessor_name": "DefaultPreprocessor",
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": network,
            "_kw_requires_import": ["conv_op", "nonlin"],
        },
    }
    for kind in ("data", "seg", "probabilities"):
        settings[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        settings[f"resampling_fn_{kind}_kwargs"] = {"is_seg": kind == "seg", "order": 1}
    return settings


def scan(number, ignores):
    """Two channels within a ball, and two nested classes. The first scan has no foreground."""
    rng, shape = np.random.default_rng(number), (10 + 4 * number, 30, 24 + number)
    blobs = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    labels = np.digitize(blobs / blobs.std(), [1.2, 1.8] if number else [9]).astype(np.uint8)
    inside = (
        np.linalg.norm(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"), axis=0)
        < 1.2
    )
    channels = np.stack([5 + labels + rng.random(shape), 5 + 10 * blobs]) * inside
    labels *= inside
    if ignores:
        labels[:, :12] = 3
    return channels.astype(np.float32), labels


def write_task(root, labels=CLASSES, is_masked=False, as_npz=False, count=5):
    """Returns the variables that name nnU-Net's folders."""
    folders = {
        name: root / name for name in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")
    }
    images, base = folders["nnUNet_raw"] / TASK / "imagesTr", folders["nnUNet_preprocessed"] / TASK
    description = {"channel_names": {"0": "T1", "1": "T2"}, "labels": labels, "file_ending": ".nii"}
    if "whole" in labels:
        description["regions_class_order"] = [1, 2]
    configurations = {name: configuration(name, size, is_masked) for name, size in PATCHES.items()}
    configurations[CASCADE] = {"inherits_from": "3d_fullres", "previous_stage": "3d_lowres"}
    plans = {
        "dataset_name": TASK,
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "NibabelIO",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "foreground_intensity_properties_per_channel": {"0": {}, "1": {}},
        "configurations": configurations,
    }
    for folder in (images, base / "gt_segmentations", base / "nnUNetPlans_3d_fullres"):
        folder.mkdir(parents=True)
    for name, content in (
        ("dataset", description),
        ("nnUNetPlans", plans),
        ("dataset_fingerprint", {}),
    ):
        (base / f"{name}.json").write_text(json.dumps(content))

    manager = PlansManager(plans)
    for number in range(count):
        channels, mask = scan(number, "ignore" in labels)
        files = [images / f"case{number}_{channel:04}.nii" for channel in range(2)]
        files.append(base / f"gt_segmentations/case{number}.nii")
        for path, values in zip(files, [*channels, mask]):
            nibabel.save(nibabel.Nifti1Image(values.T, np.eye(4)), path)
        *image_files, mask_file = map(str, files)
        settings = manager, manager.get_configuration("3d_fullres"), description
        target = str(base / f"nnUNetPlans_3d_fullres/case{number}")
        if as_npz:
            case = DefaultPreprocessor(False).run_case(image_files, mask_file, *settings)
            nnUNetDatasetNumpy.save_case(*case, target)
        else:
            DefaultPreprocessor(False).run_case_save(target, image_files, mask_file, *settings)
    # All configurations have the same spacing, and so the same arrays.
    for name in ("2d", "flat"):
        (base / f"nnUNetPlans_{name}").symlink_to("nnUNetPlans_3d_fullres")
    return {name: str(path) for name, path in folders.items()}


def trainer_for(kind, folders, configuration="3d_fullres", fold="all"):
    """A trainer that is ready to build its loaders. The folders' variables must be set."""
    base = Path(folders["nnUNet_preprocessed"], TASK)
    plans, description = (
        json.loads((base / f"{n}.json").read_text()) for n in ("nnUNetPlans", "dataset")
    )
    plans["continue_training"] = False
    trainer = kind(plans, configuration, fold, description, torch.device("cpu"))
    trainer._set_batch_size_and_oversample()
    if trainer.is_cascaded:
        predict_previous_stage(trainer)
    return trainer


def predict_previous_stage(trainer):
    """Its predictions are the annotation, two voxels aside."""
    source, out = (
        trainer.preprocessed_dataset_folder,
        Path(trainer.folder_with_segs_from_previous_stage),
    )
    kind = nnUNetDatasetNumpy if any(Path(source).glob("*.npz")) else nnUNetDatasetBlosc2
    out.mkdir(parents=True, exist_ok=True)
    for key in kind.get_identifiers(source):
        labels = kind(source).load_case(key)[1][0]
        kind.save_seg(np.roll(labels.clip(0, 2), 2, axis=2).astype(np.uint8), str(out / key))
