"""Targets for instance networks, against scipy and scikit-image on each object's own box."""

import numpy as np
from scipy import ndimage
from skimage import segmentation

from benchmarks.harness import Race, take_turns
from patchmill import transforms as t

SIGMA = 5
# The shape, the size of a voxel, and the number and the radius of objects.
SCENES = [((256, 256), (1, 1), 60, 11), ((32, 128, 128), (2, 1, 1), 80, 10)]


def cells(shape, spacing, count, radius):
    """Round objects, some of which touch."""
    seeds = np.zeros(shape, np.int32)
    seeds[*np.random.default_rng(0).integers(0, shape, (count, len(shape))).T] = range(1, count + 1)
    return segmentation.expand_labels(seeds, radius, spacing)


def boxes_around(labels, margins):
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        sides = zip(box, margins, strict=True)
        yield label, tuple(slice(max(part.start - n, 0), part.stop + n) for part, n in sides)


def peer_targets(labels, spacing):
    """As StarDist takes its distances."""
    distances = np.zeros(labels.shape, np.float32)
    for label, box in boxes_around(labels, [1] * labels.ndim):
        inside = labels[box] == label
        own = ndimage.distance_transform_edt(inside, spacing)[inside]
        distances[box][inside] = own / own.max()
    contours = segmentation.find_boundaries(labels, mode="inner")
    return np.stack([labels > 0, contours, distances], dtype=np.float32)


def peer_weights(labels, spacing):
    first, second = np.full((2, *labels.shape), np.inf, np.float32)
    for label, box in boxes_around(labels, np.ceil(4 * SIGMA / np.array(spacing)).astype(int)):
        own = ndimage.distance_transform_edt(labels[box] != label, spacing)
        second[box] = np.minimum(second[box], np.maximum(first[box], own))
        first[box] = np.minimum(first[box], own)
    return 1 + 10 * np.exp(-((first + second) ** 2) / (2 * SIGMA**2))


def targets():
    contests = {
        "foreground, contour, distance": (
            t.InstanceTargetsTransform(),
            "instance_targets",
            peer_targets,
        ),
        "border weights": (t.BorderWeightTransform(10, SIGMA), "weight", peer_weights),
    }
    for shape, spacing, count, radius in SCENES:
        labels = cells(shape, spacing, count, radius)
        for work, (step, key, theirs) in contests.items():

            def ours(step=step, key=key, labels=labels, spacing=spacing):
                return step(seg=labels[None, None], spacing=spacing)[key][0]

            def peer(theirs=theirs, labels=labels, spacing=spacing):
                return theirs(labels, spacing)

            assert np.abs(ours() - peer()).max() < 0.01
            name = f"{'×'.join(map(str, shape))}, {count} objects, {work}"
            yield Race("Targets", name, *take_turns(ours, {"scipy": peer}), 3, 10)
