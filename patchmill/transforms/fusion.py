"""Tell from their settings alone which steps share a pass over the voxels."""

from collections.abc import Iterable
from typing import Any

from patchmill.transforms.base import is_native
from patchmill.transforms.spatial.base import Effect, GeometricTransform
from patchmill.utils.types import Shape


def fused_groups(steps: Iterable[Any]) -> list[list[Any]]:
    """The steps in runs that fuse under any parameters, for samples that hold their crops."""
    groups: list[list[Any]] = []
    chain: Effect | None = None
    keys = None
    size: Shape = ()
    for step in steps:
        is_geometric = isinstance(step, GeometricTransform) and is_native(step)
        effect = step.effect() if is_geometric else None
        if effect is None:
            groups.append([step])
            chain, size = None, ()
            continue
        if effect.traits.exact and _exceeds(effect.traits.shape, size):
            effect = effect._replace(traits=effect.traits._replace(pads=True))
        moves_same_keys = keys == (step.data_key, step.label_key)
        both = _chained(chain, effect) if chain and moves_same_keys else None
        if both is None:
            groups.append([])
        groups[-1].append(step)
        chain, keys = both or effect, (step.data_key, step.label_key)
        size = effect.traits.shape or size
    return groups


def _chained(first: Effect, second: Effect) -> Effect | None:
    traits = first.traits.then(second.traits)
    if traits is None or (first.bends and (second.bends or second.rotates)):
        return None
    return Effect(traits, first.bends or second.bends)


def _exceeds(size: Shape, shape: Shape) -> bool:
    """A single side stands for all, and an empty size is not known."""
    if len(size) == len(shape):
        return any(map(int.__gt__, size, shape))
    return bool(size and shape) and max(size) > min(shape)
