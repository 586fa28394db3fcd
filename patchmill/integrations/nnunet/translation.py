"""Turn a trainer's own transforms into a pipeline of ours."""

from collections.abc import Iterator
from typing import Any

from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.pseudo2d import (
    Convert2DTo3DTransform,
    Convert3DTo2DTransform,
)
from batchgeneratorsv2.transforms.utils.random import OneOfTransform, RandomTransform

from patchmill import transforms as t
from patchmill.integrations.nnunet.equivalents import TRANSLATORS
from patchmill.integrations.nnunet.untranslated import Untranslated
from patchmill.transforms.base import step_name
from patchmill.transforms.compose import Step
from patchmill.utils.types import Shape

# It makes no difference whether an image is mirrored before these steps or after them.
_SYMMETRIC = (
    t.BrightnessMultiplicativeTransform,
    t.BrightnessTransform,
    t.ContrastAugmentationTransform,
    t.GammaTransform,
    t.GaussianBlurTransform,
    t.GaussianNoiseTransform,
    t.SimulateLowResolutionTransform,
)


class _NoEquivalentError(Exception):
    """Its message is the name of a step."""


def translate(transforms: Any, shape: Shape) -> t.Compose:
    """Our steps for those of batchgeneratorsv2, on samples of a spatial shape.

    A step that has no equivalent with its settings becomes an `Untranslated` one.
    """
    steps: list[Step] = []
    for step in _group_slicewise(_flatten(transforms)):
        try:
            steps.append(_translate(step, shape))
        except _NoEquivalentError as error:
            steps.append(Untranslated(step, str(error)))
    return t.Compose(_with_early_mirror(steps))


def untranslated_names(pipeline: t.Compose) -> list[str]:
    """The steps of a translation that run as they are."""
    return [step.name for step in pipeline.transforms if isinstance(step, Untranslated)]


def _flatten(step: Any) -> Iterator[Any]:
    if type(step) is ComposeTransforms:
        for inner in step.transforms:
            yield from _flatten(inner)
    elif step is not None:
        yield step


def _group_slicewise(steps: Iterator[Any]) -> Iterator[Any]:
    """Keep together the steps of dummy 2D augmentation, which see slices as channels."""
    for step in steps:
        if not isinstance(step, Convert3DTo2DTransform):
            yield step
            continue
        group = [step]
        for inner in steps:
            group.append(inner)
            if isinstance(inner, Convert2DTo3DTransform):
                break
        yield ComposeTransforms(group)


def _translate(step: Any, shape: Shape) -> t.Transform:
    try:
        if type(step) is ComposeTransforms:
            return _translate_group(step.transforms, shape)
        if type(step) is OneOfTransform:
            return t.OneOf([_translate(option, shape) for option in step.list_of_transforms])
        if type(step) is RandomTransform:
            return _sometimes(_translate(step.transform, shape), step.apply_probability)
        if type(step) in TRANSLATORS:
            return TRANSLATORS[type(step)](step, shape)
    except ValueError as error:
        raise _NoEquivalentError(step_name(step)) from error
    raise _NoEquivalentError(step_name(step))


def _translate_group(steps: list[Any], shape: Shape) -> t.Transform:
    kinds = list(map(type, steps))
    if kinds == [Convert3DTo2DTransform, SpatialTransform, Convert2DTo3DTransform]:
        return _translate(steps[1], shape)
    if Convert3DTo2DTransform in kinds:
        raise _NoEquivalentError(" + ".join(map(step_name, steps)))
    return t.Compose([_translate(step, shape) for step in steps])


def _sometimes(step: t.Transform, probability: float) -> t.Transform:
    if not hasattr(step, "p_per_sample"):
        return t.OneOf([step], p_per_sample=probability)
    step.p_per_sample *= probability
    return step


def _with_early_mirror(steps: list[Step]) -> list[Step]:
    """Move a mirror towards the warp, with which it can then share a pass over the voxels."""
    ordered: list[Step] = []
    for step in steps:
        place = len(ordered)
        if isinstance(step, t.MirrorTransform):
            while place and isinstance(ordered[place - 1], _SYMMETRIC):
                place -= 1
        ordered.insert(place, step)
    return ordered
