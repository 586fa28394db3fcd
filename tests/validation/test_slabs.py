"""Results that are made slab by slab are those of whole arrays, in bounded memory."""

import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from patchmill.datasets import microscopy
from patchmill.utils.errors import InputError
from patchmill.validation import (
    annotations,
    blending,
    inference,
    instance_table,
    mask_table,
    predict_all,
    predict_patient,
    validate,
    walks,
)
from patchmill.validation.outputs import blocks, spool
from patchmill.validation.outputs.components import ObjectFinder
from patchmill.validation.probabilities import best_classes
from patchmill.validation.tables import boxes_in, in_array_order
from patchmill.validation.writing.folder import ResultFolder
from tests.support import boxes_scan, finish, start_script, store_of
from tests.validation.support import array_patients, one_hot, patients_of


@pytest.mark.thorough
@settings(max_examples=20)
@given(seed=st.integers(0, 999), axes=st.sampled_from(["yx", "zyx", "yxz", "xzy"]))
def test_slabs_give_the_mask_of_the_whole_blend(tmp_path_factory, seed, axes):
    rng = np.random.default_rng(seed)
    image = rng.random((3, *rng.integers(1, 30, len(axes))), np.float32)
    size = rng.integers(5, 14, rng.integers(2, len(axes) + 1))
    mask = np.arange(image[0].size).reshape(image.shape[1:]) % 3
    changes = {"patch_size": size, "min_overlap": int(rng.integers(6))}
    patients = array_patients([mask], [image], f"c{axes}", **changes)
    # It depends on the place in the tile, so that wrong weights would show.
    bias = rng.random((3, *size), np.float32)
    options = {"tiles_per_chunk": int(rng.integers(1, 30)), "test_aug": [(0,)]}

    def predict(chunk):
        return chunk["data"] + bias

    whole = predict_patient(patients, "0", predict, **options).probabilities
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blending, "_VALUES_IN_A_SLAB", int(rng.integers(1, 3000)))
        patch.setattr(walks, "_VALUES_IN_A_SECTION", int(rng.integers(1, 9000)))
        patch.setattr(walks, "_LEAST_TILES_ACROSS", 1)
        path = predict_all(patients, predict, tmp_path_factory.mktemp("out"), **options)["0"]
    chosen = np.take_along_axis(whole, np.load(path)[None], axis=0)[0]
    np.testing.assert_allclose(chosen, whole.max(axis=0), atol=1e-5)


@given(
    seed=st.integers(0, 999),
    axes=st.sampled_from(["yx", "zyx", "yxz"]),
    score=st.sampled_from(["max", "median"]),
)
def test_components_across_slabs_are_scipys(seed, axes, score):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 12, len(axes))
    labels = rng.integers(1, 3, shape, np.uint8) * (rng.random(shape) < rng.random())
    chances, finder = rng.random(shape), ObjectFinder(axes, score)
    cuts = np.flatnonzero(rng.random(shape[0] - 1) < 0.5) + 1
    edges = [0, *np.flatnonzero(rng.random(shape[1] - 1) < 0.3) + 1, shape[1]]
    is_cut = len(axes) == 3 and len(edges) > 2
    for section in map(slice, edges, edges[1:]) if is_cut else [None]:
        for planes in np.split(np.arange(shape[0]), cuts):
            part = planes, section or slice(None)
            finder.add(labels[part], chances[part][None], section=section)

    expected = []
    for label in (1, 2):
        ids = ndimage.label(labels == label, np.ones((3,) * len(axes)))[0]
        for number, box in enumerate(ndimage.find_objects(ids), start=1):
            own = chances[ids == number]
            ends = [(part.start, part.stop) for part in box]
            corners = [*np.transpose(ends[:2]).ravel(), *np.ravel(ends[2:])]
            expected += [[getattr(np, score)(own), label, *corners]] if len(own) > 1 else []
    table = finder.table(min_voxels=2)
    found = np.column_stack([table[["score", "class"]], in_array_order(boxes_in(table), axes)])
    np.testing.assert_allclose(found.ravel(), np.ravel(sorted(expected, reverse=True)))


@given(seed=st.integers(0, 999), dim=st.sampled_from([2, 3]))
def test_a_spool_gives_back_any_region(seed, dim):
    rng = np.random.default_rng(seed)
    values = rng.integers(-9, 9, (2, *rng.integers(1, 20, dim)), np.int16)
    values[:, :7] *= seed % 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "_CELL_SIDE", 5)
        patch.setattr(spool, "_MOST_BYTES_IN_MEMORY", 500)
        volume = spool.Spool(2, values.shape[1:], np.int16, None)
    for region in spool.bands(volume, int(rng.integers(dim)), int(rng.integers(2000))):
        volume.write(region, values[:, *region])
    region = tuple(slice(*sorted(rng.choice(size + 1, 2, False))) for size in volume.shape)
    np.testing.assert_array_equal(volume.read(region), values[:, *region])


