"""W1 to W6: warping arrays on one thread."""

import itertools
import math

import numpy as np

from benchmarks.harness import Race, Reading, check_pair, median_seconds, phantom, take_turns
from benchmarks.peers import Geometry, peers_for, with_albumentations
from patchmill import transforms

IN_PLANE = Geometry((160, 160, 96), (0, 0, math.pi), (0.8, 1.1), mirror=True)
ALL_AXES = Geometry((128, 128, 128), (math.pi / 6,) * 3, (0.7, 1.4))
FLAT = Geometry((320, 320), (math.pi,), (0.8, 1.1))
FLAT_ELASTIC = FLAT._replace(elastic=((0, 1500), (30, 50)))


def race(name, text, work, source_shape, required, aim, batch_size=1):
    # Several inputs in turn, so that none of them waits in the cache.
    pairs = [phantom(source_shape, seed) for seed in range(max(4, 2 * batch_size))]
    batches = []
    for start in range(0, len(pairs), batch_size):
        images, masks = zip(*pairs[start : start + batch_size], strict=True)
        batches.append({"data": np.stack(images)[:, None], "seg": np.stack(masks)[:, None]})
    pipeline, turns = transforms.Compose(work.steps(transforms)), itertools.cycle(batches)
    result = pipeline(**batches[0])
    check_pair(result["data"], result["seg"], work.patch)

    warps = peers_for(work)
    if work is FLAT_ELASTIC:
        warps["albumentations' approximate field"] = with_albumentations(work, approximate=True)
    for warp in warps.values():
        check_pair(*warp(*pairs[0]), work.patch)

    samples = itertools.cycle(pairs)
    ours, peers = take_turns(
        lambda: pipeline(**next(turns)),
        {peer: lambda warp=warp: warp(*next(samples)) for peer, warp in warps.items()},
        seconds=2,
    )
    ours /= batch_size
    yield Race(name, text, ours, peers, required, aim)

    def plain_copy():
        for key, source in next(turns).items():
            np.copyto(result[key].reshape(-1), source.reshape(-1)[: result[key].size])

    copying = median_seconds(plain_copy, 0.5) / batch_size
    yield Reading(f"{name} against a plain copy of its output", f"{ours / copying:.1f}× as long")


def w1():
    return race(
        "W1", "160×160×96, mirrored, rotated in-plane, scaled", IN_PLANE, IN_PLANE.patch, 35, 60
    )


def w2():
    return race("W2", "128³ from 205³, rotated on all axes, scaled", ALL_AXES, (205,) * 3, 20, 40)


def w3():
    work = ALL_AXES._replace(elastic=((0, 900), (9, 13)))
    return race("W3", "W2 with elastic deformation", work, (205,) * 3, 30, 60)


def w4():
    return race("W4", "W1 with cubic splines", IN_PLANE._replace(order=3), IN_PLANE.patch, 45, 80)


def w5():
    return race(
        "W5", "320², elastic, rotated, scaled; a sample of 20", FLAT_ELASTIC, FLAT.patch, 7, 12, 20
    )


def w6():
    return race("W6", "W5 without elastic", FLAT, FLAT.patch, 2.2, 3, 20)
