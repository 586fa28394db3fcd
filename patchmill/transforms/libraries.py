"""Run a transform of TorchIO, MONAI, batchgeneratorsv2 or albumentations on each sample.

All keys that hold images become the channels of one image, and likewise for labels. A library is
imported only when one of its transforms is in hand.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from patchmill.engine.kinds import ITEM_OF, kinds_of
from patchmill.utils.axes import slice_axis
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.labels import as_labels
from patchmill.utils.types import Array, Batch

_MONAI_IMAGE_KEYS, _MONAI_LABEL_KEYS = ("data", "image", "img"), ("seg", "label", "mask")
# Splines and noise take values in [0, 1] a little beyond it.
_OVERSHOOT = 0.5
# The libraries move labels as float32. Larger ones, such as colours' codes, travel by their rank.
_EXACT_IN_FLOAT = 2**24
_DIRECTIONS = dict(zip("RASLPI", np.vstack([np.eye(3), -np.eye(3)]), strict=True))
_BATCHGENERATORS_GEOMETRY = (
    "batchgenerators.transforms.crop_and_pad_transforms",
    "batchgenerators.transforms.spatial_transforms",
)


class Sample(NamedTuple):
    """Float32 arrays `(c, *spatial)`, and their grid."""

    image: Array
    labels: Array | None
    spacing: Array
    axes: str | None
    orientation: str | None


def library_of(step: Any) -> str | None:
    """The library whose transform a step is, if it is one of those that we can call."""
    return _library_of_class(type(step))  # type: ignore[arg-type]


def moves_voxels(step: Any) -> bool:
    """Whether a library's transform may do more than change values, so that boxes go stale."""
    if library_of(step):
        return not all(map(_changes_values_only, _leaves(step)))
    is_geometric = type(step).__module__ in _BATCHGENERATORS_GEOMETRY
    shifts_channels = type(step).__name__ in ("ChannelTranslation", "MisalignTransform")
    return is_geometric and not shifts_channels and getattr(step, "data_key", "data") == "data"


def run_on_samples(step: Any, batch: Batch) -> Batch:
    """Transform a batch, whose arrays may be changed, with another library's transform."""
    kinds = kinds_of(batch)
    images = {key: batch[key] for key, kind in kinds.items() if kind == "image"}
    labels = {}
    if moves_voxels(step):
        _check_that_all_can_follow(kinds)
        labels = {key: batch[key] for key, kind in kinds.items() if kind == "label"}
    large_ids = {key: _ids_in(masks) for key, masks in labels.items() if _is_too_large(masks)}
    for key, ids in large_ids.items():
        labels[key] = [ids.searchsorted(mask) + IGNORE for mask in labels[key]]

    count, dim = len(batch["data"]), np.ndim(batch["data"][0]) - 1
    has_spacing = np.shape(batch.get("spacing", ()))[-1:] == (dim,)
    spacings = np.broadcast_to(batch["spacing"] if has_spacing else 1.0, (count, dim))
    call = _CALLS[str(library_of(step))]
    results = []
    for index, spacing in enumerate(spacings):
        image = _concatenate_channels(images, index)
        masks = _concatenate_channels(labels, index) if labels else None
        sample = Sample(image, masks, spacing, batch.get("axes"), _orientation(batch))
        results.append(call(step, sample))

    changed = _split_channels(images, [result.image for result in results])
    for key, values in _split_channels(labels, [result.labels for result in results]).items():
        changed[key] = _labels_like(values, batch[key][0].dtype, key)
    for key, ids in large_ids.items():
        changed[key] = ids[changed[key] - IGNORE].astype(changed[key].dtype)
    new_spacings = np.array([result.spacing for result in results])
    if has_spacing and not np.allclose(new_spacings, spacings):
        changed["spacing"] = new_spacings
    return batch | changed