@pytest.mark.parametrize("axes", ["zyx", "yxz"])
def test_sections_give_the_finer_image_of_the_whole_blend(tmp_path, monkeypatch, axes):
    rng = np.random.default_rng(0)
    shape = {"zyx": (30, 22, 9), "yxz": (22, 9, 30)}[axes]
    (tmp_path / "images").mkdir()
    np.save(tmp_path / "images/a.npy", rng.random(shape, np.float32))
    settings = {"workflow": "denoising", "normalisation": "none", "axes": axes.upper()}
    cf = microscopy.Config(data_dir=tmp_path, patch_size=(6, 6, 6), **settings)
    patients = microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))
    bias = rng.random((12, 12, 6), np.float32)

    def predict(chunk):
        return chunk["data"].repeat(2, axis=2).repeat(2, axis=3) + bias

    monkeypatch.setattr(walks, "_VALUES_IN_A_SECTION", 1)
    monkeypatch.setattr(walks, "_LEAST_TILES_ACROSS", 2)
    assert len(walks.plan_walk(patients, "a.npy", None).cuts) == 2
    saved = np.load(predict_all(patients, predict, tmp_path / "out")["a.npy"])
    whole = predict_patient(patients, "a.npy", predict).probabilities[0]
    np.testing.assert_allclose(saved, whole.transpose(list(map("zyx".index, axes))), atol=1e-5)


