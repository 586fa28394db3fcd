"""Segment your own scans in 3D. The sizes here suit small scans, such as hippocampus crops.

patchmill prepare volumes --images images --labels labels --out data/mine
python experiments/volumes.py --data data/mine --exp-dir runs/mine
"""

from segmentation import experiment
from training import parse_arguments

from patchmill.datasets import volumes

if __name__ == "__main__":
    experiment(
        volumes,
        parse_arguments(__doc__, steps=800),
        widths=(8, 16, 32, 64),
        boxes={"score": "median", "min_voxels": 10},
        dim=3,
        batch_size=4,
    )
