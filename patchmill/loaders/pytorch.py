"""Batches as torch tensors, and augmenters inside a `DataLoader`."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from patchmill.engine.directions import DIRECTIONS
from patchmill.loaders.executor import Executor
from patchmill.loaders.jobs import Outcome, Task
from patchmill.utils.types import Batch

if TYPE_CHECKING:
    from patchmill.loaders.augmenter import MultiThreadedAugmenter

__all__ = ["TorchDataset", "as_tensors"]

# What the trainer's own bookkeeping reads stays on the host.
_HOST_KEYS = {"forced_bin", "forced_roi", "roi_bins", "roi_counts", "patch_crop_coords", DIRECTIONS}
_MOST_DATALOADER_WORKERS = 1024
_ENDLESS_PASS = 2**32


def as_tensors(batch: Any) -> Any:
    """Convert a batch's numeric arrays, also those in lists, to tensors that share their memory.

    An array that torch cannot share, such as a read-only one, is copied.

    Parameters
    ----------
    batch
        A dict, list or tuple of any depth. Keys for bookkeeping, such as `roi_counts` and
        `patch_crop_coords`, stay arrays.

    Examples
    --------
    >>> as_tensors({"class_targets": [np.array([1, 2])], "pid": ["a"]})
    {'class_targets': [tensor([1, 2])], 'pid': ['a']}
    """
    return _map_leaves(_as_tensor, batch)


class Delivery:
    """What happens to a batch between the workers and the trainer."""

    def __init__(self, tensors: bool, pin_memory: bool, device: Any) -> None:
        self._device = None if device is None else torch.device(device)
        self._converts = tensors or device is not None
        self._stream = None
        if self._device is not None and self._device.type == "cuda":
            self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        self._pins = (pin_memory or self._stream is not None) and torch.cuda.is_available()
        # CUDA's current device is per thread, and pinning would otherwise open the first GPU.
        self._gpu = None
        if self._pins:
            self._gpu = (self._stream or torch.cuda.current_stream()).device
        self.copies = self._pins or self._device is not None

    def prepare(self, outcome: Outcome) -> Outcome:
        """Convert, pin and copy. This may run in another thread."""
        if outcome.batch is None:
            return outcome
        batch = as_tensors(outcome.batch) if self._converts else outcome.batch
        if self._pins:
            with torch.cuda.device(self._gpu):
                batch = _map_tensors(torch.Tensor.pin_memory, batch)
        if self._stream is not None:
            with torch.cuda.stream(self._stream):
                batch = _map_tensors(lambda t: t.to(self._device, non_blocking=True), batch)
            self._stream.synchronize()
        elif self._device is not None:
            batch = _map_tensors(self._to_device, batch)
        return outcome._replace(batch=batch)

    def hand_over(self, outcome: Outcome) -> Outcome:
        """Tell CUDA's allocator that the trainer's stream uses the tensors from now on."""
        if self._stream is not None and outcome.batch is not None:
            current = torch.cuda.current_stream(self._device)
            _map_tensors(lambda tensor: tensor.record_stream(current), outcome.batch)
        return outcome

    def _to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        assert self._device is not None
        if self._device.type == "mps" and tensor.dtype == torch.float64:
            # Apple's GPUs have no doubles.
            tensor = tensor.float()
        return tensor.to(self._device)


class TensorExecutor(Executor):
    """Delivers another executor's batches, and copies the next one while the trainer works."""

    def __init__(self, inner: Executor, delivery: Delivery) -> None:
        self.workers = inner.workers
        self.depth = inner.depth
        if inner.depth and delivery.copies:
            self.depth += 1
        self._inner, self._delivery = inner, delivery
        self._thread = ThreadPoolExecutor(1, "patchmill-copy")
        self._ahead: Future[Outcome] | None = None
        self._pending = 0

    def submit(self, task: Task) -> None:
        self._inner.submit(task)
        self._pending += 1

    def take(self) -> Outcome:
        ahead, self._ahead = self._ahead, None
        outcome = ahead.result() if ahead else self._delivery.prepare(self._inner.take())
        self._pending -= 1
        if self._delivery.copies and self._pending and self._inner.is_ready():
            self._ahead = self._thread.submit(self._delivery.prepare, self._inner.take())
        self.restarts = self._inner.restarts
        return self._delivery.hand_over(outcome)

    def pack(self, item: Any) -> Any:
        return self._inner.pack(item)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._inner.close()


class TorchDataset(IterableDataset[Batch]):
    """An augmenter's stream as a torch `IterableDataset`, for frameworks that want a `DataLoader`.

    If the DataLoader has workers, they make the batches in place of the augmenter's. The stream is
    the same, but the augmenter's `state_dict` and `stats` do not follow it.

    Parameters
    ----------
    augmenter
        Its batches are whole already, so give the DataLoader `batch_size=None`.

    Examples
    --------
    >>> from torch.utils.data import DataLoader
    >>> from patchmill.loaders import SingleThreadedAugmenter
    >>> batches = SingleThreadedAugmenter([{"data": np.ones((4, 1, 8, 8))}], None)
    >>> [batch["data"].shape for batch in DataLoader(TorchDataset(batches), batch_size=None)]
    [torch.Size([4, 1, 8, 8])]
    """

    def __init__(self, augmenter: "MultiThreadedAugmenter") -> None:
        self.augmenter = augmenter
        # A DataLoader's workers are usually new in each pass, so their count has to outlive them.
        self._passes = torch.zeros(_MOST_DATALOADER_WORKERS, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        return len(self.augmenter)

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        if worker is None:
            return map(as_tensors, self.augmenter)
        epoch = int(self._passes[worker.id])
        self._passes[worker.id] += 1
        start = self.augmenter.position
        length = self.augmenter.pass_length or _ENDLESS_PASS
        end = (start // length + epoch + 1) * length
        if epoch:
            start = end - length
        positions = range(start + worker.id, end, worker.num_workers)
        return map(as_tensors, map(self.augmenter.batch, positions))


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return value
    is_shareable = (
        value.flags.writeable and value.dtype.isnative and min(value.strides, default=0) >= 0
    )
    return torch.from_numpy(value if is_shareable else value.astype(value.dtype.newbyteorder("=")))


def _map_tensors(function: Callable[[torch.Tensor], Any], batch: Any) -> Any:
    return _map_leaves(lambda v: function(v) if isinstance(v, torch.Tensor) else v, batch)


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {k: v if k in _HOST_KEYS else _map_leaves(function, v) for k, v in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(function, item) for item in value)
    return function(value)
