"""Segment benign and malignant lung nodules, slice by slice.

patchmill prepare lidc --source LIDC-IDRI --out data/lidc
python experiments/lidc.py --data data/lidc --exp-dir runs/lidc

The sizes here let it finish on a CPU. With a GPU, drop them for LIDC's 3D defaults.
"""

from segmentation import experiment
from training import parse_arguments

from patchmill.datasets import lidc

if __name__ == "__main__":
    experiment(
        lidc,
        parse_arguments(__doc__, steps=500),
        widths=(8, 16, 32, 64),
        boxes={"components": "foreground", "min_voxels": 20},
        patch_size=(128, 128),
        batch_size=12,
        min_overlap=8,
        n_cv_splits=3,
    )
