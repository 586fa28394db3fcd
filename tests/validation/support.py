import numpy as np
from PIL import Image

from patchmill.datasets import arrays, volumes


def patients_of(store, data_set=volumes, **options):
    cf = data_set.Config(data_dir=store, **options)
    return data_set.PatientBatchIterator(cf, data_set.Dataset(cf))


def array_patients(masks, images=None, axes="yx", **options):
    cf = arrays.Config(**{"patch_size": (16, 16)} | options)
    images = masks if images is None else images
    return arrays.PatientBatchIterator(cf, arrays.Dataset(cf, images, masks, axes))


def picture(path):
    with Image.open(path) as opened:
        return np.array(opened)


def one_hot(patients):
    labels = range(1 + max(patients.dataset.class_names))
    return lambda chunk: np.concatenate([chunk["seg"] == label for label in labels], axis=1)


def true_boxes(chunk):
    return {
        "boxes": chunk["bb_target"],
        "classes": chunk["class_targets"],
        "regression": chunk.get("regression_targets"),
    }


def true_masks(chunk):
    return np.concatenate([chunk["seg"] == label for label in range(5)], axis=1)
