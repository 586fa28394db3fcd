"""From outlines to nodules, and from nodules to merged and single readers' annotations."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from skimage.draw import polygon, polygon_perimeter

from patchmill.datasets.lidc.annotations import CHARACTERISTICS, Mark, Outline
from patchmill.datasets.lidc.config import MERGED_BY, READERS
from patchmill.readers.medical.dicom.stacks import Stack
from patchmill.readers.medical.raw import Labelling
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.types import Array, Shape

_READERS_TO_AGREE = 2
_SAME_SLICE_MM = 0.1
# Half of 3 mm, and as much again since the point need not be the centre.
_SMALL_RADIUS_MM = 3


class Region(NamedTuple):
    """What one reader saw of a nodule: sorted flat indices into the scan (z, y, x)."""

    reader: int
    voxels: Array
    ratings: Mapping[str, float]


def rasterise(
    marks: list[Mark], stack: Stack, notes: list[str]
) -> tuple[list[Region], list[Region]]:
    """The regions of the outlined nodules, and a ball around each small one."""
    grid = stack.placement.grid
    by_instance = {frame.instance: index for index, frame in enumerate(stack.frames)}
    depths = np.array([frame.position[2] if frame.position else 0 for frame in stack.frames])

    def slices_of(outline: Outline) -> range:
        nearest = int(np.argmin(np.abs(depths - outline.z)))
        is_near = abs(depths[nearest] - outline.z) < _SAME_SLICE_MM
        index = by_instance.get(outline.instance, nearest if is_near else None)
        return range(0) if index is None else stack.placement.slices_for(index)

    outlined, small = [], []
    for mark in marks:
        slices = list(map(slices_of, mark.outlines))
        if not mark.is_small:
            voxels = _filled(mark, slices, grid.size[::-1], notes)
            if len(voxels):
                outlined.append(Region(mark.reader, voxels, mark.ratings))
            continue
        for outline, own in zip(mark.outlines, slices, strict=True):
            centres = [(z, y, x) for z in own for y, x in outline.points.tolist()]
            small += [Region(mark.reader, _ball(centre, grid), {}) for centre in centres]
    return outlined, small


def _filled(mark: Mark, slices: list[range], shape: Shape, notes: list[str]) -> Array:
    """The points of an outline lie just outside the nodule, so they are not part of it."""
    name = f"reader {mark.reader + 1}'s {mark.name}"
    filled: dict[bool, list[Array]] = {True: [np.empty(0, int)], False: [np.empty(0, int)]}
    for outline, own in zip(mark.outlines, slices, strict=True):
        if ((outline.points < 0) | (outline.points > shape[1:])).any():
            raise InputError(f"{name} has an outline outside the image")
        if own and len(outline.points) > 2:
            area = _area(outline.points, shape[1:], with_line=not outline.includes)
            filled[outline.includes] += [area + z * shape[1] * shape[2] for z in own]
    if missing := sum(not own for own in slices):
        notes.append(f"{missing} of the {len(slices)} outlines of {name} lie on missing slices")
    voxels = np.setdiff1d(np.concatenate(filled[True]), np.concatenate(filled[False]))
    if not len(voxels):
        notes.append(f"{name} encloses no voxel, and is dropped")
    return voxels


def _ball(centre: tuple[int, int, int], grid: Grid) -> Array:
    """The flat indices of the scan's voxels around one (z, y, x)."""
    spacing, shape = np.array(grid.spacing[::-1]), grid.size[::-1]
    reach = (_SMALL_RADIUS_MM / spacing).astype(int)
    offsets = np.indices(tuple(2 * reach + 1)).reshape(3, -1).T - reach
    voxels = offsets[np.linalg.norm(offsets * spacing, axis=1) <= _SMALL_RADIUS_MM] + centre
    is_inside = ((voxels >= 0) & (voxels < shape)).all(axis=1)
    return np.asarray(np.ravel_multi_index(tuple(voxels[is_inside].T), shape))


def group(regions: list[Region], grid: Grid) -> list[list[Region]]:
    """Group regions that overlap or lie within a radius: nearest first, and one per reader."""
    spacing = np.array(grid.spacing[::-1])
    centres = [
        np.mean(np.unravel_index(r.voxels, grid.size[::-1]), axis=1) * spacing for r in regions
    ]
    radii = [(3 * len(r.voxels) * spacing.prod() / (4 * np.pi)) ** (1 / 3) for r in regions]
    pairs = itertools.combinations(range(len(regions)), 2)
    groups = {index: {index} for index in range(len(regions))}
    for distance, a, b in sorted((np.linalg.norm(centres[a] - centres[b]), a, b) for a, b in pairs):
        both = groups[a] | groups[b]
        if len({regions[index].reader for index in both}) < len(both):
            continue
        is_near = distance <= max(radii[a], radii[b])
        if is_near or np.isin(regions[a].voxels, regions[b].voxels).any():
            groups |= dict.fromkeys(both, both)
    members = sorted({tuple(sorted(found)) for found in groups.values()})
    return [[regions[index] for index in indices] for indices in members]


def truths(
    nodules: Sequence[Sequence[Region]], small: Sequence[Region], shape: Shape, notes: list[str]
) -> dict[str, Labelling]:
    """The merged annotations, and each reader's. Ids number the nodules.

    What someone marked is never background: if it is no object of an annotation, it is ignored.
    """
    numbered = {number: regions for number, regions in enumerate(nodules, start=1) if regions}
    for number, regions in numbered.items():
        if not summarise([region.ratings for region in regions]):
            notes.append(f"nodule {number} has no rating, and is ignored")
    labellings = {name: _labelling(numbered, small, shape, n) for n, name in MERGED_BY.items()}
    for reader, name in enumerate(READERS):
        own = {n: [r for r in regions if r.reader == reader] for n, regions in numbered.items()}
        own_small = [region for region in small if region.reader == reader]
        labellings[name] = _labelling(own, own_small, shape, 1)
    return labellings


def _labelling(
    nodules: Mapping[int, Sequence[Region]], small: Sequence[Region], shape: Shape, min_readers: int
) -> Labelling:
    labels = np.zeros(shape, np.int8 if max(nodules, default=0) < 2**7 else np.int32)
    objects, ignored = {}, list(small)
    for number, regions in nodules.items():
        row = summarise([region.ratings for region in regions])
        if row and len(regions) >= min_readers:
            objects[number] = row
        else:
            ignored += regions
    for region in ignored:
        labels.reshape(-1)[region.voxels] = IGNORE
    for number in objects:
        marked = np.concatenate([region.voxels for region in nodules[number]])
        voxels, votes = np.unique(marked, return_counts=True)
        labels.reshape(-1)[voxels[votes >= min(votes.max(), _READERS_TO_AGREE)]] = number
    return Labelling(labels, objects)


def summarise(ratings: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    """The mean of each rating over the readers who gave it. Empty if none rated malignancy."""
    given = {name: [r[name] for r in ratings if name in r] for name in CHARACTERISTICS}
    if not given["malignancy"]:
        return {}
    means = {name: float(np.mean(values)) for name, values in given.items() if values}
    listed = ",".join(f"{rating:g}" for rating in given["malignancy"])
    return means | {"ratings": f"[{listed}]", "rated_by": len(given["malignancy"])}


def _area(points: Array, plane: Shape, with_line: bool) -> Array:
    inside = np.ravel_multi_index(polygon(*points.T, plane), plane)
    line = np.ravel_multi_index(polygon_perimeter(*points.T, plane), plane)
    return np.union1d(inside, line) if with_line else np.setdiff1d(inside, line)
