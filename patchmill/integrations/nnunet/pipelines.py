"""From the loaders that a trainer builds to ours, which must prove that they do the same."""

import copy
import os
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader

from patchmill.integrations.nnunet.cases import Cases
from patchmill.integrations.nnunet.loader import PreprocessedLoader, sampling_seed
from patchmill.integrations.nnunet.translation import translate, untranslated_names
from patchmill.loaders.base import TRAINING, VALIDATION, Ticket
from patchmill.transforms import Compose
from patchmill.utils.errors import InputError
from patchmill.utils.generators import seeded
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Batch

_UNPACKED = "patchmill_unpacked"


class Pipeline(NamedTuple):
    """Our loader and transforms for one of a trainer's loaders."""

    loader: PreprocessedLoader
    transform: Compose

    def batch(self, number: int) -> Batch:
        """A batch of arrays, made in this process."""
        return self.loader.make(number, Shard(), Seed(0), self.transform).batch

    def original_batch(self, number: int) -> Batch:
        """A batch of nnU-Net's loader, with the cases and the first box of ours of that number."""
        with seeded(sampling_seed(Ticket(number, Seed(0).child(*self.loader.stream, 0)))):
            batch: Batch = self.loader.original.generate_train_batch()
        return batch


def pipelines_of(trainer: Any, get_dataloaders: Any) -> list[Pipeline]:
    """The training and the validation pipeline, for what `get_dataloaders` builds."""
    with mock.patch.dict(os.environ, nnUNet_n_proc_DA="0"):
        augmenters = get_dataloaders()
    name, pipelines = type(trainer).__name__, []
    scratch = Path(trainer.output_folder_base).parent / _UNPACKED
    originals = [_loader_within(augmenter) for augmenter in augmenters]
    for stream, original in zip((TRAINING, VALIDATION), originals, strict=True):
        if problem := _why_not_served(original):
            raise _refusal(name, problem)
        loader = PreprocessedLoader(original, Cases(original._data, scratch), stream)
        pipeline = Pipeline(loader, translate(original.transforms, loader.shape))
        if problem := _how_batches_differ(pipeline):
            raise _refusal(name, problem)
        pipelines.append(pipeline)
    return pipelines


def describe(pipelines: list[Pipeline]) -> str:
    """One line on what has been translated."""
    names = [name for pipeline in pipelines for name in untranslated_names(pipeline.transform)]
    if not names:
        return "patchmill has translated all steps of the augmentation."
    listed = ", ".join(dict.fromkeys(names))
    return f"patchmill runs these steps as they are, at nnU-Net's speed: {listed}."


def _loader_within(augmenter: Any) -> Any:
    """The loader that an augmenter merely runs, or else the augmenter."""
    if hasattr(augmenter, "_finish"):
        augmenter._finish()
    if getattr(augmenter, "transform", None) is not None:
        return augmenter
    return getattr(augmenter, "generator", getattr(augmenter, "data_loader", augmenter))


def _why_not_served(loader: Any) -> str | None:
    if getattr(loader, "transform", None) is not None:
        return "it gives transforms to the augmenter, and not to the nnUNetDataLoader"
    if not isinstance(loader, nnUNetDataLoader):
        return f"its get_dataloaders uses {type(loader).__name__}, not an nnUNetDataLoader"
    for method in ("generate_train_batch", "__next__"):
        if getattr(type(loader), method) is not getattr(nnUNetDataLoader, method):
            return f"its {type(loader).__name__} has a {method} of its own"
    if not loader.infinite:
        return "its loader goes through the cases in passes, and does not sample them at random"
    return None


def _how_batches_differ(pipeline: Pipeline) -> str | None:
    """Compare a batch before and after the transforms, since users also edit nnU-Net in place."""
    plain = copy.copy(pipeline.loader)
    plain.original = copy.copy(plain.original)
    plain.original.transforms = None
    untransformed = Pipeline(plain, Compose([]))
    ours, theirs = untransformed.batch(0), untransformed.original_batch(0)
    for key, values in theirs.items():
        if key not in ours or not _are_equal(ours[key], np.asarray(values)):
            return f"its loader's {key!r} is not what that of nnU-Net's release would be"
    forms = _form(pipeline.batch(0)), _form(pipeline.original_batch(0))
    if forms[0] != forms[1]:
        return f"its batches are {forms[1]}, and ours would be {forms[0]}"
    return None


def _are_equal(first: Any, second: Any) -> bool:
    return np.array_equal(first, second, equal_nan=second.dtype.kind == "f")


def _form(batch: Batch) -> dict[str, list[str]]:
    forms = {}
    for key in ("data", "target"):
        arrays = batch[key] if isinstance(batch[key], list) else [batch[key]]
        forms[key] = [f"{array.dtype}{array.shape}" for array in map(np.asarray, arrays)]
    return forms


def _refusal(trainer_name: str, problem: str) -> InputError:
    return InputError(
        f"patchmill cannot make the batches of {trainer_name}, since {problem}: train it with "
        "nnUNetv2_train"
    )
