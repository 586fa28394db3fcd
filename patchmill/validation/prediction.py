"""Run networks over one patient's tiles, and merge what they say."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import kinds_of
from patchmill.engine.plan import Plan
from patchmill.loaders import TiledIterator
from patchmill.utils.boxes import corners, from_corners
from patchmill.utils.config import Settings
from patchmill.utils.labels import most_likely
from patchmill.utils.settings import Axes, Count, Probability
from patchmill.utils.types import Array, Batch, Shape, to_numpy
from patchmill.validation.blending import Blend, Blender
from patchmill.validation.clustering import (
    merge_slices,
    non_max_suppression,
    weighted_box_clustering,
)
from patchmill.validation.tables import (
    box_table,
    boxes_in,
    in_array_order,
    in_table_order,
    table_order,
)
from patchmill.validation.views import mirrored_views
from patchmill.validation.whole_cases import Patients, WholeCaseIterator, as_tiles

Predictor = Callable[[Batch], Any]
"""From a chunk of tiles to `probabilities`, or to a dict with those, `boxes` or both."""

_KEYS = {"probabilities", "boxes", "scores", "classes", "regression"}


class PredictionOptions(Settings):
    """How tiles become a patient. `docs/validation.md` explains each option."""

    test_aug: bool | tuple[Axes, ...] | None = None
    tiles_per_chunk: Count | None = None
    blend: Blend = "gaussian"
    clustering: Literal["wbc", "nms"] = "wbc"
    clustering_iou: Probability = 0.1
    merge_3D_iou: Probability = 0.1


@dataclass
class PatientPrediction:
    """What the networks made of one patient. A part that they did not predict is None."""

    pid: str
    probabilities: Array | None
    """float32 `(classes, *spatial)`. It may also be an image, or `(classes,)` for the whole."""
    boxes: pd.DataFrame | None
    """Its columns mean y, x and z, whatever the order of `axes`."""
    axes: str = "yxz"
    has_classes: bool = True
    """Whether the boxes came with classes. Otherwise all have class 1."""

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
    """Stream a patient's tiles through a function or an ensemble. See `PredictionOptions`."""
    return predict_with(as_tiles(patients), pid, predict, PredictionOptions(**options))


def views_of(patients: TiledIterator, pid: str, settings: PredictionOptions) -> list[Shape]:
    """The axes of a tile that each of its views flips."""
    axes, sliced = patients.dataset.axes_of(pid), patients.sliced_axis(pid)
    tile_axes = axes if sliced is None else axes.replace(axes[sliced], "")
    return mirrored_views(settings.test_aug, patients.cf, tile_axes)


def predict_with(
    patients: TiledIterator,
    pid: str,
    predict: Predictor | Sequence[Predictor],
    settings: PredictionOptions,
) -> PatientPrediction:
    """`predict_patient` with checked settings."""
    tiles = patients.tiles(pid)
    size = patients.size_of(pid) if isinstance(patients, WholeCaseIterator) else patients.tile_size
    networks = [predict] if callable(predict) else list(predict)
    axes, sliced = patients.dataset.axes_of(pid), patients.sliced_axis(pid)
    # Here the sliced axis comes last, as it does in a store.
    order = sorted(range(len(axes)), key=lambda axis: axis == sliced)
    places = tiles.reshape(len(tiles), -1, 2)[:, order].reshape(tiles.shape)
    mirrors = views_of(patients, pid, settings)
    views = len(mirrors) * len(networks)
    dense = _Dense(places, size, settings.blend, views)
    found = _Boxes(places, size, "".join(axes[axis] for axis in order))
    count = settings.tiles_per_chunk or patients.tiles_per_chunk
    for first in range(0, len(tiles), count):
        chunk = patients.chunk(pid, tiles[first : first + count])
        for mirror, flips in enumerate(mirrors):
            view = _mirrored(chunk, flips, size)
            for number, network in enumerate(networks):
                output = _checked(network(view), len(chunk["data"]), size)
                if "probabilities" in output:
                    dense.add(output["probabilities"], first, flips)
                if "boxes" in output:
                    found.add(output, first, flips, mirror * len(networks) + number)
        del chunk, view, output

    boxes, blended = found.table(), dense.result()
    if boxes is not None:
        tiles = tiles.reshape(len(tiles), -1, 2)[:, table_order(axes)].reshape(tiles.shape)
        if settings.clustering == "wbc":
            boxes = weighted_box_clustering(boxes, tiles, views, settings.clustering_iou)
        else:
            boxes = non_max_suppression(boxes, tiles, settings.clustering_iou)
        if sliced is not None and patients.merges_slices:
            boxes = merge_slices(boxes, settings.merge_3D_iou)
        if isinstance(patients, WholeCaseIterator):
            boxes = patients.restore_boxes(pid, boxes)
    if blended is not None and blended.ndim > 1:
        if sliced is not None:
            blended = np.moveaxis(blended, -1, sliced + 1)
        if isinstance(patients, WholeCaseIterator) and blended.shape[1:] == size:
            blended = patients.placement.restore(blended, patients.dataset.shape_of(pid))
    return PatientPrediction(pid, blended, boxes, axes, found.has_classes)


