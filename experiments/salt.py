"""Segment small tiles with a weighted loss, and score them at their original size.

python experiments/salt.py --data tiles --exp-dir runs/salt
"""

from torch import Tensor
from torch.nn import functional
from training import parse_arguments, run, train
from unet import UNet

from patchmill.datasets import salt
from patchmill.plots import view_batch
from patchmill.validation import validate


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

    def predict(batch: dict) -> Tensor:
        return run(model, batch).sigmoid()

    batch = next(iter(generators["evaluation"]))
    view_batch(batch, {"probabilities": predict(batch).cpu().numpy()}, out=out / "predictions.png")
    print(validate(generators["evaluation"], predict, out / "val"))


if __name__ == "__main__":
    main()
