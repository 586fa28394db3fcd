"""Find and classify the toy shapes, slice by slice.

patchmill prepare toy --out data/toy
python experiments/toy.py --data data/toy --exp-dir runs/toy
"""

from segmentation import experiment
from training import parse_arguments

from patchmill.datasets import toy

if __name__ == "__main__":
    experiment(
        toy,
        parse_arguments(__doc__, steps=1500),
        widths=(8, 16, 24, 32, 48),
        # A shape is one object even where the network wavers between classes.
        boxes={"components": "foreground", "score": "median", "min_voxels": 30},
        patch_size=(128, 128),
        batch_size=12,
        p_fg=0.9,
    )