@given(seed=st.integers(0, 999))
def test_the_best_class_is_numpys(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(3, size=(rng.integers(2, 6), 3, rng.integers(1, 30))).astype("f4")
    np.testing.assert_array_equal(best_classes(scores), [scores.argmax(axis=0), scores.max(axis=0)])
    scores.ravel()[rng.integers(scores.size)] = np.nan
    np.testing.assert_array_equal(best_classes(scores)[1], scores.max(axis=0))


def test_a_network_may_keep_its_chunks():
    mask, kept = np.arange(64 * 16).reshape(64, 16) % 7, []

    def predict(chunk):
        # Dropping every other chunk gives later ones memory to take over.
        kept.append((chunk["data"][0, 0], chunk["data"][0, 0].copy()) if len(kept) % 2 else None)
        return chunk["data"]

    predict_patient(array_patients([mask]), "0", predict, tiles_per_chunk=1, test_aug=False)
    assert len(kept) == 7
    for view, copy in filter(None, kept):
        np.testing.assert_array_equal(view, copy)


def blobs(rng, shape):
    """Two classes, and some voxels to ignore."""
    fields = ndimage.gaussian_filter(rng.normal(size=(4, *shape)), [0] + [2] * len(shape))
    return fields.argmax(axis=0) - 1


@settings(max_examples=10, deadline=None)
@given(seed=st.integers(0, 999), shape=st.sampled_from([(40, 50), (24, 20, 18), (30, 1, 30)]))
def test_blocks_give_the_scores_of_whole_masks(seed, shape):
    rng = np.random.default_rng(seed)
    pair, spacing = (blobs(rng, shape), blobs(rng, shape)), rng.uniform(0.5, 2, len(shape))
    pair[0][: shape[0] // 2] = 0
    whole = mask_table(*pair, spacing=spacing), instance_table(*pair, [0.05, 0.2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_VOXELS_IN_A_BLOCK", pair[0].size // int(rng.integers(2, 12)))
        pd.testing.assert_frame_equal(mask_table(*pair, spacing=spacing), whole[0], rtol=1e-12)
        pd.testing.assert_frame_equal(instance_table(*pair, [0.05, 0.2]), whole[1])


@pytest.mark.parametrize("merges", [True, False])
def test_blocks_give_the_objects_of_a_whole_annotation(monkeypatch, merges):
    monkeypatch.setattr(blocks, "_VOXELS_IN_A_BLOCK", 900)
    monkeypatch.setattr(annotations, "_IDS_IN_A_BAND", 900)
    mask = blobs(np.random.default_rng(0), (20, 18, 14))
    options = {"patch_size": (20, 18), "merge_2D_to_3D_preds": merges, "do_aug": False}
    patients = array_patients([mask], axes="yxz", **options)
    objects = validate(patients, one_hot(patients), resamples=0).tables["objects"]
    annotation, ending = patients.annotation("0"), "" if merges else "_2d"
    boxes = np.concatenate(annotation[f"bb_target{ending}"])
    np.testing.assert_array_equal(boxes_in(objects)[:, : boxes.shape[1]], boxes)
    assert objects["class"].tolist() == [*np.concatenate(annotation[f"class_targets{ending}"])]


def peak_bytes(run, patients, classes, out):
    def predict(chunk):
        return np.concatenate([np.rint(chunk["data"]) == n + 1 for n in range(classes)], axis=1)

    tracemalloc.start()
    run(patients, predict, out, test_aug=False, tiles_per_chunk=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["store", "zarr"])
@pytest.mark.parametrize("run", [predict_all, validate])
def test_memory_grows_with_neither_length_nor_beyond_a_slab_classes(
    tmp_path, monkeypatch, run, kind
):
    monkeypatch.setattr(blocks, "_VOXELS_IN_A_BLOCK", 2**17)
    monkeypatch.setattr(annotations, "_IDS_IN_A_BAND", 2**16)
    monkeypatch.setattr(spool.bands, "__defaults__", (0, 2**18))
    monkeypatch.setattr("patchmill.utils.volume._BLOCK_VALUES", 2**18)
    monkeypatch.setattr(blending, "_VALUES_IN_A_SLAB", 2**16)

    def measure(length, classes):
        root = tmp_path / f"{length}-{classes}"
        scan = boxes_scan((96, 96, length), [(1, np.s_[9:14, 20:25, 5 : length - 5])])
        if kind == "store":
            patients = patients_of(
                store_of(root, {"a": scan}), patch_size=(32, 32, 32), min_overlap=4
            )
        else:
            image = scan.image[0].transpose(2, 0, 1).astype(np.uint8)
            zarr = pytest.importorskip("zarr")
            zarr.create_array(root / "images/a.zarr", data=image, chunks=(32, 96, 96))
            zarr.create_array(root / "masks/a.zarr", data=image - 1, chunks=(32, 96, 96))
            settings = {"normalisation": "none", "n_classes": classes, "min_overlap": 4}
            cf = microscopy.Config(data_dir=root, patch_size=(32, 32, 32), **settings)
            patients = microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))
        return peak_bytes(run, patients, classes, root / "out")

    measure(40, 2)  # loads kernels
    short, slab = measure(128, 2), 96 * 96 * 32 * 4
    assert measure(640, 2) < short + 2 * slab  # a mask of bytes alone would add four
    assert measure(128, 10) < short + 8 * 1.4 * slab


def test_reading_the_network_and_writing_overlap(tmp_path, monkeypatch):
    patients = array_patients({pid: np.eye(16, dtype=np.uint8) for pid in "abc"})
    is_read, is_predicting = {pid: threading.Event() for pid in "abc"}, threading.Event()
    is_saved, chunk, save = threading.Event(), patients.chunk, ResultFolder.save

    def read(pid, *others):
        is_read[pid].set()
        return chunk(pid, *others)

    def predict(chunk):
        if chunk["pid"] == ["b"]:
            is_predicting.set()
            assert is_read["c"].wait(20)
            assert is_saved.wait(20)
        return chunk["data"]

    def slow_save(self, findings):
        assert is_predicting.wait(20)
        is_saved.set()
        return save(self, findings)

    monkeypatch.setattr(patients, "chunk", read)
    monkeypatch.setattr(ResultFolder, "save", slow_save)
    assert len(predict_all(patients, predict, tmp_path)) == 3
    assert not [thread for thread in threading.enumerate() if "patchmill" in thread.name]


def test_a_failed_write_stops_the_run_and_the_next_goes_on(tmp_path, monkeypatch):
    patients, seen = array_patients({pid: np.eye(16, dtype=np.uint8) for pid in "abcde"}), []

    def predict(chunk):
        seen.extend(chunk["pid"])
        return chunk["data"]

    def write_json(path, record, write=inference.write_json):
        if path.stem == "b":
            raise OSError("the disk is full")
        write(path, record)

    with monkeypatch.context() as patch:
        patch.setattr(inference, "write_json", write_json)
        with pytest.raises(OSError, match="full"):
            predict_all(patients, predict, tmp_path, test_aug=False)
    predict_all(patients, predict, tmp_path, test_aug=False)
    assert "".join(seen) == "abc" + "bcde"
    assert pd.read_csv(tmp_path / "detections.csv")["pid"].tolist() == list("abcde")


@pytest.mark.thorough
def test_a_killed_run_leaves_whole_files_and_goes_on(tmp_path):
    script = """
        import os, signal, sys
        import numpy as np
        from patchmill.validation import predict_all
        from tests.validation.support import array_patients

        def predict(chunk):
            print(*chunk["pid"], end="", flush=True)
            if chunk["pid"] == [sys.argv[2]]:
                os.kill(os.getpid(), signal.SIGKILL)
            return chunk["data"]

        patients = array_patients({pid: np.eye(16, dtype=np.uint8) for pid in "abcde"})
        predict_all(patients, predict, sys.argv[1], test_aug=False)
    """
    killed, resumed = (
        finish(start_script(tmp_path, script, arguments=[str(tmp_path / "out"), fatal]), 200)
        for fatal in "dz"
    )
    assert killed[:2] == (-9, "abcd")
    # The case before the fatal one was still being written.
    assert resumed[:2] in [(0, "cde"), (0, "de")]
    for pid in "abcde":
        np.testing.assert_array_equal(np.load(tmp_path / f"out/masks/{pid}.npy"), np.eye(16))


def test_a_mask_is_not_made_of_nan(tmp_path):
    with pytest.raises(InputError, match="NaN"):
        predict_all(array_patients([np.eye(16, dtype=int)]), lambda c: c["data"] * np.nan, tmp_path)
