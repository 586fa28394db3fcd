"""Decode a clip once, into a temporary file that all workers map."""

import itertools
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from patchmill.readers.arrays import ArrayVolume
from patchmill.readers.containers import is_cut_short
from patchmill.readers.folders import list_files
from patchmill.readers.pictures import PICTURES
from patchmill.readers.series import Series, reoriented
from patchmill.readers.stacks import STACKS, File, read_picture, resolve_axes
from patchmill.utils.errors import InputError, import_extra
from patchmill.utils.names import natural_order
from patchmill.utils.normalisation import full_scale
from patchmill.utils.regions import whole
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume


class Frame(NamedTuple):
    """A frame `(c, y, x)`, what errors call it, and how many frames its clip should have."""

    pixels: Array
    name: str
    expected: int


class Clip(Volume):
    """RGB frames `(3, t, y, x)` from 0 to 1, in a file that is paged in as needed.

    Attributes
    ----------
    frames
        The stored values: 8 or 16 bits as the source has them, or else float32.
    """

    def __init__(self, path: str, layout: Shape, dtype: np.dtype) -> None:
        if not Path(path).exists():
            raise InputError("a decoded clip serves only the machine and process that opened it")
        self._arguments = path, layout, dtype
        self.frames = np.asarray(np.memmap(path, dtype, "r", shape=layout)).swapaxes(0, 1)
        super().__init__(self.frames, np.array([[1 / full_scale(dtype), 0]] * 3, np.float32))

    def __reduce__(self) -> tuple[Any, ...]:
        return Clip, self._arguments


def read_clip(path: Path, prefix: str = "", max_clip_gb: float = 16) -> Clip:
    """Decode a video, a stack, or the pictures in a folder whose names start with `prefix`."""
    if path.suffix.lower() in PICTURES + STACKS:
        frames = _stack(path)
    elif path.is_dir():
        frames = _pictures(path, prefix)
    else:
        frames = decode_video(path)
    room = min(max_clip_gb * 1e9, shutil.disk_usage(tempfile.gettempdir()).free)
    file, name = _temporary_file()
    try:
        clip = Clip(name, *_write_frames(frames, file, room, path))
    except BaseException:
        _remove(file, name, os.getpid())
        raise
    weakref.finalize(clip, _remove, file, name, os.getpid())
    return clip


def _temporary_file() -> tuple[IO[bytes], str]:
    """An open file, and a path by which other processes can open it too."""
    if sys.platform == "linux":
        # It has no name, so that not even a killed process leaves it behind.
        file = tempfile.TemporaryFile(prefix="patchmill-clip-")  # noqa: SIM115
        return file, f"/proc/{os.getpid()}/fd/{file.fileno()}"
    # Windows lets nobody else open a file that is deleted when it is closed.
    named = tempfile.NamedTemporaryFile(prefix="patchmill-clip-", delete=False)  # noqa: SIM115
    return named, named.name


def _remove(file: IO[bytes], name: str, owner: int) -> None:
    file.close()
    if os.getpid() == owner and not name.startswith("/proc/"):
        with suppress(OSError):
            Path(name).unlink()


def _write_frames(
    frames: Iterator[Frame], file: IO[bytes], room: float, path: Path
) -> tuple[Shape, np.dtype]:
    """The shape and the dtype of all frames together."""
    first = next(frames)
    dtype, count = first.pixels.dtype, 0
    if dtype not in (np.uint8, np.uint16):
        dtype = np.dtype(np.float32)
    shape = (3, *first.pixels.shape[1:])
    for frame in itertools.chain([first], frames):
        count += 1
        _check_frame(frame, first.pixels)
        pixels = np.ascontiguousarray(np.broadcast_to(frame.pixels, shape), dtype)
        if (needed := max(frame.expected, count) * pixels.nbytes) > room:
            raise InputError(
                f"{path} takes {needed / 1e9:.3g} GB decoded, but max_clip_gb and the free space "
                f"in {tempfile.gettempdir()} allow {room / 1e9:.3g}: cut it, or raise the limit"
            )
        file.write(pixels.data)
    file.flush()
    if dtype == np.float32:
        _bring_into_range(np.memmap(file, dtype, "r+", shape=(count, *shape)), path)
    return (count, *shape), dtype


def _check_frame(frame: Frame, first: Array) -> None:
    pixels = frame.pixels
    if len(pixels) not in (1, 3):
        raise InputError(f"{frame.name} has {len(pixels)} channels, but frames are grey or RGB")
    for what, own, usual in (
        ("size", pixels.shape[1:], first.shape[1:]),
        ("dtype", pixels.dtype, first.dtype),
    ):
        if own != usual:
            raise InputError(f"{frame.name} has {what} {own}, but the frames before it {usual}")


