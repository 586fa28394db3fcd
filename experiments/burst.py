"""Denoise bursts: learn from one folder of photos, and test on another.

python experiments/burst.py --data photos --test-data unseen --exp-dir runs/burst

The sizes here suit small photos and a CPU.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from training import parse_arguments, run, train
from unet import UNet

from patchmill.datasets import burst
from patchmill.validation import validate


class Merger(nn.Module):
    """Corrects the reference frame from all frames and the noise map."""

    def __init__(self, frames: int) -> None:
        super().__init__()
        self.unet = UNet(2, 3 * frames, 3, widths=(32, 48))

    def forward(self, frames: Tensor) -> Tensor:
        reference = frames[:, :, :1]
        differences, noise_map = frames[:, :, 1:-1] - reference, frames[:, :, -1:]
        features = torch.cat([reference, 4 * differences, 4 * noise_map], dim=2)
        return reference[:, :, 0] + 0.1 * self.unet(features.flatten(1, 2))


def l1_loss(denoised: Tensor, batch: dict) -> Tensor:
    """Against the clean reference frame, in linear light."""
    return functional.l1_loss(denoised, batch["target"])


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
    train(model, batches, l1_loss, arguments.steps, arguments.out)

    photos, out = burst.get_test_generator(cf)["test"], arguments.out
    reference = validate(photos, lambda chunk: chunk["data"][:, :, 0], out / "baseline")
    print(f"reference frame\n{reference}")
    print(f"network\n{validate(photos, lambda chunk: run(model, chunk), out / 'test')}")


if __name__ == "__main__":
    main()
