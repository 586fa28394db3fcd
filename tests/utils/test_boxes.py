import numpy as np
import pytest

from patchmill.utils.boxes import convert_boxes


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("regrcnn", [0, 2, 5, 9, 3, 4], [-1, 1, 5, 9, 2, 4]),
        ("nndetection", [1, 2, 5, 9], [0, 1, 5, 9]),
        ("torchvision", [1, 2, 5, 9], [2, 1, 9, 5]),
        ("monai", [1, 2, 5, 9, 3, 4], [1, 2, 3, 5, 9, 4]),
    ],
)
def test_formats_convert_both_ways(name, ours, theirs):
    assert convert_boxes(np.array([ours], "u1"), target=name).tolist() == [theirs]
    assert convert_boxes([theirs], source=name).tolist() == [ours]


def test_torchvision_has_no_3d_boxes():
    with pytest.raises(ValueError, match="4 columns"):
        convert_boxes(np.zeros((1, 6)), target="torchvision")
