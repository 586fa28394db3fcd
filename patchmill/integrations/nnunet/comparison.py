"""Time nnU-Net's loader and ours on the same data, and plot a batch of each."""

import io
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
from nnunetv2 import paths
from nnunetv2.run.run_training import get_trainer_from_args
from threadpoolctl import threadpool_limits
from tqdm import trange

from patchmill.integrations.nnunet.launch import accelerated_trainers, require_folders
from patchmill.integrations.nnunet.pipelines import Pipeline, describe
from patchmill.plots import view_batch
from patchmill.utils.errors import InputError
from patchmill.utils.types import Array, Batch

_MOST_SAMPLES = 4
_BLUR_TRIALS = 8


class Times(NamedTuple):
    """The CPU seconds of each batch."""

    ours: Array
    theirs: Array


def check(
    dataset: str, configuration: str, trainer: str, plans: str, batches: int, out: Path
) -> None:
    """Print what is translated and how long each loader takes, and save the picture."""
    with training_pipeline(dataset, configuration, trainer, plans) as pipeline:
        print(describe([pipeline]))
        plot_both(pipeline, out)
        times = time_both(pipeline, batches)
    print(f"CPU time for a batch on one core, over {batches} batches:")
    print(f"{'':10}{'nnU-Net':>12}{'patchmill':>12}")
    for name, summary in (("median", np.median), ("mean", np.mean)):
        ours, theirs = (1000 * summary(seconds) for seconds in times)
        print(f"{name:10}{theirs:9.1f} ms{ours:9.1f} ms{theirs / ours:8.1f} times as fast")
    print(f"A batch of each is in {out}")


@contextmanager
def training_pipeline(
    dataset: str, configuration: str, trainer_name: str, plans: str
) -> Iterator[Pipeline]:
    """A trainer's pipeline over all cases. Its log goes to a folder that is removed afterwards."""
    require_folders(paths.nnUNet_preprocessed)
    results = paths.nnUNet_results.get()
    with tempfile.TemporaryDirectory(prefix="patchmill-") as scratch:
        with (
            mock.patch.dict(os.environ, nnUNet_results=scratch),
            accelerated_trainers(),
            redirect_stdout(io.StringIO()),
        ):
            arguments = dataset, configuration, "all", trainer_name, plans
            try:
                trainer = get_trainer_from_args(*arguments, device=torch.device("cpu"))
            except (RuntimeError, ValueError) as error:
                raise InputError(str(error).replace(scratch, str(results))) from None
        if trainer.is_cascaded:
            require_folders(paths.nnUNet_results)
            predictions = Path(trainer.folder_with_segs_from_previous_stage).relative_to(scratch)
            trainer.folder_with_segs_from_previous_stage = str(results / predictions)
        with redirect_stdout(io.StringIO()):
            trainer.initialize()
            pipeline, _ = trainer.build_pipelines()
        yield pipeline


def time_both(pipeline: Pipeline, batches: int) -> Times:
    """The two loaders take turns on one thread, after the work that each does only once."""
    _tune_blur(pipeline.loader.original.transforms, pipeline.batch(0)["data"][0, :1])
    seconds = []
    with threadpool_limits(1):
        for number in trange(batches, desc="timing", leave=False, disable=None):
            pipeline.batch(number)  # A step's kernels are loaded when it first fires.
            theirs = _seconds(pipeline.original_batch, number)
            seconds.append((_seconds(pipeline.batch, number), theirs))
    return Times(*np.transpose(seconds))


def plot_both(pipeline: Pipeline, out: Path) -> None:
    """Show the two loaders' patches of the same cases next to each other."""
    batches = {"nnU-Net": pipeline.original_batch(0), "patchmill": pipeline.batch(0)}
    shown: dict[str, list[Any]] = {"data": [], "seg": [], "pid": []}
    # The samples that must show foreground come last.
    for sample in range(pipeline.loader.batch_size)[-_MOST_SAMPLES:]:
        for name, batch in batches.items():
            shown["data"].append(np.asarray(batch["data"][sample]))
            shown["seg"].append(_label_map(batch, sample))
            shown["pid"].append(f"{name}: {batch['keys'][sample]}")
    data, seg = np.stack(shown["data"]), np.stack(shown["seg"])
    axes = "zyx" if data.ndim == 5 else "yx"
    view_batch({"data": data, "seg": seg, "pid": shown["pid"], "axes": axes}, out=out)


def _label_map(batch: Batch, sample: int) -> Array:
    """The finest target. Of regions, a voxel shows the last that it lies in."""
    target = batch["target"][0] if isinstance(batch["target"], list) else batch["target"]
    labels = np.asarray(target[sample])
    if labels.dtype != bool:
        return labels[:1]
    numbered: Array = np.max([number * mask for number, mask in enumerate(labels, 1)], axis=0)
    return numbered[None]


def _seconds(make: Callable[[int], Batch], number: int) -> float:
    started = time.process_time()
    make(number)
    return time.process_time() - started


def _tune_blur(step: Any, image: Array) -> None:
    """nnU-Net's blur times two ways to convolve whenever it meets a new kernel size."""
    if isinstance(step, GaussianBlurTransform) and step.benchmark:
        with mock.patch.object(step, "p_per_channel", 1):
            for _ in range(_BLUR_TRIALS):
                step(image=torch.tensor(image))
    for inner in getattr(step, "transforms", [getattr(step, "transform", None)]):
        if inner is not None:
            _tune_blur(inner, image)
