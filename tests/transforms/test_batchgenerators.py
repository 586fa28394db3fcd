"""Agreement with batchgenerators' classes of the same names, and life beside its others."""

import copy
import importlib
import inspect
import pkgutil
import random

import batchgenerators.transforms
import numpy as np
import pytest
from batchgenerators.transforms.abstract_transforms import AbstractTransform
from scipy import stats

from patchmill import transforms as t
from patchmill.loaders import MultiThreadedAugmenter
from tests.support import assert_same

THEIRS = {
    name: kind
    for module in pkgutil.iter_modules(batchgenerators.transforms.__path__)
    for name, kind in vars(
        importlib.import_module(f"batchgenerators.transforms.{module.name}")
    ).items()
    if inspect.isclass(kind) and issubclass(kind, AbstractTransform)
}


def batch_of(shape, samples=2):
    rng = np.random.default_rng(0)
    seg = np.kron(
        rng.integers(0, 3, (samples, 1, *[6] * len(shape))), np.ones([4] * len(shape), int)
    )
    data = rng.normal(1, 2, (samples, 3, *shape)).astype("f4")
    return {"data": data, "seg": seg[:, :, *map(slice, shape)].astype("f4")}


def both(name, batch, *arguments, **keywords):
    np.random.seed(0)
    random.seed(0)
    return [
        kind(*arguments, **keywords)(**copy.deepcopy(batch))
        for kind in (getattr(t, name), THEIRS[name])
    ]


@pytest.mark.parametrize(
    "name", sorted({*t.__all__} & THEIRS.keys() - {"ConvertSegToBoundingBoxCoordinates"})
)
def test_a_class_of_the_same_name_takes_the_same_arguments(name):
    ours, theirs = (inspect.signature(kind).parameters for kind in (getattr(t, name), THEIRS[name]))
    assert list(ours)[: len(theirs)] == list(theirs)
    assert [ours[key].default for key in theirs] == [p.default for p in theirs.values()]


@pytest.mark.parametrize("shape", [(21, 18), (21, 18, 7)])
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("BrightnessTransform", {"mu": 0.3, "sigma": 0}),
        ("BrightnessMultiplicativeTransform", {"multiplier_range": (1.3, 1.3)}),
        ("ContrastAugmentationTransform", {"contrast_range": (1.4, 1.4)}),
        ("ContrastAugmentationTransform", {"contrast_range": lambda: 0.6, "preserve_range": False}),
        ("GammaTransform", {"gamma_range": (1.7, 1.7)}),
        (
            "GammaTransform",
            {
                "gamma_range": (1.2, 1.2),
                "invert_image": True,
                "per_channel": True,
                "retain_stats": True,
            },
        ),
        ("GaussianBlurTransform", {"blur_sigma": (0.7, 0.7)}),
        ("GaussianBlurTransform", {"blur_sigma": 3.3}),
        *[
            (
                "SimulateLowResolutionTransform",
                {"zoom_range": (zoom, zoom), "order_downsample": down, "order_upsample": up},
            )
            for zoom in (0.5, 0.77)
            for down, up in [(1, 0), (0, 1), (0, 3)]
        ],
        (
            "SimulateLowResolutionTransform",
            {"zoom_range": (0.6, 0.6), "channels": [1], "ignore_axes": (0,)},
        ),
        ("Rot90Transform", {"num_rot": (2,), "axes": (0, 1), "p_per_sample": 1}),
        ("CenterCropTransform", {"crop_size": 10}),
        *[("ResizeTransform", {"target_size": 32, "order": order}) for order in (1, 3)],
    ],
)
def test_fixed_parameters_agree(name, keywords, shape):
    ours, theirs = both(name, batch_of(shape), **keywords)
    np.testing.assert_allclose(ours["data"], theirs["data"], atol=1e-3)
    assert np.mean(ours["seg"] != theirs["seg"]) < (0.005 if name == "ResizeTransform" else 1e-9)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_padding_agrees(mode):
    assert_same(
        *both(
            "PadTransform",
            batch_of((9, 12)),
            (30, 7),
            mode,
            np_pad_kwargs_seg={"constant_values": -1},
        )
    )


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("MirrorTransform", {}),
        ("Rot90Transform", {"p_per_sample": 0.7}),
        ("TransposeAxesTransform", {}),
    ],
)
def test_the_same_orientations_come_equally_often(name, keywords):
    cubes = np.broadcast_to(np.arange(8, dtype="f4").reshape(2, 2, 2), (2000, 1, 2, 2, 2)).copy()
    found = [
        np.unique(result["data"].reshape(2000, 8), axis=0, return_counts=True)
        for result in both(name, {"data": cubes}, **keywords)
    ]
    np.testing.assert_array_equal(found[0][0], found[1][0])
    assert stats.chi2_contingency([found[0][1], found[1][1]]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("BrightnessTransform", {"mu": 1, "sigma": 2, "p_per_channel": 0.6}),
        ("BrightnessMultiplicativeTransform", {"p_per_sample": 0.7}),
        ("ContrastAugmentationTransform", {"contrast_range": (0.3, 1.1)}),
        ("GammaTransform", {}),
        ("GaussianNoiseTransform", {"noise_variance": (0.2, 2)}),
        ("RicianNoiseTransform", {"noise_variance": (0.2, 2)}),
        ("GaussianBlurTransform", {"blur_sigma": (0.5, 2.0), "different_sigma_per_axis": True}),
        ("SimulateLowResolutionTransform", {}),
    ],
)
def test_random_parameters_agree_in_distribution(name, keywords):
    data = batch_of((16, 16), 1)["data"].repeat(900, axis=0)
    changes = [
        np.abs(result["data"] - data)[:, 1].mean(axis=(1, 2)).round(3)
        for result in both(name, {"data": data}, **keywords)
    ]
    assert stats.ks_2samp(*changes).pvalue > 1e-3


