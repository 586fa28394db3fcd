"""Whole pictures for prediction, and the way back to their own size."""

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.salt.config import Config
from patchmill.datasets.salt.dataset import Dataset
from patchmill.datasets.salt.loaders import adjustment
from patchmill.loaders.samplers.placement import WholeCases
from patchmill.loaders.whole_cases import WholeCaseBatches
from patchmill.utils.types import Array, Shape
from patchmill.validation.whole_cases import WholeCaseIterator


def ordered_batches(cf: Config, dataset: Dataset) -> WholeCaseBatches:
    """All pictures once, unfiltered and without augmentation."""
    return WholeCaseBatches(dataset.under(cf), adjustment(cf, dataset), cf.with_path)


@with_shared_sections
class PatientBatchIterator(WholeCaseIterator):
    """Each picture as one tile at the scale of training, and as it is in the `patient_` keys."""

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        # Alone in their batches, pictures may differ in size.
        loader = ordered_batches(cf.replace(batch_size=1, mixup=None), dataset)
        super().__init__(loader, loader.placement)
        self.cf = cf


def restore(cf: Config, prediction: Array, original_shape: Shape) -> Array:
    """Undo `cf.adjust` for one prediction `(c, H, W)`: crop it, or resize it back bilinearly.

    Parameters
    ----------
    cf
        The settings by which the picture was adjusted.
    prediction, original_shape
        The network's output for it, and its own height and width in pixels.

    Examples
    --------
    >>> import numpy as np
    >>> restore(Config(data_dir="salt"), np.ones((1, 128, 128)), (101, 101)).shape
    (1, 101, 101)
    """
    return WholeCases(cf.patch_size, cf.adjust).restore(prediction, original_shape)
