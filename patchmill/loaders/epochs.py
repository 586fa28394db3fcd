"""Epochs of patches, for data sets whose cases need no index of their objects."""

from collections import defaultdict
from typing import Literal, Self

from pydantic import model_validator

from patchmill.loaders.collection import Collection
from patchmill.loaders.config import NormalisationName, PatchConfig
from patchmill.loaders.patches import PatchLoader
from patchmill.loaders.samplers.epochs import (
    OrderedSampler,
    Sample,
    StratifiedSampler,
    each_case,
    each_tile,
)
from patchmill.loaders.samplers.placement import Crops, EnlargedCrops, foreground_map
from patchmill.readers.case import Case
from patchmill.utils.errors import InputError
from patchmill.utils.probability import ProbabilityMap
from patchmill.utils.settings import Count, Probability


class EpochConfig(PatchConfig):
    """How epochs of patches are sampled. `docs/sampling.md` explains each setting."""

    dim: Literal[2, 3] = 2
    normalisation: NormalisationName | None = "div"

    random_patch: bool = False
    probability_map: bool = False
    discard_border_objects: bool = False
    w_foreground: Probability = 0.94
    w_background: Probability = 0.06
    balance_classes: bool = True
    extra_data_factor: Count = 1
    accumulation: Count = 1

    @property
    def has_one_patch_per_case(self) -> bool:
        """Whether a patch stands for its whole image, as in classification."""
        return False

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.probability_map and not self.random_patch:
            raise ValueError("probability_map needs random_patch")
        return self


class EpochGenerator(PatchLoader):
    """Training epochs, each in a new order. All ranks get the same number of batches."""

    cf: EpochConfig
    sampler: StratifiedSampler

    def __init__(self, cf: EpochConfig, dataset: Collection) -> None:
        dataset = dataset.under(cf)
        samples = [Sample(pids) for pids in dataset.alternatives()]
        if not (cf.random_patch or cf.has_one_patch_per_case):
            samples = each_tile(dataset, samples, cf.patch_size)
        strata = defaultdict(list)
        for sample in samples:
            label = dataset.raw(sample.pids[0]).attributes.get("label")
            strata[label if cf.balance_classes else None].append(sample)
        maps = {pid: _map(cf, dataset[pid]) for pid in dataset} if cf.probability_map else {}
        kind = EnlargedCrops if cf.has_one_patch_per_case else Crops
        crops = kind(cf.patch_size, dataset.padding, maps)
        sampler = StratifiedSampler(
            dataset, list(strata.values()), crops, cf.extra_data_factor, cf.accumulation
        )
        super().__init__(dataset, sampler)


class OrderedGenerator(PatchLoader):
    """Each tile of each case once over all ranks, in order."""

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


def _map(cf: EpochConfig, case: Case) -> ProbabilityMap:
    if "seg" not in case.volumes:
        raise InputError(f"probability_map needs masks, but {case.id} has none")
    by_class = cf.balance_classes and case.mask_kind == "semantic"
    return foreground_map(
        case.volumes["seg"], cf.w_foreground, cf.w_background, by_class, cf.discard_border_objects
    )
