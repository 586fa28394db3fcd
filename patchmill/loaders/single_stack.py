"""Divide data that are all one stack, movie or picture into training and validation."""

import dataclasses
import logging
from itertools import chain
from typing import TypeVar

import numpy as np

from patchmill.loaders.collection import Collection
from patchmill.readers.case import Case
from patchmill.utils.types import Shape
from patchmill.utils.volume import Cropped

Cases = TypeVar("Cases", bound=Collection)

# Neighbouring slices or frames are nearly alike, so up to this many are left out on either side.
_GAP = 2


def divide_stack(dataset: Cases, share: float, patch_size: Shape) -> tuple[Cases, Cases]:
    """The parts that train and validate. They share no voxel.

    Of slices or frames, a block from the middle validates. A single image is cut across the axis
    that is longest in patches, if that leaves one patch to validate and two to train on.
    """
    places = dataset.alternatives()
    if len(places) > 1:
        count = min(max(round(share * len(places)), 1), len(places) - 1)
        start = (len(places) - count) // 2
        gap = min(_GAP, (len(places) - count) // 10)
        training = places[: start - gap] + places[start + count + gap :]
        validation = places[start : start + count]
        return dataset.subset(chain(*training)), dataset.subset(chain(*validation))

    cases = [dataset.raw(pid) for pid in dataset]
    axis = int(np.divide(cases[0].shape, patch_size).argmax())
    length, side = cases[0].shape[axis], patch_size[axis]
    if length < 3 * side:
        logging.getLogger("patchmill").warning(
            "%s is the only image, and under three patches long, so nothing validates", cases[0].id
        )
        return dataset, dataset.subset([])
    cut = max(length - max(round(share * length), side), side)
    return (
        dataset.with_cases([_part(case, axis, 0, cut) for case in cases]),
        dataset.with_cases([_part(case, axis, cut, length) for case in cases]),
    )


def _part(case: Case, axis: int, start: int, stop: int) -> Case:
    volumes = {}
    for key, volume in case.volumes.items():
        factor = volume.shape[axis] // case.shape[axis]
        region = [slice(0, size) for size in volume.shape]
        region[axis] = slice(start * factor, stop * factor)
        volumes[key] = Cropped(volume, tuple(region))
    name = f"{case.id} {case.axes[axis]}={start}-{stop - 1}"
    return dataclasses.replace(case, id=name, volumes=volumes)
