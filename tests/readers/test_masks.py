"""Masks in the forms that annotation tools and contests give them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from typer.testing import CliRunner

from patchmill import cli
from patchmill.datasets import microscopy, salt
from patchmill.readers.table_masks import Points, pair_runs
from patchmill.utils.errors import InputError
from tests.datasets.files import write_picture

CLASSES = np.zeros((12, 16), int)
CLASSES[1:4, 2:9], CLASSES[6:11, 10:13] = 1, 2
BLACK, RED, GREEN, WHITE = (0, 0, 0), (255, 0, 0), (0, 128, 0), (255, 255, 255)


def masks_of(root, *masks, module=microscopy, **settings):
    for number, mask in enumerate(masks):
        write_picture(root / f"images/{number}.png", np.zeros(CLASSES.shape, "u1"))
        if mask is not None:
            write_picture(root / f"masks/{number}.png", np.asarray(mask, "u1"))
    dataset = module.Dataset(module.Config(data_dir=root, **settings))
    return [case["seg"][0] for case in dataset.values()]


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(
    ("values", "settings"),
    [
        ([0, 1, 2], {"n_classes": 3}),
        ([0, 128, 255], {"n_classes": 3}),
        ([BLACK, RED, GREEN], {"n_classes": 3}),
        ([BLACK, WHITE, RED], {"n_classes": 3}),
        ([WHITE, GREEN, RED], {"mask_values": [WHITE, GREEN, RED]}),
        ([2, 0, 1], {"mask_values": [2, 0, 1]}),
    ],
)
def test_a_value_means_one_class_in_all_masks(tmp_path, values, settings, in_memory):
    classes = [CLASSES, CLASSES * (CLASSES == 2), CLASSES * (CLASSES == 1)]
    masks = [np.array(values)[own] for own in classes]
    found = masks_of(tmp_path, *masks, in_memory=in_memory, **settings)
    np.testing.assert_array_equal(found, classes)


@pytest.mark.parametrize(("last", "settings"), [(255, {}), (7, {"ignore_value": 7})])
def test_white_beside_class_numbers_is_ignored(tmp_path, last, settings):
    classes = np.array([CLASSES, CLASSES * (CLASSES == 2)])
    found = masks_of(tmp_path, *np.array([0, 1, last])[classes], **settings)
    np.testing.assert_array_equal(found, np.array([0, 1, -1])[classes])


@pytest.mark.parametrize(
    ("values", "settings", "named"),
    [
        ([0, 128, 255], {}, "the value 128, the value 255"),
        ([0, 2, 5], {"n_classes": 3}, "the value 5"),
        ([WHITE, GREEN, RED], {"n_classes": 3}, r"the colour \(0, 128, 0\)"),
        ([0, 1, 2], {"mask_values": [0, 2]}, "the value 1"),
    ],
)
def test_unclear_values_are_asked_about(tmp_path, values, settings, named):
    with pytest.raises(InputError, match=f"mask of 0.png: it holds {named}.* set mask_values"):
        masks_of(tmp_path, np.array(values)[CLASSES], **settings)


def test_each_colour_is_an_instance(tmp_path):
    (found,) = masks_of(tmp_path, np.array([BLACK, RED, GREEN])[CLASSES], workflow="instance")
    np.testing.assert_array_equal(np.unique(found, return_inverse=True)[1], CLASSES)


@pytest.mark.parametrize("module", [microscopy, salt])
@pytest.mark.parametrize("colour", [BLACK, WHITE, RED])
def test_a_mask_may_lie_in_alpha(tmp_path, module, colour):
    mask = np.array([(*colour, 0), (*colour, 255)])[(CLASSES > 0).astype(int)]
    np.testing.assert_array_equal(masks_of(tmp_path, mask, module=module)[0], CLASSES > 0)


def test_black_beside_transparent_pixels_is_asked_about(tmp_path):
    mask = np.array([(*BLACK, 0), (*BLACK, 255), (*RED, 255)])[CLASSES]
    with pytest.raises(InputError, match="either may be the background"):
        masks_of(tmp_path, mask)


def test_cellposes_pickle_is_refused_with_the_way_to_export_it(tmp_path):
    write_picture(tmp_path / "a.png", np.zeros((8, 8), "u1"))
    np.save(tmp_path / "a_seg.npy", {"masks": np.zeros((8, 8))})
    with pytest.raises(InputError, match=r"a_seg\.npy is unfit.*--save_tif"):
        microscopy.Dataset(microscopy.Config(data_dir=tmp_path, workflow="instance"))


def runs_of(mask):
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=0, append=0))
    return " ".join(f"{start + 1} {stop - start}" for start, stop in edges.reshape(-1, 2))


def test_run_lengths_give_binary_masks_classes_and_instances(tmp_path):
    first, second = (runs_of(label == CLASSES) for label in (1, 2))
    (tmp_path / "train.csv").write_text(f"id,rle_mask\n0,{first}\n1,\n0,{second}\n")
    np.testing.assert_array_equal(
        masks_of(tmp_path, None, None, module=salt), [CLASSES > 0, 0 * CLASSES]
    )
    instances = masks_of(tmp_path, masks_dir="train.csv", workflow="instance")
    np.testing.assert_array_equal(instances, [CLASSES, 0 * CLASSES])
    rows = f"ImageId;ClassId;EncodedPixels\n0.png;2.0;{second}\n0.png;1;{first}\n"
    (tmp_path / "classes.csv").write_text(rows)
    with pytest.raises(InputError, match=r"1\.png has no row in"):
        masks_of(tmp_path, masks_dir="classes.csv", n_classes=3)
    (tmp_path / "classes.csv").write_text(rows + "1.png;;\n")
    np.testing.assert_array_equal(
        masks_of(tmp_path, masks_dir="classes.csv", n_classes=3)[0], CLASSES
    )


def test_a_long_cell_of_runs_is_read(tmp_path):
    mask = np.indices((301, 400)).sum(axis=0) % 2
    (table := tmp_path / "runs.csv").write_text(f"id,rle\na,{runs_of(mask)}\n")
    (runs,) = pair_runs([tmp_path / "a.png"], table, False, []).values()
    np.testing.assert_array_equal(runs.mask(mask.shape).to_array()[0], mask)


@pytest.mark.parametrize(
    "table",
    [
        "index,axis-0,axis-1\n0,2.2,3.4\n1,11,15\n",
        " ;Area;X;Y\n1;0;3,4;2,2\n2;0;15;11\n",
        "name,y,x\na,2,3\nb,11,15\nMean:,6.5,9\n",
        ",y,x,class\n0,2,3,1\n1,11,15,1\nTotal,13,18,2\n",
        "y,x\n2,3\n11,15\nGesamt,18\n",
        " ,Label,X,Y\n1,,3,2\n2,,15,11\n3,Mean,9,6.5\n4,SD,8.485,6.364\n5,Min,3,2\n6,Max,15,11\n",
        "kind,y,x\nmax,2,3\nmax,11,15\n",
    ],
)
def test_points_become_discs(tmp_path, table):
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/0.csv").write_text(table)
    centres = np.ones(CLASSES.shape)
    centres[2, 3] = centres[11, 15] = 0
    (found,) = masks_of(tmp_path, None, workflow="detection", point_radius=2.5)
    np.testing.assert_array_equal(found, ndimage.distance_transform_edt(centres) <= 2.5)


@pytest.mark.parametrize("table", ["y,x\n", "name,y,x\nTotal,0,0\n"])
def test_a_table_may_have_no_point(tmp_path, table):
    (tmp_path / "a.csv").write_text(table)
    assert not Points(tmp_path / "a.csv", 2).mask(CLASSES.shape).to_array().any()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("y,x\n2,3\n30,3\n", "row 3 is no point within"),
        ("y,x\n2,a\n", "row 2 is no point within"),
        ("axis-0,axis-1,axis-2\n1,2,3\n", "needs just the coordinates"),
        ("y,x,class\n2,3,cell\n", "class needs whole numbers"),
        ("n,y,x\n1,2,3\n2,4,4\nTotal,9,1\n", "row 4: 'Total' is the name of a summary"),
        ("y,x\n1,2\n2,5\n4,3\n7,10\n", "row 5 is the sum of the rows above"),
    ],
)
def test_unfit_points_are_named(tmp_path, table, message):
    (tmp_path / "a.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        Points(tmp_path / "a.csv", 2).mask(CLASSES.shape)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"masks holds no masks, but tables such as 0\.csv.*set workflow='detection'"),
        ({"masks_dir": "masks/0.csv"}, r"0\.csv has no column 'rle'.*For points, give each image"),
        ({"workflow": "detection"}, r"0\.csv is unfit: row 3 has class 3.*set n_classes=4"),
    ],
)
def test_points_name_the_setting_that_they_need(tmp_path, settings, message):
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/0.csv").write_text("y,x,class\n2,3,1\n5,6,3\n")
    with pytest.raises(InputError, match=message):
        masks_of(tmp_path, None, **settings)


CELLS = st.one_of(
    st.text("0123456789 -.,e", max_size=12), st.sampled_from(["a", "nan", "1e99", "9" * 30, "²"])
)


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=4))
def test_any_table_gives_a_mask_or_a_clear_error(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("fuzz") / "a.csv"
    body = "".join(f"a;{first};{second};{third}\n" for first, second, third in rows)
    for header, masks in (
        ("id;y;x;class", lambda: [Points(path, 1)]),
        ("id;rle;class;other", lambda: pair_runs([path], path, False, []).values()),
    ):
        path.write_text(f"{header}\n{body}", encoding="utf-8")
        try:
            shapes = [source.mask((6, 7)).to_array().shape for source in masks()]
        except InputError:
            continue
        assert set(shapes) <= {(1, 6, 7)}


def test_one_stray_pixel_does_not_make_white_ignored(tmp_path):
    masks = np.array([255 * (CLASSES > 0)] * 3)
    masks[2, 0, 0] = 1
    with pytest.raises(InputError, match="it holds the value 255"):
        masks_of(tmp_path, *masks)


def test_instances_may_have_a_border_to_ignore(tmp_path):
    mask = np.array([0, 9, 255])[CLASSES]
    (found,) = masks_of(tmp_path, mask, workflow="instance", ignore_value=255)
    np.testing.assert_array_equal(found, np.array([0, 9, -1])[CLASSES])


def test_a_mask_that_jpeg_has_blurred_is_refused(tmp_path):
    write_picture(tmp_path / "masks/0.jpg", 255 * (CLASSES > 0).astype("u1"))
    with pytest.raises(InputError, match=r"0\.jpg is unfit: JPEG has blurred"):
        masks_of(tmp_path, None, workflow="instance")


@pytest.mark.parametrize("names_axes", [True, False])
def test_inspect_reads_tables_as_masks(tmp_path, names_axes):
    (tmp_path / "images").mkdir()
    if names_axes:
        write_picture(tmp_path / "images/0.png", np.zeros(CLASSES.shape, "u1"))
    else:
        np.save(tmp_path / "images/0.npy", np.zeros(CLASSES.shape))
    (tmp_path / "points").mkdir()
    (tmp_path / "points/0.csv").write_text("y,x\n2,3\n5,6\n")
    (tmp_path / "runs.csv").write_text("id,rle\n0,3 17\n")
    for labels, voxels in (("points", 2), ("runs.csv", 17)):
        arguments = ["inspect", str(tmp_path / "images"), "--labels", str(tmp_path / labels)]
        output = CliRunner().invoke(cli.app, arguments, catch_exceptions=False).output
        assert "1 with masks" in output
        assert f"value cases voxels 1 1 {voxels} " in " ".join(output.split())
