"""nnU-Net's trainers on patchmill's loaders."""

from typing import Any, NamedTuple, TypeVar
from unittest import mock

from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetNumpy
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA
from torch import distributed

from patchmill.integrations.nnunet.pipelines import Pipeline, describe, pipelines_of
from patchmill.integrations.nnunet.versions import check_versions
from patchmill.loaders import MultiThreadedAugmenter
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import Seed

Trainer = TypeVar("Trainer", bound=type)

# Of all in a checkpoint, only the plans take a further key without a trainer's noticing.
_STREAM_KEY = "patchmill_stream"


def accelerate(trainer: Trainer, seed: int | None = None) -> Trainer:
    """The same nnU-Net trainer, with patchmill making its batches.

    It keeps its name, so results land in the same folder, and plain nnU-Net predicts with them.

    Parameters
    ----------
    trainer
        `nnUNetTrainer`, or any subclass.
    seed
        Decides all batches, but not the network's first weights. By default it is sampled from
        NumPy's global generator. A training that is continued keeps the seed of its checkpoint.

    Examples
    --------
    >>> Fast = accelerate(nnUNetTrainer)
    >>> Fast.__name__, issubclass(Fast, nnUNetTrainer)
    ('nnUNetTrainer', True)
    """
    check_versions()
    if not (isinstance(trainer, type) and issubclass(trainer, nnUNetTrainer)):
        raise TypeError(f"accelerate takes nnUNetTrainer or a subclass of it, not {trainer!r}")
    members: dict[str, Any] = {"__doc__": trainer.__doc__}
    if seed is not None:
        members["stream_seed"] = Seed.of(seed).entropy
    bases = (trainer,) if issubclass(trainer, _Accelerated) else (_Accelerated, trainer)
    accelerated: Trainer = type(trainer)(trainer.__name__, bases, members)
    return accelerated


class _Stream(NamedTuple):
    """Where the training and the validation batches stand at the start of an epoch."""

    seed: int
    epoch: int
    positions: list[int]


class _Accelerated(nnUNetTrainer):  # type: ignore[misc]
    stream_seed: int | None = None
    my_init_kwargs: dict[str, Any]
    _augmenters: tuple[MultiThreadedAugmenter, ...] = ()

    def build_pipelines(self) -> list[Pipeline]:
        return pipelines_of(self, super().get_dataloaders)

    def get_dataloaders(self) -> tuple[MultiThreadedAugmenter, ...]:
        pipelines = self.build_pipelines()
        self.print_to_log_file(describe(pipelines))

        stream, workers = self._stream_to_continue(), get_allowed_n_proc_DA()
        self.stream_seed = stream.seed
        self._stop_workers()
        self._augmenters = tuple(
            MultiThreadedAugmenter(
                *pipeline,
                num_processes=count,
                pin_memory=self.device.type == "cuda",
                seed=stream.seed,
                tensors=True,
                shard=Shard.of_process_group() or Shard(),
            )
            for pipeline, count in zip(pipelines, (workers, (workers + 1) // 2), strict=True)
        )
        for augmenter, position in zip(self._augmenters, stream.positions, strict=True):
            augmenter.cursor.resume(position)
            augmenter.restart()
        return self._augmenters

    def do_split(self) -> Any:
        # nnU-Net would save a new split in the preprocessed folder, but always makes the same.
        with mock.patch(f"{nnUNetTrainer.__module__}.save_json"):
            return super().do_split()

    def on_train_start(self) -> None:
        # Our loader unpacks `.npz` files too, but not into the preprocessed folder.
        with mock.patch.object(nnUNetDatasetNumpy, "unpack_dataset"):
            super().on_train_start()

    def save_checkpoint(self, filename: str) -> None:
        if self._augmenters and self.stream_seed is not None:
            positions = [augmenter.position for augmenter in self._augmenters]
            stream = _Stream(self.stream_seed, self.current_epoch + 1, positions)
            plans = self.my_init_kwargs["plans"] | {_STREAM_KEY: stream._asdict()}
            self.my_init_kwargs = self.my_init_kwargs | {"plans": plans}
        super().save_checkpoint(filename)

    def run_training(self) -> None:
        try:
            super().run_training()
        finally:
            self._stop_workers()

    def on_train_end(self) -> None:
        self._stop_workers()
        super().on_train_end()

    def _stream_to_continue(self) -> _Stream:
        seed = self.stream_seed
        if saved := self.my_init_kwargs["plans"].get(_STREAM_KEY):
            stream = _Stream(**saved)
            if stream.epoch == self.current_epoch:
                return stream
            seed = stream.seed
        # Only the first rank saves checkpoints, so all share its seed.
        seeds = [Seed.of(seed).entropy]
        if self.is_ddp:
            distributed.broadcast_object_list(seeds)
        lengths = self.num_iterations_per_epoch, self.num_val_iterations_per_epoch
        return _Stream(seeds[0], self.current_epoch, [self.current_epoch * n for n in lengths])

    def _stop_workers(self) -> None:
        for augmenter in self._augmenters:
            augmenter.close()
