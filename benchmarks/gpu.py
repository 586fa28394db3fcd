"""How long a GPU that trains a 3D U-Net on 128³ patches waits for nnU-Net's augmentation."""

import itertools
import time

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import Reading, phantom, seconds_per_batch
from benchmarks.intensity import PATCH, nnunet_in_version_2
from experiments.unet import UNet
from patchmill.engine.plan import Plan
from patchmill.loaders import IndexedLoader, MultiThreadedAugmenter
from patchmill.transforms import recipes
from patchmill.utils.machine import usable_cpus
from patchmill.utils.volume import Volume

BATCH_SIZE, SOURCE, WARM_UP, STEPS = 2, (205, 205, 205), 30, 200


class Ours(IndexedLoader):
    def __init__(self, image, mask):
        super().__init__(BATCH_SIZE)
        self.volumes = {"data": Volume(image[None]), "seg": Volume(mask[None])}

    def fill(self, draft, ticket):
        sources = {key: [volume] * BATCH_SIZE for key, volume in self.volumes.items()}
        draft.defer(sources, [Plan.identity(SOURCE)] * BATCH_SIZE)


class Theirs(torch.utils.data.IterableDataset):
    def __init__(self, image, mask):
        self.image, self.mask = torch.from_numpy(image[None]), torch.from_numpy(mask[None])

    def __iter__(self):
        recipe = nnunet_in_version_2()
        while True:
            sample = recipe(image=self.image, segmentation=self.mask)
            yield {"data": sample["image"], "seg": sample["segmentation"]}


def seconds_per_step(batches, device, widths, warm_up, steps):
    model = UNet(3, 1, 2, widths).to(device)
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.99)
    for step, batch in enumerate(itertools.islice(batches, warm_up + steps), start=1):
        data, seg = (batch[key].to(device, non_blocking=True) for key in ("data", "seg"))
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = functional.cross_entropy(model(data), seg[:, 0].long())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        # Reading the loss waits for the GPU, as a trainer's logging does.
        assert np.isfinite(loss.item())
        if step == warm_up:
            started = time.perf_counter()
    return (time.perf_counter() - started) / steps


def waiting(device, widths, worker_counts, warm_up=WARM_UP, steps=STEPS):
    """Waiting is the share of a step's time beyond that on a batch which is on the device."""
    pair, run = phantom(SOURCE), (device, widths, warm_up, steps)
    loader, recipe = Ours(*pair), recipes.nnunet(PATCH)
    ready = next(MultiThreadedAugmenter(loader, recipe, 0, device=device))
    alone = seconds_per_step(itertools.repeat(ready), *run)
    yield Reading("A training step without a loader", f"{1000 * alone:.0f} ms")
    for workers in worker_counts:
        with MultiThreadedAugmenter(loader, recipe, workers, device=device) as batches:
            ours = seconds_per_step(batches, *run)
        peer = torch.utils.data.DataLoader(
            Theirs(*pair), BATCH_SIZE, num_workers=workers, pin_memory=device == "cuda"
        )
        theirs = seconds_per_step(peer, *run)
        yield Reading(
            f"Waiting for {workers} workers",
            f"{1 - alone / ours:.1%}, against {1 - alone / theirs:.1%} with batchgeneratorsv2",
            "under 2%" if workers == 2 else "",
        )


def gpu():
    if not torch.cuda.is_available():
        raise SystemExit("the workload gpu needs a CUDA device")
    torch.backends.cudnn.benchmark = True
    yield from waiting("cuda", (32, 64, 128, 256, 320), (1, 2, 4, 12))
    loader = Ours(*phantom(SOURCE))
    for workers in (count for count in (1, 2, 4, 8, 16) if count <= usable_cpus()):
        with MultiThreadedAugmenter(loader, recipes.nnunet(PATCH), workers) as batches:
            rate = BATCH_SIZE / seconds_per_batch(batches, 4 * workers, 16 * workers)
        yield Reading(f"nnU-Net's recipe from {workers} workers", f"{rate:.0f} patches a second")
