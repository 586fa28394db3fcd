"""Clips keep their frames, their bits and their orientation."""

import gc
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from patchmill.datasets import video
from patchmill.loaders import MultiThreadedAugmenter
from patchmill.readers.video import read_clip
from patchmill.utils.errors import InputError

RAMP = np.arange(48 * 64).reshape(48, 64)


def write_video(path, count=40, codec="mpeg4", rate=25, time=lambda n: n):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, {"g": "10"}, width=64, height=48)
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number in range(count):
            pixels = np.zeros((48, 64, 3), "u1")
            pixels[:16, : 8 + number] = 200
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = time(number), 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def patch_box(path, name, offset, content):
    data = bytearray(path.read_bytes())
    start = data.find(name) + offset
    data[start : start + len(content)] = content
    path.write_bytes(data)


def test_whole_videos_are_never_called_cut_short(tmp_path):
    dropped = write_video(tmp_path / "a.avi", codec="mjpeg", time=lambda n: n + n // 10)
    slow = write_video(tmp_path / "a.mkv", 10, rate=Fraction(1, 2))
    trimmed = write_video(tmp_path / "a.mp4")
    patch_box(trimmed, b"elst", 12, struct.pack(">I", 800))
    assert [read_clip(path).shape[0] for path in (dropped, slow, trimmed)] == [40, 10, 20]


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.avi", "a.mkv"])
def test_a_video_is_refused_wherever_it_is_cut(tmp_path, name):
    whole = write_video(tmp_path / name).read_bytes()
    for length in np.linspace(10, len(whole) - 9, 12).astype(int):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            read_clip(tmp_path / name)


@pytest.mark.parametrize("rotation", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)])
def test_a_phones_video_stands_as_opencv_shows_it(tmp_path, rotation):
    path, (a, b, c, d) = write_video(tmp_path / "a.mp4", 2), 65536 * np.array(rotation)
    patch_box(path, b"tkhd", 44, struct.pack(">9i", a, b, 0, c, d, 0, 0, 0, 2**30))
    expected = cv2.VideoCapture(str(path)).read()[1][..., 0] > 100
    assert not expected[0, 0]
    np.testing.assert_array_equal(read_clip(path).frames[0, 0] > 100, expected)


@settings(max_examples=15)
@given(
    form=st.sampled_from(["mkv ffv1 bgr0", "avi ffv1 bgr0", "mov png rgb24", "mov qtrle rgb24"]),
    shape=st.tuples(st.integers(2, 5), st.integers(8, 33), st.integers(8, 33)),
    rate=st.sampled_from([5, 25, 60]),
)
def test_any_lossless_video_comes_back_whole(tmp_path_factory, form, shape, rate):
    suffix, codec, pixels = form.split()
    frames = np.random.default_rng(shape).integers(256, size=(*shape, 3), dtype="u1")
    path = tmp_path_factory.mktemp("clip") / f"a.{suffix}"
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, height=shape[1], width=shape[2], pix_fmt=pixels)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    np.testing.assert_array_equal(read_clip(path).frames, frames.transpose(3, 0, 1, 2))


def test_a_deep_video_keeps_its_levels(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=64, height=48, pix_fmt="gray16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(RAMP.astype("u2"), "gray16le")))
        container.mux(stream.encode())
    np.testing.assert_allclose(read_clip(tmp_path / "a.mkv").frames[1, 0], RAMP, atol=1)


@pytest.mark.thorough
@pytest.mark.parametrize("as_stack", [False, True])
@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (RAMP.astype("u2"), RAMP / 65535),
        ((RAMP / 4096).astype("f4"), RAMP / 4096),
        ((RAMP / 16).astype("f4"), RAMP / RAMP.max()),
        ((RAMP - 1000).astype("i2"), RAMP / RAMP.max()),
    ],
)
def test_deep_frames_keep_their_levels_up_to_the_batch(tmp_path, frame, expected, as_stack):
    if as_stack:
        tifffile.imwrite(
            source := tmp_path / "a.tif", np.stack([frame] * 6), metadata={"axes": "ZYX"}
        )
    else:
        source = tmp_path
        for number in range(6):
            tifffile.imwrite(tmp_path / f"{number}.tif", frame)
    off = {"probability": 0}
    plain = {"spatial_resize_options": [1], "temporal_jump_options": [1], "do_aug": False}
    cf = video.Config(data_dir=source, patch_size=(4, 8, 8), across=off, shift=off, **plain)
    dataset = video.Dataset(cf)
    (case,) = dataset.values()
    np.testing.assert_allclose(case["data"], np.broadcast_to(expected, (3, 6, 48, 64)), atol=1e-6)
    batch = next(video.BatchGenerator(cf, dataset))
    _, rows, columns = (slice(*ends) for ends in batch["source_box"][0])
    np.testing.assert_allclose(batch["target"][0, 0, 0], expected[rows, columns], atol=1e-6)


def test_a_stack_with_time_and_depth_is_no_clip(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 6, 8, 8), "u1"), metadata={"axes": "TZYX"})
    with pytest.raises(InputError, match="one axis for time"):
        read_clip(tmp_path / "a.tif")


def test_elsewhere_than_on_linux_the_file_has_a_name_until_the_clip_goes(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", 2)
    monkeypatch.setattr(sys, "platform", "win32")
    clip = read_clip(path)
    monkeypatch.undo()
    name = Path(clip.__reduce__()[1][0])
    assert name.stat().st_size == clip.frames.nbytes
    del clip
    gc.collect()
    assert not name.exists()


def test_an_array_of_colour_frames_is_a_clip(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(5, 6, 8, 3), dtype="u1")
    np.save(tmp_path / "a.npy", frames)
    np.testing.assert_array_equal(
        read_clip(tmp_path / "a.npy").frames, frames.transpose(3, 0, 1, 2)
    )


def test_workers_can_be_forked_after_another_thread_has_decoded(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(read_clip, path).result()
        with MultiThreadedAugmenter([{"id": 1}], dict, 1, stall_timeout=20) as stream:
            assert list(stream) == [{"id": 1}]
