"""Epochs of patches, for data sets whose cases need no index of their objects."""

import math
from collections import defaultdict
from typing import Literal, Self

from pydantic import model_validator

from patchmill.loaders.collection import Collection
from patchmill.loaders.patch_config import NormalisationName, PatchConfig
from patchmill.loaders.patches import PatchLoader
from patchmill.loaders.samplers.epochs import (
    OrderedSampler,
    Sample,
    StratifiedSampler,
    each_case,
    each_tile,
)
from patchmill.loaders.samplers.forcing import ForcingSampler
from patchmill.loaders.samplers.placement import Crops, EnlargedCrops, foreground_map
from patchmill.readers.case import Case
from patchmill.utils.errors import InputError
from patchmill.utils.probability import ProbabilityMap
from patchmill.utils.settings import Count, Probability


class EpochConfig(PatchConfig):
    """The settings of data sets that are sampled in epochs. A new 2D data set derives from it.

    Examples
    --------
    >>> cf = EpochConfig(data_dir="pictures", patch_size=(64, 64), extra_data_factor=4)
    >>> cf.dim, cf.extra_data_factor
    (2, 4)
    """

    dim: Literal[2, 3] = 2
    normalisation: NormalisationName | None = "robust"

    random_patch: bool = False
    """Whether samples are random patches, as many of each image as it has tiles. Otherwise they are
    those tiles."""
    probability_map: bool = False
    """Place random patches by `w_foreground` and `w_background`, and not uniformly."""
    discard_border_objects: bool = False
    """In the probability map, count objects that touch the border in y or x as background."""
    w_foreground: Probability = 0.94
    """In the probability map, the weight that all foreground pixels of an image share.
    Instances get equal parts of it."""
    w_background: Probability = 0.06
    """In the probability map, the weight that all background pixels of an image share."""
    p_fg: Probability = 0
    """The probability that a random patch is forced to show an object. Each instance is as likely
    as any other, whatever its size."""
    balance_classes: bool = True
    """Give classes equal parts of the foreground's weight, or in classification of the epoch."""
    extra_data_factor: Count = 1
    """How often an epoch repeats each sample."""
    accumulation: Count = 1
    """An epoch is a multiple of this many batches, for gradient accumulation, and never empty."""

    @property
    def has_one_patch_per_case(self) -> bool:
        """Whether a patch stands for its whole image, as in classification."""
        return False

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        for name in ("probability_map", "p_fg"):
            if getattr(self, name) and not self.random_patch:
                raise ValueError(f"{name} needs random_patch")
        return self


class EpochGenerator(PatchLoader):
    """Training epochs, each in a new order. All ranks get the same number of batches.

    Parameters
    ----------
    cf
        The settings, which say what a sample is and how many make an epoch.
    dataset
        The cases to sample from.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.engine import Volume
    >>> class Pictures(Collection):
    ...     def read(self):
    ...         yield Case("a", {"data": Volume(np.eye(64)[None])}, axes="yx")
    >>> cf = EpochConfig(data_dir=".", patch_size=(32, 32), batch_size=2)
    >>> next(EpochGenerator(cf, Pictures(cf)))["data"].shape
    (2, 1, 32, 32)
    """

    cf: EpochConfig
    sampler: StratifiedSampler | ForcingSampler

    def __init__(self, cf: EpochConfig, dataset: Collection) -> None:
        dataset = dataset.under(cf)
        strata: dict[object, list[Sample]] = defaultdict(list)
        for pids in dataset.alternatives():
            label = dataset.raw(pids[0]).attributes.get("label")
            strata[label if cf.balance_classes else None] += _samples_of(cf, dataset, pids)
        mapped = dataset.pids if cf.probability_map else []
        maps = {pid: _foreground_map(cf, dataset[pid]) for pid in mapped}
        kind = EnlargedCrops if cf.has_one_patch_per_case else Crops
        crops = kind(cf.patch_size, dataset.padding, maps)
        sampler = StratifiedSampler(
            dataset, list(strata.values()), crops, cf.extra_data_factor, cf.accumulation
        )
        if cf.p_fg:
            super().__init__(dataset, ForcingSampler(sampler, cf.p_fg, cf.balance_classes))
        else:
            super().__init__(dataset, sampler)


class OrderedGenerator(PatchLoader):
    """Each tile of each case once over all ranks, in order, as for validation.

    Parameters
    ----------
    cf
        The settings, which give the size of tiles and batches. The last batch may be short.
    dataset
        The cases to go through.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.engine import Volume
    >>> class Pictures(Collection):
    ...     def read(self):
    ...         yield Case("a", {"data": Volume(np.eye(64)[None])}, axes="yx")
    >>> cf = EpochConfig(data_dir=".", patch_size=(32, 32), batch_size=3)
    >>> [batch["pid"] for batch in OrderedGenerator(cf, Pictures(cf))]
    [['a', 'a', 'a'], ['a']]
    """

    def __init__(self, cf: EpochConfig, dataset: Collection) -> None:
        dataset = dataset.under(cf)
        if cf.has_one_patch_per_case:
            centred = EnlargedCrops(cf.patch_size, dataset.padding)
            samples = [Sample([pid], centred.centre(dataset.shape_of(pid))) for pid in dataset]
            sampler = OrderedSampler(dataset, samples, centred)
        else:
            samples = each_tile(dataset, each_case(dataset), cf.patch_size)
            sampler = OrderedSampler(dataset, samples, Crops(cf.patch_size, dataset.padding))
        super().__init__(dataset, sampler)


def _samples_of(cf: EpochConfig, dataset: Collection, pids: list[str]) -> list[Sample]:
    """What an epoch holds of one image and its alternatives."""
    if cf.has_one_patch_per_case:
        return [Sample(pids)]
    if not cf.random_patch:
        return each_tile(dataset, [Sample(pids)], cf.patch_size)
    sides = zip(dataset.shape_of(pids[0]), cf.patch_size, strict=True)
    return [Sample(pids)] * math.prod(math.ceil(whole / part) for whole, part in sides)


def _foreground_map(cf: EpochConfig, case: Case) -> ProbabilityMap:
    if "seg" not in case.volumes:
        raise InputError(f"probability_map needs masks, but {case.id} has none")
    by_class = cf.balance_classes or case.mask_kind == "instance"
    return foreground_map(
        case.volumes["seg"], cf.w_foreground, cf.w_background, by_class, cf.discard_border_objects
    )
