"""Restored and finer images: back to their file's values, and their PSNR and SSIM."""

import numpy as np

from patchmill.loaders import TiledIterator
from patchmill.utils.errors import InputError
from patchmill.utils.normalisation import Scaling
from patchmill.utils.types import Array
from patchmill.validation.prediction import PatientPrediction

# Values further beyond a type's range than this share of it are no overshoot, and are not clipped.
_MOST_OVERSHOOT = 0.25
_SSIM_WINDOW = 7


def restored_image(prediction: PatientPrediction, patients: TiledIterator) -> Array:
    """`(c, *spatial)` in the units and the type of the target's file, or else of the image's."""
    dataset, pid, values = patients.dataset, prediction.pid, prediction.probabilities
    case = dataset.raw(pid)
    if values is None:
        raise InputError("this data set's targets are images: return (tiles, channels, *size)")
    if tuple(patients.tiles(pid)[:, 1::2].max(axis=0)) != case.shape:
        raise InputError(f"the network sees only the centre of {pid}, so it has no whole image")
    if not np.isfinite(values).all():
        raise InputError(f"the prediction for {pid} holds NaN or infinite values")
    scaling = _scaling(patients, pid)
    if scaling is None:
        return values
    values = scaling.restore(values)
    dtype = case.volumes.get("target", case.volumes["data"]).dtype
    if dtype.kind not in "iu":
        return values
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if max(low - values.min(), values.max() - high) > _MOST_OVERSHOOT * (high - low):
        return values
    return np.asarray(np.rint(values).clip(low, high), dtype)


def image_scores(image: Array, target: Array, pid: str) -> dict[str, float]:
    """`psnr` and `ssim` of `(c, *spatial)`, over the range of the target's type or values."""
    # Together they take a third of a second to import.
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    if image.shape != target.shape:
        raise InputError(
            f"the prediction for {pid} has the channels and size {image.shape}, but its target "
            f"{target.shape}"
        )
    if target.dtype.kind in "iu":
        data_range = float(np.iinfo(target.dtype).max - np.iinfo(target.dtype).min)
    else:
        data_range = float(target.max()) - float(target.min()) or 1.0
    sides = [side for side in target.shape[1:] if side > 1]
    image, target = (values.reshape(-1, *sides).astype(np.float32) for values in (image, target))
    with np.errstate(divide="ignore"):
        psnr = peak_signal_noise_ratio(target, image, data_range=data_range)
    shortest = min(_SSIM_WINDOW, *sides)
    window = shortest - 1 + shortest % 2
    ssim = np.nan
    if window > 1:
        ssim = structural_similarity(
            target, image, win_size=window, data_range=data_range, channel_axis=0
        )
    return {"psnr": float(psnr), "ssim": float(ssim)}


def _scaling(patients: TiledIterator, pid: str) -> Scaling | None:
    """How the target was normalised. Without one, the training's targets or the image tell."""
    scalings = patients.dataset.scalings_of(pid)
    return scalings.get("target") or scalings.get("data")
