"""Restored and finer images, in the units of their files."""

import pandas as pd

from patchmill.utils.errors import InputError
from patchmill.validation.blending import Slab
from patchmill.validation.outputs.base import Findings, Job, Reducer


class ImageReducer(Reducer):
    """Undoes the normalisation, and rounds to the type in which the image is saved."""

    def __init__(self, job: Job, first: Slab) -> None:
        patients, pid = job.patients, job.pid
        if tuple(patients.tiles(pid)[:, 1::2].max(axis=0)) != patients.dataset.shape_of(pid):
            raise InputError(f"the network sees only the centre of {pid}, so it has no whole image")
        self._job, self._units = job, patients.image_units(pid)
        self._image = job.spool(first, self._units.dtype, len(first.values))

    def add(self, slab: Slab) -> None:
        self._job.check_finite(slab.values)
        self._image.write(slab.region, slab.in_case_order(self._units.stored(slab.values)))

    def finish(self) -> Findings:
        return Findings(self._job.pid, "image", self._image, pd.DataFrame())
