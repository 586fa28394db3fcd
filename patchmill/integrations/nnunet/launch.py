"""Run `nnUNetv2_train` itself, with each trainer that it looks up accelerated."""

import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

from nnunetv2 import paths
from nnunetv2.run import run_training
from nnunetv2.run.run_training import run_ddp
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

from patchmill.integrations.nnunet.trainer import accelerate
from patchmill.utils.errors import InputError, MissingExtraError


def train(arguments: Sequence[str], seed: int | None = None) -> None:
    """Train as `nnUNetv2_train` does with these arguments."""
    require_folders(paths.nnUNet_preprocessed, paths.nnUNet_results)
    with (
        accelerated_trainers(seed),
        mock.patch.object(sys, "argv", ["patchmill nnunet train", *arguments]),
        mock.patch.object(run_training, "run_ddp", functools.partial(_run_rank, seed)),
    ):
        run_training.run_training_entry()


def require_folders(*folders: Any) -> None:
    """Check that the variables are set which name some of nnU-Net's folders."""
    for folder in folders:
        if not folder.is_set():
            raise InputError(f"{folder.env_var_name} is not set: set it as for nnUNetv2_train")


@contextmanager
def accelerated_trainers(seed: int | None = None) -> Iterator[None]:
    """Have nnU-Net's own look-up by name give accelerated trainers."""

    def find(name: str) -> Any:
        try:
            return accelerate(recursive_find_trainer_class_by_name(name), seed)
        except ModuleNotFoundError as error:
            raise MissingExtraError(
                f"nnU-Net imports all trainers to find {name}, and one of them needs "
                f"{error.name}: install that"
            ) from None
        except RuntimeError as error:
            raise InputError(str(error)) from None

    with mock.patch.object(run_training, "recursive_find_trainer_class_by_name", find):
        yield


def _run_rank(seed: int | None, *arguments: Any) -> None:
    """With several GPUs, each has a new process."""
    with accelerated_trainers(seed):
        run_ddp(*arguments)
