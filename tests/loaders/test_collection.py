import numpy as np
import pytest

from patchmill.engine import Plan, Volume
from patchmill.loaders import (
    Case,
    Collection,
    EpochConfig,
    PatchLoader,
    Pick,
    Sampler,
    SingleThreadedAugmenter,
)
from patchmill.utils.errors import InputError

IMAGE = np.zeros((1, 8, 9))


def collection_of(**volumes):
    class One(Collection):
        def read(self):
            yield Case("a", volumes, "yx")

    return One(EpochConfig(data_dir="", patch_size=(4, 4)))


@pytest.mark.parametrize(
    ("volumes", "message"),
    [
        ({"image": Volume(IMAGE)}, "under 'data'"),
        ({"data": IMAGE}, "'data' of a is no Volume"),
        ({"data": Volume(IMAGE[0])}, r"'data' of a has shape \(8, 9\), but volumes are \(channels"),
        ({"data": Volume(IMAGE), "seg": Volume(IMAGE[..., :8])}, "'seg' of a has shape"),
    ],
)
def test_an_unfit_case_is_named(volumes, message):
    with pytest.raises(InputError, match=message):
        collection_of(**volumes)


def test_a_state_is_refused_for_a_sampler_with_other_parameters():
    cases = collection_of(data=Volume(IMAGE))

    class At(Sampler):
        def __init__(self, corner):
            self.corner = corner

        def picks(self, ticket):
            return [Pick(cases["a"], Plan.crop(self.corner, (4, 4)))]

    first, same, other = (
        SingleThreadedAugmenter(PatchLoader(cases, At(corner)), None)
        for corner in [(0, 1), (0, 1), (2, 1)]
    )
    same.load_state_dict(first.state_dict())
    with pytest.raises(InputError, match="other loader settings"):
        other.load_state_dict(first.state_dict())
