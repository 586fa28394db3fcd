"""Double the frame rate: learn from one clip, and test on another.

python experiments/video.py --data first.mp4 --test-data second.mp4 --exp-dir runs/video

The test clip is halved in rate, and restored into `test/images`. To double its own rate, pass it to
`predict_all` in place of `validate`.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from training import parse_arguments, run, train
from unet import UNet

from patchmill.datasets import video
from patchmill.validation import validate


class Upsampler(nn.Module):
    """Repeats each frame, and corrects the copies from the differences between frames."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor, self.unet = factor, UNet(3, 6, 3 * factor, widths=(24, 32))

    def forward(self, frames: Tensor) -> Tensor:
        steps = functional.pad(frames.diff(dim=2), (0, 0, 0, 0, 1, 1))
        corrections = 0.1 * self.unet(10 * torch.cat([steps[:, :, :-1], steps[:, :, 1:]], dim=1))
        by_frame = corrections.unflatten(1, (3, self.factor)).movedim(2, 3)
        return (frames[:, :, :, None] + by_frame).flatten(2, 3)


def l1_loss(upsampled: Tensor, batch: dict) -> Tensor:
    """Against the frames at the full rate."""
    return functional.l1_loss(upsampled, batch["target"])


def main() -> None:
    arguments = parse_arguments(__doc__, steps=1500, test_data=True)
    cf = video.Config(num_iter_per_epoch=500, **arguments.settings)
    batches, model = video.get_train_generators(cf)["train"], Upsampler(cf.upsample_scale)
    train(model, batches, l1_loss, arguments.steps, arguments.out)

    def repeat(chunk: dict) -> np.ndarray:
        return chunk["data"].repeat(cf.upsample_scale, axis=2)

    def predict(chunk: dict) -> Tensor:
        return run(model, chunk)

    unseen, out = cf.replace(data_dir=arguments.test_data), arguments.out
    clip = video.get_test_generator(unseen)["test"]
    print(f"repeated frames\n{validate(clip, repeat, out / 'baseline', test_aug=False)}")
    print(f"network\n{validate(clip, predict, out / 'test', test_aug=False)}")


if __name__ == "__main__":
    main()
