"""The training loop that all experiments share. Run a script again to resume it."""

import argparse
import itertools
import math
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn
from tqdm import tqdm

from patchmill.loaders import MultiThreadedAugmenter
from patchmill.loaders.pytorch import as_tensors
from patchmill.plots import plot_curves, save, view_batch
from patchmill.utils.files import atomic

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHECKPOINT_VERSION = 1
CHECKPOINTS = 10


def parse_arguments(description: str, steps: int, test_data: bool = False) -> argparse.Namespace:
    """The options of every experiment. This also seeds the network."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the store, folder or file")
    parser.add_argument("--exp-dir", type=Path, required=True, help="where results go")
    parser.add_argument("--fold", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0, help="of the network, folds and batches")
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--no-augmentation", action="store_true")
    if test_data:
        parser.add_argument("--test-data", type=Path, required=True, help="unseen data")
    arguments = parser.parse_args()
    arguments.out = arguments.exp_dir / f"fold_{arguments.fold}"
    arguments.settings = {
        "data_dir": arguments.data,
        "seed": arguments.seed,
        "n_workers": arguments.workers,
        "do_aug": not arguments.no_augmentation,
    }
    torch.manual_seed(arguments.seed)
    return arguments


def train(
    model: nn.Module,
    batches: MultiThreadedAugmenter,
    loss_of: Callable[[Tensor, dict], Tensor],
    steps: int,
    out: Path,
    learning_rate: float = 5e-3,
) -> None:
    """Train up to `steps`, from the checkpoint in `out` if there is one."""
    optimiser = torch.optim.AdamW(model.to(DEVICE).parameters())
    parts = {"model": model, "optimiser": optimiser, "batches": batches}
    checkpoint, losses = out / "checkpoint.pt", []
    if checkpoint.exists():
        saved = torch.load(checkpoint, DEVICE, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        losses = saved["losses"]

    save(view_batch(batches.batch(0)), out / "batch.png")
    model.train()
    with batches:
        # Finite loaders start their next epoch when they are iterated again.
        stream = itertools.chain.from_iterable(itertools.repeat(batches))
        for step in tqdm(
            range(len(losses), steps), "training", steps, initial=len(losses), disable=None
        ):
            warm_up = min(1, 20 * (step + 1) / steps)
            decay = (1 + math.cos(math.pi * step / steps)) / 2
            optimiser.param_groups[0]["lr"] = learning_rate * warm_up * decay
            batch = on_device(next(stream))
            loss = loss_of(model(batch["data"]), batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
            if len(losses) % math.ceil(steps / CHECKPOINTS) == 0 or len(losses) == steps:
                state = {name: part.state_dict() for name, part in parts.items()}
                with atomic(checkpoint) as partial:
                    torch.save({"version": CHECKPOINT_VERSION, "losses": losses, **state}, partial)
    print(batches.stats())
    curve = pd.Series(losses, name="loss").rename_axis("step").rolling(20, min_periods=1).mean()
    save(plot_curves({"training": curve.reset_index()}, "step", "loss"), out / "loss.png")
    model.eval()


def on_device(batch: dict) -> dict:
    """The batch with its arrays as tensors on the training device."""
    return {k: v.to(DEVICE) if isinstance(v, Tensor) else v for k, v in as_tensors(batch).items()}


@torch.no_grad()
def run(model: nn.Module, batch: dict) -> Tensor:
    """A trained model's output for a batch of arrays."""
    return model(torch.as_tensor(batch["data"], device=DEVICE))
