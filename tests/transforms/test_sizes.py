"""A size that a batch states is the size that its mask shows."""

import numpy as np
import pytest

from patchmill import transforms as t

WARP = {"do_elastic_deform": False, "random_crop": False, "order_data": 1, "scale": (0.7, 1.3)}


def ball(dim):
    seg = (np.linalg.norm(np.indices((40,) * dim) - 19.5, axis=0) <= 10).astype(np.uint8)
    sizes = np.array([[seg.sum(), seg.sum() * 0.5**dim, seg.sum() ** (1 / dim) * 0.5, 3]])
    seg = np.tile(seg, (5, 1, *[1] * dim))
    units = {"sizes": (f"px{dim}", f"mm^{dim}", "mm", "none"), "width": "px"}
    batch = {"data": seg, "seg": seg, "spacing": (0.5,) * dim, "units": units}
    return batch | {"sizes": [sizes] * 5, "width": np.full(5, 20)}


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize(
    "steps",
    [
        [t.SpatialTransform(None, independent_scale_for_each_axis=True, **WARP)],
        [t.AffineTransform((0.8, 1.3), (-40, 40), (-10, 10), p_per_sample=0.7)],
        [t.ResizeTransform(30), t.Rot90Transform(), t.SpatialTransform(None, **WARP)],
        [t.OneOf([t.AffineTransform((1.2, 1.2)), t.MirrorTransform()]), t.ResizeTransform(52)],
    ],
)
def test_sizes_follow_any_scaling(dim, steps):
    result = t.Compose(steps).run(ball(dim), 0)
    spacings = np.broadcast_to(result["spacing"], (5, dim))
    for seg, spacing, sizes in zip(result["seg"], spacings, result["sizes"]):
        content = seg.sum() * spacing.prod()
        assert sizes[0] == pytest.approx([seg.sum(), content, content ** (1 / dim), 3], rel=0.08)


def test_one_size_for_each_sample_stays_an_array():
    assert t.ResizeTransform(30)(**ball(2))["width"].tolist() == [15] * 5


@pytest.mark.parametrize(
    ("units", "message"), [("inch", "no known unit"), (("mm", "mm"), "2 units")]
)
def test_unfit_units_are_refused(units, message):
    with pytest.raises(ValueError, match=message):
        t.AffineTransform((2, 2))(**ball(2) | {"units": {"sizes": units}})


def test_the_sizes_of_a_single_sample_follow():
    sample = {"data": np.ones((1, 8, 8)), "area": np.array([2.0, 3.0]), "units": {"area": "mm2"}}
    assert t.OnSample(t.AffineTransform((2, 2)))(sample)["area"] == pytest.approx([8, 12])
