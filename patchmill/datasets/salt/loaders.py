"""Batches of whole pictures, adjusted to the network's size."""

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.salt.config import Config
from patchmill.datasets.salt.dataset import Dataset
from patchmill.engine.draft import Draft
from patchmill.loaders import PatchLoader, Ticket
from patchmill.loaders.patches import add_patches
from patchmill.loaders.samplers.epochs import EndlessSampler, OrderedSampler, each_case
from patchmill.loaders.samplers.placement import WholeCases
from patchmill.transforms import Compose
from patchmill.utils.errors import InputError


@with_shared_sections
class BatchGenerator(PatchLoader):
    """An endless stream, reshuffled after each pass. `weight` is 1 on a picture, 0 on padding.

    With `cf.mixup` a training batch is twice as large, until `cf.pipeline` mixes it. When
    `validating`, a pass is each picture once, in order.
    """

    cf: Config
    wraps_around = True

    def __init__(self, cf: Config, dataset: Dataset, validating: bool = False) -> None:
        kept = [pid for pid in dataset if not (cf.filter_vert_hori and dataset.is_striped(pid))]
        if not kept and not validating:
            raise InputError("filter_vert_hori leaves no picture: switch it off")
        dataset = dataset.subset(kept).under(cf)
        samples, crops = each_case(dataset), adjustment(cf, dataset)
        if validating:
            super().__init__(dataset, OrderedSampler(dataset, samples, crops))
        else:
            super().__init__(dataset, EndlessSampler(dataset, samples, crops, bool(cf.mixup)))
        mixes_pairs = cf.mixup and not validating
        self.samples_per_pass = (len(kept) + 1) // 2 if mixes_pairs else len(kept)
        self.batches_per_pass = len(range(0, self.samples_per_pass, cf.batch_size))

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        add_patches(draft, self.dataset, self.sampler.picks(ticket), with_weight=True)

    def pipeline(self) -> Compose:
        return self.cf.pipeline(self.cf.do_aug and not self.repeatable, mix=not self.repeatable)


def adjustment(cf: Config, dataset: Dataset) -> WholeCases:
    """How the pictures reach the network's size."""
    crops = WholeCases(cf.patch_size, cf.adjust)
    if cf.adjust != "never" or cf.batch_size > 1 or cf.mixup:
        crops.check({pid: dataset.shape_of(pid) for pid in dataset})
    return crops
