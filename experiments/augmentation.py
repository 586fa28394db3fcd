"""Train on five scans with and without augmentation, and test on scans that lie otherwise.

python experiments/augmentation.py --data Task04_Hippocampus --exp-dir runs/five

The test scans are rotated by up to 20° about each axis, and their values are rescaled.
"""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from segmentation import predictor, trained_network
from training import parse_arguments

from patchmill.datasets import detection, volumes
from patchmill.readers.medical.survey import survey_scans
from patchmill.validation import validate

TRAINING_SCANS = 5
MOST_DEGREES = 20


def write_disturbed(scans: list, out: Path) -> None:
    rng = np.random.default_rng(0)
    for scan in scans:
        (path,) = scan.channels.values()
        image, mask = sitk.ReadImage(path, sitk.sitkFloat32), sitk.ReadImage(scan.masks[0].path)
        centre = image.TransformContinuousIndexToPhysicalPoint([n / 2 for n in image.GetSize()])
        angles = np.radians(rng.uniform(-MOST_DEGREES, MOST_DEGREES, 3))
        rotation = sitk.Euler3DTransform(centre, *angles)
        image = sitk.Resample(image, rotation, sitk.sitkLinear, useNearestNeighborExtrapolator=True)
        mask = sitk.Resample(mask, rotation, sitk.sitkNearestNeighbor)
        for folder, volume in (("images", image * rng.uniform(0.5, 2)), ("labels", mask)):
            (out / folder).mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(volume, out / folder / f"{scan.pid}.nii.gz")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, steps=400)
    out, others = arguments.exp_dir, survey_scans(arguments.data).scans[TRAINING_SCANS:]
    volumes.prepare(arguments.data, None, out / "store", exclude=[scan.pid for scan in others])
    write_disturbed(others, out / "disturbed")
    volumes.prepare(out / "disturbed", None, out / "test", like=out / "store")

    settings = arguments.settings | {"data_dir": out / "store", "test_data_dir": out / "test"}
    cf = volumes.Config(batch_size=4, **settings)
    batches = detection.training_batches(volumes.Dataset(cf))
    model = trained_network(batches, (8, 16, 32, 64), arguments)
    patients = volumes.get_test_generator(cf)["test"]
    print(validate(patients, predictor(model), arguments.out / "test"))
