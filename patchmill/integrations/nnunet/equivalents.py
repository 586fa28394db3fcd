"""For each step of batchgeneratorsv2 that has one, our step with the same results."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from batchgeneratorsv2.transforms.intensity import brightness, contrast, gamma, gaussian_noise
from batchgeneratorsv2.transforms.local import brightness_gradient, local_gamma
from batchgeneratorsv2.transforms.nnunet import (
    random_binary_operator,
    remove_connected_components,
    seg_to_onehot,
)
from batchgeneratorsv2.transforms.noise import (
    blank_rectangle,
    gaussian_blur,
    median_filter,
    sharpen,
)
from batchgeneratorsv2.transforms.spatial import (
    low_resolution,
    mirroring,
    rot90,
    spatial,
    transpose,
)
from batchgeneratorsv2.transforms.utils import (
    deep_supervision_downsampling,
    nnunet_masking,
    remove_label,
    seg_to_regions,
)

from patchmill import transforms as t
from patchmill.integrations.nnunet import cascade, labels
from patchmill.integrations.nnunet.settings import (
    as_axes,
    as_range,
    certainty,
    channel_settings,
    range_around_one,
    range_or_function,
    require,
    spot_settings,
    uniform_function,
    whole_range,
    without_arrays,
)
from patchmill.transforms.nnunet import (
    NnUNetBlurTransform,
    NnUNetBrightnessTransform,
    NnUNetSpatialTransform,
)
from patchmill.utils.types import Shape

Translator = Callable[[Any, Shape], t.Transform]
"""Takes a step and the shape of the loader's samples. Raises ValueError for settings we lack."""

TRANSLATORS: dict[type, Translator] = {}
"""By exact class, since a subclass may do anything."""

_Translator = TypeVar("_Translator", bound=Translator)
_ORDERS = {"nearest": 0, "bilinear": 1}
_BORDERS = {
    "zeros": "grid-constant",
    "constant": "grid-constant",
    "border": "nearest",
    "reflection": "reflect",
}
_OPERATIONS: dict[Any, cascade.Operation] = {
    random_binary_operator.binary_dilation_torch: "dilation",
    random_binary_operator.binary_erosion_torch: "erosion",
    random_binary_operator.binary_closing_torch: "closing",
    random_binary_operator.binary_opening_torch: "opening",
}


def _translates(kind: type) -> Callable[[_Translator], _Translator]:
    def register(translator: _Translator) -> _Translator:
        TRANSLATORS[kind] = translator
        return translator

    return register


@_translates(spatial.SpatialTransform)
def _warp(step: Any, shape: Shape) -> t.Transform:
    """A warp of planes within a volume takes each of its slices alike."""
    require(not step.random_crop and not step.align_corners and step.center_deformation)
    # Its angles run the other way round.
    low, high = as_range(step.rotation)
    settings: dict[str, Any] = dict.fromkeys(("angle_x", "angle_y", "angle_z"), (-high, -low))
    settings |= {
        "order_data": _ORDERS.get(step.mode_image),
        "order_seg": _ORDERS.get(step.mode_seg),
        "border_mode_data": _BORDERS.get(step.padding_mode_image),
        "border_mode_seg": _BORDERS.get(step.border_mode_seg),
    }
    if step.padding_mode_image == "constant":
        settings["border_cval_data"] = step.padding_value_image
    if step.border_mode_seg == "constant":
        settings["border_cval_seg"] = step.padding_value_seg
    if step.p_synchronize_scaling_across_axes < 1:
        settings["independent_scale_for_each_axis"] = True
        settings["p_independent_scale_per_axis"] = 1 - step.p_synchronize_scaling_across_axes
    if step.p_elastic_deform:
        settings["p_el_per_sample"] = step.p_elastic_deform
        settings["deformation_magnitude"] = as_range(step.elastic_deform_magnitude)
        settings["deformation_scale"] = as_range(step.elastic_deform_scale)
        settings["p_shared_deformation_scale"] = step.p_synchronize_def_scale_across_axes
    size = tuple(map(int, step.patch_size))
    if len(size) < len(shape):
        size = (shape[0], *size)
        settings |= {"plane": (1, 2), "axis_order": "zyx"}
    return NnUNetSpatialTransform(
        size,
        do_elastic_deform=bool(step.p_elastic_deform),
        scale=as_range(step.scaling),
        random_crop=False,
        p_scale_per_sample=step.p_scaling,
        p_rot_per_sample=step.p_rotation,
        p_rot_per_axis=step.p_rot_per_axis,
        seg_tiebreak=step.seg_tiebreak,
        uniform_scale=True,
        **settings,
    )


