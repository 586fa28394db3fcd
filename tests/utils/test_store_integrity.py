"""A store finds and repairs damage, keeps running jobs' scans, and leaves other files alone."""

import pickle
import shutil
import stat
import sys
import zipfile

import numpy as np
import pytest

from patchmill.datasets import volumes
from patchmill.utils.errors import InputError
from patchmill.utils.store import Scan, Source, Store, Truth, build_store
from patchmill.utils.store.reader import unpack
from tests.support import ROOT, assert_same, finish, start_script, wait_until

IMAGE = np.random.default_rng(0).random((1, 32, 32, 4), np.float32)
MASK = np.random.default_rng(1).integers(0, 2, (32, 32, 4), np.uint8)
SCAN_FILES = ["image.bin", "labels.bin", "anchors.npy", "scan.json", "rows.json"]
TABLE_FILES = ["store.json", "scans.csv", "objects.csv"]


def prepare(root, gain=1, loaded=None):
    def load(pid):
        if loaded is not None:
            loaded.append(pid)
        return Scan(gain * IMAGE, {"default": Truth(MASK, [{}])})

    sources = [Source(pid, lambda pid=pid: load(pid)) for pid in "ab"]
    return build_store(root, sources, kind="volumes", settings={"gain": gain})


def read_all(store):
    store.require(store.scans.index)
    scans = [store.open(pid) for pid in store.scans.index]
    return [(s.image().to_array(), s.labels["default"].to_array(), s.anchors.copy()) for s in scans]


def files_in(root):
    paths = [path for path in root.rglob("*") if path.is_file()]
    return {path.relative_to(root): path.read_bytes() for path in paths}


def find(root, name):
    return min(root.rglob(name))


def flip_a_bit(path):
    """In a digit where there is one, so that text still parses."""
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    digits = (at for at in range(middle, len(content)) if content[at] in b"2345")
    content[next(digits, middle)] ^= 1
    path.write_bytes(content)


def zero_all_but_the_start(path):
    content = path.read_bytes()
    path.write_bytes(content[:128].ljust(len(content), b"\0"))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


