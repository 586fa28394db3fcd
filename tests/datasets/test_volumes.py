import json

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from PIL import Image

from patchmill.datasets import volumes
from patchmill.datasets.volumes.table import read_table
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.errors import InputError
from tests.datasets.files import write_dicom, write_image, write_picture
from tests.support import assert_same

IMAGE = np.random.default_rng(0).integers(-500, 900, (6, 14, 11)).astype(np.int16)
MASK = np.zeros(IMAGE.shape, np.uint8)
MASK[1:3, 2:5, 1:3], MASK[4:6, 9:13, 6:10] = 2, 3
BOXES = [[2, 1, 5, 3, 1, 3], [9, 6, 13, 10, 4, 6]]


@pytest.fixture
def add(tmp_path):
    def add(name, image=IMAGE, mask=MASK, extension=".nii.gz", **header):
        write_image(tmp_path / "images" / (name + extension), image, **header)
        (tmp_path / "labels").mkdir(exist_ok=True)
        if mask is not None:
            write_image(tmp_path / "labels" / (name + extension), mask, **header)

    return add


@pytest.fixture
def prepare(tmp_path):
    def prepare(table=None, out="store", **options):
        if isinstance(table, str):
            (tmp_path / "table.csv").write_text(table)
            table = tmp_path / "table.csv"
        return volumes.prepare(
            tmp_path / "images", tmp_path / "labels", tmp_path / out, table, **options
        )

    return prepare


def boxes_of(store):
    return store.objects[BOX_COLUMNS].to_numpy().tolist()


def voxels_of(store, pid):
    return store.open(pid).image().to_array().transpose(0, 3, 1, 2)


@pytest.mark.parametrize("extension", [".nii", ".nii.gz", ".nrrd", ".mha", ".mhd"])
def test_formats_give_z_scored_voxels_and_objects(add, prepare, tmp_path, extension):
    add("a", mask=MASK.astype("f4"), extension=extension)
    (tmp_path / "images/._a.nii.gz").write_text("junk")
    store = prepare()
    np.testing.assert_allclose(
        voxels_of(store, "a")[0], (IMAGE - IMAGE.mean()) / IMAGE.std(), atol=1e-5
    )
    assert (boxes_of(store), store.objects["class"].tolist()) == (BOXES, [2, 3])


@pytest.mark.parametrize("orientation", ["RAS", "PIL", "SRA"])
def test_however_a_scan_is_stored_it_comes_out_alike(add, prepare, tmp_path, orientation):
    add("a")
    for folder in ("images", "labels"):
        turned = sitk.DICOMOrient(sitk.ReadImage(tmp_path / folder / "a.nii.gz"), orientation)
        sitk.WriteImage(turned, tmp_path / folder / "b.nrrd")
    store = prepare()
    np.testing.assert_allclose(voxels_of(store, "a"), voxels_of(store, "b"), atol=1e-6)
    assert sorted(boxes_of(store)) == sorted(BOXES * 2)
    assert tuple(store.open("b").original_grid.direction) == turned.GetDirection()


def test_resampling_matches_itk_and_keeps_a_single_voxel(add, prepare, tmp_path):
    mask = MASK.copy()
    mask[0, 7, 0] = 1
    add("a", mask=mask)
    store = prepare(spacing=(2.5, 3, 1), normalisation="none")
    grid, source = (
        store.open("a").grid,
        sitk.ReadImage(tmp_path / "images/a.nii.gz", sitk.sitkFloat32),
    )
    expected = sitk.Resample(
        source,
        grid.size,
        sitk.Transform(),
        sitk.sitkLinear,
        grid.origin,
        grid.spacing,
        grid.direction,
    )
    # The store rounds to the source's step.
    np.testing.assert_allclose(
        voxels_of(store, "a")[0], sitk.GetArrayFromImage(expected), atol=0.501
    )
    assert (grid.steps, store.objects["class"].tolist()) == ((2.5, 3, 1), [1, 2, 3])


