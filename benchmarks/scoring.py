"""W17: the metrics of masks, and the matching of many objects."""

import numpy as np
import torch
from monai.metrics.utils import get_edge_surface_distance
from scipy import ndimage

from benchmarks.harness import Race, Reading, take_turns
from patchmill.utils.boxes import from_corners
from patchmill.validation import evaluate, mask_table
from patchmill.validation.tables import box_table

SHAPE, SPACING, ORGANS, TOLERANCE = (120, 202, 244), (1.5, 1.5, 1.5), 40, 2.0


def organs(rng):
    """Ellipsoids of many sizes, and a copy that is warped by two voxels or so."""
    truth, axes = np.zeros(SHAPE, np.uint8), np.ogrid[tuple(map(slice, SHAPE))]
    for label, size in enumerate(np.geomspace(42, 7, ORGANS), start=1):
        centre, radii = rng.uniform(0.15, 0.85, 3) * SHAPE, size * rng.uniform(0.6, 1.3, 3)
        terms = (((at - c) / r) ** 2 for at, c, r in zip(axes, centre, radii, strict=True))
        truth[sum(terms) < 1] = label
    coarse = rng.normal(0, 2, (3, 10, 16, 20)).astype("f4")
    moves = [ndimage.zoom(part, np.divide(SHAPE, part.shape), order=1) for part in coarse]
    places = [at + move for at, move in zip(axes, moves, strict=True)]
    return ndimage.map_coordinates(truth, places, order=0), truth


def w17():
    predicted, truth = organs(np.random.default_rng(0))

    def ours():
        table = mask_table(predicted, truth, spacing=SPACING, tolerance=TOLERANCE)
        return table[["dice", "hd95", "nsd"]].to_numpy().T

    def theirs():
        """MONAI's metrics would each find the distances anew, and take as long again for Dice."""
        rows = []
        for label in range(1, ORGANS + 1):
            found, wanted = predicted == label, truth == label
            shared = np.count_nonzero(found & wanted)
            dice = 2 * shared / (np.count_nonzero(found) + np.count_nonzero(wanted))
            pair = torch.from_numpy(found), torch.from_numpy(wanted)
            _, both, _ = get_edge_surface_distance(*pair, spacing=SPACING, symmetric=True)
            hd95 = max(torch.quantile(distances, 0.95).item() for distances in both)
            rows.append([dice, hd95, (torch.cat(both) <= TOLERANCE).double().mean().item()])
        return np.transpose(rows)

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
    text = "Dice, HD95 and NSD of 40 organs on 120×202×244"
    yield Race("W17", text, *take_turns(ours, {"MONAI": theirs}), 10, 25)


def matching():
    rng = np.random.default_rng(0)
    lower = rng.uniform(0, 500, (50_000, 3))
    boxes = from_corners(lower, lower + rng.uniform(4, 12, lower.shape))
    truth = box_table(boxes, 1).assign(pid="scan")
    moved = boxes + rng.uniform(-1, 1, boxes.shape)
    found = box_table(moved, 1, rng.random(len(boxes))).assign(pid="scan")
    assert evaluate(found, truth, ["scan"]).metrics["mean_ap"] > 0.98
    seconds, _ = take_turns(lambda: evaluate(found, truth, ["scan"]), {})
    yield Reading("Scoring 50,000 objects of one scan", f"{seconds:.2f} s", "under 3 s")
