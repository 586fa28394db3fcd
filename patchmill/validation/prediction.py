"""Run networks over one case's tiles, and merge what they say."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from patchmill.loaders import TiledIterator
from patchmill.utils.labels import most_likely
from patchmill.utils.types import Array, Batch
from patchmill.validation.blending import Slab
from patchmill.validation.clustering import (
    merge_slices,
    non_max_suppression,
    weighted_box_clustering,
)
from patchmill.validation.options import PredictionOptions
from patchmill.validation.tables import boxes_in, in_array_order, table_order
from patchmill.validation.tile_outputs import BoxOutputs, DenseOutputs, checked_output
from patchmill.validation.views import views_of
from patchmill.validation.walks import Walk, plan_walk, read_chunks
from patchmill.validation.whole_cases import Patients, WholeCaseIterator, as_tiles

Predictor = Callable[[Batch], Any]
"""From a chunk of tiles to `probabilities`, or to a dict with those, `boxes` or both."""


@dataclass
class PatientPrediction:
    """What the networks made of one case. A part that they did not predict is None.

    Parameters
    ----------
    pid
        The case's id.
    probabilities
        float32 `(classes, *spatial)`. It may also be an image, or `(classes,)` for the whole.
    boxes
        A table of boxes in voxels. Its columns mean y, x and z, whatever the order of `axes`.
    axes
        The spatial axes of `probabilities`.
    has_classes
        Whether the boxes came with classes. Otherwise all have class 1.

    Examples
    --------
    >>> import numpy as np
    >>> PatientPrediction("a", np.array([[[0.2, 0.9]]]), None, "yx").labels.tolist()
    [[0, 1]]
    """

    pid: str
    probabilities: Array | None
    boxes: pd.DataFrame | None
    axes: str = "yxz"
    has_classes: bool = True

    @functools.cached_property
    def labels(self) -> Array | None:
        """The most likely class of each voxel."""
        if self.probabilities is None or self.probabilities.ndim == 1:
            return None
        return most_likely(self.probabilities)

    def for_plot(self) -> dict[str, Any]:
        """The `predictions` that `view_batch` takes beside this patient's batch."""
        shown: dict[str, Any] = {"seg": None if self.labels is None else self.labels[None, None]}
        if self.boxes is not None:
            shown |= {"classes": [self.boxes["class"]], "scores": [self.boxes["score"]]}
            shown["boxes"] = [in_array_order(boxes_in(self.boxes), self.axes)]
        return shown


def predict_patient(
    patients: Patients, pid: str, predict: Predictor | Sequence[Predictor], **options: Any
) -> PatientPrediction:
    """Stream one case's tiles through a network, and return all of its blended output.

    That takes four bytes for each voxel and channel. For larger cases, call `predict_all`.

    Parameters
    ----------
    patients
        A data set's `val_patient` or `test`.
    pid
        The id of the case.
    predict
        A function from a chunk of tiles to their predictions, or a list of them as an ensemble.
    **options
        Those of `PredictionOptions`.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.datasets import arrays
    >>> cf, masks = arrays.Config(patch_size=(8, 8)), {"a": np.eye(12, dtype=np.uint8)}
    >>> patients = arrays.PatientBatchIterator(cf, arrays.Dataset(cf, masks, masks, "yx"))
    >>> prediction = predict_patient(patients, "a", lambda chunk: chunk["data"])
    >>> prediction.probabilities.shape, int(prediction.labels.trace())
    ((1, 12, 12), 12)
    """
    tiled, settings = as_tiles(patients), PredictionOptions(**options)
    walk = plan_walk(tiled, pid, settings.tiles_per_chunk, saves_memory=False)
    try:
        return predict_case(tiled, walk, read_chunks(tiled, walk), predict, settings)
    except MemoryError as error:
        raise MemoryError(f"{error}: predict_all takes {pid} slab by slab") from None


def predict_case(
    patients: TiledIterator,
    walk: Walk,
    chunks: Iterator[Batch],
    predict: Predictor | Sequence[Predictor],
    settings: PredictionOptions,
    receive: Callable[[Slab], None] | None = None,
    scratch: Path | None = None,
) -> PatientPrediction:
    """Take a walk's chunks. Finished slabs go to `receive`, or without it into the result."""
    networks = [predict] if callable(predict) else list(predict)
    views, axes = views_of(patients, walk.pid, settings), patients.dataset.axes_of(walk.pid)
    is_adjusted = isinstance(patients, WholeCaseIterator)
    view_count = len(views) * len(networks)
    keeps_all = is_adjusted or receive is None
    dense = DenseOutputs(walk, settings.blend, view_count, keeps_all, scratch)
    found = BoxOutputs(walk, axes)
    for number, rows in enumerate(walk.chunks):
        chunk = next(chunks)
        for view_number, view in enumerate(views):
            shown = view.show(patients, chunk)
            for source, network in enumerate(networks, start=view_number * len(networks)):
                output = checked_output(network(shown), len(rows), walk.size)
                if "probabilities" in output:
                    dense.add(output["probabilities"], rows, view)
                if "boxes" in output:
                    found.add(output, rows, view, source)
                del output
        del chunk, shown
        if receive is not None and not is_adjusted:
            for slab in dense.take(walk.finished_by(number)):
                receive(slab)

    boxes, blended = found.table(), dense.result()
    if boxes is not None:
        boxes = _merged(boxes, patients, walk, view_count, settings)
    if isinstance(patients, WholeCaseIterator) and blended is not None and blended.ndim > 1:
        blended = patients.restore(walk.pid, blended)
        if receive is not None:
            receive(Slab(blended, 0, 0, blended.shape[1:]))
            blended = None
    return PatientPrediction(walk.pid, blended, boxes, axes, found.has_classes)


def _merged(
    boxes: pd.DataFrame,
    patients: TiledIterator,
    walk: Walk,
    view_count: int,
    settings: PredictionOptions,
) -> pd.DataFrame:
    """One box for each object, from those of all tiles, views and slices."""
    order = table_order(patients.dataset.axes_of(walk.pid))
    tiles = walk.tiles.reshape(len(walk.tiles), -1, 2)[:, order].reshape(walk.tiles.shape)
    if settings.clustering == "wbc":
        boxes = weighted_box_clustering(boxes, tiles, view_count, settings.clustering_iou)
    else:
        boxes = non_max_suppression(boxes, tiles, settings.clustering_iou)
    if walk.sliced is not None and patients.merges_slices:
        boxes = merge_slices(boxes, settings.merge_3D_iou)
    if isinstance(patients, WholeCaseIterator):
        boxes = patients.restore_boxes(walk.pid, boxes)
    return boxes
