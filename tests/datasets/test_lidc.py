import itertools
import tarfile

import numpy as np
import pandas as pd
import pytest
from pydicom import uid

from patchmill.datasets import detection, lidc
from patchmill.utils.errors import InputError
from tests.datasets.files import write_dicom
from tests.readers.clinic import save

pytestmark = pytest.mark.filterwarnings("ignore:these scans")


def square(z, low, high, includes=True):
    """An outline through the rows and columns `low` and `high` of slice z."""
    ring = [(low, low), (low, high), (high, high), (high, low), (low, low)]
    points = "".join(
        f"<edgeMap><xCoord>{x + 2}</xCoord><yCoord>{y}</yCoord></edgeMap>" for y, x in ring
    )
    return (
        f"<roi><imageZposition>{2.5 * z}</imageZposition><imageSOP_UID>9.9</imageSOP_UID>"
        f"<inclusion>{str(includes).upper()}</inclusion>{points}</roi>"
    )


def nodule(rating, *outlines):
    ratings = (
        f"<characteristics><malignancy>{rating}</malignancy><margin>2</margin></characteristics>"
    )
    content = f"<noduleID>n</noduleID>{ratings}{''.join(outlines)}"
    return f"<unblindedReadNodule>{content}</unblindedReadNodule>"


def xml(*readers, series="1.2.3"):
    sessions = "".join(f"<readingSession>{marks}</readingSession>" for marks in readers)
    header = f"<ResponseHeader><SeriesInstanceUid>{series}</SeriesInstanceUid></ResponseHeader>"
    return f'<LidcReadMessage xmlns="http://www.nih.gov">{header}{sessions}</LidcReadMessage>'


READERS = [
    nodule(5, square(2, 2, 12), square(2, 6, 8, includes=False)),
    nodule(4, square(2, 3, 13), square(99, 3, 13)) + nodule(1, square(4, 20, 25)),
    nodule(2, square(4, 20, 25)) + nodule(3, square(0, 26, 29)),
    "<unblindedReadNodule><roi><imageZposition>7.5</imageZposition>"
    "<edgeMap><xCoord>7</xCoord><yCoord>28</yCoord></edgeMap></roi></unblindedReadNodule>",
]


def download(folder, annotation):
    write_dicom(
        folder / "P1/study/series", np.random.default_rng(0).integers(-999, 99, (6, 32, 34))
    )
    write_dicom(folder / "P1/study/xray", np.zeros((1, 8, 8)), series="1.2.4", modality="MR")
    (folder / "P1/study/series/069.xml").write_text(annotation)
    return folder


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("lidc")
    return lidc.prepare(download(root / "raw", xml(*READERS)), root / "store", spacing=None)


def test_outlines_holes_votes_and_reports(store, caplog):
    voxels = {(row.truth, row.roi_id): row.voxels for row in store.objects.itertuples()}
    assert voxels == {
        ("merged1", 1): 8 * 8 - 9,
        ("merged1", 2): 16,
        ("merged1", 3): 4,
        ("merged", 1): 8 * 8 - 9,
        ("merged", 2): 16,
        ("reader1", 1): 9 * 9 - 9,
        ("reader2", 1): 81,
        ("reader2", 2): 16,
        ("reader3", 2): 16,
        ("reader3", 3): 4,
    }
    assert store.objects.loc[0, ["y1", "x1", "y2", "x2", "z1", "z2"]].tolist() == [
        4,
        6,
        12,
        14,
        2,
        3,
    ]
    lidc.prepare(store.root.parent / "raw", store.root, spacing=None)
    assert "1 of the 2 outlines of reader 2's n lie on missing slices" in caplog.text


@pytest.mark.parametrize(("min_readers", "objects"), [(1, 3), (2, 2), (3, 0)])
def test_nodules_of_too_few_readers_and_small_marks_are_ignored(store, min_readers, objects):
    scan = lidc.Dataset(lidc.Config(data_dir=store.root, min_readers=min_readers))["P1"]
    seg = scan["seg"][0]
    assert len(scan["class_targets"]) == objects
    assert seg[27, 29, 0] == (3 if min_readers == 1 else -1)
    assert seg[22, 24, 4] == (2 if min_readers < 3 else -1)
    assert (seg[28, 5:10, 3].tolist(), seg[28, 11, 3]) == ([-1] * 5, 0)


def test_a_reader_ignores_only_their_own_small_marks(store):
    small = [store.open("P1").labels[f"reader{n}"].to_array()[0, 28, 7, 3] for n in (1, 4)]
    assert small == [0, -1]


