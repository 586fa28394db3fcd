"""Foreground, contours and distances, as a mask with an id for each object."""

import functools
import itertools

import numpy as np
from scipy import ndimage

from patchmill.transforms import InstanceTargetsTransform
from patchmill.utils.errors import InputError
from patchmill.utils.labels import sums_to_one
from patchmill.utils.regions import Region, within
from patchmill.utils.types import Array
from patchmill.utils.volume import Converted, Volume
from patchmill.validation.blending import Slab
from patchmill.validation.outputs.base import Findings, Job, Reducer
from patchmill.validation.outputs.blocks import label_blocks, used_blocks, widened
from patchmill.validation.outputs.classes import without_classes
from patchmill.validation.outputs.components import ObjectFinder
from patchmill.validation.outputs.spool import Spool, bands
from patchmill.validation.probabilities import require_probabilities
from patchmill.validation.tasks import steps_in

# How far beyond a block a seed may lie, and still flood its part of the block.
_MARGINS = {2: 128, 3: 32}
# Without a channel for the foreground, a distance must stand out from a network's noise.
_LEAST_DISTANCE = 0.02
_USUAL_CHANNELS = {
    1: ("foreground",),
    2: ("background", "foreground"),
    3: InstanceTargetsTransform().channels,
}


class InstanceReducer(Reducer):
    """Keeps the channels within the foreground, and parts it by watershed once all has come.

    Seeds are what the contour leaves of an object, if its distance exceeds a threshold anywhere.
    With no contour, they are where it does.
    """

    def __init__(self, job: Job, first: Slab) -> None:
        self._job, self._given = job, _channel_names(job, first)
        self._maps = {
            name: job.spool(first, np.float16)
            for name in {"foreground", *self._given} - {"background"}
        }

    def add(self, slab: Slab) -> None:
        maps = dict(zip(self._given, slab.values, strict=True))
        for name, values in maps.items():
            if name == "distance":
                self._job.check_finite(values)
            else:
                require_probabilities(values, self._job.pid)
        if "foreground" not in maps:
            maps["foreground"] = maps["distance"] > _LEAST_DISTANCE
        is_inside = maps["foreground"] > maps.get("background", 0.5)
        if is_inside.any():
            for name, spool in self._maps.items():
                values = (maps[name] * is_inside).astype(np.float16)
                spool.write(slab.region, slab.in_case_order(values[None]))

    def finish(self) -> Findings:
        job, ids = self._job, self._separate()
        finder = ObjectFinder(job.axes, job.settings.score)
        for region in bands(ids):
            finder.add(ids.read(region)[0], self._read("foreground", region)[None])
        boxes = finder.table(job.settings.min_voxels).drop_duplicates("class", ignore_index=True)
        # An object's id becomes its row in the table, counted from 1. Other ids find the last 0.
        dtype = np.uint16 if len(boxes) < 2**16 else np.uint32
        numbers = np.zeros(boxes["class"].to_numpy().max(initial=0) + 2, dtype)
        numbers[boxes["class"]] = np.arange(1, len(boxes) + 1)
        mask = Converted(ids, functools.partial(np.take, numbers, mode="clip"), dtype)
        boxes = without_classes(boxes.assign(**{"class": 1}), job)
        return Findings(job.pid, "instances", mask, boxes)

    def _separate(self) -> Volume:
        blocks, shape = used_blocks(self._maps["foreground"]), self._maps["foreground"].shape
        grown, highest = self._new_ids(), 0
        if len(self._maps) > 1:
            seeds = self._seeds(blocks)
            for block in blocks:
                seen = widened(block, _MARGINS[len(shape)], shape)
                is_inside = self._read("foreground", seen) > 0
                ids = flood(seeds.read(seen)[0], is_inside, self._elevation(seen))
                grown.write(block, ids[within(block, seen)][None])
                highest = max(highest, int(ids.max()))

        def is_left(region: Region) -> Array:
            return np.asarray((self._read("foreground", region) > 0) & (grown.read(region)[0] == 0))

        # What no seed reaches, because it is too thin to have one, is an object too.
        left, everything = self._new_ids(), self._new_ids()
        numbers = label_blocks(is_left, blocks, len(shape), left)
        numbers[1:] += highest
        for block in blocks:
            everything.write(block, grown.read(block) + numbers[left.read(block)])
        return everything

    def _seeds(self, blocks: list[Region]) -> Volume:
        def is_deep(region: Region) -> Array:
            return self._read("distance", region) > self._job.settings.seed_threshold

        def is_core(region: Region) -> Array:
            return (self._read("foreground", region) > 0) & (self._read("contour", region) < 0.5)

        # The cores of two objects can meet at a corner in 3D, but never along an edge.
        ids = self._new_ids()
        numbers = label_blocks(is_core if "contour" in self._maps else is_deep, blocks, 2, ids)
        if self._maps.keys() >= {"contour", "distance"}:
            is_seed = np.zeros(len(numbers), bool)
            for block in blocks:
                is_seed[numbers[ids.read(block)[0][is_deep(block)]]] = True
            numbers *= is_seed[numbers]
        return Converted(ids, numbers.take, np.int32)

    def _elevation(self, region: Region) -> Array:
        if "contour" in self._maps:
            return self._read("contour", region)
        return -self._read("distance", region)

    def _read(self, name: str, region: Region) -> Array:
        return np.asarray(self._maps[name].read(region)[0], np.float32)

    def _new_ids(self) -> Spool:
        return Spool(1, self._maps["foreground"].shape, np.int32, self._job.scratch)