@_translates(mirroring.MirrorTransform)
def _mirror(step: Any, shape: Shape) -> t.Transform:
    return t.MirrorTransform(as_axes(step.allowed_axes))


@_translates(rot90.Rot90Transform)
def _rot90(step: Any, shape: Shape) -> t.Transform:
    require(step.num_axis_combinations == 1)
    return t.Rot90Transform(
        step.num_rot_per_combination, as_axes(step.allowed_axes), p_per_sample=1
    )


@_translates(transpose.TransposeAxesTransform)
def _transpose(step: Any, shape: Shape) -> t.Transform:
    return t.TransposeAxesTransform(as_axes(step.allowed_axes))


@_translates(gaussian_noise.GaussianNoiseTransform)
def _noise(step: Any, shape: Shape) -> t.Transform:
    return t.GaussianNoiseTransform(as_range(step.noise_variance), **channel_settings(step))


@_translates(gaussian_blur.GaussianBlurTransform)
def _blur(step: Any, shape: Shape) -> t.Transform:
    return NnUNetBlurTransform(
        as_range(step.blur_sigma),
        different_sigma_per_channel=not step.synchronize_channels,
        different_sigma_per_axis=not step.synchronize_axes,
        p_per_channel=step.p_per_channel,
    )


@_translates(low_resolution.SimulateLowResolutionTransform)
def _low_resolution(step: Any, shape: Shape) -> t.Transform:
    zooms = as_range(step.scale)
    return t.SimulateLowResolutionTransform(
        zooms if step.synchronize_axes else (zooms,) * len(shape),
        channels=step.allowed_channels,
        order_downsample=0,
        order_upsample=1,
        ignore_axes=step.ignore_axes,
        **channel_settings(step),
    )


@_translates(brightness.MultiplicativeBrightnessTransform)
def _multiply(step: Any, shape: Shape) -> t.Transform:
    if callable(step.multiplier_range):
        return NnUNetBrightnessTransform(
            range_around_one(step.multiplier_range), **channel_settings(step)
        )
    return t.BrightnessMultiplicativeTransform(
        as_range(step.multiplier_range), **channel_settings(step)
    )


@_translates(brightness.BrightnessAdditiveTransform)
def _add(step: Any, shape: Shape) -> t.Transform:
    # A shift that channels share is sampled from another distribution.
    require(not step.synchronize_channels)
    return t.BrightnessTransform(step.mu, step.sigma, **channel_settings(step))


@_translates(contrast.ContrastTransform)
def _contrast(step: Any, shape: Shape) -> t.Transform:
    factor: Any
    if callable(step.contrast_range):
        factor = range_around_one(step.contrast_range)
    else:
        factor = uniform_function(step.contrast_range)
    return t.ContrastAugmentationTransform(factor, step.preserve_range, **channel_settings(step))


@_translates(gamma.GammaTransform)
def _gamma(step: Any, shape: Shape) -> t.Transform:
    require(step.p_per_channel == 1 and not step.synchronize_channels)
    return t.GammaTransform(
        range_around_one(step.gamma),
        invert_image=certainty(step.p_invert_image),
        per_channel=True,
        retain_stats=certainty(step.p_retain_stats),
    )