def test_a_window_maps_to_the_unit_range_and_flat_scans_stay_finite(add, prepare):
    add("a")
    add("flat", image=np.full(IMAGE.shape, -3.0))
    np.testing.assert_allclose(
        voxels_of(prepare(window=(0, 400)), "a")[0], IMAGE.clip(0, 400) / 400, atol=1e-6
    )
    np.testing.assert_allclose(voxels_of(prepare(), "flat"), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "scale", "classes"),
    [("binary", 1, [1]), ("semantic", 1, [1, 2]), ("instance", 1, [1, 1]), (None, 255, [1])],
)
def test_kinds_of_mask(add, prepare, kind, scale, classes):
    mask = np.zeros_like(MASK)
    mask[2, 3, 4:6] = [1, 2] if scale == 1 else scale
    add("a", mask=mask)
    assert prepare(mask_kind=kind).objects["class"].tolist() == classes


def test_masks_on_other_grids_are_aligned_or_refused(add, prepare, tmp_path):
    for name in ("rounded", "cropped", "far", "bare"):
        add(name, mask=None)
    write_image(tmp_path / "labels/rounded.nii", MASK, origin=(5.001, -7, 11))
    write_image(tmp_path / "labels/cropped.nii", MASK[1:, 2:, 1:], origin=(6, -5, 13))
    write_image(tmp_path / "labels/far.nii", MASK, origin=(5, 90, 11))
    write_image(tmp_path / "labels/bare.nii", MASK, (1, 1, 1), (0, 0, 0))
    with pytest.raises(InputError, match=r"(?s)bare: .*no position.*far: .*outside the image"):
        prepare()
    assert boxes_of(prepare(exclude=["far", "b*"])) == BOXES * 2


def test_one_run_names_every_broken_scan_and_keeps_the_rest(add, prepare, tmp_path):
    for name in ("good", "cut", "cutgz"):
        add(name, extension=".nii.gz" if name == "cutgz" else ".nii")
    add("fractions", mask=MASK / 4)
    add("nan", image=np.where(MASK, np.nan, 1), extension=".nrrd")
    add("unlabelled", mask=None)
    write_image(tmp_path / "labels/orphan.nii", MASK)
    for path in (tmp_path / "images").glob("cut*"):
        path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(InputError) as caught:
        prepare()
    named = [line.split(":")[0].strip() for line in str(caught.value).splitlines()[1:]]
    assert named == ["cut", "cutgz", "fractions", "nan", "orphan", "unlabelled"]
    (kept,) = tmp_path.glob("store/scans/*/scan.json")
    written = kept.stat().st_mtime_ns
    store = prepare(exclude=named[:-1], healthy=["unlabelled"])
    assert (store.scans.index.tolist(), kept.stat().st_mtime_ns) == (
        ["good", "unlabelled"],
        written,
    )


def test_an_absurd_header_is_refused_before_reading(add, prepare, tmp_path):
    add("a", extension=".mhd")
    path = tmp_path / "images/a.mhd"
    path.write_text(path.read_text().replace("11 14 6", "9000 9000 9000"))
    with pytest.raises(InputError, match="over the limit"):
        prepare()


@pytest.mark.parametrize(
    ("image", "mask", "pid"),
    [
        ("x/a_image", "x/a_label", "a"),
        ("i/volume-3", "l/segmentation-3", "volume-3"),
        ("i/Case_0001", "l/case_0001_seg", "Case_0001"),
    ],
)
def test_usual_names_pair_up(tmp_path, image, mask, pid):
    write_image(tmp_path / f"{image}.nrrd", IMAGE)
    write_image(tmp_path / f"{mask}.nii", MASK)
    store = volumes.prepare(tmp_path / image[0], tmp_path / mask[0], tmp_path / "store")
    assert store.objects["pid"].tolist() == [pid] * 2


@pytest.mark.parametrize("layout", ["decathlon", "nnunet", "nndetection"])
def test_task_layouts(tmp_path, layout):
    task = tmp_path / "task"
    root, channels = (
        task / ("raw_splitted" if layout == "nndetection" else ""),
        np.stack([IMAGE, -IMAGE]),
    )
    write_image(root / "labelsTr/a_01.nii.gz", MASK)
    if layout == "decathlon":
        write_image(root / "imagesTr/a_01.nii.gz", channels)
    else:
        for number, channel in enumerate(channels):
            write_image(root / f"imagesTr/a_01_000{number}.nii.gz", channel)
    labels = {
        "decathlon": {"0": "background", "2": "cyst", "3": "tumour"},
        "nnunet": {"background": 0, "cyst": 2, "tumour": 3, "both": [2, 3]},
        "nndetection": {"0": "tumour", "1": "cyst"},
    }
    (task / "dataset.json").write_text(json.dumps({"labels": labels[layout]}))
    if layout == "nndetection":
        (root / "labelsTr/a_01.json").write_text(json.dumps({"instances": {"2": 1, "3": 0}}))
    store = volumes.prepare(task, None, tmp_path / "store", normalisation="none")
    np.testing.assert_allclose(voxels_of(store, "a_01"), channels, atol=1e-3)
    assert store.objects["class"].map(store.class_names).tolist() == ["cyst", "tumour"]


