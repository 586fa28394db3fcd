"""Restored and finer images, in the units of their files."""

import numpy as np
import pandas as pd

from patchmill.utils.errors import InputError
from patchmill.utils.types import Shape
from patchmill.validation.blending import Slab
from patchmill.validation.outputs.base import Findings, Job, Reducer


class ImageReducer(Reducer):
    """Undoes the normalisation, and rounds to the type in which the image is saved."""

    def __init__(self, job: Job, first: Slab) -> None:
        patients, pid = job.patients, job.pid
        if tuple(patients.tiles(pid)[:, 1::2].max(axis=0)) != patients.dataset.shape_of(pid):
            raise InputError(f"the network sees only the centre of {pid}, so it has no whole image")
        found, wanted = (len(first.values), *first.shape), _target_shape(job, first)
        if found != wanted:
            raise InputError(
                f"the prediction for {pid} has the channels and size {found}, but its target "
                f"{wanted}: return tiles like the targets of training"
            )
        self._job, self._units = job, patients.image_units(pid)
        self._image = job.spool(first, self._units.dtype, len(first.values))

    def add(self, slab: Slab) -> None:
        self._job.check_finite(slab.values)
        self._image.write(slab.region, slab.in_case_order(self._units.stored(slab.values)))

    def finish(self) -> Findings:
        return Findings(self._job.pid, "image", self._image, pd.DataFrame())


def _target_shape(job: Job, first: Slab) -> Shape:
    """The channels and size of a case's target. What is unknown of a new case is the output's."""
    case = job.patients.case(job.pid)
    if (target := case.volumes.get("target")) is not None:
        return (target.channel_count, *target.shape)
    channels = job.patients.dataset.target_channels or len(first.values)
    if scale := getattr(job.patients.cf, "random_crop_scale", None):
        return (channels, *np.multiply(case.shape, scale).tolist())
    return (channels, *first.shape)