ARGUMENTS = {
    "AddToDictTransform": ("key", 1),
    "AppendChannelsTransform": ("seg", "data", [0]),
    "BlankRectangleTransform": (((2, 5),) * 3, 0, (1, 3)),
    "BlankSquareNoiseTransform": (3, 1, (0, 1)),
    "BrightnessGradientAdditiveTransform": (5.0,),
    "BrightnessTransform": (0, 1),
    "CenterCropSegTransform": (8,),
    "CenterCropTransform": (8,),
    "Compose": ([],),
    "ConvertMultiSegToOnehotTransform": ([0, 1, 2],),
    "ConvertSegToBoundingBoxCoordinates": (3, True),
    "ConvertSegToOnehotTransform": ([0, 1, 2],),
    "ConvertToChannelLastTransform": (["data"],),
    "CopyTransform": ({"data": "twin"},),
    "DataChannelSelectionTransform": ([0],),
    "FancyColorTransform": (np.eye(3), np.ones(3)),
    "IlluminationTransform": ([[1, 0.9, 0.8]] * 2,),
    "ListToNumpy": (),
    "LocalContrastTransform": (5.0,),
    "LocalGammaTransform": (5.0,),
    "LocalSmoothingTransform": (5.0,),
    "MeanStdNormalizationTransform": ([0, 0, 0], [1, 2, 3]),
    "MedianFilterTransform": (3,),
    "NormalizeTransform": ([0, 0, 0], [1, 2, 3]),
    "OneOfTransform": ([THEIRS["MirrorTransform"](), t.GammaTransform()],),
    "OneOfTransformPerSample": ([THEIRS["MirrorTransform"](), t.GammaTransform()], ["data", "seg"]),
    "PadTransform": ((20, 20, 20),),
    "RandomCropTransform": (8,),
    "RandomShiftTransform": (0, 2, 1, 0.5),
    "RemoveLabelTransform": (1,),
    "RenameTransform": ("seg", "target"),
    "ReshapeTransform": ((-1,),),
    "ResizeTransform": (8,),
    "RndTransform": (t.GammaTransform(),),
    "SegChannelMergeTransform": ([0],),
    "SegChannelRandomDuplicateTransform": (0, 1),
    "SegChannelRandomSwapTransform": (0, 0),
    "SegChannelSelectionTransform": ([0],),
    "SegLabelSelectionBinarizeTransform": ([1],),
    "SpatialTransform": ((8, 8, 8), 4),
    "SpatialTransform_2": ((8, 8, 8), 4),
}


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(THEIRS))
def test_what_works_alone_works_reproducibly_in_our_pipeline(name):
    batch = batch_of((12, 12, 12))
    try:
        step = THEIRS[name](*ARGUMENTS.get(name, ()))
        step(**copy.deepcopy(batch))
    except Exception as error:
        pytest.skip(f"it does not work alone on this batch: {error!r}")
    pipeline, runs = t.Compose([t.Rot90Transform(), step]), []
    for workers in (0, 2):
        with MultiThreadedAugmenter([batch] * 3, pipeline, workers, seed=0) as stream:
            runs.append(list(stream))
    assert_same(*runs)
    assert_same(batch, batch_of((12, 12, 12)))