def test_a_task_with_regions_listed_files_and_chosen_channels(tmp_path):
    write_image(tmp_path / "x/first.nii", IMAGE)
    write_image(tmp_path / "x/second.nii", -IMAGE)
    write_image(tmp_path / "x/truth.nii", MASK)
    description = {
        "channel_names": {"0": "T1", "1": "T2"},
        "labels": {"background": 0, "whole": [2, 3], "core": 3},
        "dataset": {"a": {"images": ["x/first.nii", "x/second.nii"], "label": "x/truth.nii"}},
    }
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    store = volumes.prepare(tmp_path, None, tmp_path / "s", channels=["t2"], normalisation="none")
    np.testing.assert_allclose(voxels_of(store, "a"), [-IMAGE], atol=1e-3)
    assert store.class_names == {2: "rest of whole", 3: "core"}
    assert store.manifest["settings"]["regions"] == {"whole": [2, 3], "core": [3]}
    assert store.manifest["settings"]["channel_names"] == ["T2"]


def test_a_task_of_pictures_with_a_palette_mask(tmp_path):
    colours = np.stack([IMAGE[1], IMAGE[2], IMAGE[3]]).astype("u1")
    write_picture(tmp_path / "imagesTr/a_0000.png", colours.transpose(1, 2, 0))
    mask = Image.fromarray(MASK[1]).convert("P")
    mask.putpalette([0, 0, 0, 9, 9, 9, 255, 0, 0])
    write_picture(tmp_path / "labelsTr/a.png", mask)
    store = volumes.prepare(tmp_path, None, tmp_path / "store", normalisation="none")
    np.testing.assert_allclose(voxels_of(store, "a")[:, 0], colours, atol=1e-3)
    assert (boxes_of(store), store.objects["class"].tolist()) == ([[2, 1, 5, 3, 0, 1]], [2])