@_translates(median_filter.MedianFilterTransform)
def _median(step: Any, shape: Shape) -> t.Transform:
    per_channel = not certainty(step.p_same_for_each_channel)
    return t.BoxMedianTransform(whole_range(step.filter_size), per_channel, step.p_per_channel)


@_translates(sharpen.SharpeningTransform)
def _sharpen(step: Any, shape: Shape) -> t.Transform:
    return t.LaplacianSharpenTransform(
        as_range(step.strength),
        preserve_range=certainty(step.p_clamp_intensities),
        per_channel=not certainty(step.p_same_for_each_channel),
        p_per_channel=step.p_per_channel,
    )


@_translates(blank_rectangle.BlankRectangleTransform)
def _blank(step: Any, shape: Shape) -> t.Transform:
    require(not step.force_square)
    sides, value = step.rectangle_size, step.color_fn.rectangle_value
    return t.BlankBoxesTransform(
        whole_range(sides) if np.isscalar(sides) else tuple(map(whole_range, sides)),
        count=whole_range(step.num_rectangles),
        fill="mean" if value is torch.mean else as_range(value),
        p_per_channel=step.p_per_channel,
    )


@_translates(brightness_gradient.BrightnessGradientAdditiveTransform)
def _brightness_spot(step: Any, shape: Shape) -> t.Transform:
    require(not step.clip_intensities)
    strength = step.max_strength
    strength = without_arrays(strength) if callable(strength) else as_range(strength)
    return t.BrightnessSpotTransform(strength, step.mean_centered, **spot_settings(step))


@_translates(local_gamma.LocalGammaTransform)
def _gamma_spot(step: Any, shape: Shape) -> t.Transform:
    return t.GammaSpotTransform(range_or_function(step.gamma), **spot_settings(step))


@_translates(nnunet_masking.MaskImageTransform)
def _mask(step: Any, shape: Shape) -> t.Transform:
    channels = step.apply_to_channels
    return labels.FillOutsideMask(channels, step.channel_idx_in_seg, step.set_outside_to)


@_translates(remove_label.RemoveLabelTransform)
def _replace_label(step: Any, shape: Shape) -> t.Transform:
    return labels.ReplaceLabel(step.label_value, step.set_to, step.segmentation_channels)


@_translates(seg_to_onehot.MoveSegAsOneHotToDataTransform)
def _one_hot(step: Any, shape: Shape) -> t.Transform:
    channel, removes_channel = step.source_channel_idx, step.remove_channel_from_source
    return labels.AppendOneHot(channel, tuple(map(int, step.all_labels)), removes_channel)


@_translates(seg_to_regions.ConvertSegmentationToRegionsTransform)
def _regions(step: Any, shape: Shape) -> t.Transform:
    regions = tuple(tuple(region.int().tolist()) for region in step.regions)
    return labels.LabelsToRegions(step.channel_in_seg, regions)


@_translates(deep_supervision_downsampling.DownsampleSegForDSTransform)
def _deep_supervision(step: Any, shape: Shape) -> t.Transform:
    return t.DownsampleSegForDSTransform(tuple(np.asarray(own).tolist() for own in step.ds_scales))


@_translates(random_binary_operator.ApplyRandomBinaryOperatorTransform)
def _reshape_masks(step: Any, shape: Shape) -> t.Transform:
    require(_OPERATIONS.keys() >= {*step.any_of_these})
    operations = tuple(_OPERATIONS[function] for function in step.any_of_these)
    # These two steps shuffle their channels in place whenever they run.
    channels = tuple(sorted(step.channel_idx))
    return cascade.ReshapeMasks(channels, operations, as_range(step.strel_size), step.p_per_label)


@_translates(remove_connected_components.RemoveRandomConnectedComponentFromOneHotEncodingTransform)
def _remove_components(step: Any, shape: Shape) -> t.Transform:
    return cascade.RemoveComponents(
        tuple(sorted(step.channel_idx)),
        largest_share=step.dont_do_if_covers_more_than_x_percent,
        p_other_class=step.fill_with_other_class_p,
        p_per_channel=step.p_per_label,
    )
