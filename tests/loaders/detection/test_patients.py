import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchmill.datasets import volumes
from patchmill.loaders import MultiThreadedAugmenter
from patchmill.loaders.tiling import tile_coordinates
from patchmill.utils.errors import InputError
from tests.support import assert_same, boxes_scan, store_of

SCANS = {
    "large": boxes_scan((70, 45, 9), [(2, np.s_[3:40, 5:9, 1:3]), (1, np.s_[60:70, 40:45, 2:9])]),
    "small": boxes_scan((10, 12, 3), []),
}


def iterator_for(path, patch):
    cf = volumes.Config(data_dir=store_of(path, SCANS), patch_size=patch)
    return volumes.PatientBatchIterator(cf, volumes.Dataset(cf))


@given(size=st.integers(1, 600), side=st.integers(1, 200), overlap=st.integers(0, 60))
def test_tiles_are_flush_even_and_no_more_than_needed(size, side, overlap):
    starts, stops = tile_coordinates((size,), (side,), overlap).T
    least, steps = min(overlap, side // 2), np.diff(starts)
    assert (starts[0], stops[-1]) == (0, size)
    assert (stops - starts == min(side, size)).all()
    if len(steps):
        assert side - steps.max() >= least
        assert np.ptp(steps) <= 1
        assert (len(starts) - 1) * (side - least) + least < size


@pytest.mark.parametrize("patch", [(32, 24), (32, 24, 4)])
def test_tiles_show_their_place_in_the_unpadded_scan(tmp_path, patch):
    patients = iterator_for(tmp_path, patch)
    assert len(patients) == 2
    for batch, (pid, scan) in zip(patients, SCANS.items(), strict=True):
        assert set(batch["pid"]) == {pid}
        assert batch["original_img_shape"] == (1, *scan.image.shape)
        np.testing.assert_array_equal(batch["patient_data"][0], scan.image)
        covered = np.zeros(scan.image.shape, bool)
        for n, (y1, y2, x1, x2, z1, z2) in enumerate(batch["patch_crop_coords"]):
            covered[:, y1:y2, x1:x2, z1:z2] = True
            for key in ("data", "seg"):
                tile = np.atleast_3d(batch[key][n, 0])[: y2 - y1, : x2 - x1, : z2 - z1]
                np.testing.assert_array_equal(
                    tile, batch[f"patient_{key}"][0, 0, y1:y2, x1:x2, z1:z2]
                )
            assert sorted(batch["class_targets"][n]) == sorted(
                set(np.unique(batch["seg"][n])) - {0}
            )
        assert covered.all()


def test_patient_truth_is_3d_and_in_2d_also_per_slice(tmp_path):
    patients = iterator_for(tmp_path, (32, 24))
    batch = patients.generate_train_batch("large")
    assert batch["patient_bb_target"][0].tolist() == [[3, 5, 40, 9, 1, 3], [60, 40, 70, 45, 2, 9]]
    assert batch["patient_class_targets"][0].tolist() == [2, 1]
    assert [c.tolist() for c in batch["patient_class_targets_2d"][:4]] == [[], [2], [2, 1], [1]]
    assert batch["patient_bb_target_2d"][1].tolist() == [[3, 5, 40, 9]]
    assert patients.generate_train_batch("small")["patient_bb_target"][0].shape == (0, 6)
    with pytest.raises(InputError, match="no patient 'nobody'"):
        patients.generate_train_batch("nobody")


def test_workers_prefetch_patients_and_chunks(tmp_path):
    patients = iterator_for(tmp_path, (32, 24, 4))
    whole = list(patients)
    with MultiThreadedAugmenter(patients, None, 2) as prefetched:
        assert_same(list(prefetched), whole)
    with MultiThreadedAugmenter(patients.in_chunks(5), None, 2) as prefetched:
        chunks = list(prefetched)
    assert max(len(chunk["data"]) for chunk in chunks) == 5
    assert [chunk["pid"][0] for chunk in chunks if chunk["is_last_chunk"]] == list(SCANS)
    for key in ("data", "patch_crop_coords"):
        assert_same(
            *(np.concatenate([batch[key] for batch in batches]) for batches in (chunks, whole))
        )