def flood(seeds: Array, is_inside: Array, elevation: Array) -> Array:
    """Grow numbered seeds within a mask: to their neighbours, nearest first, and then by watershed.

    >>> seeds, elevation = np.array([[0, 4, 0, 0, 0, 0, 0, 9], [0, 0, 1, 2, 5, 9, 8, 0]])
    >>> flood(seeds, np.arange(8) > 0, elevation).tolist()
    [0, 4, 4, 4, 4, 4, 9, 9]
    """
    from skimage.segmentation import watershed  # a third of a second to import

    ids, padded = seeds.copy(), np.pad(seeds, 1)
    voxels = np.argwhere(is_inside & (seeds == 0))
    for offset in sorted(itertools.product((-1, 0, 1), repeat=ids.ndim), key=np.count_nonzero)[1:]:
        neighbours = padded[*(voxels + 1 + offset).T]
        ids[*voxels.T] = neighbours
        voxels = voxels[neighbours == 0]
    if len(voxels):
        # Only the rims of what is taken need to queue.
        is_near = ndimage.maximum_filter(is_inside & (ids == 0), 3) & is_inside
        ids[*voxels.T] = watershed(elevation, ids * is_near, ids.ndim, mask=is_near)[*voxels.T]
    return ids


def _channel_names(job: Job, first: Slab) -> tuple[str, ...]:
    """As the options say, or as the data set's pipeline makes them, or else as is usual."""
    names: tuple[str, ...] = job.settings.instance_channels or ()
    count = len(first.values)
    if not names and count > 1:
        names = next((step.channels for step in instance_steps(job)), ())
    # Of the usual outputs, only background and foreground are a softmax.
    if not names and (count == 1 or sums_to_one(first.values) == (count == 2)):
        names = _USUAL_CHANNELS.get(count, ())
    if len(names) != count or not {"foreground", "distance"} & {*names}:
        expected = f"where {names} are expected" if names else "of unknown meaning"
        raise InputError(
            f"predictions have {count} channels, {expected}: name them in instance_channels, "
            "with 'foreground' or 'distance' among them. Logits need a sigmoid or a softmax first"
        )
    return names


def instance_steps(job: Job) -> list[InstanceTargetsTransform]:
    """The steps by which the data set makes targets for instances."""
    return steps_in(job.patients.cf.pipeline(True), InstanceTargetsTransform)
