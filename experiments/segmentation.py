"""Train a U-Net on a store's masks, and detect objects as the components that it segments."""

import argparse
from types import ModuleType

import torch
from torch import Tensor
from torch.nn import functional
from training import run, train
from unet import UNet

from patchmill.plots import view_batch
from patchmill.validation import boxes_from_segmentation, predict_patient, validate


def segmentation_loss(logits: Tensor, batch: dict) -> Tensor:
    """Cross-entropy, and a soft Dice over the batch that gives small classes their due."""
    labels = batch["seg"][:, 0].long()
    chances = logits.softmax(1).movedim(1, -1).flatten(end_dim=-2)
    truth = torch.zeros_like(chances).scatter_(1, labels.reshape(-1, 1), 1)
    dice = (2 * (chances * truth).sum(0) + 1) / (chances.sum(0) + truth.sum(0) + 1)
    return functional.cross_entropy(logits, labels) + 1 - dice[1:].mean()


def experiment(
    data_set: ModuleType,
    arguments: argparse.Namespace,
    widths: tuple[int, ...],
    boxes: dict,
    **settings,
) -> None:
    """Train one fold, then validate and test it patient by patient.

    `boxes` holds the options of `boxes_from_segmentation`, and `settings` those of the data set.
    """
    cf = data_set.Config(
        exp_dir=arguments.exp_dir, fold=arguments.fold, **arguments.settings, **settings
    )
    generators, out = data_set.get_train_generators(cf), arguments.out
    example = generators["train"].batch(0)
    model = UNet(cf.dim, example["data"].shape[1], 1 + max(example["class_names"]), widths)
    train(model, generators["train"], segmentation_loss, arguments.steps, out)

    def predict(chunk: dict) -> Tensor:
        return run(model, chunk).softmax(1)

    subsets = {"val": generators["val_patient"], "test": data_set.get_test_generator(cf)["test"]}
    for name, patients in subsets.items():
        print(f"\n{name}\n{validate(patients, predict, out / name, **boxes)}")
        first = predict_patient(patients, patients.pids[0], predict)
        first.boxes = boxes_from_segmentation(first.probabilities, **boxes)
        view_batch(
            patients.generate_train_batch(first.pid),
            first.for_plot(),
            out=out / name / "patient.png",
        )
