import numpy as np

from patchmill.datasets import volumes


def patients_of(store, data_set=volumes, **options):
    cf = data_set.Config(data_dir=store, **options)
    return data_set.PatientBatchIterator(cf, data_set.Dataset(cf))


def true_boxes(chunk):
    return {
        "boxes": chunk["bb_target"],
        "classes": chunk["class_targets"],
        "regression": chunk.get("regression_targets"),
    }


def true_masks(chunk):
    return np.concatenate([chunk["seg"] == label for label in range(5)], axis=1)
