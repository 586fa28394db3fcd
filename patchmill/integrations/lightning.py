"""Train with Lightning on any data set, and resume from its checkpoints at the exact batch.

Every `Trainer` imports this module for `callbacks`, so the rest of patchmill is imported late.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader

from patchmill.utils.errors import InputError

if TYPE_CHECKING:
    from patchmill.loaders import MultiThreadedAugmenter

__all__ = ["DataModule"]

_CHECKPOINT_KEY = "patchmill_streams"
_USUAL_EPOCH = 250


class DataModule(LightningDataModule):
    """A Lightning data module with a fold's `train` and `val_sampling` as tensors.

    It divides both among the ranks, and stops its workers when the run ends or fails.

    Parameters
    ----------
    get_generators
        A data set's `get_train_generators`. Each rank calls it.
    *arguments
        What to call it with, which is usually the data set's `Config`.
    batches_per_epoch
        The length of each rank's epoch, if the training stream is endless. None stands for 250.

    Examples
    --------
    >>> from patchmill.datasets import toy
    >>> _ = toy.prepare("store", n_train=5, n_test=0, shape=(64, 64, 8))
    >>> cf = toy.Config(data_dir="store", patch_size=(32, 32), n_workers=0)
    >>> data = DataModule(toy.get_train_generators, cf, batches_per_epoch=100)
    >>> data.setup("fit")  # as Trainer.fit(model, data) does
    >>> len(data.train_dataloader())
    100
    """

    def __init__(
        self,
        get_generators: Callable[..., Mapping[str, Any]],
        *arguments: Any,
        batches_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        self._get_generators, self._arguments = get_generators, arguments
        self._batches_per_epoch = batches_per_epoch
        self._streams: dict[str, MultiThreadedAugmenter] = {}
        # There may be fewer validation batches than ranks.
        self.allow_zero_length_dataloader_with_multiple_devices = True

    def setup(self, stage: str) -> None:
        """Build the streams, now that the rank is known."""
        generators = self._get_generators(*self._arguments)
        changes: dict[str, Any] = {"tensors": True}
        if self.trainer is not None:
            changes["shard"] = self.trainer.global_rank, self.trainer.world_size
        self._streams = {}
        if "val_sampling" in generators:
            self._streams["validation"] = generators["val_sampling"].replace(**changes)
        if self._batches_per_epoch is not None:
            changes["batches_per_epoch"] = self._batches_per_epoch
        elif generators["train"].pass_length is None:
            changes["batches_per_epoch"] = _USUAL_EPOCH
        self._streams["train"] = generators["train"].replace(**changes)
        if self.trainer is not None:
            present = self.trainer.callbacks  # type: ignore[attr-defined]
            if not any(isinstance(callback, ResumeStreams) for callback in present):
                present.insert(0, ResumeStreams())

    def train_dataloader(self) -> "MultiThreadedAugmenter":
        """This rank's training batches."""
        return self._streams["train"]

    def val_dataloader(self) -> Iterable[Any]:
        """This rank's share of the validation batches, if the data set has any."""
        return self._streams.get("validation", [])

    def teardown(self, stage: str) -> None:
        """Stop the workers."""
        for stream in self._streams.values():
            stream.close()

    def on_exception(self, exception: BaseException) -> None:
        """Stop the workers, since Lightning skips `teardown` after an error."""
        self.teardown("")


class ResumeStreams(Callback):
    """A callback that saves the training augmenters' states in checkpoints, and resumes them.

    Lightning itself restores a loader only in the middle of an epoch, and none in a `DataLoader`.
    """

    def __init__(self) -> None:
        self._states: list[dict[str, Any]] = []
        self._resumed: list[tuple[MultiThreadedAugmenter, int]] = []

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Note the first batch that the model has not trained on."""
        states = []
        for _, stream in _streams_of(trainer):
            states.append(stream.state_dict() | {"position": _next_position(trainer, stream)})
        if states:
            checkpoint[_CHECKPOINT_KEY] = states

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Keep the states until the loaders are there."""
        is_fitting = trainer.state.fn == "fit"
        self._states = checkpoint.get(_CHECKPOINT_KEY, []) if is_fitting else []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Move the streams to their saved places."""
        for _, stream in _streams_of(trainer, resumable=False):
            # Lightning asks each loader for a state, where other people's would refuse.
            vars(stream)["state_dict"] = dict
        states, self._states = self._states, []
        streams = _streams_of(trainer) if states else []
        for (loader, stream), state in zip(streams, states, strict=False):
            if getattr(loader, "num_workers", 0):
                raise InputError(
                    "a DataLoader's own workers cannot be resumed: leave out its num_workers, and "
                    "give the augmenter num_processes"
                )
            try:
                stream.load_state_dict(state)
            except InputError as error:
                error.add_note(f"In Lightning's checkpoint, that state is {_CHECKPOINT_KEY!r}.")
                raise
            self._resumed.append((stream, stream.position))
        if streams:
            _fetch_anew(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        """Keep passes in step with epochs: after a stop within one, Lightning begins the next."""
        while self._resumed:
            stream, position = self._resumed.pop()
            stream.cursor.count_passes_from(position - batch_idx)


def callbacks() -> list[Callback]:
    """Lightning's entry point. The callback does nothing for other loaders than ours."""
    return [ResumeStreams()]


def _streams_of(trainer: Trainer, resumable: bool = True) -> list[tuple[Any, Any]]:
    """The training loaders that are or wrap an augmenter, each with that augmenter."""
    loaders = sys.modules.get("patchmill.loaders")
    if loaders is None or trainer.train_dataloader is None:
        return []
    found = []
    for loader in CombinedLoader(trainer.train_dataloader).flattened:
        stream = getattr(getattr(loader, "dataset", None), "augmenter", loader)
        is_ours = isinstance(stream, loaders.MultiThreadedAugmenter)
        if is_ours and isinstance(stream.generator, loaders.IndexedLoader) == resumable:
            found.append((loader, stream))
    return found


def _next_position(trainer: Trainer, stream: "MultiThreadedAugmenter") -> int:
    progress: Any = trainer.fit_loop.epoch_loop.batch_progress.current
    if progress.processed >= trainer.num_training_batches:
        # `limit_train_batches` may have ended the epoch before the pass.
        return stream.cursor.next_start()
    fetched_ahead = len(getattr(_fetcher(trainer), "batches", ()))
    unfinished: int = progress.ready - progress.processed
    return stream.position - fetched_ahead - unfinished


def _fetch_anew(trainer: Trainer) -> None:
    """Lightning has begun its loop before the streams were moved, and may hold a batch."""
    loop, fetcher = trainer.fit_loop, _fetcher(trainer)
    iter(fetcher)
    is_epoch_over = loop.epoch_loop.batch_progress.current.completed >= trainer.num_training_batches
    if loop.restarting and is_epoch_over and fetcher.length is not None:
        # With `max_steps`, it would add a batch to the finished epoch, and so cut a pass short.
        fetcher.done = True


def _fetcher(trainer: Trainer) -> Any:
    return trainer.fit_loop._data_fetcher
