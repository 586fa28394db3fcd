"""What turns a case's slabs into its result."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

from patchmill.loaders import TiledIterator
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume
from patchmill.validation.blending import Slab
from patchmill.validation.options import InferenceOptions, Outputs
from patchmill.validation.outputs.blocks import blocks_of
from patchmill.validation.outputs.spool import Spool
from patchmill.validation.probabilities import extremes


@dataclass(frozen=True)
class Job:
    """One case, and what is wanted of it."""

    patients: TiledIterator
    pid: str
    settings: InferenceOptions
    scratch: Path | None
    """The folder for results that are not finished yet."""
    is_scored: bool

    @property
    def axes(self) -> str:
        """The case's spatial axes."""
        return self.patients.dataset.axes_of(self.pid)

    @functools.cached_property
    def has_ignored_voxels(self) -> bool:
        """Whether the case has a mask that is negative anywhere."""
        mask = self.patients.case(self.pid).volumes.get("seg")
        if mask is None or mask.dtype.kind != "i":
            return False
        supports = filter(None, map(mask.support, blocks_of(mask.shape)))
        return any(mask.read(support).min() < 0 for support in supports)

    def axes_of(self, slab: Slab) -> str:
        """The same in a slab's order."""
        return self.axes[slab.axis] + self.axes.replace(self.axes[slab.axis], "")

    def spool(self, slab: Slab, dtype: Any, channels: int = 1) -> Spool:
        """Room for a result on the grid of a slab's output."""
        return Spool(channels, slab.shape, dtype, self.scratch)

    def check_finite(self, values: Array) -> None:
        """Refuse a prediction that is not a number."""
        extremes(values, self.pid)


class Findings(NamedTuple):
    """The result for one case."""

    pid: str
    kind: Outputs | Literal["image", "boxes", "label"]
    volume: Volume | None
    """The mask or the image, on the case's grid and in the type in which it is saved."""
    rows: pd.DataFrame
    """Boxes, points or the one label. Boxes have no `class` if the network knows none."""


class Reducer(ABC):
    """Keeps what is needed of each slab, and makes the result from it."""

    @abstractmethod
    def add(self, slab: Slab) -> None:
        """Take the next planes."""

    @abstractmethod
    def finish(self) -> Findings:
        """The result, once all planes have come."""
