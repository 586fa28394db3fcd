"""Train a U-Net on a store's masks, and detect objects as the components that it segments."""

import argparse
from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor
from torch.nn import functional
from training import run, train
from unet import UNet

from patchmill.loaders import MultiThreadedAugmenter
from patchmill.plots import view_batch
from patchmill.validation import boxes_from_segmentation, predict_patient, validate


def segmentation_loss(logits: Tensor, batch: dict) -> Tensor:
    """Cross-entropy, and a soft Dice over the batch that gives small classes their due.

    Voxels with the label −1 count in neither.
    """
    labels, scores = batch["seg"].flatten().long(), logits.movedim(1, -1).flatten(end_dim=-2)
    is_labelled = labels >= 0
    if not is_labelled.all():
        labels, scores = labels[is_labelled], scores[is_labelled]
    chances = scores.softmax(1)
    wanted = torch.zeros_like(chances).scatter_(1, labels[:, None], 1)
    dice = (2 * (chances * wanted).sum(0) + 1) / (chances.sum(0) + wanted.sum(0) + 1)
    return functional.cross_entropy(scores, labels) + 1 - dice[1:].mean()


def trained_network(
    batches: MultiThreadedAugmenter, widths: tuple[int, ...], arguments: argparse.Namespace
) -> UNet:
    """A U-Net with an output for the background and for each class."""
    example = batches.batch(0)
    _, channels, *patch = example["data"].shape
    model = UNet(len(patch), channels, 1 + max(example["class_names"]), widths)
    train(model, batches, segmentation_loss, arguments.steps, arguments.out)
    return model


def predictor(model: UNet) -> Callable[[dict], Tensor]:
    """From a chunk of tiles to the probabilities of its classes."""
    return lambda chunk: run(model, chunk).softmax(1)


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
    predict = predictor(trained_network(generators["train"], widths, arguments))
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
