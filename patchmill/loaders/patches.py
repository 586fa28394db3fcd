"""The loader of all data sets: it turns a sampler's picks into batches."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from patchmill.engine.directions import DIRECTIONS
from patchmill.engine.draft import Draft
from patchmill.loaders.base import TRAINING, VALIDATION, IndexedLoader, Ticket
from patchmill.loaders.collection import Collection
from patchmill.loaders.config import SplitConfig
from patchmill.loaders.given_boxes import add_given_boxes
from patchmill.loaders.samplers.base import Pick, Sampler
from patchmill.loaders.samplers.picks import Picks
from patchmill.transforms import Compose
from patchmill.utils.axes import slice_axis
from patchmill.utils.machine import Shard
from patchmill.utils.types import Shape
from patchmill.utils.volume import Slice, Volume


class PatchLoader(IndexedLoader):
    """Batches of the patches that a sampler picks from a collection.

    Parameters
    ----------
    dataset
        The cases, whose settings give the batch size, the seed and the fold.
    sampler
        Chooses each batch's cases, and the place in each.

    Examples
    --------
    >>> from patchmill.datasets import arrays
    >>> from patchmill.engine import Plan
    >>> class Corners(Sampler):
    ...     def picks(self, ticket):
    ...         return [Pick(case, Plan.crop((0, 0), (4, 4))) for case in dataset.values()]
    >>> images = np.ones((2, 8, 8), np.uint8)
    >>> dataset = arrays.Dataset(arrays.Config(patch_size=(4, 4)), images, images, "yx")
    >>> next(PatchLoader(dataset, Corners()))["data"].shape
    (2, 1, 4, 4)
    """

    def __init__(self, dataset: Collection, sampler: Sampler) -> None:
        cf = dataset.cf
        stream: tuple[int, ...] = (VALIDATION if sampler.repeatable else TRAINING,)
        if isinstance(cf, SplitConfig):
            stream += (cf.fold or 0,)
        super().__init__(cf.batch_size, cf.seed, stream, sampler.length, sampler.repeatable)
        if sampler.repeatable and isinstance(cf, SplitConfig) and cf.num_val_batches != "all":
            self.length = min(self.length or 0, cf.num_val_batches)
        self.cf, self.dataset, self.sampler = cf, dataset, sampler

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        add_patches(draft, self.dataset, self.sampler.picks(ticket))

    def pipeline(self) -> Compose | None:
        """The steps that the settings put behind this loader."""
        return self.cf.pipeline(self.cf.do_aug and not self.repeatable)

    def pass_length(self, shard: Shard) -> int | None:
        return super().pass_length(shard) if self.repeatable else self.sampler.pass_length(shard)

    def identity(self) -> dict[str, Any]:
        settings = [self.cf.identity(), self.stream, self.sampler.identity()]
        return {"data": self.dataset.fingerprint(), "settings": settings}


def add_patches(
    draft: Draft, dataset: Collection, picks: Sequence[Pick], with_weight: bool = False
) -> None:
    """Add the picks' volumes, which are read later, and all that says what they mean.

    `with_weight` adds a `weight` that is 1 within each case, and so 0 on padding.
    """
    picks = Picks.of(picks)
    describe_patches(draft, dataset, picks)
    cases, first = picks.cases, picks.cases[0]
    sources = {key: [case.volumes[key] for case in cases] for key in first.volumes}
    kinds = {key: first.kinds.get(key, "continuous") for key in sources.keys() - {"data", "seg"}}
    if with_weight:
        sources["weight"], kinds["weight"] = [_ones(case.shape) for case in cases], "weight"
    if picks.slice_indices is not None:
        axis = slice_axis(first.axes)
        for key, volumes in sources.items():
            pairs = zip(volumes, picks.slice_indices, strict=True)
            sources[key] = [Slice(volume, axis, index) for volume, index in pairs]
    draft.batch["kinds"] = {key: kinds[key] for key in sources if key in kinds}
    add_given_boxes(draft.batch, picks)
    draft.defer(sources, picks.plans, picks.anchors or ())


def describe_patches(draft: Draft, dataset: Collection, picks: Picks) -> None:
    """Add `pid`, `axes`, `spacing`, the cases' attributes and their objects' items."""
    batch, cases, first = draft.batch, picks.cases, picks.cases[0]
    shown = list(range(len(first.axes)))
    if picks.slice_indices is not None:
        shown.remove(slice_axis(first.axes))
    batch |= dataset.batch_keys()
    batch["pid"] = [case.id for case in cases]
    batch["axes"] = "".join([first.axes[axis] for axis in shown])
    if dataset.orientation is not None:
        batch["orientation"] = "".join([dataset.orientation[axis] for axis in shown])
        batch[DIRECTIONS] = np.eye(len(shown))[None].repeat(len(cases), axis=0)
    if first.spacing is not None:
        batch["spacing"] = np.array([case.spacing for case in cases])[:, shown]
    for key in first.attributes:
        batch[key] = np.array([case.attributes[key] for case in cases])
    objects = [case.objects for case in cases if case.objects is not None]
    for key in objects[0].items if objects else ():
        batch[key] = [found.by_id(found.items[key]) for found in objects]


@functools.lru_cache(64)
def _ones(shape: Shape) -> Volume:
    return Volume(np.ones((1, *shape), np.float32))
