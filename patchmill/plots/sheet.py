"""Decide which panels each view of a batch gets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from patchmill.plots.masks import annotation_in, prediction_in
from patchmill.plots.panels import Column, Panel
from patchmill.plots.sides import is_mirrored, sides_in
from patchmill.plots.style import literal
from patchmill.plots.views import View, axes_of
from patchmill.plots.windows import Layer, layers_of
from patchmill.transforms.base import spacings_of
from patchmill.utils.label_scheme import LabelScheme
from patchmill.utils.types import Array, Batch, to_numpy

_MOST_CHANNELS = 4
_IMAGE_KINDS = ("image", "continuous", "weight")


class Sheet:
    """What the views of one batch share, and the column of panels for each."""

    def __init__(
        self,
        batch: Batch,
        predictions: Mapping[str, Any] | None,
        rgb: bool | None,
        window: Any,
        boxes: bool | None,
        sides: bool,
    ) -> None:
        self.batch, self.predictions = batch, predictions
        self.boxes, self.sides = boxes, sides
        self.scheme = LabelScheme.of(batch)
        seg = batch.get("seg")
        chosen = int(batch.get("plot_bg_chan", 0))
        data = layers_of("data", batch["data"], seg, rgb, window, max(_MOST_CHANNELS, chosen + 1))
        self.layers = data[:_MOST_CHANNELS]
        self.background = data[min(chosen, len(data) - 1)]
        if "plot_bg" in batch:
            (self.background,) = layers_of("plot_bg", batch["plot_bg"], seg, False, None, 1)
        for key, kind in batch.get("kinds", {}).items():
            if kind in _IMAGE_KINDS and key != "plot_bg" and batch.get(key) is not None:
                # Three channels of other kinds, such as heat maps, are no colours.
                as_colours = data[0].is_rgb and (kind == "image" or key == "target")
                names = batch.get("instance_channels", ()) if key == "instance_targets" else ()
                self.layers += layers_of(
                    key, batch[key], None, as_colours, None, _MOST_CHANNELS, names
                )

    def shows_boxes(self, source: Mapping[str, Any]) -> bool:
        """Whether to draw the boxes of the batch, or those of the predictions."""
        if self.boxes is not None:
            return self.boxes
        return not (self.scheme.mask_kind == "semantic" and _has_mask(source))

    def captions(self, views: list[View]) -> list[str]:
        """Each layer's window, and what is left out."""
        captions = [layer.caption for layer in [*self.layers, self.background]]
        samples = len(self.batch["data"])
        sample_count = len({view.sample for view in views})
        if sample_count < samples:
            captions.append(f"{sample_count} of {samples} samples are shown")
        for layer in self.layers:
            if (channels := self.batch[layer.key].shape[1]) > _MOST_CHANNELS:
                captions.append(f"{_MOST_CHANNELS} of {channels} channels of {layer.key} are shown")
        if self.batch.get("unknown_axis") in views[0].plane_axes:
            captions.append("the aspect is not to scale: 2D tiles do not give their thickness")
        return list(dict.fromkeys(captions))

    def column(self, view: View) -> Column:
        """A view's images, its annotation and its prediction."""
        batch = self.batch
        panels = [self._panel(layer, view) for layer in self.layers]
        background = self._panel(self.background, view)
        # On colours, a mask's own could not be told.
        background = background._replace(picture=background.picture.mean(axis=0, keepdims=True))
        if batch.get("seg") is not None or batch.get("bb_target") is not None:
            panel = background._replace(name="annotation")
            if batch.get("seg") is not None:
                panel = panel._replace(mask=annotation_in(batch, view))
            if self.shows_boxes(batch):
                items = map(batch.get, ("bb_target", "class_targets", "regression_targets"))
                panel = panel._replace(boxes=view.objects(*items))
            panels.append(panel)
        if self.predictions is not None:
            panel = background._replace(name="prediction")
            if _has_mask(self.predictions):
                panel = panel._replace(mask=prediction_in(self.predictions, view, self.scheme))
            if self.shows_boxes(self.predictions):
                items = map(self.predictions.get, ("boxes", "classes", "scores", "regression"))
                panel = panel._replace(boxes=view.objects(*items))
            panels.append(panel)
        spacing = self._spacing(view.sample)
        down, across = view.plane_axes
        sides = sides_in(batch, view.sample, view.plane_axes, spacing) if self.sides else {}
        # The head belongs at the top.
        is_upside_down = (batch.get("orientation") or "")[down : down + 1] == "S"
        aspect = float(spacing[down] / spacing[across])
        return Column(self._title(view), panels, aspect, sides, is_upside_down)

    def _panel(self, layer: Layer, view: View) -> Panel:
        depth = None if view.axis is None else self.batch["data"].shape[view.axis + 2]
        picture = view.plane(self.batch[layer.key], depth)[layer.channels]
        return Panel(layer.name, picture, layer.window)

    def _spacing(self, sample: int) -> Array:
        count, dim = len(self.batch["data"]), self.batch["data"].ndim - 2
        given = self.batch.get("spacing")
        spacings = spacings_of({"spacing": None if given is None else to_numpy(given)}, count, dim)
        return np.ones(dim) if spacings is None else np.asarray(spacings[sample])

    def _title(self, view: View) -> str:
        batch = self.batch
        pids = batch.get("pid", range(len(batch["data"])))
        parts = [literal(pids if isinstance(pids, str) else pids[view.sample], 22)]
        if view.axis is not None:
            parts.append(f"{axes_of(batch)[view.axis]}={view.depth}")
        if batch.get("label") is not None:
            label = int(batch["label"][view.sample])
            parts.append(literal(self.scheme.class_names.get(label, label), 14))
        if "rater_id" in batch:
            parts.append(f"reader {int(batch['rater_id']) + 1}")
        if self.sides and is_mirrored(batch, view.sample):
            parts.append("mirrored")
        return "  ".join(parts)


def _has_mask(source: Mapping[str, Any]) -> bool:
    return source.get("seg") is not None or source.get("probabilities") is not None
