"""Put the slices and time points of a file, which are cases of their own, together again."""

import math
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from patchmill.loaders import Collection
from patchmill.readers.stacks import File
from patchmill.utils.regions import Region
from patchmill.utils.volume import Converted
from patchmill.validation.outputs.base import Findings
from patchmill.validation.outputs.spool import Spool, bands
from patchmill.validation.writing.arrays import Picture

# How such a case's id ends: with the series if there are several, the time point and the slice.
_PLACE = re.compile(r"(?: s=(?P<series>\d+))?(?P<indices>(?: [tz]=\d+)+)$")


class Stack:
    """One series of a file, which gathers the results of its cases.

    Parameters
    ----------
    name
        What the ids of its cases start with.
    places
        For each case, its index along each of the further axes.
    lengths, spacing
        The size of the file along those axes, and the size of its voxels where that is known.
    """

    def __init__(
        self,
        name: str,
        places: dict[str, dict[str, int]],
        lengths: dict[str, int],
        spacing: dict[str, float],
    ) -> None:
        self.name, self.pids = name, list(places)
        self._places, self._lengths, self._spacing = places, lengths, spacing
        self._missing, self._dtype = set(places), np.dtype(np.uint8)
        self._spool: Spool | None = None

    def add(self, findings: Findings, picture: Picture, scratch: Path) -> Picture | None:
        """Take a case's result, and with the last return that of all."""
        volume = picture.volume
        if self._spool is None:
            # A later case may have more objects than the first one's type can count.
            dtype = np.uint32 if findings.kind == "instances" else volume.dtype
            shape = (*self._lengths.values(), *volume.shape)
            self._spool = Spool(volume.channel_count, shape, dtype, scratch)
            self._dtype = volume.dtype
        self._dtype = np.promote_types(self._dtype, volume.dtype)
        place: Region = tuple(slice(at, at + 1) for at in self._places[findings.pid].values())
        for region in bands(volume):
            values = np.ascontiguousarray(volume.read(region), self._spool.dtype)
            self._spool.write(place + region, values[:, *[None] * len(place)])
        self._missing.discard(findings.pid)
        if self._missing:
            return None
        stacked, self._spool = Converted(self._spool, np.asarray, self._dtype), None
        further = [self._spacing.get(axis, math.nan) for axis in self._lengths]
        spacing = picture.spacing and (*further, *picture.spacing)
        return Picture(stacked, "".join(self._lengths) + picture.axes, spacing, picture.source)


def whole_stacks(dataset: Collection) -> dict[str, Stack]:
    """The stack of each case that is part of one, if the data set has all the other parts too."""
    places: dict[str, dict[str, dict[str, int]]] = defaultdict(dict)
    series_numbers = {}
    for pid in dataset:
        case, ending = dataset.raw(pid), _PLACE.search(pid)
        if ending and case.source and case.source_axes:
            name = pid.removesuffix(ending["indices"])
            indices = (word.split("=") for word in ending["indices"].split())
            places[name][pid] = {axis: int(index) for axis, index in indices}
            series_numbers[name] = int(ending["series"] or 0)

    stacks: dict[str, Stack] = {}
    for name, own in places.items():
        case = dataset.raw(next(iter(own)))
        assert case.source is not None
        assert case.source_axes is not None
        file = File(case.source, getattr(dataset.cf, "image_key", None))
        series = file.open()[series_numbers[name]]
        lengths = {axis: series.array.shape[case.source_axes.index(axis)] for axis in own[case.id]}
        if len(own) == math.prod(lengths.values()):
            spacing = {axis.lower(): size for axis, size in series.spacing.items()}
            stacks |= dict.fromkeys(own, Stack(name, own, lengths, spacing))
    return stacks
