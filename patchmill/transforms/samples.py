"""Pipelines for one sample, as a map-style `Dataset` holds them."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from patchmill.engine.kinds import ARRAY_KINDS, USUAL_KINDS, require
from patchmill.transforms.compose import Compose, Step
from patchmill.utils.types import Batch


class OnSample:
    """Run a transform on one sample, whose image is `(c, *spatial)` without a batch axis.

    Its labels may lack the channel axis. Boxes, points and their items are one array each. If the
    image is a tensor, arrays come back as plain tensors. A class label passes through.

    Parameters
    ----------
    transform
        Any step or pipeline.
    data_key, label_key
        What the sample calls `data` and `seg`, such as MONAI's "image" and "label".

    Examples
    --------
    >>> from patchmill.transforms import CenterCropTransform
    >>> crop = OnSample(CenterCropTransform(4), "image", "label")
    >>> sample = crop({"image": np.ones((3, 8, 8)), "label": np.ones((8, 8), int)})
    >>> sample["image"].shape, sample["label"].shape
    ((3, 4, 4), (4, 4))
    """

    def __init__(self, transform: Step, data_key: str = "data", label_key: str = "seg") -> None:
        self.pipeline = Compose([transform])
        self.data_key, self.label_key = data_key, label_key

    def __call__(self, sample: Mapping[str, Any], seed: int | None = None) -> dict[str, Any]:
        """Transform a sample. The seed is by default taken from NumPy's global generator."""
        if not isinstance(sample, Mapping):
            given = type(sample).__name__
            raise TypeError(f"a sample is a dict, not {given}: pass {{{self.data_key!r}: image}}")
        image = require(dict(sample), self.data_key)
        names = {self.data_key: "data"}
        if np.ndim(sample.get(self.label_key, 0)) > 1:
            names[self.label_key] = "seg"
        batch = {names.get(key, key): value for key, value in sample.items()}
        lacks_channel = np.ndim(batch.get("seg", 0)) == np.ndim(image) - 1
        if lacks_channel:
            batch["seg"] = batch["seg"][None]
        batched = _add_batch_axis(batch)
        if "seg" not in batch:
            _check_that_no_mask_stays(batch, batched)
        result = self.pipeline.run(batch, seed)
        torch = sys.modules.get("torch")
        convert = torch.as_tensor if torch and isinstance(image, torch.Tensor) else np.asarray

        def unbatch(value: Any) -> Any:
            is_numeric = isinstance(value[0], np.ndarray) and value[0].dtype.kind in "biuf"
            return convert(value[0]) if is_numeric else value[0]

        for key, value in result.items():
            if key == "seg_scales":
                result[key] = list(map(unbatch, value))
            elif key == "spacing":
                result[key] = value[0] if np.ndim(value) == 2 else value
            elif (key in batched or key not in batch) and isinstance(value, list | np.ndarray):
                result[key] = unbatch(value)
        if lacks_channel and len(result["seg"]) == 1:
            result["seg"] = result["seg"][0]
        own_names = {"data": self.data_key, "seg": self.label_key}
        return {own_names.get(key, key): value for key, value in result.items()}


def _add_batch_axis(batch: Batch) -> list[str]:
    """Change the keys whose kind is known, and return them."""
    kinds = {"data": "image", "seg": "label"} | USUAL_KINDS | (batch.get("kinds") or {})
    kinds = dict.fromkeys(batch.get("units") or (), "size") | kinds
    keys = [key for key in kinds if batch.get(key) is not None]
    for key in keys:
        values = np.asarray(batch[key])
        batch[key] = values[None] if kinds[key] in ARRAY_KINDS else [values]
    return keys


def _check_that_no_mask_stays(batch: Batch, declared: list[str]) -> None:
    grid = batch["data"].shape[2:]
    for key, value in batch.items():
        if key not in declared and tuple(getattr(value, "shape", ())[-len(grid) :]) == grid:
            raise ValueError(
                f"{key!r} has the image's shape, but would not move with it: set "
                f"label_key={key!r}, or declare it in the sample's 'kinds'"
            )