def test_a_mask_is_never_taken_for_a_channel_nor_its_scan_for_healthy(tmp_path):
    for name, values in {"ct": IMAGE, "liver": MASK // 3}.items():
        write_image(tmp_path / f"data/a/{name}.nii", values)
    with pytest.raises(InputError, match="channels ct, liver and no mask: give --labels"):
        volumes.prepare(tmp_path / "data", None, tmp_path / "store")
    with pytest.raises(InputError, match="channel liver holds two values"):
        volumes.prepare(tmp_path / "data", None, tmp_path / "store", healthy=["a"])
    patterns = tmp_path / "data/{id}/ct.nii", tmp_path / "data/{id}/{class}.nii"
    store = volumes.prepare(*patterns, tmp_path / "store")
    assert (store.class_names, boxes_of(store)) == ({1: "liver"}, BOXES[1:])


def test_no_scan_is_called_healthy_while_masks_lie_unpaired(add, prepare, tmp_path):
    add("a", mask=None)
    write_image(tmp_path / "labels/patient one.nii", MASK)
    with pytest.raises(InputError, match="belongs to no scan") as caught:
        prepare()
    assert "declare" not in str(caught.value)


def test_labels_that_all_go_unused_are_an_error_even_for_the_healthy(add, prepare, tmp_path):
    add("a", mask=None)
    write_image(tmp_path / "labels/x/y/z.nii", MASK)
    with pytest.raises(InputError, match=r"z\.nii (fits no scan|has no image)"):
        prepare(healthy=["*"])


def test_luna16_as_it_is_distributed(tmp_path):
    for name in ("subset0/1.3.1", "subset1/1.3.2", "seg-lungs-LUNA16/1.3.1"):
        write_image(tmp_path / f"luna/{name}.mhd", IMAGE)
    table = tmp_path / "luna/annotations.csv"
    table.write_text("seriesuid,coordX,coordY,coordZ,diameter_mm\n1.3.1,9,0,15,4.2")
    store = volumes.prepare(tmp_path / "luna", None, tmp_path / "store", table, healthy=["*"])
    assert (store.scans.index.tolist(), boxes_of(store)) == (
        ["1.3.1", "1.3.2"],
        [[5, 2, 10, 7, 1, 4]],
    )


def test_a_box_counts_the_files_slices_where_they_are_uneven(prepare, tmp_path):
    write_dicom(tmp_path / "images/a", IMAGE, depths=[0, 2, 4, 6, 7, 8])
    (tmp_path / "labels").mkdir()
    assert boxes_of(prepare("pid,y1,x1,y2,x2,z1,z2\na,1,1,3,3,4,6")) == [[1, 1, 3, 3, 7, 9]]


def test_dicom_slices_are_ordered_and_spaced_by_position(prepare, tmp_path):
    write_dicom(tmp_path / "images/a/study", IMAGE)
    write_image(tmp_path / "labels/a.nii", MASK, (1, 1, 2.5), (0, 0, 0))
    store = prepare(normalisation="none")
    np.testing.assert_allclose(voxels_of(store, "a")[0], IMAGE, atol=1e-3)
    assert (store.scans.loc["a", "spacing_z"], boxes_of(store)) == (2.5, BOXES)


def test_faulty_dicom_series_are_reported(prepare, tmp_path):
    write_dicom(tmp_path / "images/gap", IMAGE, depths=[0, 2.5, 5, 10, 12.5, 15])
    write_dicom(tmp_path / "images/same", IMAGE, depths=[0, 0, 5, 5, 10, 10])
    for name, series in [("two", "1.2.3"), ("two", "1.2.4"), ("torn", "1.2.3")]:
        write_dicom(tmp_path / "images" / name, IMAGE, series=series)
    torn = tmp_path / "images/torn/1.2.3-0.dcm"
    torn.write_bytes(torn.read_bytes()[:-100])
    (tmp_path / "labels").mkdir()
    with pytest.raises(
        InputError, match=r"(?s)gap: .*5 mm apart.*same: .*several slices.*torn: .*two: .*2 series"
    ):
        prepare(healthy=["*"])


CLEAN = "pid,roi_id,class,size,patient\n007,2,benign,1.5,NA\n007,3,malignant,20.25,NA\n"


@pytest.mark.parametrize(
    "table",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        "\ufeffLesions, 2024\n\n PID ,ROI ID,Class,Size,Patient,\n,,,,,\n"
        '007,3.0,malignant,"20,25",NA,\n\n007 ,2,benign,"1,5",NA,\n',
        "excel",
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_store(add, prepare, tmp_path, table):
    add("007")
    clean = prepare(CLEAN, "clean")
    assert clean.objects[["pid", "class", "size"]].to_numpy().tolist() == [
        ["007", 1, 1.5],
        ["007", 2, 20.25],
    ]
    if table == "excel":
        rows = pd.read_csv(tmp_path / "table.csv", dtype={"pid": str}, keep_default_na=False)
        rows.to_excel(
            table := tmp_path / "table.XLSX", startrow=2, startcol=1, index=False, engine="openpyxl"
        )
    assert prepare(table).manifest["content"] == clean.manifest["content"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            "pid,roi_id\n007,1\n007,2",
            "007: object 1 is listed but not in the mask; object 3 is in the mask but",
        ),
        ("pid,size\n7,1", "7: .* no such scan"),
        ("name,size\n007,1", "no column 'pid'"),
        ("pid;size\n007;1,234", "row 2: size is 1,234"),
        ("pid,size\n007,1,5", "row 2: there are more cells"),
        ("pid,roi_id,class\n007,2,a\n007,3,", "row 3: class is empty"),
        ("pid,roi_id\n007,two", "row 2: roi_id is 'two'"),
        ("pid,class\n007,a\n007,b", "row 3: .*roi_id"),
    ],
)
def test_a_faulty_table_is_explained(add, prepare, table, message):
    add("007")
    with pytest.raises(InputError, match=message):
        prepare(table)


@pytest.mark.parametrize("cell", ["big", "#DIV/0!", "NaN", "inf", ""])
def test_a_target_that_is_no_number_is_refused_by_row(add, prepare, cell):
    add("a")
    store = prepare(f"pid;roi_id;size\na;2;1.001,5\na;3;{cell}")
    tasks = {"prediction_tasks": ["regression"], "regression_columns": ["size"], "bin_edges": [1]}
    with pytest.raises(InputError, match=r"table:\n  a, object 3: size is \S+$"):
        volumes.Dataset(volumes.Config(data_dir=store.root, **tasks)).objects()