def _call_torchio(step: Any, sample: Sample) -> Sample:
    import torchio

    dim, affine = len(sample.spacing), _affine(sample)
    volumes = {
        "data": (torchio.ScalarImage, sample.image),
        "seg": (torchio.LabelMap, sample.labels),
    }
    subject = {
        key: kind(tensor=values if dim == 3 else values[..., None], affine=affine)
        for key, (kind, values) in volumes.items()
        if values is not None
    }
    result = step(torchio.Subject(subject))
    arrays = {key: result[key].numpy() for key in subject}
    if dim == 2:
        arrays = {key: values.squeeze(-1) for key, values in arrays.items()}
    spacing = result["data"].spacing[:dim]
    return sample._replace(image=arrays["data"], labels=arrays.get("seg"), spacing=spacing)


def _call_monai(step: Any, sample: Sample) -> Sample:
    from monai.data import MetaTensor

    keys = [key for leaf in _leaves(step) for key in getattr(leaf, "keys", ())]
    image_key = next((key for key in _MONAI_IMAGE_KEYS if key in keys), "image")
    label_key = next((key for key in _MONAI_LABEL_KEYS if key in keys), "label")
    arrays = {image_key: sample.image}
    if sample.labels is not None:
        arrays[label_key] = sample.labels
        for leaf in _leaves(step):
            is_geometric = {"spatial", "croppad"} & {*type(leaf).__module__.split(".")}
            if is_geometric and not arrays.keys() <= {*getattr(leaf, "keys", ())}:
                raise ValueError(
                    f"{type(leaf).__name__} would move the image or its labels alone: use MONAI's "
                    f"dictionary transform with keys={list(arrays)}"
                )
    given = {key: MetaTensor(values, affine=_affine(sample)) for key, values in arrays.items()}
    result = step(given) if keys else given | {image_key: step(given[image_key])}
    if isinstance(result, list):
        if len(result) != 1:
            raise ValueError(f"it makes {len(result)} samples of one: set num_samples=1")
        (result,) = result
    image, spacing = result[image_key], sample.spacing
    # Rotations change MONAI's affine too, though the grid stays.
    if image.shape[1:] != sample.image.shape[1:]:
        spacing = np.array([float(size) for size in image.pixdim[: len(spacing)]])
    return sample._replace(image=image, labels=result.get(label_key), spacing=spacing)


def _call_batchgeneratorsv2(step: Any, sample: Sample) -> Sample:
    import torch

    labels = None if sample.labels is None else torch.from_numpy(sample.labels).int()
    result = step(image=torch.from_numpy(sample.image), segmentation=labels)
    if isinstance(result["segmentation"], list):
        raise ValueError("it makes labels at several scales: use our DownsampleSegForDSTransform")
    return sample._replace(image=result["image"], labels=result["segmentation"])


def _call_albumentations(step: Any, sample: Sample) -> Sample:
    sample = sample._replace(image=_in_albumentations_range(step, sample.image))
    # It wants channels last, and slices first.
    names = ("image", "mask")
    ours, theirs = [0], [-1]
    if sample.image.ndim == 4:
        ours, theirs = [0, 1 + slice_axis(sample.axes)], [-1, 0]
        # Some of its 2D transforms take stacks only under these names.
        names = ("images", "masks")
        if any(_derives_from(leaf, "Transform3D") for leaf in _leaves(step)):
            names = ("volume", "mask3d")
    given = {
        name: np.ascontiguousarray(np.moveaxis(values, ours, theirs))
        for name, values in zip(names, sample[:2], strict=True)
        if values is not None
    }
    result = step(**given)
    arrays = {}
    for name in given:
        if not isinstance(values := result[name], np.ndarray):
            raise ValueError("it returns tensors: drop ToTensorV2, and use tensors=True")
        has_channels = values.ndim == sample.image.ndim
        arrays[name] = np.moveaxis(values if has_channels else values[..., None], theirs, ours)
    return sample._replace(image=arrays[names[0]], labels=arrays.get(names[1]))


