"""The options of prediction, of saving and of scoring."""

from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, field_validator

from patchmill.transforms.targets.instances import InstanceChannel
from patchmill.utils.config import Settings
from patchmill.utils.settings import Axes, Count, Natural, NonNegative, Probability
from patchmill.validation.blending import Blend
from patchmill.validation.matching import Match

Components = Literal["class", "foreground"]
Score = Literal["max", "median"]
Outputs = Literal["classes", "regions", "instances", "points"]
Tolerance = NonNegative | Literal["auto"]


class PredictionOptions(Settings):
    """How tiles become a case. These are the options of `predict_patient`.

    Examples
    --------
    >>> PredictionOptions(test_aug=[(0,), (0, 1)]).test_aug
    ((0,), (0, 1))
    """

    test_aug: bool | tuple[Axes, ...] | None = None
    """The mirrored views. By default those of training, with false none, with true the three
    in-plane ones, or else a list with the flipped axes of each."""
    tiles_per_chunk: Count | None = None
    """The most tiles in one call of the network. By default the batch size."""
    blend: Blend = "gaussian"
    """How overlapping tiles are weighed: by closeness to their centres, or "uniform"."""
    clustering: Literal["wbc", "nms"] = "wbc"
    """How the boxes of one object are merged: by weighted clustering, or by keeping the best."""
    clustering_iou: Probability = 0.1
    """The overlap above which boxes are of one object."""
    merge_3D_iou: Probability = 0.1
    """In 2D, boxes that overlap the best one this much on an unbroken run of slices join it."""

    @field_validator("test_aug", mode="before")
    @classmethod
    def _check_views(cls, views: Any) -> Any:
        if isinstance(views, list | tuple) and views and all(isinstance(v, int) for v in views):
            raise ValueError(
                f"list each view's axes: {[(axis,) for axis in views]} for a view for each axis, "
                f"or {[tuple(views)]} for one with all of them flipped"
            )
        return views


class InferenceOptions(PredictionOptions):
    """What a network's channels mean, and how they are saved. `predict_all` takes these too.

    Examples
    --------
    >>> InferenceOptions(outputs="regions", min_voxels=20).score
    'max'
    """

    outputs: Outputs | None = None
    """What the channels of a network for masks are. By default the data set tells."""
    instance_channels: tuple[InstanceChannel | Literal["background"], ...] | None = None
    """The channels of a network for instances, in order. By default those that the data set's
    pipeline makes. Without such, one is the foreground, two are background and foreground, and
    three are foreground, contour and distance."""
    seed_threshold: NonNegative = 0.5
    """The predicted distance that the seed of an instance must exceed, in that channel's unit."""
    peak_threshold: NonNegative = 0.5
    """The height that a peak of a heat map must exceed to be a point."""
    peak_distance: Annotated[int, Field(ge=1, le=64)] = 1
    """No higher value lies within this many voxels of a peak."""
    components: Components = "class"
    """Without boxes, objects are the connected components of each class or of the foreground."""
    score: Score = "max"
    """Which of the probabilities within a component is its score."""
    min_voxels: Count = 1
    """Components and instances with fewer voxels are no objects. Masks of classes keep them."""
    run_lengths: bool | None = None
    """Whether flat masks also go into a table of run lengths. By default for salt, and wherever
    such a table holds the data set's masks."""
    video_crf: Annotated[int, Field(ge=1, le=51)] | None = None
    """H.264's rate factor for a small video that all players show, such as 18. By default a video
    is lossless."""


class MetricOptions(Settings):
    """How detections are scored. These are the options of `evaluate`.

    Examples
    --------
    >>> MetricOptions(match="distance", max_marks=100).max_marks
    100
    """

    match: Match = "iou"
    """Whether a hit needs an overlap, or by LUNA16's rule a centre within the object's radius."""
    iou: Probability = 0.1
    """The least overlap of a hit."""
    ious: tuple[Probability, ...] = tuple(percent / 100 for percent in range(10, 55, 5))
    """The overlaps of `mean_ap_over_ious`."""
    max_marks: Count | Literal["auto"] | None = "auto"
    """In matching by distance, only a scan's best so many marks count. With None all do. "auto" is
    LUNA16's 100, or four for each object in a scan that has over 25."""
    threshold: FiniteFloat = 0.5
    """The score from which hits, misses and false alarms are counted."""
    class_of_interest: int | None = None
    """The class that makes a patient positive. By default the highest."""
    bin_edges: tuple[FiniteFloat, ...] = ()
    """For the accuracy of regression bins, in the target's unit. By default the data set's."""
    resamples: Natural = 500
    """The number of bootstrap samples of the cases, for 95% intervals."""


class ValidationOptions(InferenceOptions, MetricOptions):
    """All options of `validate`.

    Examples
    --------
    >>> ValidationOptions(tolerance=2, test_aug=False).iou
    0.1
    """

    tolerance: Tolerance | None = "auto"
    """Millimetres within which surfaces agree, or pixels where no spacing is known. "auto" is 1, or
    two of the finest steps where voxels are under 0.05 mm. With None, HD95 and NSD are not
    measured."""
    point_tolerance: NonNegative = 3
    """How far a point may lie from the annotated one, in voxels along the finest axis."""
