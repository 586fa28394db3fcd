"""Denoise bursts: learn from one folder of photos, and test on another.

python experiments/burst.py --data photos --test-data unseen --exp-dir runs/burst

The sizes here suit small photos and a CPU.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from training import parse_arguments, psnr, report, run, train
from unet import UNet

from patchmill.datasets import burst
from patchmill.plots import save, view_frames
from patchmill.utils.colours import to_srgb

TEST_SEEDS = 16


class Merger(nn.Module):
    """Corrects the reference frame from all frames and the noise map."""

    def __init__(self, frames: int) -> None:
        super().__init__()
        self.unet = UNet(2, 3 * frames, 3, widths=(32, 48))

    def forward(self, frames: Tensor) -> Tensor:
        reference = frames[:, :, :1]
        features = torch.cat(
            [reference, 4 * (frames[:, :, 1:-1] - reference), 4 * frames[:, :, -1:]], dim=2
        )
        return reference[:, :, 0] + 0.1 * self.unet(features.flatten(1, 2))


def main() -> None:
    arguments = parse_arguments(__doc__, steps=1000, test_data=True)
    cf = burst.Config(
        **arguments.settings,
        test_data_dir=arguments.test_data,
        patch_size=48,
        down_sample=1,
        burst_length=4,
        batch_size=8,
        append_noise_map=True,
        denoise={"color_sigma_ratio": (2, 6)},
    )
    batches, model = burst.get_train_generators(cf)["train"], Merger(cf.burst_length + 1)
    example = burst.view_example(batches.generator)
    train(
        model,
        batches,
        lambda out, batch: functional.l1_loss(out, batch["target"]),
        arguments.steps,
        arguments.out,
        example=example,
    )

    tests = [
        b
        for seed in range(TEST_SEEDS)
        for b in burst.get_test_generator(cf.replace(seed=seed, n_workers=0))["test"]
    ]
    rows = {
        "reference": [batch["data"][:, :, 0] for batch in tests],
        "network": [run(model, batch).cpu().numpy() for batch in tests],
        "target": [batch["target"] for batch in tests],
    }
    shown = [
        (name, to_srgb(np.concatenate(images)[:8].swapaxes(0, 1))) for name, images in rows.items()
    ]
    save(view_frames(shown), arguments.out / "result.png")
    report(
        arguments.out,
        psnr_reference=psnr(rows["reference"], rows["target"]),
        psnr_network=psnr(rows["network"], rows["target"]),
    )


if __name__ == "__main__":
    main()
