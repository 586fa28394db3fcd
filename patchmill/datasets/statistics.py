"""Tables and plots about a store's objects, and about how they are sampled."""

from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from patchmill.datasets import detection
from patchmill.datasets.factory import training_and_validation
from patchmill.loaders import BatchGenerator, DetectionDataset, MultiThreadedAugmenter
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.plots import plot_bars, plot_sizes, save
from patchmill.utils.boxes import BOX_COLUMNS, corners
from patchmill.utils.store.layout import SPACING_COLUMNS
from patchmill.utils.tables import write_csv


def subsets(dataset: DetectionDataset) -> dict[str, ObjectCollection]:
    """The fold's subsets, or all scans as one if they are too few for folds."""
    cf = dataset.cf
    if len(set(dataset.groups().values())) < cf.n_cv_splits:
        return {"all": dataset}
    found: dict[str, ObjectCollection] = {}
    found["train"], found["val"] = training_and_validation(dataset)
    if cf.test_data_dir or detection.split(dataset).test:
        found["test"] = detection.held_out(dataset)
    return found


def class_counts(dataset: DetectionDataset) -> pd.DataFrame:
    """The number of objects of each class (rows) in each subset (columns)."""
    names = dataset.class_names
    counts = {
        name: part.objects()["class_targets"].value_counts()
        for name, part in subsets(dataset).items()
    }
    table = pd.DataFrame(counts, list(names)).fillna(0).astype(int)
    return table.rename(index=names).rename_axis("class")


def object_sizes(dataset: DetectionDataset) -> pd.DataFrame:
    """Each object's volume, the diameter of a sphere as large, and the sides of its box."""
    objects = dataset.objects()
    spacing = dataset.store.scans.loc[objects["pid"], SPACING_COLUMNS].to_numpy()
    lower, upper = corners(objects[BOX_COLUMNS].to_numpy(int))
    volume = objects["voxels"].to_numpy(float) * spacing.prod(axis=1)
    sizes = objects[["pid", "roi_id", "voxels"]].assign(
        **{"class": objects["class_targets"].map(dataset.class_names)},
        volume_ml=volume / 1000,
        diameter_mm=np.cbrt(6 * volume / np.pi),
    )
    sizes[["side_y", "side_x", "side_z"]] = upper - lower
    return sizes


def write_statistics(
    dataset: DetectionDataset, out: Path, batches: int = 100
) -> dict[str, pd.DataFrame]:
    """Save all tables as CSV and PNG files, and return them. Sampling runs for `batches`."""
    cf, training = dataset.cf, next(iter(subsets(dataset).values()))
    generator = BatchGenerator(cf, training)
    transform = cf.pipeline(cf.do_aug)
    with MultiThreadedAugmenter(
        generator, transform, cf.n_workers, batches_per_epoch=batches
    ) as stream:
        for _ in tqdm(stream, "sampling", unit="batch", disable=None):
            pass
    tables = {
        "class_counts": class_counts(dataset),
        "class_shares": generator.shares(),
        "sampling_probabilities": generator.scan_probabilities(),
        "object_sizes": object_sizes(dataset).set_index("pid"),
    }
    figures = {
        "class_counts": plot_bars(tables["class_counts"], "objects"),
        "class_shares": plot_bars(tables["class_shares"], "share"),
        "sampling_probabilities": plot_bars(tables["sampling_probabilities"], "probability"),
        "object_sizes": plot_sizes(tables["object_sizes"]),
    }
    for name, table in tables.items():
        write_csv(table.reset_index(), out / f"{name}.csv")
        save(figures[name], out / f"{name}.png")
    return tables
