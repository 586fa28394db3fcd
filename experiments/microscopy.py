"""Noise2Void: add noise to a clean picture, and learn to remove it from the noisy one alone.

python experiments/microscopy.py --data picture.tif --exp-dir runs/denoising
"""

import numpy as np
from torch import Tensor
from training import parse_arguments, run, train
from unet import UNet

from patchmill.datasets import microscopy
from patchmill.plots import save, view_frames
from patchmill.readers.stacks import read_picture
from patchmill.validation import validate

NOISE = 0.1


def blind_spot_loss(denoised: Tensor, batch: dict) -> Tensor:
    """Only the hidden pixels count."""
    return ((denoised - batch["target"]) ** 2 * batch["weight"]).sum() / batch["weight"].sum()


def main() -> None:
    arguments = parse_arguments(__doc__, steps=1000)
    clean, out = read_picture(arguments.data).astype(np.float32), arguments.out
    clean /= clean.max()
    noisy = clean + NOISE * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    for folder, values in (("images", noisy), ("masks", clean)):
        (out / folder).mkdir(parents=True, exist_ok=True)
        np.save(out / folder / "picture.npy", values)

    cf = microscopy.Config(
        **arguments.settings | {"data_dir": out},
        workflow="denoising",
        axes="CYX",
        mask_axes="CYX",
        normalisation="none",
        patch_size=(64, 64),
        batch_size=32,
        random_patch=True,
        extra_data_factor=50,
        val_fraction=0,
        n2v_perc_pix=1.5,
        vflip=True,
        hflip=True,
        rotation90=True,
    )
    model = UNet(2, len(clean), len(clean), widths=(16, 32, 48))
    batches = microscopy.get_train_generators(cf)["train"]
    train(model, batches, blind_spot_loss, arguments.steps, out)

    # Only this workflow reads the clean picture, as the target to score by.
    paired = cf.replace(workflow="image_to_image")
    pictures = microscopy.PatientBatchIterator(paired, microscopy.Dataset(paired))
    print(f"noisy\n{validate(pictures, lambda chunk: chunk['data'], out / 'baseline')}")
    print(f"denoised\n{validate(pictures, lambda chunk: run(model, chunk), out / 'test')}")
    denoised = np.load(out / "test/images/picture.npy").reshape(clean.shape)
    frames = np.stack([clean, noisy, denoised], axis=1)
    save(view_frames([("clean, noisy, denoised", frames)]), out / "result.png")


if __name__ == "__main__":
    main()