@pytest.mark.parametrize(
    ("settings", "scores", "classes"),
    [
        ({}, [4.5, 1.5], [2, 1]),
        ({"n_classes": 5}, [4.5, 1.5], [5, 2]),
        ({"n_classes": 1}, [4.5, 1.5], [1, 1]),
        ({"missing_reader_as_zero": True}, [2.25, 0.75], [1, 1]),
        ({"prediction_tasks": ["regression"]}, [4.5, 1.5], [1, 1]),
    ],
)
def test_scores_and_classes(store, settings, scores, classes):
    tasks = {"prediction_tasks": ["class", "regression"], "observables_rois": ["margin"]}
    scan = lidc.Dataset(lidc.Config(data_dir=store.root, **tasks | settings))["P1"]
    assert scan["regression_targets"].ravel().tolist() == scores
    assert scan["rg_bin_targets"].tolist() == np.floor(np.add(scores, 0.5)).tolist()
    assert (scan["class_targets"].tolist(), scan["margin"].tolist()) == (classes, [2, 2])


@pytest.mark.parametrize("patch", [(32, 32), (32, 32, 6)])
@pytest.mark.parametrize("tasks", [["class", "regression"], ["regression"]])
def test_single_annotator_batches_hold_one_readers_nodules(store, patch, tasks):
    cf = lidc.Config(
        data_dir=store.root,
        training_gts="single_annotator",
        patch_size=patch,
        prediction_tasks=tasks,
        n_workers=0,
    )
    rated = {rater: set() for rater in range(4)}
    for batch in itertools.islice(detection.training_batches(lidc.Dataset(cf)), 40):
        rated[batch["rater_id"]] |= set(np.concatenate(batch["regression_targets"]).ravel())
    assert rated == {0: {5}, 1: {4, 1}, 2: {2, 3}, 3: set()}

    patient = next(lidc.PatientBatchIterator(cf, lidc.Dataset(cf)))
    assert patient["patient_regression_targets"][0].ravel().tolist() == [4.5, 1.5]
    assert [s.ravel().tolist() for s in patient["patient_regression_targets_by_rater"]] == [
        [5],
        [4, 1],
        [2, 3],
        [],
    ]
    assert np.count_nonzero(patient["patient_seg_by_rater"] > 0, axis=(0, 2, 3, 4)).tolist() == [
        72,
        97,
        20,
        0,
    ]


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><a>&c;</a>', "069.xml declares a DTD"),
        (xml(nodule(3, square(1, 2, 10**9))), "outside the image"),
        (xml(nodule(3, square(1, 2, 10**30))), "069.xml is damaged"),
        (xml(" " * 2**25), "069.xml is over the limit"),
        (xml(*READERS)[:-40], "069.xml is damaged"),
        (xml(*READERS, series="4.5"), "P1: no XML file"),
    ],
    ids=["entities", "far", "overflow", "huge", "cut", "other series"],
)
def test_faulty_xml_is_refused(tmp_path, annotation, message):
    with pytest.raises(InputError, match=message):
        lidc.prepare(download(tmp_path / "raw", annotation), tmp_path / "store")


@pytest.mark.parametrize(
    ("steps", "note"),
    [
        ([1.25, 1.25, 0.5, 0.5, 0.75], "resampled to 1.25 mm"),
        ([2.5, 0.5, 2.5, 2.5, 0.5], "resampled to 2.5 mm"),
        ([38, 2, 2, 2, 2], "lies 38 mm from all others"),
        ([0.625, 1.25, 0.625, 0.625, 1.25], "resampled to 0.625 mm"),
        ([1.25, 0, 1.25, 1.25, 1.25], "doubles another slice"),
    ],
    ids=["0123", "0267", "0514", "0672", "0085"],
)
def test_the_downloads_odd_scans_keep_their_nodules_in_place(tmp_path, caplog, steps, note):
    depths = np.cumsum([0, *steps])
    usual = {38: 2}.get(steps[0], steps[0])
    depths = np.r_[depths, depths[-1] + usual * np.arange(1, 13)]
    volume = np.zeros((len(depths), 32, 34))
    volume[9:12, 3:12, 5:14] = 500
    write_dicom(tmp_path / "raw/P1", volume, depths)
    marks = nodule(3, *(square(depth / 2.5, 2, 12) for depth in depths[9:12]))
    (tmp_path / "raw/1.xml").write_text(xml(*[marks] * 4))
    store = lidc.prepare(tmp_path / "raw", tmp_path / "store", spacing=None, normalisation="none")
    scan = lidc.Dataset(lidc.Config(data_dir=store.root))["P1"]
    np.testing.assert_array_equal(scan["seg"] > 0, scan["data"] > 249)
    z = store.open("P1").grid.to_world(np.argwhere(scan["seg"][0]))[:, 2].mean()
    assert abs(z - depths[10]) <= usual / 2
    assert note in caplog.text