def _in_albumentations_range(step: Any, image: Array) -> Array:
    """Its intensity steps take bytes, or floats that they clip to [0, 1]."""
    first = next(filter(_changes_values_only, _leaves(step)), None)
    low, high = image.min(), image.max()
    if first is None or (low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT):
        return image
    if low >= 0 and high <= 255 and np.array_equal(image, as_bytes := image.astype(np.uint8)):
        return as_bytes
    if _derives_from(first, "Normalize", "ToFloat"):
        return image
    raise ValueError(
        f"{type(first).__name__} takes bytes or values in [0, 1], but these go from {low:g} to "
        f"{high:g}: scale them in a step before it, or use patchmill's own step"
    )


_CALLS: dict[str, Callable[[Any, Sample], Sample]] = {
    "albumentations": _call_albumentations,
    "batchgeneratorsv2": _call_batchgeneratorsv2,
    "monai": _call_monai,
    "torchio": _call_torchio,
}


@functools.lru_cache(1024)
def _library_of_class(kind: type) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next(filter(_CALLS.__contains__, packages), None)


def _leaves(step: Any) -> Iterator[Any]:
    """The transforms within any library's containers."""
    parts = vars(step)
    inner = parts.get("transforms") or parts.get("transforms_dict")
    inner = inner or parts.get("list_of_transforms")
    if not inner and library_of(step) == "batchgeneratorsv2" and "transform" in parts:
        inner = [step.transform]
    if not inner:
        yield step
    for part in inner or ():
        yield from _leaves(part) if library_of(part) else [part]


def _changes_values_only(step: Any) -> bool:
    is_monais = type(step).__module__.startswith("monai.transforms.intensity")
    return is_monais or _derives_from(step, "IntensityTransform", "ImageOnlyTransform")


def _derives_from(step: Any, *class_names: str) -> bool:
    return any(base.__name__ in class_names for base in type(step).__mro__)


def _check_that_all_can_follow(kinds: dict[str, str]) -> None:
    for key, kind in kinds.items():
        if kind not in ("image", "label") and not kind.startswith(ITEM_OF):
            raise ValueError(
                f"{key!r} cannot follow another library's geometry, as only images and labels do: "
                "make it after this step, or use patchmill's geometric transforms"
            )


def _orientation(batch: Batch) -> str | None:
    """The side toward which each axis runs. Without `orientation`, x, y and z are DICOM's."""
    axes = batch.get("axes") or ""
    if sorted(axes) != ["x", "y", "z"]:
        return None
    return batch.get("orientation") or axes.translate(str.maketrans("xyz", "LPS"))


def _affine(sample: Sample) -> Array:
    """From voxels to RAS."""
    affine = np.diag([*sample.spacing, 1.0, 1.0][:4])
    if sample.orientation is not None:
        directions = np.transpose([_DIRECTIONS[side] for side in sample.orientation])
        affine[:3, :3] = directions * sample.spacing
    return affine


def _is_too_large(masks: Any) -> bool:
    return any(mask.dtype.itemsize > 2 and mask.max() > _EXACT_IN_FLOAT for mask in masks)


def _ids_in(masks: Any) -> Array:
    """The labels in order, from "ignore" and the background on."""
    return np.unique(np.concatenate([[IGNORE, 0], *map(np.unique, masks)]).astype(np.int64))


def _concatenate_channels(arrays: Mapping[str, Any], index: int) -> Array:
    return np.concatenate([values[index] for values in arrays.values()], dtype=np.float32)


def _split_channels(given: Mapping[str, Any], samples: list[Any]) -> dict[str, Array]:
    """Stack the samples, and give each key its channels back."""
    if not given:
        return {}
    arrays = [np.asarray(sample, np.float32) for sample in samples]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"the samples end in the shapes {sorted(shapes)}: crop or pad them to one")
    ends = np.cumsum([len(values[0]) for values in given.values()])
    return dict(zip(given, np.split(np.stack(arrays), ends[:-1], axis=1), strict=True))


def _labels_like(values: Array, dtype: np.dtype, key: str) -> Array:
    if (values != np.rint(values)).any():
        raise ValueError(f"it has blended the labels in {key!r}: set their mode to 'nearest'")
    labels = values.astype(dtype)
    return labels if np.array_equal(labels, values) else as_labels(values, repr(key))
