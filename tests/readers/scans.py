"""Volumes at any place in the world, and what readers make of them."""

import itertools

import numpy as np
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from patchmill.readers.medical.scans import ScanReader
from patchmill.readers.medical.survey import survey_scans
from patchmill.utils.errors import InputError

RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@st.composite
def affines(draw, shear=True):
    """From (x, y, z) to LPS: any order and sense of axes, oblique or not, and perhaps tilted."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    order = draw(st.sampled_from([*itertools.permutations(range(3))]))
    axes = np.eye(3)[:, order] * rng.choice([-1, 1], 3) * rng.uniform(0.4, 3, 3)
    if shear and draw(st.booleans()):
        axes[:, 2] += 0.4 * axes[:, 1]
    if draw(st.booleans()):
        axes = Rotation.from_rotvec(rng.uniform(-0.4, 0.4, 3)).as_matrix() @ axes
    return np.block([[axes, rng.uniform(-200, 200, (3, 1))], [np.eye(4)[3:]]])


def volume_of(dtype, channels=None):
    """Distinct values (z, y, x) up to the type's ends, so that each voxel can be recognised."""
    limits = np.iinfo(dtype if np.dtype(dtype).kind in "iu" else np.int16)
    shape = (4, 5, 6) if channels is None else (channels, 4, 5, 6)
    ends = max(limits.min, -(2**22)), min(limits.max, 2**22)
    values = np.linspace(*ends, np.prod(shape)).astype(dtype)
    return np.random.default_rng(0).permutation(values).reshape(shape)


def assert_in_place(image, values, affine):
    """Each value lies where the matrix puts it, in whichever order the reader gives them."""
    z, y, x = np.indices(values.shape).reshape(3, -1)
    world = (affine @ [x, y, z, np.ones_like(x)])[:3].T
    voxels = image.grid.to_voxels(world)
    np.testing.assert_allclose(voxels, np.rint(voxels), atol=0.01)
    row, column, depth = np.rint(voxels).astype(int).T
    assert (image.values.size, voxels.min() > -0.5) == (values.size, True)
    np.testing.assert_allclose(image.values[depth, row, column], values.ravel(), rtol=1e-6)


def read(images, labels=None, max_gap=1.5, **choices):
    """The first scan of a source, its labels if it has any, and their names."""
    survey = survey_scans(images, labels, **choices)
    if survey.problems:
        raise InputError(survey.problems)
    scan = ScanReader(survey.scans[0], survey.channels, max_gap)
    labels = scan.label_map(survey.classes) if scan.files.masks else None
    return scan, labels, survey.classes.names
