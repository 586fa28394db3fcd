"""W9: moving ready batches from workers to the trainer."""

import time

import numpy as np
import torch
from batchgenerators.dataloading import multi_threaded_augmenter
from batchgenerators.dataloading.data_loader import SlimDataLoaderBase

from benchmarks.harness import Race, Reading, seconds_per_batch
from patchmill.loaders import IndexedLoader, MultiThreadedAugmenter

SHAPE = (8, 1, 160, 160, 96)


def ready_batch():
    return {"data": np.full(SHAPE, 3, np.float32), "seg": np.ones(SHAPE, np.uint8)}


class Ready(SlimDataLoaderBase):
    def generate_train_batch(self):
        return self._data


class ReadyForTorch(torch.utils.data.IterableDataset):
    def __iter__(self):
        batch = ready_batch()
        while True:
            # Fresh tensors, since one that is in shared memory already would not move.
            yield {key: torch.from_numpy(value) for key, value in batch.items()}


class Filled(IndexedLoader):
    def __init__(self, shape):
        super().__init__(1)
        self.shape = shape

    def fill(self, draft, ticket):
        draft.batch["data"] = np.full(self.shape, ticket.number, np.float32)


def checked_seconds(batches):
    batch = next(batches)
    assert (batch["data"] == 3).all()
    assert (batch["seg"] == 1).all()
    return seconds_per_batch(batches)


def w9():
    with MultiThreadedAugmenter(Ready(ready_batch(), 8), None, 2) as stream:
        ours = checked_seconds(stream)
        started = time.process_time()
        for _ in range(200):
            next(stream)
        trainer = (time.process_time() - started) / 200
    loader = torch.utils.data.DataLoader(ReadyForTorch(), None, num_workers=2)
    peers = {"DataLoader": checked_seconds(iter(loader))}
    theirs = multi_threaded_augmenter.MultiThreadedAugmenter(Ready(ready_batch(), 8), None, 2)
    peers["batchgenerators"] = checked_seconds(theirs)
    theirs._finish()
    yield Race("W9", "a ready batch of 98 MB from 2 workers", ours, peers, 8, 15)
    yield Reading("W9, the trainer's CPU per batch", f"{1000 * trainer:.2f} ms", "under 2 ms")


def ray():
    from tests.ray_cluster import local_cluster

    with local_cluster() as (cluster, add_node):
        add_node()
        add_node()
        for shape in ((1, 1, 16, 16), (20, 1, 320, 320), SHAPE):
            times = []
            for address in (None, cluster.address):
                with MultiThreadedAugmenter(Filled(shape), None, 2, cluster=address) as stream:
                    times.append(1000 * seconds_per_batch(stream))
            yield Reading(
                f"A batch of {4e-6 * np.prod(shape):.3g} MB from 2 Ray nodes on this machine",
                f"{times[1]:.1f} ms, against {times[0]:.1f} ms from local workers",
            )