def _bring_into_range(frames: Array, path: Path) -> None:
    """Floats and signed numbers have no white, so those beyond 0 to 1 are scaled to fit."""
    low, high = min(float(frames.min()), 0), max(float(frames.max()), 1)
    if not np.isfinite([frames.min(), high]).all():
        raise InputError(f"{path} holds NaN or infinite values")
    if (low, high) != (0, 1):
        frames -= low
        frames /= high - low


def _pictures(folder: Path, prefix: str) -> Iterator[Frame]:
    paths = [path for path in list_files(folder, PICTURES) if path.name.startswith(prefix)]
    if not paths:
        ending = f" that start with {prefix!r}" if prefix else ""
        raise InputError(f"{folder} holds no frames{ending}")
    for path in sorted(paths, key=lambda path: natural_order(path.name)):
        try:
            pixels = read_picture(path)
        except Exception as error:
            raise InputError(f"{path} cannot be read as a frame: {error}") from None
        yield Frame(pixels, str(path), len(paths))


def stack_axes(path: Path) -> str | None:
    """The order of a clip's axes in its file, if that is a stack. Grey frames get colours last."""
    if path.suffix.lower() not in PICTURES + STACKS:
        return None
    axes = _open_stack(path)[1]
    return axes if {"c", "s"} & {*axes} else f"{axes}s"


def _open_stack(path: Path) -> tuple[Series, str]:
    """The one axis besides rows, columns and colours is time, whatever the file calls it."""
    try:
        series, *others = File(path).open()
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a clip: {error}") from None
    named = series.axes.replace("Z", "?").replace("T", "?")
    if named == "????" and series.array.shape[-1] == 3:
        named = "???S"
    try:
        axes = resolve_axes(series, named, "tyx")
    except InputError:
        raise InputError(
            f"{path} has shape {series.array.shape}, but a clip has one axis for time, then rows "
            "and columns, and perhaps three colours: save it so"
        ) from None
    if others:
        raise InputError(f"{path} holds {1 + len(others)} clips: save each in a file of its own")
    return series, axes


def _stack(path: Path) -> Iterator[Frame]:
    series, axes = _open_stack(path)
    volume = ArrayVolume(series.array, axes, "tyx", dict.fromkeys(filter(str.isdigit, axes), 0))
    count, *plane = volume.shape
    for time in range(count):
        pixels = volume.read((slice(time, time + 1), *whole(tuple(plane))))[:, 0]
        yield Frame(pixels, f"frame {time + 1} of {path}", count)


def decode_video(path: Path) -> Iterator[Frame]:
    """The frames of a video file, one at a time and as a player shows them."""
    av = import_extra("av", "video")
    # PyAV's own lasts as long as the thread, and hangs any process that another thread forks.
    reformatter = av.video.reformatter.VideoReformatter()
    count = 0
    try:
        with path.open("rb") as file:
            if is_cut_short(file):
                raise EOFError("it is shorter than its header says")
            # A playlist could otherwise make the decoder fetch from the network.
            with av.open(file, options={"protocol_whitelist": "file"}) as container:
                stream = container.streams.video[0]
                seconds = (container.duration or 0) / av.time_base
                expected = int(seconds * (stream.average_rate or 0))
                for packet in container.demux(stream):
                    if packet.is_corrupt:
                        raise EOFError("a packet is incomplete")
                    for frame in packet.decode():
                        count += 1
                        pixels = _as_shown(frame, reformatter)
                        yield Frame(pixels, f"frame {count} of {path}", expected)
        if not count:
            raise EOFError("it holds no frames")
    except (av.FFmpegError, EOFError, IndexError, OSError) as error:
        raise InputError(
            f"{path} is cut short or not a video ({error}): copy or export it again"
        ) from None


def _as_shown(frame: Any, reformatter: Any) -> Array:
    """A decoded frame with all its bits, and with its display matrix applied."""
    is_deep = max(component.bits for component in frame.format.components) > 8
    rgb = reformatter.reformat(frame, format="rgb48le" if is_deep else "rgb24")
    pixels: Array = rgb.to_ndarray().transpose(2, 0, 1)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    # The stored pixel (x, y) is shown at (a·x + c·y, b·x + d·y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return reoriented(pixels, 1, 2, c < 0, b < 0, exchanges=True)
    return reoriented(pixels, 1, 2, d < 0, a < 0, exchanges=False)
