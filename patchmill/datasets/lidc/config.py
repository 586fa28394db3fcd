"""The settings of LIDC, and how ratings become targets."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, FiniteFloat

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.loaders import DetectionConfig, DetectionDataset
from patchmill.loaders.detection.config import batch_size_by_dim
from patchmill.transforms.recipes import regrcnn_warp
from patchmill.utils.settings import Count, Size
from patchmill.utils.units import UnitName

MERGED = "merged"
READERS = ("reader1", "reader2", "reader3", "reader4")
MERGED_BY = {2: MERGED, 1: "merged1", 3: "merged3", 4: "merged4"}
"""The annotation whose nodules at least so many readers have outlined."""
TRUTHS = (*MERGED_BY.values(), *READERS)
SPACING = (0.7, 0.7, 1.25)
CLASS_NAMES = {
    1: {1: "nodule"},
    2: {1: "benign", 2: "malignant"},
    5: {n: f"malignancy {n}" for n in range(1, 6)},
}


def _usual_patch(values: dict[str, Any]) -> tuple[int, ...]:
    """By default 160 × 160 × 96, or 320 × 320 in 2D."""
    return (320, 320) if values["dim"] == 2 else (160, 160, 96)


class Config(DetectionConfig):
    """The settings of LIDC: which readers count, and how their ratings become targets.

    Examples
    --------
    >>> cf = Config(data_dir="lidc-store", min_readers=3, n_classes=1)
    >>> cf.patch_size, cf.validation_truth
    ((160, 160, 96), 'merged3')
    """

    patch_size: Size = Field(default_factory=_usual_patch)
    batch_size: Count = Field(default_factory=batch_size_by_dim)
    regression_columns: tuple[str, ...] = ("score",)
    units: dict[str, UnitName] = Field(default={"score": "none"})
    bin_edges: tuple[FiniteFloat, ...] = (1.5, 2.5, 3.5, 4.5)

    training_gts: Literal["merged", "single_annotator"] = "merged"
    """Train on the readers' consensus, or each batch on one reader's nodules and ratings."""
    n_classes: Literal[1, 2, 5] = 2
    """1: all are nodules. 2: benign under a score of 3, else malignant. 5: the rounded score."""
    missing_reader_as_zero: bool = False
    """Count a reader who did not mark a nodule as a rating of 0, as RegRCNN does."""
    min_readers: Literal[1, 2, 3, 4] = 2
    """How many readers must have outlined a merged nodule. The others are ignored.
    LUNA16 takes 3."""

    @property
    def training_truths(self) -> tuple[str, ...]:
        return (self.validation_truth,) if self.training_gts == "merged" else READERS

    @property
    def validation_truth(self) -> str:
        return MERGED_BY[self.min_readers]

    def default_da_kwargs(self) -> dict[str, Any]:
        return regrcnn_warp(self.dim)


@with_shared_sections
class Dataset(DetectionDataset):
    """Scores and classes are derived on opening, so that changing them needs no new store."""

    cf: Config

    def declared_classes(self) -> dict[int, str]:
        return CLASS_NAMES[self.cf.n_classes]

    def describe(self, objects: pd.DataFrame) -> pd.DataFrame:
        ratings = objects.reindex(columns=["malignancy", "rated_by"]).astype(float)
        score = ratings["malignancy"]
        if self.cf.missing_reader_as_zero:
            with_zeros = (score * ratings["rated_by"] / len(READERS)).round(9)
            score = score.where(objects["truth"].isin(READERS), with_zeros)
        if self.cf.n_classes == 2:
            classes = np.where(score >= 3, 2, 1)
        else:
            classes = np.floor(score + 0.5).clip(1, self.cf.n_classes)
        return objects.assign(score=score, **{"class": classes.astype(int)})
