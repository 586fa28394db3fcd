import pickle
from collections import Counter

import av
import numpy as np
import pytest
from scipy import ndimage

from patchmill.datasets import video
from patchmill.loaders import MultiThreadedAugmenter, SingleThreadedAugmenter
from patchmill.utils.errors import InputError
from tests.datasets.files import write_picture
from tests.support import assert_same

CLIP = np.random.default_rng(0).integers(0, 256, (24, 40, 52, 3), np.uint8)
SMALL = {"crop_size_temporal": 4, "crop_size_spatial": 6, "batch_size": 40}
PLAIN = {"spatial_resize_options": [1], "temporal_jump_options": [1], "do_aug": False}


def folder_of(root, frames):
    for number, frame in enumerate(frames):
        write_picture(root / f"frame{number}.png", frame)
    return root


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return folder_of(tmp_path_factory.mktemp("clip"), CLIP)


def only(kind, **settings):
    return {
        name: {"probability": float(name == kind)} | (settings if name == kind else {})
        for name in ("within", "across", "shift")
    }


def stream_of(path, **settings):
    cf = video.Config(data_dir=path, **SMALL | settings)
    return SingleThreadedAugmenter(
        video.BatchGenerator(cf, video.Dataset(cf)), cf.pipeline(cf.do_aug)
    )


def blocks_of(batch):
    return [
        CLIP[tuple(slice(*ends) for ends in box)].transpose(3, 0, 1, 2) / 255
        for box in batch["source_box"]
    ]


@pytest.mark.parametrize("relation", [0, 1])
def test_data_is_the_reduced_target_for_every_kind(clip, relation):
    kinds = {kind: {"tps_prob": 0.5} for kind in ("within", "across")} | {
        "shift": {"entire_pixels": False, "probability": 1}
    }
    batch = next(
        stream_of(
            clip,
            hr_lr_relation=relation,
            with_weight=True,
            loss_mask_temporal=1,
            batch_size=100,
            **kinds,
        )
    )
    pairs = batch["target"].reshape(100, 3, 2, 2, 6, 6)
    np.testing.assert_allclose(
        batch["data"], pairs[:, :, :, 0] if relation else pairs.mean(axis=3), atol=1e-6
    )
    assert set(batch["kind"]) == set(range(5))
    assert 0 <= batch["target"].min() <= batch["target"].max() <= 1 + 1e-6
    assert batch["weight"][0, 0].mean(axis=(1, 2)).tolist() == [0, 1, 1, 0]


def test_within_is_a_block_and_across_a_transposed_one(clip):
    batch = next(stream_of(clip, **PLAIN, **only("within")))
    np.testing.assert_allclose(batch["target"], blocks_of(batch), atol=1e-6)
    batch = next(stream_of(clip, **PLAIN, **only("across", new_z_sample_range=(1, 1))))
    axes = [block.shape.index(4) for block in blocks_of(batch)]
    np.testing.assert_allclose(
        batch["target"], [b.swapaxes(1, axis) for b, axis in zip(blocks_of(batch), axes)], atol=1e-6
    )
    assert set(axes) == {2, 3}


def test_jumps_average_frames_at_every_phase(clip):
    batch = next(stream_of(clip, **PLAIN | {"temporal_jump_options": [3]}, **only("within")))
    np.testing.assert_allclose(
        batch["target"], np.reshape(blocks_of(batch), (40, 3, 4, 3, 6, 6)).mean(axis=3), atol=1e-6
    )
    assert set(batch["source_box"][:, 0, 0] % 3) == {0, 1, 2}


@pytest.mark.parametrize("valid", [True, False])
def test_a_pan_displaces_each_frame_by_its_velocity(clip, valid):
    pan = only("shift", range_ver=(2, 2), range_hor=(-1, -1), prob_for_across=0, valid=valid)
    target = next(stream_of(clip, do_aug=False, **pan))["target"]
    np.testing.assert_array_equal(target[:, :, 1:, 2:, :-1], target[:, :, :-1, :-2, 1:])
    assert target[:, :, 1:, :2].any() == valid
    smooth = next(
        stream_of(
            clip,
            do_aug=False,
            **only(
                "shift",
                range_ver=(0.5, 0.5),
                range_hor=(0, 0),
                prob_for_across=0,
                entire_pixels=False,
            ),
        )
    )["target"]
    np.testing.assert_allclose(smooth[:, :, 2:, 1:], smooth[:, :, :-2, :-1], atol=1e-4)


def test_frequencies_follow_the_weights(clip):
    batch = next(
        stream_of(
            clip,
            batch_size=4000,
            do_aug=False,
            spatial_resize_options=[1, 0.5],
            temporal_jump_options=[1, 3],
        )
    )
    within = batch["kind"] == 0
    np.testing.assert_allclose(
        np.bincount(batch["kind"]) / 4000, [0.4, 0.4, 0.14, 0.03, 0.03], atol=0.025
    )
    assert (
        np.mean(batch["scale"][within] == 1),
        np.mean(batch["step"][within] == 1),
    ) == pytest.approx((0.8, 0.75), abs=0.035)