def test_ours_work_in_their_compose():
    steps = [t.recipes.nnunet((12, 12, 12)), THEIRS["RenameTransform"]("seg", "target")]
    assert THEIRS["Compose"](steps)(**batch_of((16, 16, 16)))["target"].shape == (2, 1, 12, 12, 12)


def test_a_subclasss_call_and_steps_appended_later_run():
    class Mine(t.MirrorTransform):
        def __call__(self, **batch):
            return super().__call__(**batch) | {"mine": True}

    steps, batch = [Mine((0,), p_per_axis=1)], batch_of((6, 5))
    pipeline = t.Compose(steps)
    steps.append(lambda **batch: batch | {"late": True})
    expected = {key: value[:, :, ::-1] for key, value in batch.items()} | {"mine": True}
    assert_same(pipeline(**batch), expected | {"late": True})
    assert_same(next(MultiThreadedAugmenter([batch], steps[0], 0)), expected)
    with pytest.raises(ValueError, match="Mine cannot skip samples"):
        t.OneOf(steps[:1])


def test_slices_may_carry_their_scans_spacing():
    batch, warp = batch_of((12, 10)), t.SpatialTransform((8, 8), 4)
    spacing = {"spacing": [(2.5, 0.7, 0.7)] * 2}
    assert_same(warp.run(batch | spacing, 0), warp.run(batch, 0) | spacing)


def test_settings_that_are_switched_off_may_be_none():
    unused = dict.fromkeys(["alpha", "sigma", "p_el_per_sample", "independent_scale_for_each_axis"])
    warp = t.SpatialTransform((8, 8), do_elastic_deform=False, **unused)
    assert warp == t.SpatialTransform((8, 8), do_elastic_deform=False)
    with pytest.raises(ValueError, match="alpha=None"):
        t.SpatialTransform((8, 8), alpha=None)


@pytest.mark.parametrize(("from_seg", "specific"), [(False, True), (False, False), (True, False)])
def test_the_detection_toolkits_call_gives_its_batch(from_seg, specific):
    seg = np.zeros((2, 1, 12, 10), np.uint8)
    seg[0, 0, 1:4, 2:4], seg[0, 0, 6:11, 5:9] = 1, 1 if from_seg else 3
    classes = [1, 0] if from_seg else [[1, 5, 0], []]
    flags = {"get_rois_from_seg_flag": from_seg, "class_specific_seg_flag": specific}
    ours = t.ConvertSegToBoundingBoxCoordinates(2, **flags)(seg=seg, class_target=classes)
    theirs = THEIRS["ConvertSegToBoundingBoxCoordinates"](2, **flags)
    for n in range(2):
        expected = theirs(seg=seg[n : n + 1], class_target=classes[n : n + 1])
        for key in ("seg", "roi_masks", "class_target"):
            np.testing.assert_array_equal(ours[key][n], expected[key][0])
        np.testing.assert_array_equal(ours["roi_labels"][n], expected["class_target"][0])
    assert ours["bb_target"][0].tolist() == [[1, 2, 4, 4], [6, 5, 11, 9]]


@pytest.mark.parametrize(
    ("size", "scales"),
    [((40, 28), (0, 0.25)), ((40, 28), (0.05, 0.05)), ((16, 20, 12), (0.2, 0.2))],
)
def test_the_second_spatial_transform_deforms_alike_in_distribution(size, scales):
    grid = np.indices([side + 24 for side in size], "f4")
    batch = {"data": np.broadcast_to(grid, (300, *grid.shape))}
    settings = {"do_rotation": False, "do_scale": False, "random_crop": False, "order_data": 1}
    unmoved = grid[:, *[slice(12, -12)] * len(size)]
    measures = []
    for result in both("SpatialTransform_2", batch, size, 0, True, scales, **settings):
        field = result["data"] - unmoved
        slopes = [np.diff(field, axis=axis) for axis in range(2, field.ndim)]
        parts = [part.reshape(300, len(size), -1) for part in (field, *slopes)]
        assert np.abs(parts[0].mean(axis=2)).max() < 0.05
        columns = [np.abs(parts[0]).max(axis=2), *(part.std(axis=2) for part in parts)]
        measures.append(np.concatenate(columns, axis=1))
    assert stats.ks_2samp(*measures).pvalue.min() > 0.001
    np.testing.assert_allclose(*np.mean(measures, axis=1), rtol=0.17)
