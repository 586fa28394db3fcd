"""A 2D data set of `.npz` files named PLANT_DAY, each with an `image` (y, x, 3) and a `mask`."""

import numpy as np

from patchmill import transforms as t
from patchmill.datasets.factory import Factory
from patchmill.engine import Volume
from patchmill.loaders import Case, Collection, EpochConfig


class Config(EpochConfig):
    patch_size: tuple[int, int] = (32, 32)

    def own_augmentation(self):
        return [t.MirrorTransform(), t.AffineTransform(rotation=(-20, 20), mode="reflect")]


class Dataset(Collection):
    def read(self):
        self.class_names = {1: "leaf"}
        for path in sorted(self.root.glob("*.npz")):
            with np.load(path) as file:
                image, mask = np.moveaxis(file["image"], -1, 0), file["mask"][None]
            volumes = {"data": Volume(image), "seg": Volume(mask)}
            yield Case(path.stem, volumes, axes="yx", group=path.stem.split("_")[0])


def get_train_generators(cf: Config) -> dict:
    return Factory().train_generators(Dataset(cf))


def get_test_generator(cf: Config) -> dict:
    return Factory().test_generator(cf, Dataset)
