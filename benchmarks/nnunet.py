"""W15: batches of nnU-Net's own trainers. And the Dice that training on each loader reaches."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerDA5 import (
    nnUNetTrainerDA5,
)

from benchmarks import nnunet_tasks
from benchmarks.harness import ROUNDS, Race, Reading
from benchmarks.nnunet_tasks import CONFIGURATION
from benchmarks.stores import SCRATCH
from patchmill.integrations.nnunet import accelerate
from patchmill.integrations.nnunet.comparison import time_both
from patchmill.integrations.nnunet.translation import untranslated_names

SEEDS = range(3)
EPOCHS, ITERATIONS = 12, 250


def trainer_of(kind, task, fold):
    folder = Path(os.environ["nnUNet_preprocessed"], task)  # noqa: SIM112
    plans = json.loads((folder / "nnUNetPlans.json").read_text()) | {"continue_training": False}
    description = json.loads((folder / "dataset.json").read_text())
    return kind(plans, CONFIGURATION, fold, description, torch.device("cpu"))


def races(task):
    for kind, batches, required in ((nnUNetTrainer, 100, 15), (nnUNetTrainerDA5, 60, 8)):
        with redirect_stdout(io.StringIO()):
            trainer = trainer_of(accelerate(kind), task, "all")
            trainer._set_batch_size_and_oversample()
            # This also checks our batches against the trainer's own.
            pipeline, _ = trainer.build_pipelines()
        assert not untranslated_names(pipeline.transform)
        times = np.array(time_both(pipeline, batches))
        # Rare steps cost the most, so a round's mean counts, as in `take_turns`.
        ours, theirs = np.median(times.reshape(2, ROUNDS, -1).mean(axis=2), axis=1)
        work = f"{kind.__name__}, a batch of 2×96×160×160 from its own preprocessed CT"
        yield Race("W15", work, ours, {"nnU-Net": theirs}, required, 30)
        ours, theirs = 1000 * np.median(times, axis=1)
        result = f"{ours:.1f} ms, against nnU-Net's {theirs:.0f} ms: {theirs / ours:.1f}×"
        yield Reading(f"W15, the median single batch of {kind.__name__}", result)


def w15():
    with redirect_stdout(io.StringIO()):
        task = nnunet_tasks.lesions(Path(SCRATCH.name, "w15"))
    yield from races(task)


def dice_of(kind, task, seed):
    """Of fold 0's six validation scans, by nnU-Net's own inference and scoring."""
    np.random.seed(seed)
    torch.manual_seed(seed)
    trainer = trainer_of(kind, task, 0)
    trainer.num_epochs, trainer.num_iterations_per_epoch = EPOCHS, ITERATIONS
    trainer.num_val_iterations_per_epoch = 2
    trainer.run_training()
    trainer.perform_actual_validation()
    summary = json.loads(Path(trainer.output_folder, "validation/summary.json").read_text())
    return summary["foreground_mean"]["Dice"]


def nnunet_dice():
    root = Path(SCRATCH.name, "dice")
    with redirect_stdout(io.StringIO()):
        task = nnunet_tasks.hippocampus(root)
    os.environ.update(nnUNet_n_proc_DA="0")
    for name, kind in (("nnU-Net", nnUNetTrainer), ("patchmill", accelerate(nnUNetTrainer))):
        with redirect_stdout(io.StringIO()):
            scores = [dice_of(kind, task, seed) for seed in SEEDS]
        listed = ", ".join(f"{score:.3f}" for score in scores)
        work = f"Dice on hippocampus after {EPOCHS * ITERATIONS} batches of {name}'s loader"
        yield Reading(work, f"{np.mean(scores):.3f} ({listed})")

    images, out = root / "raw" / task / "imagesTr", root / "masks"
    options = ["-d", task, "-c", CONFIGURATION, "-f", "0", "-device", "cpu", "--disable_tta"]
    command = [Path(sys.executable).with_name("nnUNetv2_predict"), "-i", images, "-o", out]
    subprocess.run([*command, *options, "-npp", "0", "-nps", "0"], check=True, capture_output=True)
    yield Reading("nnUNetv2_predict on the last checkpoint", f"{len([*out.glob('*.nii')])} masks")