class _Dense:
    """Blends the outputs of all tiles and views. The first shows how much finer they are."""

    def __init__(self, tiles: Array, size: Shape, blend: Blend, views: int) -> None:
        self._tiles, self._size, self._blend, self._views = tiles, size, blend, views
        self._shape: Shape | None = None
        self._blender: Blender | None = None
        self._votes: list[Array] = []

    def add(self, outputs: Array, first: int, flips: Shape) -> None:
        shape = self._shape = self._shape or outputs.shape[1:]
        if outputs.shape[1:] != shape:
            raise ValueError(f"predictions have the shape {shape} and also {outputs.shape[1:]}")
        if outputs.ndim == 2:
            self._votes.append(outputs.astype(np.float32))
            return
        if self._blender is None:
            scales = np.ones(self._tiles.shape[1] // 2, int)
            scales[: len(self._size)] = np.floor_divide(shape[1:], self._size)
            self._tiles = self._tiles * scales.repeat(2)
            self._blender = Blender(self._tiles, shape[1:], self._blend, self._views)
        for tile, values in enumerate(outputs, start=first):
            self._blender.add(np.flip(values, tuple(axis + 1 for axis in flips)), self._tiles[tile])

    def result(self) -> Array | None:
        if self._votes:
            return np.asarray(np.concatenate(self._votes).mean(axis=0))
        return None if self._blender is None else self._blender.result


class _Boxes:
    """Collects the boxes of all tiles and views in the scan's coordinates."""

    def __init__(self, tiles: Array, size: Shape, axes: str) -> None:
        self._tiles, self._size, self._axes = tiles, size, axes
        self._rows: list[tuple[Array, ...]] | None = None
        self.has_classes = False

    def add(self, output: dict[str, Any], first: int, flips: Shape, view: int) -> None:
        self._rows, dim = self._rows or [], len(self._size)
        self.has_classes |= "classes" in output
        for index, given in enumerate(output["boxes"]):
            if not (boxes := to_numpy(given).astype(float)).size:
                continue
            if boxes.shape[1:] != (2 * dim,):
                raise ValueError(f"a tile's boxes have shape {boxes.shape}, not (n, {2 * dim})")
            values = [
                to_numpy(output[key][index]).reshape(len(boxes), -1)
                if key in output
                else np.ones((len(boxes), width))
                for key, width in (("classes", 1), ("scores", 1), ("regression", 0))
            ]
            lower, upper = corners(boxes)
            if (
                not all(np.isfinite(part).all() for part in (boxes, *values))
                or (lower > upper).any()
            ):
                raise ValueError("a predicted box is reversed, or a prediction is not a number")
            for axis in flips:
                lower[:, axis], upper[:, axis] = (
                    self._size[axis] - upper[:, axis],
                    self._size[axis] - lower[:, axis],
                )
            start, stop = self._tiles[first + index].reshape(-1, 2).T
            if len(start) > dim:
                lower, upper = np.insert(lower, dim, 0, axis=1), np.insert(upper, dim, 1, axis=1)
            lower, upper = (np.clip(ends + start, start, stop) for ends in (lower, upper))
            origin = np.broadcast_to([first + index, view], (len(boxes), 2))
            # What lies wholly in the padding is not in the scan.
            keep = (lower < upper).all(axis=1)
            self._rows.append(
                tuple(part[keep] for part in (from_corners(lower, upper), *values, origin))
            )

    def table(self) -> pd.DataFrame | None:
        if not self._rows:
            return None if self._rows is None else box_table(np.empty((0, 6)), 1)
        boxes, classes, scores, regression, origins = map(
            np.concatenate, zip(*self._rows, strict=True)
        )
        table = box_table(
            in_table_order(boxes, self._axes), classes[:, 0], scores[:, 0], regression
        )
        return table.assign(tile=origins[:, 0], view=origins[:, 1])


def _mirrored(chunk: Batch, flips: Shape, size: Shape) -> Batch:
    draft = Draft(chunk)
    if flips:
        draft.move(
            kinds_of(chunk), [Plan.reorient(size, range(len(size)), flips)] * len(chunk["data"])
        )
    return draft.resolve()


def _checked(result: Any, count: int, size: Shape) -> dict[str, Any]:
    given = result if isinstance(result, Mapping) else {"probabilities": result}
    output = {key: value for key, value in given.items() if value is not None}
    if output.keys() - _KEYS or not output.keys() & {"probabilities", "boxes"}:
        raise ValueError(f"a prediction has the keys {sorted(output)}: choose from {sorted(_KEYS)}")
    if "probabilities" in output:
        dense = output["probabilities"] = to_numpy(output["probabilities"])
        sides = dense.shape[2:]
        is_multiple = len(sides) == len(size) and all(sides) and not np.mod(sides, size).any()
        if dense.ndim != 2 and not is_multiple:
            raise ValueError(
                f"probabilities have shape {dense.shape}, not (tiles, classes, *{size})"
            )
    for key, value in output.items():
        if len(value) != count:
            raise ValueError(f"{key!r} has {len(value)} entries for a chunk of {count} tiles")
    return output
