"""The settings of LIDC, and how ratings become targets."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, FiniteFloat

from patchmill.loaders import DetectionConfig, DetectionDataset
from patchmill.transforms.recipes import regrcnn_warp
from patchmill.utils.settings import Count, Size

MERGED = "merged"
READERS = ("reader1", "reader2", "reader3", "reader4")
CLASS_NAMES = {
    1: {1: "nodule"},
    2: {1: "benign", 2: "malignant"},
    5: {n: f"malignancy {n}" for n in range(1, 6)},
}


class Config(DetectionConfig):
    """`docs/lidc.md` explains the truths and the scores."""

    patch_size: Size = Field(
        default_factory=lambda v: (320, 320) if v["dim"] == 2 else (160, 160, 96)
    )
    batch_size: Count = Field(default_factory=lambda values: 20 if values["dim"] == 2 else 8)
    regression_columns: tuple[str, ...] = ("score",)
    bin_edges: tuple[FiniteFloat, ...] = (1.5, 2.5, 3.5, 4.5)

    training_gts: Literal["merged", "single_annotator"] = "merged"
    n_classes: Literal[1, 2, 5] = 2
    missing_reader_as_zero: bool = False

    @property
    def training_truths(self) -> tuple[str, ...]:
        return (MERGED,) if self.training_gts == "merged" else READERS

    @property
    def validation_truth(self) -> str:
        return MERGED

    def default_da_kwargs(self) -> dict[str, Any]:
        return regrcnn_warp(self.dim)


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
            score = score.where(objects["truth"] != MERGED, with_zeros)
        classes = 1 + (score >= 3) if self.cf.n_classes == 2 else np.floor(score + 0.5)
        classes = classes.clip(1, self.cf.n_classes)
        return objects.assign(score=score, **{"class": classes.astype(int)})
