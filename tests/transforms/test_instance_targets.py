"""Targets for instance networks, against a search over all pairs of voxels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from skimage.segmentation import find_boundaries

from patchmill import transforms as t

scenes = given(seed=st.integers(0, 999), dim=st.sampled_from([2, 3]))


def scene(seed, dim, lowest=-1):
    """Blocks of ids, and the distances between all voxels in units of the finest side."""
    rng = np.random.default_rng(seed)
    coarse = rng.choice([lowest, 0, 0, 3, 70, 2**40], rng.integers(1, 5, dim))
    seg = np.kron(coarse, np.ones(rng.integers(1, [3, 4, 7][-dim:]), int))
    spacing = rng.choice([0.2, 0.3, 1], dim)
    positions = np.argwhere(np.ones(seg.shape)) * spacing / spacing.min()
    return seg, spacing, cdist(positions, positions)


@scenes
def test_distances_and_wide_contours(seed, dim):
    seg, spacing, apart = scene(seed, dim)
    ids, batch = seg.ravel(), {"seg": seg[None, None], "spacing": spacing}
    depths = np.where((ids != ids[:, None]) & (ids >= 0), apart, np.inf).min(axis=1)
    step = t.InstanceTargetsTransform(contour_width=2, normalise_distance=False)
    targets = step(**batch)["instance_targets"].reshape(3, -1)
    assert (targets[:, ids < 0] == -1).all()
    assert (targets[:, ids == 0] == 0).all()
    foreground, contour, distance = targets
    bounded = (ids > 0) & np.isfinite(depths)
    assert foreground[ids > 0].all()
    np.testing.assert_allclose(distance[bounded], depths[bounded], rtol=1e-5)
    assert contour[bounded & (depths < 1.99)].all()
    assert not contour[(ids > 0) & (depths > 5.01)].any()
    scaled = t.InstanceTargetsTransform(["distance"])(**batch)["instance_targets"].ravel()
    for own in (ids == label for label in np.unique(ids[ids > 0])):
        np.testing.assert_allclose(scaled[own], distance[own] / distance[own].max(), rtol=1e-5)


@scenes
def test_contours_are_scikit_images_inner_boundaries(seed, dim):
    seg = scene(seed, dim, lowest=0)[0]
    contour = t.InstanceTargetsTransform(["contour"])(seg=seg[None, None])["instance_targets"]
    np.testing.assert_array_equal(contour[0, 0], find_boundaries(seg, mode="inner"))


def test_thick_slices_keep_a_seed_and_still_part_neighbours():
    seg = np.zeros((1, 1, 6, 5, 5), np.uint8)
    seg[..., 1:3, 1:4, 1:4], seg[..., 3:5, 1:4, 1:4] = 1, 2
    result = t.InstanceTargetsTransform(["contour"])(seg=seg, spacing=(4, 1, 1))
    assert result["instance_targets"][0, 0, :, 2, 2].tolist() == [0, 0, 1, 1, 0, 0]


@scenes
def test_border_weights_are_u_nets(seed, dim):
    seg, spacing, apart = scene(seed, dim)
    ids = seg.ravel()
    to_each = [np.where(ids == label, apart, np.inf).min(axis=1) for label in (3, 70, 2**40)]
    gaps = np.sort(to_each, axis=0)[:2].sum(axis=0)
    batch = {"seg": seg[None, None], "spacing": spacing, "weight": np.full((1, 1, *seg.shape), 2)}
    weight = t.BorderWeightTransform(7, 1.5)(**batch)["weight"].ravel()
    expected = 2 * (1 + 7 * np.exp(-(gaps**2) / 4.5)) * (ids >= 0)
    np.testing.assert_allclose(weight, expected, atol=0.005)


def test_the_pieces_of_a_semantic_mask_are_objects_and_lost_ids_are_refused():
    seg = np.array([[[[1, 1, 0, 1, 1, 1, 1]]]])
    result = t.InstanceTargetsTransform(["distance"])(seg=seg, mask_kind="semantic")
    assert result["instance_targets"].ravel().tolist() == [1, 0.5, 0, 0.25, 0.5, 0.75, 1]
    with pytest.raises(ValueError, match="before the one that takes boxes"):
        t.InstanceTargetsTransform()(seg=seg, seg_holds="classes")


def test_heat_maps_peak_where_the_points_have_gone():
    data = np.zeros((4, 2, 40, 50), np.float32)
    data[:, 0, 12, 20] = data[:, 1, 25, 31] = 1
    batch = {"data": data, "tips": [np.array([[12, 20], [25, 31]])] * 4, "kind": [[1, 2]] * 4}
    batch["kinds"] = {"tips": "points", "kind": "item of tips"}
    steps = [t.AffineTransform((1, 1.2), (-90, 90), mode="constant"), t.MirrorTransform()]
    result = t.Compose([*steps, t.HeatMapTransform(2, "tips", "kind", 2)]).run(batch, 0)
    grid = np.indices((40, 50))
    for image, heat_map in zip(np.concatenate(result["data"]), np.concatenate(result["heat_maps"])):
        centre = (grid * image).sum(axis=(1, 2)) / image.sum()
        expected = np.exp(-((grid.T - centre) ** 2).sum(axis=2).T / 8)
        np.testing.assert_allclose(heat_map, expected, atol=0.06)


def test_heat_maps_are_round_in_space_and_respect_what_is_ignored():
    seg = np.zeros((1, 1, 9, 17, 17), np.int8)
    seg[..., 0] = -1
    batch = {"data": seg, "seg": seg, "points": [[[4, 8, 8]]], "spacing": (2, 1, 1)}
    heat_map = t.HeatMapTransform(3)(**batch)["heat_maps"][0, 0]
    assert heat_map[6, 8, 8] == pytest.approx(heat_map[4, 12, 8]) == np.exp(-16 / 18)
    assert (heat_map[..., 0] == -1).all()
    with pytest.raises(ValueError, match="n_classes=1"):
        t.HeatMapTransform(classes_key="kind")(**batch, kind=[[2]])


@pytest.mark.parametrize("mirror_first", [True, False])
def test_regions_are_channels_of_classes_and_follow_a_mirror(mirror_first):
    ids = np.array([[[[3, 0, 2, 1, -1]]]])
    regions = {"right": (1,), "left": (2,), "both": (1, 2)}
    batch = {"data": ids, "seg": ids, "seg_holds": "ids", "class_targets": [np.array([2, 2, 1])]}
    batch |= {"regions": regions, "partners": [(1, 2)], "orientation": "PL"}
    steps = [t.ConvertClassesToRegions(), t.MirrorTransform((1,), p_per_axis=1)]
    masks = t.Compose(steps[::-1] if mirror_first else steps)(**batch)["region_masks"]
    assert masks[0, :, 0].tolist() == [[-1, 1, 1, 0, 0], [-1, 0, 0, 0, 1], [-1, 1, 1, 0, 1]]


def test_regions_must_be_known():
    seg = np.array([[[[0, 1, 2]]]], np.uint8)
    with pytest.raises(ValueError, match="no regions"):
        t.ConvertClassesToRegions()(seg=seg)
    result = t.ConvertClassesToRegions({"all": (1, 2)})(seg=seg)
    assert result["region_masks"].tolist() == [[[[0, 1, 1]]]]
