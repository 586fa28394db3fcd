import contextlib
import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from patchmill.datasets import microscopy, volumes
from patchmill.utils.errors import InputError
from patchmill.validation import export_mask, predict_all, read_predictions, validate
from tests.datasets.files import write_image, write_picture
from tests.samples import configure
from tests.support import boxes_scan, store_of
from tests.validation.support import array_patients, patients_of, picture


def bright(chunk):
    return (chunk["data"] > 0.43).astype(np.float32)


def test_scans_without_masks_are_predicted_and_finished_ones_skipped(tmp_path):
    mask = np.zeros((6, 20, 12), np.uint8)
    mask[1:4, 2:9, 3:8] = 1
    for pid in "abc":
        write_image(tmp_path / f"scans/{pid}.nii", mask, direction=(0, -1, 0, 1, 0, 0, 0, 0, -1))
    store = volumes.prepare(tmp_path / "scans", None, tmp_path / "s", healthy=["*"], n_workers=0)
    patients, out, seen = patients_of(store.root, do_aug=False), tmp_path / "out", []

    def network(chunk):
        seen.append(chunk["pid"][0])
        if seen == ["a", "b"]:
            raise KeyboardInterrupt
        return bright(chunk)

    patients.tiles_per_chunk = 1000
    with pytest.raises(KeyboardInterrupt):
        predict_all(patients, network, out)
    files = predict_all(patients, network, out)
    assert seen == ["a", "b", "b", "c"]
    assert files == {pid: out / f"masks/{pid}.nii.gz" for pid in "abc"}
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(files["a"])), mask)
    assert read_predictions(out / "detections.csv", list("abc"), {1: ""})["pid"].size == 3
    boxes = pd.read_csv(out / "detections.csv").filter(like="original_")
    assert boxes.to_numpy().tolist() == [[2, 3, 9, 8, 1, 4]] * 3

    files["b"].unlink()
    predict_all(patients, network, out)
    assert seen[4:] == ["b"]
    predict_all(patients, network, out, min_voxels=1000)
    assert seen[5:] == ["a", "b", "c"]
    assert pd.read_csv(out / "detections.csv").empty


@pytest.mark.parametrize(
    ("setup", "changes"),
    [
        ("microscopy", {}),
        ("salt", {"patch_size": (60, 72)}),
        ("salt", {"patch_size": (48, 48), "adjust": "constant"}),
        ("salt", {"adjust": "never"}),
    ],
)
def test_pictures_without_masks_get_their_masks_and_boxes(inputs, tmp_path, setup, changes):
    wanted = picture(inputs / "pictures/masks/m0_t1.png")
    write_picture(tmp_path / "new/images/a.bmp", wanted)
    module, cf = configure(setup, inputs, test_data_dir=tmp_path / "new", **changes)
    patients = module.get_test_generator(cf)["test"]

    def detect(chunk):
        boxes = []
        for tile in chunk["data"][:, 0]:
            y, x = np.nonzero(tile > 0.5)
            boxes.append([[y.min(), x.min(), y.max() + 1, x.max() + 1]] if len(y) else [])
        return {"boxes": boxes, "probabilities": chunk["data"]}

    files = predict_all(patients, detect, tmp_path / "out")
    assert files == {"a.bmp": tmp_path / "out/masks/a.png"}
    np.testing.assert_array_equal(picture(files["a.bmp"]), wanted > 0)
    boxes = pd.read_csv(tmp_path / "out/detections.csv")[["y1", "x1", "y2", "x2"]]
    np.testing.assert_allclose(boxes, [[5, 6, 16, 13]], atol=1e-6)

    with pytest.raises(InputError, match="holds files that are no results"):
        predict_all(patients, detect, tmp_path / "new")


def test_any_id_makes_a_file_of_its_own(tmp_path):
    pids = ["../up", "..", ".hidden", "CON", "a", "A", "a:b", "a%3Ab", "肺" * 200, "肺" * 201]
    masks = {pid: np.eye(16, k=n, dtype=np.uint8) for n, pid in enumerate(pids)}
    files = predict_all(array_patients(masks), bright, tmp_path)
    assert {*files.values()} == {*tmp_path.glob("masks/[!.]*.npy")}
    assert len({path.name.casefold() for path in files.values()} - {"con.npy"}) == len(pids)
    for pid, path in files.items():
        np.testing.assert_array_equal(np.load(path), masks[pid])


