"""From a network's outputs on tiles to whole cases, and from there to files and metrics."""

from patchmill.validation.clustering import (
    merge_slices,
    non_max_suppression,
    weighted_box_clustering,
)
from patchmill.validation.evaluation import evaluate
from patchmill.validation.files import read_predictions, with_world_coordinates
from patchmill.validation.folders import ScoreOptions, score
from patchmill.validation.inference import predict_all
from patchmill.validation.instances import instance_table
from patchmill.validation.luna16 import read_findings
from patchmill.validation.masks import boxes_from_segmentation, dice_table, mask_table
from patchmill.validation.options import (
    InferenceOptions,
    MetricOptions,
    PredictionOptions,
    ValidationOptions,
)
from patchmill.validation.prediction import PatientPrediction, predict_patient
from patchmill.validation.report import Evaluation, mean_over_folds
from patchmill.validation.run import validate
from patchmill.validation.scans import evaluate_scans
from patchmill.validation.writing.scans import export_mask

__all__ = [
    "Evaluation",
    "InferenceOptions",
    "MetricOptions",
    "PatientPrediction",
    "PredictionOptions",
    "ScoreOptions",
    "ValidationOptions",
    "boxes_from_segmentation",
    "dice_table",
    "evaluate",
    "evaluate_scans",
    "export_mask",
    "instance_table",
    "mask_table",
    "mean_over_folds",
    "merge_slices",
    "non_max_suppression",
    "predict_all",
    "predict_patient",
    "read_findings",
    "read_predictions",
    "score",
    "validate",
    "weighted_box_clustering",
    "with_world_coordinates",
]