def test_corrections_copies_links_and_reports_in_a_download(tmp_path):
    download(tmp_path / "disk", xml(*READERS))
    root = tmp_path / "raw"
    save(root / "report/1.dcm", uid.EnhancedSRStorage, Modality="SR", SeriesInstanceUID="1.9")
    (root / "P1").symlink_to(tmp_path / "disk/P1")
    correction = xml(*[nodule(2, square(2, 2, 12))] * 4)
    (root / "161-resubmitted-correction-3-9-12.xml").write_text(correction)
    (root / "report/161-resubmitted.xml").write_text(correction.replace("<roi>", "\n<roi>"))
    store = lidc.prepare(root, tmp_path / "store", spacing=None)
    assert store.objects["malignancy"].tolist() == [2] * 8


def test_a_regrcnn_directory_is_imported(tmp_path):
    image = np.random.default_rng(0).normal(size=(5, 12, 10)).astype(np.float16)
    masks = np.zeros((4, *image.shape), np.uint8)
    masks[:3, 1:3, 2:5, 6:9], masks[3, 4, 9, 1] = 1, 2
    np.savez_compressed(tmp_path / "0001a_img.npz", img=image)
    for name, scores in {"merged": [4.0], "sa": [[5, 4, 3, 0], [0, 0, 0, 2]]}.items():
        (folder := tmp_path / f"patient_gts_{name}").mkdir()
        table = pd.DataFrame(
            {"pid": ["0001a"], "class_target": [np.array(scores)], "fg_slices": [[1, 2]]}
        )
        table.to_pickle(folder / "info_df.pickle")
    np.save(tmp_path / "patient_gts_merged/0001a_rois.npy", masks[0])
    np.savez(tmp_path / "patient_gts_sa/0001a_rois.npz", rois=masks)

    store = lidc.import_regrcnn(tmp_path, tmp_path / "store")
    scan = lidc.Dataset(lidc.Config(data_dir=store.root))["0001a"]
    np.testing.assert_array_equal(scan["data"][0], image.transpose(1, 2, 0))
    np.testing.assert_array_equal(scan["seg"][0], masks[0].transpose(1, 2, 0))
    ratings = store.objects.groupby("truth")["malignancy"].agg(list)
    assert ratings[["merged", "merged1", "reader1", "reader4"]].tolist() == [[4], [4, 2], [5], [2]]
    assert store.scans["patient"].tolist() == ["0001"]


@pytest.mark.thorough
def test_the_real_scans(sample_data, tmp_path):
    with tarfile.open(sample_data / "lidc_dicom.tar.xz") as archive:
        archive.extractall(tmp_path / "raw", filter="data")
    store = lidc.prepare(tmp_path / "raw", tmp_path / "store")
    first, third = (store.objects[store.objects["pid"] == f"LIDC-IDRI-000{n}"] for n in (1, 3))
    (merged,) = first[first["truth"] == "merged"].itertuples()
    assert merged.ratings == "[5,5,5,4]"
    assert merged.voxels * 0.7 * 0.7 * 1.25 / 1000 == pytest.approx(6.7, abs=0.15)
    by_nodule = (
        third[third["truth"].str.startswith("reader")].groupby("roi_id")["malignancy"].agg(list)
    )
    assert sorted(by_nodule) == [[2], [4, 4, 3, 2], [4, 5, 3, 2], [5, 5, 3, 4]]
    assert (third["truth"] == "merged").sum() == 3

    scan = lidc.Dataset(lidc.Config(data_dir=store.root))["LIDC-IDRI-0001"]
    box = np.s_[0, merged.y1 : merged.y2, merged.x1 : merged.x2, merged.z1 : merged.z2]
    data, inside = scan["data"][box], scan["seg"][box] > 0
    assert data[inside].mean() > data[~inside].mean() + 1
    sizes = {
        name: sum(p.stat().st_size for p in store.root.glob(f"scans/*/{name}.bin"))
        for name in ("image", "labels")
    }
    assert sizes["labels"] < sizes["image"] / 10
