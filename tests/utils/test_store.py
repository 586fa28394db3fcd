import json
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchmill.datasets import toy, volumes
from patchmill.utils.errors import InputError
from patchmill.utils.store.reader import Store, unpack
from patchmill.utils.store.scan import Scan, Truth
from patchmill.utils.store.writer import Source, build_store
from patchmill.utils.volume import Volume
from tests.support import assert_same, boxes_scan, finish, start_script, store_of, wait_until

SCAN = boxes_scan((12, 10, 6), [(1, np.s_[1:3, 2:5, 0:2])])


@given(seed=st.integers(0, 999), objects=st.sampled_from([0, 3, 50]))
def test_any_region_of_a_mask_reads_back(tmp_path_factory, seed, objects):
    rng, labels = np.random.default_rng(seed), np.zeros((40, 30, 20), np.int32)
    for label in range(1, objects + 1):
        labels[tuple(slice(at, at + rng.integers(1, 5)) for at in rng.integers(labels.shape))] = (
            label
        )
    labels = np.unique(labels, return_inverse=True)[1]
    scan = Scan(np.zeros((1, *labels.shape)), {"default": Truth(labels, [{}] * labels.max())})
    store = Store(store_of(tmp_path_factory.mktemp("store"), {"a": scan}))
    stored = store.open("a")
    region = tuple(
        slice(start, rng.integers(start, n) + 1)
        for n in labels.shape
        for start in [rng.integers(n)]
    )
    np.testing.assert_array_equal(stored.labels["default"].read(region)[0], labels[region])
    for row in store.objects.itertuples():
        assert (labels[*stored.anchors[row.first_anchor :][: row.anchors].T] == row.roi_id).all()


@pytest.mark.parametrize(("largest", "dtype"), [(4000, np.int16), (358_215, np.float32)])
def test_whole_numbers_are_stored_without_loss(tmp_path, largest, dtype):
    raw = np.random.default_rng(0).integers(-100, largest, (1, 9, 8, 7))
    scan = Scan(raw / 512, {}, resolution=[1 / 512])
    image = Store(store_of(tmp_path, {"a": scan})).open("a").image()
    assert image.read(np.s_[:1, :1, :1]).dtype == dtype
    np.testing.assert_allclose(image.to_array() * 512, raw, atol=2e-3)


@pytest.mark.parametrize("dtype", ["i2", "i8", "f8"])
def test_an_image_may_be_a_volume(tmp_path, dtype):
    values = (np.arange(24).reshape(1, 2, 3, 4) / 32 * np.iinfo(f"i{dtype[1]}").max).astype(dtype)
    scan = Scan(Volume(values, np.array([[2, 1]], np.float32)), {})
    stored = Store(store_of(tmp_path, {"a": scan})).open("a").image().to_array()
    np.testing.assert_allclose(stored, 2.0 * values + 1, rtol=1e-6)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1e300, "too large for float32")])
def test_values_that_cannot_be_stored_are_refused(tmp_path, value, cause):
    with pytest.raises(InputError, match=cause):
        store_of(tmp_path, {"a": Scan(np.full((1, 2, 2, 2), value), {})})


def test_ids_stay_text_in_tables_and_paths(tmp_path):
    pids = ["007", "=SUM(A1)", "'=x", "NA", "../up", "1e5", "ü, ;"]
    store = Store(store_of(tmp_path / "store", dict.fromkeys(pids, SCAN)))
    assert store.scans.index.tolist() == store.objects["pid"].tolist() == sorted(pids)
    assert "\n'=SUM(A1)," in (store.root / "scans.csv").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_only_changed_scans_are_prepared_again(tmp_path):
    loaded = []

    def build(**settings):
        loaded.clear()
        sources = [Source(p, lambda p=p: loaded.append(p) or SCAN, [tmp_path / p]) for p in "ab"]
        build_store(tmp_path / "store", sources, kind="volumes", settings=settings)
        return sorted(loaded)

    (tmp_path / "a").touch()
    assert [build(), build()] == [["a", "b"], []]
    (tmp_path / "a").write_text("new")
    assert [build(), build(spacing=2)] == [["a"], ["a", "b"]]
    assert len(list((tmp_path / "store/scans").iterdir())) == 2


