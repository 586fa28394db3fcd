"""W1 to W6: warping arrays on one thread."""

import itertools
import math

import numpy as np

from benchmarks.harness import Race, Reading, check_pair, median_seconds, phantom
from benchmarks.peers import Geometry, peers_for, with_albumentations
from patchmill import transforms

IN_PLANE = Geometry((160, 160, 96), (0, 0, math.pi), (0.8, 1.1), mirror=True)
ALL_AXES = Geometry((128, 128, 128), (math.pi / 6,) * 3, (0.7, 1.4))
FLAT = Geometry((320, 320), (math.pi,), (0.8, 1.1))
FLAT_ELASTIC = FLAT._replace(elastic=((0, 1500), (30, 50)))


def race(name, text, work, source_shape, required, aim, batch_size=1):
    # Several inputs in turn, so that none of them waits in the cache.
    pairs = [phantom(source_shape, seed) for seed in range(max(4, 2 * batch_size))]
    batches = [
        {"data": np.stack(images)[:, None], "seg": np.stack(masks)[:, None]}
        for start in range(0, len(pairs), batch_size)
        for images, masks in [zip(*pairs[start : start + batch_size], strict=True)]
    ]
    pipeline, turns = transforms.Compose(work.steps(transforms)), itertools.cycle(batches)
    result = pipeline(**batches[0])
    check_pair(result["data"], result["seg"], work.patch)
    ours = median_seconds(lambda: pipeline(**next(turns))) / batch_size

    peers, samples = {}, itertools.cycle(pairs)
    for peer, run in peers_for(work).items():
        check_pair(*run(*pairs[0]), work.patch)
        peers[peer] = median_seconds(lambda run=run: run(*next(samples)))
    yield Race(name, text, ours, peers, required, aim)

    if work is FLAT_ELASTIC:
        rough = with_albumentations(work, approximate=True)
        seconds = median_seconds(lambda: rough(*next(samples)))
        yield Reading(
            f"{name} against albumentations' approximate field", f"{seconds / ours:.1f}× faster"
        )

    def plain_copy():
        for key, source in next(turns).items():
            np.copyto(result[key].reshape(-1), source.reshape(-1)[: result[key].size])

    copying = median_seconds(plain_copy, 0.5) / batch_size
    yield Reading(f"{name} against a plain copy of its output", f"{ours / copying:.1f}× as long")


def w1():
    return race(
        "W1", "160×160×96, mirrored, turned in-plane, scaled", IN_PLANE, IN_PLANE.patch, 15, 30
    )


def w2():
    return race("W2", "128³ from 205³, turned on all axes, scaled", ALL_AXES, (205,) * 3, 10, 20)


def w3():
    work = ALL_AXES._replace(elastic=((0, 900), (9, 13)))
    return race("W3", "W2 with elastic deformation", work, (205,) * 3, 15, 30)


def w4():
    return race("W4", "W1 with cubic splines", IN_PLANE._replace(order=3), IN_PLANE.patch, 8, 20)


def w5():
    return race(
        "W5", "320², elastic, turned, scaled; a sample of 20", FLAT_ELASTIC, FLAT.patch, 5, 10, 20
    )


def w6():
    return race("W6", "W5 without elastic", FLAT, FLAT.patch, 1, 2, 20)