@pytest.mark.parametrize("activity", ["grad", "2d", "3d"])
def test_a_map_is_the_mean_activity_of_each_block(clip, activity):
    generator = stream_of(
        clip,
        activity=activity,
        gradient_percentile=70 if activity == "grad" else False,
        cutoff_max_grad=0.5,
        **PLAIN,
        **only("within"),
    ).generator
    grey = CLIP / 255 @ [0.2125, 0.7154, 0.0721]
    if activity == "grad":
        values = np.abs(np.gradient(grey)).sum(axis=0)
        values = values > np.percentile(values, 70)
    else:
        parts = [np.array([ndimage.sobel(f, a) for f in grey]) for a in (0, 1)]
        parts.append(
            ndimage.correlate1d(ndimage.correlate1d(grey, [-1, 0, 1], 0), [1, 2, 1], 1)
            * (activity == "3d")
        )
        values = np.linalg.norm(np.clip(parts, -0.5, 0.5), axis=0)
    expected = np.lib.stride_tricks.sliding_window_view(values, (4, 6, 6)).mean(axis=(3, 4, 5))
    (corners,) = generator.sampler.corners.values()
    np.testing.assert_allclose(
        corners.map.to_array(), expected / expected.sum(), rtol=0.05 if activity == "grad" else 1e-4
    )


@pytest.mark.parametrize("side", [48, 400])
def test_crops_concentrate_on_a_moving_object(tmp_path, side):
    frames = np.zeros((20, side, side), np.uint8)
    for number, frame in enumerate(frames):
        frame[30:38, 10 + number : 18 + number] = 255
    stream = stream_of(
        folder_of(tmp_path, frames),
        debug=True,
        crop_size_spatial=12,
        batch_size=200,
        **only("within"),
    )
    assert np.mean(next(stream)["target"].max(axis=(1, 2, 3, 4)) > 0.1) > 0.9
    assert (
        stream.generator.coverage[:, 30:38, 15:35].mean()
        > 3 * stream.generator.coverage[:, :8].mean()
    )


def test_a_constant_clip_gives_constant_samples(tmp_path):
    stream = stream_of(folder_of(tmp_path, np.full((12, 30, 30), 51, np.uint8)))
    np.testing.assert_allclose(next(stream)["target"], 0.2, atol=1e-5)
    assert all(
        np.ptp(corners.map.to_array()) == 0 for corners in stream.generator.sampler.corners.values()
    )


def test_clips_that_are_too_small_fall_back_or_fail(tmp_path):
    short = folder_of(tmp_path, CLIP[:5])
    with pytest.warns(UserWarning, match="no across block fits"):
        assert Counter(next(stream_of(short))["kind"])[1] == 0
    with pytest.raises(
        InputError, match=r"within blocks need a clip of \(8, 6, 6\).*\(5, 40, 52\)"
    ):
        stream_of(short, crop_size_temporal=8, **only("within"))
    with pytest.raises(InputError, match=r"allow only \(0, 0\)"):
        stream_of(short, crop_size_spatial=50, **only("shift"))
    with pytest.warns(UserWarning, match="limit shift's velocities"):
        next(
            stream_of(
                short,
                crop_size_temporal=8,
                spatial_resize_options=[0.5],
                **only("shift", range_hor=(-9, 9)),
            )
        )


def write_video(path, frames, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("mpeg4", 10, width=52, height=40)
        for frame in [*(av.VideoFrame.from_ndarray(f, format="rgb24") for f in frames), None]:
            container.mux(stream.encode(frame))


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.avi", {}), ("a.mkv", {})],
)
def test_a_video_is_read_whole_and_a_truncated_one_refused(tmp_path, name, options):
    write_video(path := tmp_path / name, np.concatenate([CLIP] * 3), **options)
    assert video.Dataset(video.Config(data_dir=path)).frames.shape == (3, 72, 40, 52)
    with pytest.raises(InputError, match="max_clip_gb"):
        video.Dataset(video.Config(data_dir=path, max_clip_gb=1e-4))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name} is cut short"):
        video.Dataset(video.Config(data_dir=path))


def test_frames_keep_their_natural_order_and_odd_ones_are_named(clip, tmp_path):
    (whole,) = video.get_test_generator(video.Config(data_dir=clip, tile_size=(8, 32, 32)))["test"]
    np.testing.assert_allclose(
        whole["patient_data"][0], CLIP.transpose(3, 0, 1, 2) / 255, atol=1e-6
    )
    with pytest.raises(InputError, match="holds no frames"):
        video.Dataset(video.Config(data_dir=tmp_path))
    with pytest.raises(InputError, match=r"frame1\.png has size \(9, 52\)"):
        video.Dataset(video.Config(data_dir=folder_of(tmp_path, [CLIP[0], CLIP[0, :9]])))


@pytest.mark.thorough
def test_workers_map_the_one_clip(clip, tmp_path):
    local = stream_of(clip)
    assert len(pickle.dumps(local.generator.dataset)) < CLIP.nbytes / 20
    with MultiThreadedAugmenter(
        local.generator, local.transform, 2, start_method="spawn"
    ) as stream:
        assert_same([*stream, *stream], [local.batch(0), local.batch(1)])
    video.write_frames(local.batch(0), tmp_path / "frames")
    assert len(list((tmp_path / "frames").iterdir())) == 40 * 4


@pytest.mark.thorough
def test_a_real_clip(sample_data):
    cf = video.Config(data_dir=sample_data / "video/car-detection.mp4", n_workers=0)
    stream = video.get_train_generators(cf)["train"]
    assert stream.generator.dataset.frames.shape == (3, 377, 432, 768)
    assert next(stream)["data"].shape == (10, 3, 8, 16, 16)