def test_a_truncated_array_is_named_before_training_and_mended(tmp_path):
    store_of(tmp_path, {"a": SCAN})
    (image,) = tmp_path.glob("scans/*/image.bin")
    image.write_bytes(image.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"image\.bin of scan a.*prepare"):
        volumes.Dataset(volumes.Config(data_dir=tmp_path))
    store_of(tmp_path, {"a": SCAN})
    assert volumes.Dataset(volumes.Config(data_dir=tmp_path))["a"]["data"].max() == 2


def test_other_folders_newer_formats_and_edited_tables_are_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="not a store"):
        store_of(tmp_path, {"a": SCAN})
    root = store_of(tmp_path / "store", {"a": SCAN})
    (root / "objects.csv").write_text("pid\n")
    with pytest.raises(InputError, match="changed"):
        Store(root)
    (root / "store.json").write_text(json.dumps({"format": 3}))
    for action in (lambda: Store(root), lambda: store_of(root, {"a": SCAN})):
        with pytest.raises(InputError, match=r"format 3.*upgrade"):
            action()


@pytest.mark.thorough
def test_two_preparations_at_once_with_one_killed(tmp_path):
    source = f"from patchmill.datasets import toy; toy.prepare({str(tmp_path / 'store')!r}, 60, 0)"
    first = start_script(tmp_path, source)
    assert wait_until(lambda: any(tmp_path.glob("store/scans/*/image.bin")), 60)
    second = start_script(tmp_path, source)
    first.kill()
    finish(first)
    assert finish(second)[0] == 0
    clean = toy.prepare(tmp_path / "clean", 60, 0)
    assert Store(tmp_path / "store").manifest["content"] == clean.manifest["content"]


@pytest.mark.parametrize("packed", [False, True])
def test_folds_that_start_together_stage_what_they_need(toy_store, tmp_path, packed):
    source = toy_store
    if packed:
        Store(toy_store).pack(source := tmp_path / "toy.zip")

    def first_batch(fold, **where):
        cf = toy.Config(
            fold=fold, held_out_test_set=False, n_workers=0, patch_size=(32, 32), **where
        )
        return next(toy.get_train_generators(cf)["train"])

    first_batch(0, data_dir=source, stage_dir=tmp_path / "node")
    assert len(list(tmp_path.glob("node/*/scans/*"))) == 16
    with ThreadPoolExecutor(4) as pool:
        staged = list(
            pool.map(
                lambda n: first_batch(n, data_dir=source, stage_dir=tmp_path / "node2"), range(4)
            )
        )
    assert_same(staged, [first_batch(fold, data_dir=toy_store) for fold in range(4)])
    (folder,) = (tmp_path / "node2").iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_a_pack_unpacks_and_a_damaged_one_is_named(toy_store, tmp_path):
    Store(toy_store).pack(pack := tmp_path / "toy.zip")
    copied, original = unpack(pack, tmp_path / "out"), Store(toy_store)
    assert_same(*(store.open("train_0003").image().to_array() for store in (copied, original)))
    with pytest.raises(InputError, match="stage_dir"):
        Store(pack)
    shutil.rmtree(tmp_path / "out")
    pack.write_bytes(pack.read_bytes()[:9999])
    with pytest.raises(InputError, match=r"toy\.zip"):
        unpack(pack, tmp_path / "out")


def test_a_store_of_another_data_set_is_not_replaced(tmp_path):
    build_store(tmp_path, [Source("a", lambda: SCAN)], kind="volumes")
    with pytest.raises(InputError, match="store of the data set 'volumes'"):
        toy.prepare(tmp_path, n_train=1, n_test=0, shape=(32, 32, 4))
    assert Store(tmp_path).open("a").shape == (12, 10, 6)


def test_a_scan_in_the_folder_of_another_is_refused_and_repaired(tmp_path):
    store = Store(store_of(tmp_path, {"a": SCAN, "b": SCAN}))
    first, second = (store.root / "scans" / folder for folder in store.scans["folder"])
    shutil.copytree(second, first, dirs_exist_ok=True)
    with pytest.raises(InputError, match="holds scan b, not a"):
        store.open("a")
    assert Store(store_of(tmp_path, {"a": SCAN, "b": SCAN})).open("a").shape == (12, 10, 6)


def test_opening_a_scan_stages_it(tmp_path):
    root = store_of(tmp_path / "store", {"a": SCAN})
    assert Store(root, tmp_path / "node").open("a").shape == (12, 10, 6)
    with pytest.raises(InputError, match=r"store\.json is a file: give a folder"):
        Store(root, root / "store.json")
