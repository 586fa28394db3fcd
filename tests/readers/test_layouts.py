import json
from pathlib import Path

import pytest

from patchmill.readers.layouts import FileTypes, find_layout, pair_files
from patchmill.readers.layouts.tasks import find_task
from patchmill.utils.errors import InputError

TYPES = FileTypes((".nii.gz", ".nii", ".mhd"), lambda path: (path / "1.dcm").exists())


@pytest.fixture
def find(tmp_path):
    """Make empty files, for the cases A and B_1 where names hold `@`, and find their layout."""

    def find(names, images="", labels=None, **options):
        for name in names.split():
            for case in ("A", "B_1"):
                path = tmp_path / name.replace("@", case)
                path = path if path.suffix else path.with_suffix(".nii.gz")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        labels = None if labels is None else tmp_path / labels
        return find_layout(tmp_path / images, labels, TYPES, **options)

    return find


@pytest.mark.parametrize(
    ("names", "images", "labels", "channels", "masks"),
    [
        ("i/@ l/@", "i", "l", [""], [""]),
        ("@_image @_label", "", None, [""], [""]),
        ("@ masks/@", "", "masks", [""], [""]),
        ("i/@ @", "i", "", [""], [""]),
        ("i/@_0001 i/@_0000 l/@", "i", "l", ["0000", "0001"], [""]),
        ("@_0000 @_0001", "", None, ["0000", "0001"], []),
        ("@_t1 @_flair", "", None, ["flair", "t1"], []),
        ("@_art @_ven @_seg", "", "", ["art", "ven"], [""]),
        ("@/@_t1 @/@_t1ce @/@_seg", "", None, ["t1", "t1ce"], [""]),
        ("@/@-t1c @/@-t2f @/@-seg", "", "", ["t1c", "t2f"], [""]),
        ("HGG/@/@_t1 HGG/@/@_t2 HGG/@/@_seg", "", None, ["t1", "t2"], [""]),
        ("@/imaging @/segmentation @/instances/kidney-1", "", None, [""], [""]),
        ("@/ct @/segmentations/liver @/segmentations/rib", "", None, ["ct"], ["liver", "rib"]),
        ("@/ct @/liver_mask @/@_rib_mask", "", None, ["ct"], ["liver", "rib"]),
        ("@/@ @/@_seg", "", None, [""], [""]),
        ("i/@ l/@/liver", "i", "l", [""], ["liver"]),
        ("i/@/@_t1 i/@/@_t2 i/@/@_seg l/@", "i", "l", ["t1", "t2"], [""]),
        ("subset0/A.mhd subset1/B_1.mhd seg-lungs-LUNA16/@.mhd", "", None, [""], []),
        ("person/@ person/@_gt", "", None, [""], [""]),
        ("@/1.dcm @/mask", "", None, [""], [""]),
        ("@/x/1.dcm @/y/1.dcm", "{id}/{channel}", None, ["x", "y"], []),
        ("@/ct @/liver", "{id}/ct.nii.gz", "{id}/liver.nii.gz", [""], [""]),
        ("i/@ l/@_left_lung l/@_rib", "i", "l/{id}_{class}", [""], ["left_lung", "rib"]),
        ("i/@ l/RS.@.dcm", "i", "l/RS.{id}.dcm", [""], [""]),
    ],
)
def test_layouts_give_their_cases(find, names, images, labels, channels, masks):
    layout = find(names, images, labels)
    assert (layout.problems, layout.unpaired) == ({}, [])
    assert [(case.id, [*case.channels], [*case.masks]) for case in layout.cases] == [
        (name, channels, masks) for name in ("A", "B_1")
    ]
    for case in layout.cases:
        paths = [*case.channels.values(), *case.masks.values()]
        assert len({*paths}) == len(paths)
        assert all(("B_1" in str(path)) == (case.id == "B_1") for path in paths)


@pytest.mark.parametrize(
    "names", ["case_0000 case_0001", "a_1 a_2 b_1 b_2", "a_ct b_ct", "roi_1 roi_2"]
)
def test_numbered_scans_are_not_taken_for_channels(find, names):
    assert [case.id for case in find(names).cases] == names.split()


def test_ids_from_a_table_decide_an_open_layout(find):
    assert [case.id for case in find("a_0000 a_0001", known_ids=["a"]).cases] == ["a"]
    assert len(find("b_0000 b_0001", known_ids=["b_0001"]).cases) == 4


