"""Check what a network returns for a chunk, and gather it in the coordinates of the case."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from patchmill.utils.boxes import corners, from_corners
from patchmill.utils.types import Array, Shape, to_numpy
from patchmill.validation.blending import Blend, Blender, Slab
from patchmill.validation.tables import box_table, in_table_order, no_boxes
from patchmill.validation.views import View
from patchmill.validation.walks import Walk

_KEYS = {"probabilities", "boxes", "scores", "classes", "regression"}


def checked_output(result: Any, count: int, size: Shape) -> dict[str, Any]:
    """A network's result for `count` tiles as a dict, with `probabilities` as an array."""
    if result is None:
        raise ValueError("the function returned None: return the network's output for the chunk")
    given = result if isinstance(result, Mapping) else {"probabilities": result}
    output = {key: value for key, value in given.items() if value is not None}
    if output.keys() - _KEYS or not output.keys() & {"probabilities", "boxes"}:
        raise ValueError(f"a prediction has the keys {sorted(output)}: choose from {sorted(_KEYS)}")
    if "probabilities" in output:
        _refuse_several_outputs(output["probabilities"])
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


def _refuse_several_outputs(dense: Any) -> None:
    if not isinstance(dense, list | tuple):
        return
    shapes = dict.fromkeys(tuple(getattr(item, "shape", ())) for item in dense)
    if len(shapes) > 1:
        raise ValueError(
            f"the function returned outputs of the shapes {list(shapes)}, as under deep "
            "supervision: return only the one at full size"
        )


class DenseOutputs:
    """Blends the outputs of all tiles and views. The first shows how much finer they are."""

    def __init__(
        self, walk: Walk, blend: Blend, views: int, keeps_all: bool, scratch: Path | None
    ) -> None:
        self._walk, self._blend, self._views = walk, blend, views
        self._keeps_all, self._scratch = keeps_all, scratch
        self._shape: Shape | None = None
        self._scales = np.ones(walk.tiles.shape[1] // 2, int)
        self._blender: Blender | None = None
        self._votes: list[Array] = []

    def add(self, outputs: Array, rows: Array, view: View) -> None:
        """Add the outputs for some rows of the walk's tiles."""
        shape = self._shape = self._shape or outputs.shape[1:]
        if outputs.shape[1:] != shape:
            raise ValueError(f"predictions have the shape {shape} and also {outputs.shape[1:]}")
        if outputs.ndim == 2:
            self._votes.append(outputs.astype(np.float32))
            return
        self._blender = self._blender or self._new_blender(shape[1:])
        for values, tile in zip(outputs, self._walk.tiles[rows], strict=True):
            plain = view.undo(values)
            if self._walk.sliced is not None:
                plain = np.expand_dims(plain, self._walk.sliced + 1)
            self._blender.add(plain, tile * self._scales.repeat(2))

    def take(self, stop: int) -> Iterator[Slab]:
        """Give out what lies before a plane of the case."""
        if self._blender is not None:
            yield from self._blender.take(stop * int(self._scales[self._walk.axis]))

    def result(self) -> Array | None:
        """The mean of outputs for whole tiles, or else all of the blend if that was kept."""
        if self._votes:
            return np.asarray(np.concatenate(self._votes).mean(axis=0))
        return self._blender.everything() if self._blender and self._keeps_all else None

    def _new_blender(self, sides: Shape) -> Blender:
        walk, size = self._walk, list(sides)
        self._scales = np.floor_divide(sides, walk.size)
        if walk.sliced is not None:
            self._scales = np.insert(self._scales, walk.sliced, 1)
            size.insert(walk.sliced, 1)
        depth = None if self._keeps_all else walk.depth * int(self._scales[walk.axis])
        tiles = walk.tiles * self._scales.repeat(2)
        cuts = [cut * int(self._scales[walk.row_axis]) for cut in walk.cuts]
        return Blender(
            tiles, tuple(size), self._blend, self._views, walk.axis, depth, cuts, self._scratch
        )


class BoxOutputs:
    """Collects the boxes of all tiles and views."""

    def __init__(self, walk: Walk, axes: str) -> None:
        # Here the sliced axis comes last, as it does in a store.
        order = sorted(range(len(axes)), key=lambda axis: axis == walk.sliced)
        self._tiles = walk.tiles.reshape(len(walk.tiles), -1, 2)[:, order]
        self._size, self._axes = walk.size, "".join(axes[axis] for axis in order)
        self._parts: list[tuple[Array, ...]] | None = None
        self.has_classes = False

    def add(self, output: dict[str, Any], rows: Array, view: View, source: int) -> None:
        """Add the boxes for some rows of the walk's tiles. `source` numbers view and network."""
        self._parts = self._parts or []
        self.has_classes |= "classes" in output
        for index, tile in enumerate(rows):
            boxes = to_numpy(output["boxes"][index]).astype(float)
            if not boxes.size:
                continue
            classes, scores, regression = self._checked_items(boxes, output, index)
            if "classes" in output:
                classes = view.exchanged(classes)
            lower, upper = self._placed(boxes, tile, view.flips)
            origin = np.broadcast_to([tile, source], (len(boxes), 2))
            # What lies wholly in the padding is not in the scan.
            keep = (lower < upper).all(axis=1)
            parts = from_corners(lower, upper), classes, scores, regression, origin
            self._parts.append(tuple(part[keep] for part in parts))

    def table(self) -> pd.DataFrame | None:
        """All boxes with their `tile` and `view`, or None if the network gives no boxes."""
        if self._parts is None:
            return None
        if not self._parts:
            return no_boxes()
        columns = zip(*self._parts, strict=True)
        boxes, classes, scores, regression, origins = map(np.concatenate, columns)
        boxes = in_table_order(boxes, self._axes)
        table = box_table(boxes, classes[:, 0], scores[:, 0], regression)
        return table.assign(tile=origins[:, 0], view=origins[:, 1])

    def _checked_items(self, boxes: Array, output: dict[str, Any], index: int) -> list[Array]:
        columns = 2 * len(self._size)
        if boxes.shape[1:] != (columns,):
            raise ValueError(f"a tile's boxes have shape {boxes.shape}, not (n, {columns})")
        items = []
        for key, width in (("classes", 1), ("scores", 1), ("regression", 0)):
            if key in output:
                items.append(to_numpy(output[key][index]).reshape(len(boxes), -1))
            else:
                items.append(np.ones((len(boxes), width)))
        is_finite = all(np.isfinite(part).all() for part in (boxes, *items))
        lower, upper = corners(boxes)
        if not is_finite or (lower > upper).any():
            raise ValueError("a predicted box is reversed, or a prediction is not a number")
        return items

    def _placed(self, boxes: Array, tile: int, flips: Shape) -> tuple[Array, Array]:
        """The corners in the case, cut to the tile."""
        lower, upper = corners(boxes)
        dim = len(self._size)
        for axis in flips:
            side = self._size[axis]
            lower[:, axis], upper[:, axis] = side - upper[:, axis], side - lower[:, axis]
        start, stop = self._tiles[tile].T
        if len(start) > dim:
            lower, upper = np.insert(lower, dim, 0, axis=1), np.insert(upper, dim, 1, axis=1)
        return np.clip(lower + start, start, stop), np.clip(upper + start, start, stop)
