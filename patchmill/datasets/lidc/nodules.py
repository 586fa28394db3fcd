"""From outlines to nodules, and from nodules to the merged and the single readers' truths."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from skimage.draw import polygon, polygon_perimeter

from patchmill.datasets.lidc.annotations import CHARACTERISTICS, Mark
from patchmill.datasets.lidc.config import MERGED, READERS
from patchmill.readers.medical.assembly import Objects
from patchmill.readers.medical.dicom.stacks import Stack
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.types import Array, Shape

_READERS_TO_AGREE = 2
_SAME_SLICE_MM = 0.1


class Region(NamedTuple):
    """What one reader saw of a nodule: sorted flat indices into the scan (z, y, x)."""

    reader: int
    voxels: Array
    ratings: Mapping[str, float]


def rasterise(marks: list[Mark], stack: Stack, notes: list[str]) -> list[Region]:
    """Fill the outlines. Their points lie just outside the nodule, so they are not part of it."""
    shape = stack.placement.grid.size[::-1]
    by_instance = {frame.instance: index for index, frame in enumerate(stack.frames)}
    depths = np.array([frame.position[2] if frame.position else 0 for frame in stack.frames])
    regions = []
    for mark in marks:
        name, missing = f"reader {mark.reader + 1}'s {mark.name}", 0
        filled: dict[bool, list[Array]] = {True: [np.empty(0, int)], False: [np.empty(0, int)]}
        for outline in mark.outlines:
            nearest = int(np.argmin(np.abs(depths - outline.z)))
            is_near = abs(depths[nearest] - outline.z) < _SAME_SLICE_MM
            index = by_instance.get(outline.instance, nearest if is_near else None)
            slices = range(0) if index is None else stack.placement.slices_for(index)
            if ((outline.points < 0) | (outline.points > shape[1:])).any():
                raise InputError(f"{name} has an outline outside the image")
            if not slices:
                missing += 1
            elif len(outline.points) > 2:
                area = _area(outline.points, shape[1:], with_line=not outline.includes)
                filled[outline.includes] += [area + z * shape[1] * shape[2] for z in slices]
        if missing:
            notes.append(
                f"{missing} of the {len(mark.outlines)} outlines of {name} lie on missing slices"
            )
        voxels = np.setdiff1d(np.concatenate(filled[True]), np.concatenate(filled[False]))
        if len(voxels):
            regions.append(Region(mark.reader, voxels, mark.ratings))
        else:
            notes.append(f"{name} encloses no voxel, and is dropped")
    return regions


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
        if len({regions[index].reader for index in both}) == len(both) and (
            distance <= max(radii[a], radii[b])
            or np.isin(regions[a].voxels, regions[b].voxels).any()
        ):
            groups |= dict.fromkeys(both, both)
    members = sorted({tuple(sorted(found)) for found in groups.values()})
    return [[regions[index] for index in indices] for indices in members]


def truths(
    nodules: Sequence[Sequence[Region]], shape: Shape, notes: list[str]
) -> dict[str, tuple[Array, Objects]]:
    """A mask and its objects for the merged truth and each reader. Ids number the nodules."""
    dtype = np.uint8 if len(nodules) < 256 else np.int32
    masks = {name: np.zeros(shape, dtype) for name in (MERGED, *READERS)}
    objects: dict[str, dict[int, Any]] = {name: {} for name in masks}
    for number, regions in enumerate(nodules, start=1):
        voxels, votes = np.unique(
            np.concatenate([np.empty(0, int), *(r.voxels for r in regions)]), return_counts=True
        )
        views = [(MERGED, voxels[votes >= _READERS_TO_AGREE], list(regions))]
        views += [(READERS[region.reader], region.voxels, [region]) for region in regions]
        for name, inside, raters in views:
            row = summarise([region.ratings for region in raters])
            if row and len(inside):
                masks[name].reshape(-1)[inside], objects[name][number] = number, row
            else:
                reason = "no two readers agree on any voxel" if row else "it has no rating"
                notes.append(f"nodule {number} is left out of the {name} truth: {reason}")
    return {name: (masks[name], objects[name]) for name in masks}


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