DAMAGES = [flip_a_bit, zero_all_but_the_start, cut_short]


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", [*SCAN_FILES, *TABLE_FILES])
def test_damage_is_found_and_prepare_repairs_it(tmp_path, name, damage):
    root, loaded = tmp_path / "store", []
    expected = read_all(prepare(root))
    whole = files_in(root)
    damage(find(root, name))
    with pytest.raises(InputError, match="prepare"):
        Store(root).pack(tmp_path / "store.zip")
    # Training has no use for the rows, which are in the tables.
    if name != "rows.json":
        with pytest.raises(InputError, match=rf"({name}|tables).*prepare"):
            read_all(Store(root))
    assert_same(read_all(prepare(root, loaded=loaded)), expected)
    assert files_in(root) == whole
    assert len(loaded) == (name in SCAN_FILES)


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short])
@pytest.mark.parametrize("name", ["image.bin", "scan.json", "scans.csv"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_damaged_staged_copy_is_replaced(tmp_path, packed, name, damage):
    store = prepare(source := tmp_path / "store")
    if packed:
        store.pack(source := tmp_path / "store.zip")
    read_all(Store(source, tmp_path / "node"))
    damage(find(tmp_path / "node", name))
    assert_same(read_all(Store(source, tmp_path / "node")), read_all(store))


def test_staged_damage_that_leaves_no_trace_is_replaced_once_it_is_read(tmp_path):
    expected = read_all(prepare(tmp_path / "store"))
    staged = Store(tmp_path / "store", tmp_path / "node")
    staged.require(["a"])
    flip_a_bit(find(staged.root, "image.bin"))
    with pytest.raises(InputError, match=r"image\.bin of scan a.*start again"):
        staged.open("a").image().to_array()
    assert not list(staged.root.rglob(".verified"))
    assert_same(read_all(staged), expected)


def test_a_damaged_source_is_named_when_it_is_staged(tmp_path):
    prepare(tmp_path / "store")
    flip_a_bit(find(tmp_path / "store", "labels.bin"))
    with pytest.raises(InputError, match=r"store is damaged.*prepare"):
        read_all(Store(tmp_path / "store", tmp_path / "node"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
def test_scans_stay_for_as_long_as_a_store_is_open(tmp_path):
    first = prepare(tmp_path)
    in_worker = pickle.loads(pickle.dumps(first))
    for gain in (2, 3, 3):
        prepare(tmp_path, gain)
    assert len(list(tmp_path.glob("scans/*"))) == 4
    for store in (first, in_worker):
        np.testing.assert_array_equal(store.open("b").image().to_array(), IMAGE)
    del first
    prepare(tmp_path, 3)
    assert len(list(tmp_path.glob("scans/*"))) == 2
    assert not list(tmp_path.glob(".*.csv"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
def test_another_process_keeps_its_scans_until_it_ends(tmp_path):
    prepare(root := tmp_path / "store")
    script = f"""
        import pathlib, time
        from patchmill.utils.store import Store

        store = Store({str(root)!r})
        pathlib.Path({str(tmp_path / "opened")!r}).touch()
        time.sleep(60)
    """
    job = start_script(tmp_path, script)
    try:
        assert wait_until((tmp_path / "opened").exists, 60)
        prepare(root, 2)
        assert len(list(root.glob("scans/*/image.bin"))) == 4
    finally:
        job.kill()
        finish(job)
    prepare(root, 2)
    assert len(list(root.glob("scans/*"))) == 2


def test_preparing_leaves_the_users_files(tmp_path):
    prepare(tmp_path)
    stale = find(tmp_path, "image.bin").parent
    own = [stale / "notes.txt", tmp_path / "scans/notes/scan.json", tmp_path / "scans/list.txt"]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    prepare(tmp_path, 2)
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert list(stale.iterdir()) == own[:1]


@pytest.mark.parametrize("name", ["scans.csv", "store.json"])
def test_a_folder_that_is_no_store_stays_as_it_is(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not a store"):
        prepare(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_packing_overwrites_only_a_pack(tmp_path):
    store = prepare(tmp_path / "store")
    for _ in range(2):
        store.pack(tmp_path / "store.zip")
    shutil.copy(tmp_path / "store.zip", tmp_path / "more.zip")
    with zipfile.ZipFile(tmp_path / "more.zip", "a") as archive:
        archive.writestr("thesis.tex", "mine")
    (tmp_path / "scan.nii").write_text("mine")
    before = files_in(tmp_path)
    for name in ("scan.nii", "more.zip", "store/scans.csv", "store"):
        with pytest.raises(InputError, match="exists and is no whole pack"):
            store.pack(tmp_path / name)
    assert files_in(tmp_path) == before


def test_an_unpacked_store_is_like_a_prepared_one(tmp_path):
    def describe(root):
        paths = [path for path in [root, *root.rglob("*")] if path.suffix != ".lock"]
        return {path.relative_to(root): stat.S_IMODE(path.stat().st_mode) for path in paths}

    prepare(tmp_path / "store").pack(tmp_path / "store.zip")
    unpack(tmp_path / "store.zip", tmp_path / "copy")
    assert describe(tmp_path / "copy") == describe(tmp_path / "store")


@pytest.fixture
def format_1(tmp_path):
    with zipfile.ZipFile(ROOT / "tests/released/stores.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "volumes"


def test_preparing_over_format_1_gives_the_same_scans_and_spares_its_readers(format_1, inputs):
    def prepare_again():
        return volumes.prepare(inputs / "scans", inputs / "scan_masks", format_1)

    old = Store(format_1)
    new = prepare_again()
    assert (old.manifest["format"], new.manifest["format"]) == (1, 2)
    assert new.objects.equals(old.objects)
    for (image, *rest), (old_image, *old_rest) in zip(read_all(new), read_all(old)):
        np.testing.assert_allclose(image, old_image, atol=1e-4)
        assert_same(rest, old_rest)
    del old
    prepare_again()
    assert not list(format_1.rglob("image.npy"))


def test_format_1_is_checked_when_it_is_packed_or_staged(format_1, tmp_path):
    Store(format_1).pack(tmp_path / "old.zip")
    assert_same(read_all(unpack(tmp_path / "old.zip", tmp_path / "new")), read_all(Store(format_1)))
    flip_a_bit(find(format_1, "image.npy"))
    with pytest.raises(InputError, match="checksum"):
        Store(format_1).pack(tmp_path / "old.zip")
    with pytest.raises(InputError, match="checksum"):
        read_all(Store(format_1, tmp_path / "node"))
