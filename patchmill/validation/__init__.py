"""From a network's outputs on tiles to whole patients, and from there to metrics."""

from patchmill.validation.clustering import (
    merge_slices,
    non_max_suppression,
    weighted_box_clustering,
)
from patchmill.validation.evaluation import Evaluation, evaluate, mean_over_folds
from patchmill.validation.files import export_mask, read_predictions, with_world_coordinates
from patchmill.validation.masks import boxes_from_segmentation, dice_table
from patchmill.validation.prediction import PatientPrediction, predict_patient
from patchmill.validation.run import evaluate_scans, validate

__all__ = [
    "Evaluation",
    "PatientPrediction",
    "boxes_from_segmentation",
    "dice_table",
    "evaluate",
    "evaluate_scans",
    "export_mask",
    "mean_over_folds",
    "merge_slices",
    "non_max_suppression",
    "predict_patient",
    "read_predictions",
    "validate",
    "weighted_box_clustering",
    "with_world_coordinates",
]
