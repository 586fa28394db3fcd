"""Fast, reproducible patch sampling and augmentation for detection and segmentation.

Ask `help()` about a name in one of these:

- `patchmill.datasets.volumes`, `.microscopy`, `.arrays` and others: from your data to batches.
- `patchmill.transforms`: the augmentation.
- `patchmill.loaders`: `MultiThreadedAugmenter`, and the parts of a data set.
- `patchmill.plots`: `view_batch`.
- `patchmill.validation`: `validate`, `predict_all` and the metrics.
"""

__version__ = "0.2.0.dev0"
