"""Batches of whole cases, which are resized or padded to the network's size."""

from patchmill.engine.draft import Draft
from patchmill.loaders.base import Ticket
from patchmill.loaders.collection import Collection
from patchmill.loaders.patches import PatchLoader
from patchmill.loaders.samplers.epochs import OrderedSampler, each_case
from patchmill.loaders.samplers.placement import WholeCases


class WholeCaseBatches(PatchLoader):
    """One pass over all cases in order, with `original_shape` and perhaps `path` for each."""

    def __init__(self, dataset: Collection, placement: WholeCases, with_path: bool) -> None:
        dataset = dataset.under(dataset.cf.replace(num_val_batches="all"))
        super().__init__(dataset, OrderedSampler(dataset, each_case(dataset), placement))
        self.placement, self.with_path = placement, with_path

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        super().fill(draft, ticket)
        cases = [self.dataset[pid] for pid in draft.batch["pid"]]
        draft.batch["original_shape"] = [case.shape for case in cases]
        if self.with_path:
            draft.batch["path"] = [str(case.source) for case in cases]