def test_attributes_of_scans_reach_their_objects(add, prepare):
    add("a")
    add("b", mask=None)
    store = prepare("pid,class,age,healthy\na,0,61,no\nb,,50,yes", mask_kind="binary")
    scan = volumes.Dataset(volumes.Config(data_dir=store.root, observables_rois=["age"]))["a"]
    assert_same([scan["age"], scan["class_targets"]], [np.array([61, 61]), np.array([1, 1])])
    assert store.class_names == {1: "0"}


def test_boxes_and_spheres_stand_in_for_masks(add, prepare):
    add("a", mask=None)
    add("clear", mask=None)
    rows = "".join(f"\na,{','.join(map(str, box))}" for box in BOXES)
    assert boxes_of(prepare("pid,y1,x1,y2,x2,z1,z2" + rows, healthy=["clear"])) == BOXES
    luna = "seriesuid,coordX,coordY,coordZ,diameter_mm\na,9,0,15,4.2"
    assert boxes_of(prepare(luna, healthy=["*"])) == [[5, 2, 10, 7, 1, 4]]
    with pytest.raises(InputError, match=r"(?s)a: .*outside the scan.*clear: .*declare it healthy"):
        prepare(luna.replace(",9,", ",-9,"))


def test_real_scans_give_batches_in_2d_and_3d(sample_data, tmp_path):
    task, loose = sample_data / "msd_hippocampus", sample_data / "pyradiomics"
    store = volumes.prepare(task / "images", task / "labels", tmp_path / "hippocampus")
    assert store.objects["class"].value_counts().to_dict() == {1: 30, 2: 30}
    for dim in (2, 3):
        with volumes.get_train_generators(
            volumes.Config(data_dir=store.root, dim=dim, n_workers=2)
        )["train"] as stream:
            assert next(stream)["roi_counts"].all()
    store = volumes.prepare(loose, loose, tmp_path / "lesions", spacing="own")
    for pid, voxels in store.objects.groupby("pid")["voxels"].sum().items():
        assert voxels == sitk.GetArrayFromImage(sitk.ReadImage(loose / f"{pid}_label.nrrd")).sum()


def test_a_name_is_one_class_however_its_accents_are_encoded(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("pid,class,grade\na,caf\u00e9,\uff12\nb,cafe\u0301,3\n", encoding="utf-8")
    assert read_table(table).scans == {
        "a": {"pid": "a", "class": 1, "grade": 2},
        "b": {"pid": "b", "class": 1, "grade": 3},
    }


def test_acdcs_frames_share_their_patient_and_its_cine_is_passed_over(tmp_path):
    volume = np.arange(4 * 6 * 8, dtype="i2").reshape(4, 6, 8)
    for patient in ("patient001", "patient002"):
        write_image(tmp_path / f"raw/{patient}/{patient}_4d.nii.gz", np.stack([volume] * 3))
        for name in (f"{patient}/{patient}_frame01", f"{patient}/{patient}_frame12"):
            write_image(tmp_path / f"raw/{name}.nii.gz", volume)
            write_image(tmp_path / f"raw/{name}_gt.nii.gz", (volume > 99).astype("u1"))
    store = volumes.prepare(tmp_path / "raw", None, tmp_path / "store")
    assert store.scans["patient"].tolist() == ["patient001"] * 2 + ["patient002"] * 2


def test_an_emptied_last_slice_is_named(tmp_path):
    write_dicom(tmp_path / "raw/a", np.zeros((4, 6, 8)))
    for number, path in enumerate(sorted(tmp_path.glob("raw/a/*"))):
        path.rename(path.with_name(f"IM{number}"))
    (tmp_path / "raw/a/IM4").touch()
    with pytest.raises(InputError, match="IM4 is damaged or cut short"):
        volumes.prepare(tmp_path / "raw", None, tmp_path / "store", healthy=["a"])


def test_a_scan_is_staged_when_it_is_looked_up(inputs, tmp_path):
    cf = volumes.Config(data_dir=inputs / "volumes")
    staged = volumes.Dataset(cf.replace(stage_dir=tmp_path))["case_3"]["data"]
    np.testing.assert_array_equal(staged, volumes.Dataset(cf)["case_3"]["data"])
