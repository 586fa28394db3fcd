"""Segment small tiles with a weighted loss, and score them at their original size.

python experiments/salt.py --data tiles --exp-dir runs/salt
"""

import numpy as np
from torch import Tensor
from torch.nn import functional
from training import parse_arguments, report, run, train
from unet import UNet

from patchmill.datasets import salt
from patchmill.plots import view_batch


def weighted_loss(logits: Tensor, batch: dict) -> Tensor:
    """Invented and erased pixels have weight 0, and so teach nothing."""
    return functional.binary_cross_entropy_with_logits(
        logits, batch["seg"].float(), batch["weight"]
    )


def main() -> None:
    arguments = parse_arguments(__doc__, steps=800)
    cf = salt.Config(fold=arguments.fold, batch_size=12, **arguments.settings)
    generators, out = salt.get_train_generators(cf), arguments.out
    model = UNet(2, generators["train"].batch(0)["data"].shape[1], 1, widths=(8, 16, 32, 64))
    train(model, generators["train"], weighted_loss, arguments.steps, out)

    evaluation, ious = generators["evaluation"], []
    for batch in evaluation:
        chances = run(model, batch).sigmoid().cpu().numpy()
        for pid, chance, shape in zip(batch["pid"], chances, batch["original_shape"], strict=True):
            found = salt.restore(cf, chance, shape) > 0.5
            wanted = evaluation.dataset[pid]["seg"] > 0
            ious.append(
                (found & wanted).sum() / (found | wanted).sum() if (found | wanted).any() else 1
            )
    view_batch(batch, {"probabilities": chances}, out=out / "predictions.png")
    report(out, foreground_iou=float(np.mean(ious)))


if __name__ == "__main__":
    main()
