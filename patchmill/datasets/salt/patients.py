"""Whole pictures for prediction, and the way back to their own size."""

from patchmill.datasets.salt.config import Config
from patchmill.datasets.salt.dataset import Dataset
from patchmill.datasets.salt.loaders import adjustment
from patchmill.engine.draft import Draft
from patchmill.loaders import PatchLoader, Ticket
from patchmill.loaders.samplers.epochs import OrderedSampler, each_case
from patchmill.loaders.samplers.placement import WholeCases
from patchmill.utils.types import Array, Shape
from patchmill.validation.whole_cases import WholeCaseIterator


class OrderedBatches(PatchLoader):
    """One pass over all pictures in order, with `original_shape` and perhaps `path` for each."""

    cf: Config

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        dataset = dataset.under(cf.replace(num_val_batches="all"))
        self.placement = adjustment(cf, dataset)
        super().__init__(dataset, OrderedSampler(dataset, each_case(dataset), self.placement))

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        super().fill(draft, ticket)
        cases = [self.dataset[pid] for pid in draft.batch["pid"]]
        draft.batch["original_shape"] = [case.shape for case in cases]
        if self.cf.with_path:
            draft.batch["path"] = [str(case.source) for case in cases]


class PatientBatchIterator(WholeCaseIterator):
    """Each picture as one tile at the scale of training, and as it is in the `patient_` keys."""

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        # Alone in their batches, pictures may differ in size.
        loader = OrderedBatches(cf.replace(batch_size=1, mixup=None), dataset)
        super().__init__(loader, loader.placement)
        self.cf = cf


def restore(cf: Config, prediction: Array, original_shape: Shape) -> Array:
    """Undo `cf.adjust` for one prediction `(c, H, W)`: crop it, or resize it back bilinearly."""
    return WholeCases(cf.patch_size, cf.adjust).restore(prediction, original_shape)
