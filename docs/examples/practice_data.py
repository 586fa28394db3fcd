"""Generate small stand-ins for the tutorials' downloads: `python practice_data.py`.

They have the downloads' layouts and names, and are written into the working directory, unless
they are there. Their objects are plain shapes in noise, so scores on them say nothing about real
data.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk
import tifffile


def hippocampus(root: Path = Path("Task04_Hippocampus")) -> None:
    """Ten MR crops with two classes, and two without masks."""
    rng = np.random.default_rng(0)
    for folder in ("imagesTr", "labelsTr", "imagesTs"):
        (root / folder).mkdir(parents=True)
    for n in range(12):
        shape, centre = (16, 26, 18), rng.normal((8, 13, 9))
        is_inside = _distances(shape, centre, (1, 0.5, 1)) < 4
        is_posterior = np.arange(shape[1])[:, None] > centre[1]
        mask = (is_inside * (1 + is_posterior)).astype(np.uint8)
        image = rng.normal(300, 20, shape) + np.array([0, -150, 150])[mask]
        name = f"hippocampus_{n:03}.nii.gz"
        _write_scan(root / ("imagesTr" if n < 10 else "imagesTs") / name, image)
        if n < 10:
            sitk.WriteImage(sitk.GetImageFromArray(mask), root / "labelsTr" / name)
    labels = {"0": "background", "1": "Anterior", "2": "Posterior"}
    (root / "dataset.json").write_text(json.dumps({"modality": {"0": "MRI"}, "labels": labels}))


def luna16(root: Path = Path("LUNA16")) -> None:
    """Ten CT scans, of which eight have two nodules each, and a table of those as spheres."""
    rng, rows = np.random.default_rng(0), []
    for n in range(10):
        series, image = f"1.2.3.{n}", rng.normal(-950, 40, (40, 48, 48))
        for x in (12, 36) if n < 8 else ():
            centre, diameter = rng.normal((20, 24, x), 2), rng.uniform(7, 11)
            image[_distances(image.shape, centre) < diameter / 2] += 900
            rows.append([series, *centre[::-1], diameter])
        (root / f"subset{n}").mkdir(parents=True)
        _write_scan(root / f"subset{n}/{series}.mhd", image)
    columns = ["seriesuid", "coordX", "coordY", "coordZ", "diameter_mm"]
    pd.DataFrame(rows, columns=columns).to_csv(root / "annotations.csv", index=False)


def nuclei(root: Path = Path("dsb2018")) -> None:
    """Ten pictures to train on and three to test on, each with four pairs of touching nuclei."""
    rng = np.random.default_rng(0)
    for n in range(13):
        places = [(y, x) for y in (24, 72) for x in (17, 31, 65, 79)]
        distances = np.array([_distances((96, 96), centre) for centre in rng.normal(places)])
        nearest = distances.min(axis=0)
        mask = (nearest < 8) * (1 + distances.argmin(axis=0))
        image = rng.normal(400, 30, mask.shape) + (mask > 0) * (1500 - 100 * nearest)
        for folder, values in (("images", image), ("masks", mask)):
            path = root / ("train" if n < 10 else "test") / folder / f"{n}.tif"
            path.parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(path, values.astype(np.uint16))


def _distances(shape: tuple[int, ...], centre: np.ndarray, weights=1) -> np.ndarray:
    positions = np.moveaxis(np.indices(shape), 0, -1)
    return np.linalg.norm((positions - centre) * weights, axis=-1)


def _write_scan(path: Path, values: np.ndarray) -> None:
    sitk.WriteImage(sitk.GetImageFromArray(values.astype(np.int16)), path)


if __name__ == "__main__":
    writers = {"Task04_Hippocampus": hippocampus, "LUNA16": luna16, "dsb2018": nuclei}
    for name, write in writers.items():
        if not Path(name).exists():
            write(Path(name))