def test_channels_are_chosen_and_missing_ones_named(find):
    names = "@_t1 @_t2 A_flair @_seg"
    assert "channel flair is missing" in find(names).problems["B_1"]
    layout = find(names, channels=["T2", "t1"])
    assert [[*case.channels] for case in layout.cases] == [["t2", "t1"]] * 2
    assert ([path.name for path in layout.skipped], layout.problems) == (["A_flair.nii.gz"], {})
    with pytest.raises(InputError, match="no channel t3, only flair, t1, t2"):
        find(names, channels=["t3"])


def test_what_does_not_pair_is_reported(find):
    layout = find("i/a i/a.nii i/b i/c l/a l/b_seg l/b_mask l/d", "i", "l")
    assert "same name" in layout.problems["a"]
    assert "all look like its mask" in layout.problems["b"]
    assert [entry.id for entry in layout.unpaired] == ["d"]


def test_links_are_followed_but_not_in_circles(find, tmp_path):
    find("disk/@/ct disk/@/seg i/C/ct i/C/seg")
    (tmp_path / "i/A").symlink_to(tmp_path / "disk/A")
    (tmp_path / "i/again").symlink_to(tmp_path / "i")
    assert [case.id for case in find("", "i").cases] == ["A", "C"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{id}_{chanel}", "may hold only"),
        ("**/{id}", "single"),
        ("*.nii.gz", "needs {id}"),
        ("{id}{channel}", "text between"),
        ("{id}" + "_*" * 9, "over 6"),
        ("{id}/pet.nii.gz", "nothing fits .* where there is .*ct.nii.gz"),
    ],
)
def test_faulty_patterns_are_explained(find, pattern, message):
    with pytest.raises(InputError, match=message):
        find("@/ct", pattern)


@pytest.mark.parametrize(
    ("images", "masks", "pairs"),
    [
        ("a.ome.tif", "a.tif", {"a.ome.tif": "a.tif"}),
        ("a_0000.png", "a.png", {"a_0000.png": "a.png"}),
        ("t000.tif t001.tif", "man_seg001.tif", {"t001.tif": "man_seg001.tif"}),
        ("a.tif a_cp_masks.png a_seg.npy a_flows.tif", None, {"a.tif": "a_cp_masks.png"}),
        ("caf\u00e9.png", "cafe\u0301.png", {"caf\u00e9.png": "cafe\u0301.png"}),
    ],
)
def test_pictures_pair_up(images, masks, pairs):
    problems = []
    found = pair_files(
        *([*map(Path, names.split())] for names in (images, masks or images)), problems
    )
    assert ({str(image): str(mask) for image, mask in found.items()}, problems) == (pairs, [])


def test_pictures_that_do_not_pair_are_named():
    problems = []
    assert pair_files([Path("t000.png")], [Path("b.png")], problems) == {}
    assert problems == ["b.png has no image", "t000.png has no mask or target"]


def task_of(folder, **description):
    (folder / "dataset.json").write_text(json.dumps(description))
    return find_task(folder, None)


def test_regions_name_their_classes(tmp_path):
    regions = {"kidney": [1, 2, 3], "masses": [2, 3], "tumor": 2}
    task = task_of(tmp_path, labels={"background": 0, **regions, "ignore": 4})
    assert [*task.class_names.values()] == [
        "background",
        "rest of kidney",
        "tumor",
        "rest of masses",
    ]
    assert (task.regions, task.ignore_label) == (regions | {"tumor": [2]}, 4)


def test_a_task_may_list_its_files(tmp_path, monkeypatch):
    monkeypatch.setenv("MASKS", str(tmp_path / "m"))
    listing = {"a": {"images": ["x/t1.nii", "x/t2.nii"], "label": "$MASKS/a.nii"}}
    ((name, channels, masks),) = task_of(tmp_path, dataset=listing).cases
    assert (name, masks) == ("a", {"": tmp_path / "m/a.nii"})
    assert [*channels.values()] == [tmp_path / "x/t1.nii", tmp_path / "x/t2.nii"]


@pytest.mark.parametrize("labels", [["a"], {"a": "one"}, {"a": -1}, {"a": 1, "ignore": 1}])
def test_faulty_labels_name_the_file(tmp_path, labels):
    with pytest.raises(InputError, match=r"dataset\.json"):
        task_of(tmp_path, labels=labels)
