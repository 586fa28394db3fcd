"""Our side of W16: `python -m benchmarks.plan_and_prepare TASK STORE`.

As nnU-Net does, it first reads every scan for the median spacing and the foreground's percentiles.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from patchmill.datasets import volumes

WORKERS = 2


def survey(image_file, mask_file):
    image, mask = sitk.ReadImage(image_file), sitk.ReadImage(mask_file)
    values, labels = (sitk.GetArrayViewFromImage(scan).ravel()[::7] for scan in (image, mask))
    return image.GetSpacing(), values[labels > 0]


def main(task, out):
    files = (sorted(Path(task, folder).iterdir()) for folder in ("imagesTr", "labelsTr"))
    with ThreadPoolExecutor(WORKERS) as pool:
        spacings, samples = zip(*pool.map(survey, *files), strict=True)
    x, y, z = np.median(spacings, axis=0)
    window = np.percentile(np.concatenate(samples), (0.5, 99.5)).round()
    plan = {"spacing": (y, x, z), "window": tuple(window), "normalisation": "zscore"}
    volumes.prepare(task, None, out, n_workers=WORKERS, interpolation="cubic", **plan)


if __name__ == "__main__":
    main(*sys.argv[1:])