@contextlib.contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd", ".npy"])
def test_a_full_disk_is_an_error_and_leaves_no_file(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(2, size=(48, 48, 48), dtype=np.uint8)
    store = store_of(tmp_path / "store", {"a": boxes_scan(noise.shape, [])})
    scan, patients = patients_of(store).dataset.store.open("a"), array_patients([noise[0]])

    def save(folder):
        if suffix == ".npy":
            predict_all(patients, bright, folder)
        else:
            export_mask(noise, scan, folder / f"masks/0{suffix}")

    save(tmp_path / "whole")
    size = (tmp_path / f"whole/masks/0{suffix}").stat().st_size
    for room in (size // 2, size - 20):
        with pytest.raises(OSError, match=f"0{suffix}"), files_of_at_most(room):
            save(tmp_path / "cut")
        assert not [*(tmp_path / "cut/masks").iterdir()]


@pytest.mark.parametrize("normalisation", ["div", "zscore"])
def test_finer_images_are_saved_in_their_files_units_and_scored(tmp_path, normalisation):
    target = np.random.default_rng(0).integers(256, size=(44, 70, 3), dtype=np.uint8)
    write_picture(tmp_path / "data/images/a.png", target[::2, ::2])
    write_picture(tmp_path / "data/masks/a.png", target)
    cf = microscopy.Config(
        data_dir=tmp_path / "data",
        workflow="super_resolution",
        random_crop_scale=(2, 2),
        patch_size=(16, 24),
        hflip=True,
        normalisation=normalisation,
    )
    patients = microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))
    perfect = validate(patients, lambda chunk: chunk["target"], tmp_path / "perfect")
    np.testing.assert_array_equal(picture(tmp_path / "perfect/images/a.png"), target)
    assert [perfect.metrics["mean_psnr"], perfect.metrics["mean_ssim"]] == [np.inf, 1]

    def enlarge(chunk):
        return chunk["data"].repeat(2, axis=2).repeat(2, axis=3)

    metrics = validate(patients, enlarge, tmp_path / "out").metrics
    saved = picture(tmp_path / "out/images/a.png")
    assert metrics["mean_psnr"] == pytest.approx(peak_signal_noise_ratio(target, saved))
    ssim = structural_similarity(target, saved, channel_axis=2)
    assert metrics["mean_ssim"] == pytest.approx(ssim, abs=1e-5)

    shutil.rmtree(tmp_path / "data/masks")
    patients = microscopy.get_test_generator(cf.replace(test_data_dir=cf.data_dir))["test"]
    saved = picture(predict_all(patients, enlarge, tmp_path / "new")["a.png"])
    np.testing.assert_array_equal(saved, target[::2, ::2].repeat(2, axis=0).repeat(2, axis=1))


def test_pictures_get_one_label_and_an_accuracy(inputs, tmp_path):
    module, cf = configure("classes", inputs, test_data_dir=inputs / "classes")
    patients = module.get_test_generator(cf)["test"]
    perfect = validate(patients, lambda chunk: np.eye(2)[chunk["label"]], tmp_path / "perfect")
    assert perfect.metrics["accuracy"] == 1
    result = validate(patients, lambda chunk: np.array([[0.2]]))
    assert result.metrics["accuracy"] == pytest.approx(0.6)
    assert result.tables["classes"]["accuracy"].tolist() == [1, 0]

    patients = module.get_test_generator(cf.replace(test_data_dir=inputs / "classes/a"))["test"]
    predict_all(patients, lambda chunk: np.array([[0.1, 0.9]]), tmp_path)
    assert pd.read_csv(tmp_path / "labels.csv")["predicted_name"].tolist() == ["b"] * 6
    with pytest.raises(InputError, match=r"return their probabilities as \(tiles, 2\)"):
        predict_all(patients, lambda chunk: np.ones((1, 3)), tmp_path / "other")


def test_a_second_run_keeps_the_rows_of_other_cases(tmp_path):
    square = np.pad(np.ones((4, 4), np.uint8), 6)
    runs = [{"007": square, "-1": square, "NA": 0 * square}, {"b": square}, {"-1": 0 * square}]
    for masks in runs:
        patients = array_patients(masks | {"all": square})
        predict_all(patients, bright, tmp_path, run_lengths=True)
    as_text = {"dtype": str, "keep_default_na": False}
    assert sorted(pd.read_csv(tmp_path / "detections.csv", **as_text)["pid"]) == ["007", "all", "b"]
    lengths = dict(pd.read_csv(tmp_path / "masks.csv", **as_text).to_numpy())
    whole = "103 4 119 4 135 4 151 4"
    assert lengths == {"007": whole, "NA": "", "b": whole, "'-1": "", "all": whole}


def test_an_image_of_the_same_name_does_not_replace_a_result(inputs, tmp_path):
    def predict_folder(name, level):
        write_picture(tmp_path / name / "a.png", np.full((20, 20), level, np.uint8))
        _, cf = configure("microscopy", inputs, test_data_dir=tmp_path / name)
        return predict_all(microscopy.get_test_generator(cf)["test"], bright, tmp_path / "out")

    assert predict_folder("first", 0) == predict_folder("moved", 0)
    with pytest.raises(InputError, match=r"other.a\.png would replace that for .*first.a\.png"):
        predict_folder("other", 255)
