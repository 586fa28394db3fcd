"""Decode a clip once, into a temporary file that all workers map."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from patchmill.readers.folders import list_files
from patchmill.readers.pictures import PICTURES, read_picture
from patchmill.utils.errors import InputError, import_extra
from patchmill.utils.names import natural_order
from patchmill.utils.normalisation import full_scale
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_BYTES_TO_UNIT = np.array([[1 / 255, 0]] * 3, np.float32)


class Clip(Volume):
    """RGB frames `(3, t, y, x)` from 0 to 1, in a file of bytes that is paged in as needed."""

    def __init__(self, path: str, layout: Shape, file: Any = None) -> None:
        if not Path(path).exists():
            raise InputError("a decoded clip serves only the machine and process that opened it")
        self._path, self._layout = path, layout
        frames = np.asarray(np.memmap(file or path, np.uint8, "r", shape=layout))
        self.frames = frames.swapaxes(0, 1)
        super().__init__(self.frames, _BYTES_TO_UNIT)

    def __reduce__(self) -> tuple[Any, ...]:
        return Clip, (self._path, self._layout)


def read_clip(path: Path, prefix: str = "", max_clip_gb: float = 16) -> Clip:
    """Decode a video file, or the pictures in a folder whose names start with `prefix`."""
    source = _pictures(path, prefix) if path.is_dir() else _video(path)
    room = min(max_clip_gb * 1e9, shutil.disk_usage(tempfile.gettempdir()).free)
    # On Linux the file has no name, so that not even a killed process leaves it behind.
    is_nameless = sys.platform == "linux"
    create = tempfile.TemporaryFile if is_nameless else tempfile.NamedTemporaryFile
    file = create(prefix="patchmill-clip-")
    try:
        layout = _write_frames(source, file, room, path)
        if layout is None:
            ending = f" that start with {prefix!r}" if prefix else ""
            raise InputError(f"{path} holds no frames{ending}")
    except BaseException:
        file.close()
        raise
    name = f"/proc/{os.getpid()}/fd/{file.fileno()}" if is_nameless else file.name
    clip = Clip(name, layout, file)
    weakref.finalize(clip, file.close)
    return clip


def _write_frames(
    source: Iterator[tuple[str, int, Array]], file: Any, room: float, path: Path
) -> Shape | None:
    """The shape of all frames together, if there are any."""
    count, size = 0, None
    for name, expected, frame in source:
        count += 1
        size = size or frame.shape
        if frame.shape != size:
            raise InputError(
                f"{name} has size {frame.shape[1:]}, but the frames before it {size[1:]}"
            )
        if (needed := max(expected, count) * frame.nbytes) > room:
            raise InputError(
                f"{path} takes {needed / 1e9:.3g} GB decoded, but max_clip_gb and the free space "
                f"in {tempfile.gettempdir()} allow {room / 1e9:.3g}: cut it, or raise the limit"
            )
        file.write(frame.data)
    file.flush()
    return size and (count, *size)


def _pictures(folder: Path, prefix: str) -> Iterator[tuple[str, int, Array]]:
    """Each frame's name, the number of frames, and the frame as (3, H, W)."""
    paths = [path for path in list_files(folder, PICTURES) if path.name.startswith(prefix)]
    for path in sorted(paths, key=lambda path: natural_order(path.name)):
        try:
            frame = read_picture(path)
        except Exception as error:
            raise InputError(f"{path} cannot be read as a frame: {error}") from None
        if frame.dtype != np.uint8:
            frame = np.rint(frame * (255 / full_scale(frame.dtype))).clip(0, 255).astype(np.uint8)
        yield (
            str(path),
            len(paths),
            np.ascontiguousarray(np.broadcast_to(frame, (3, *frame.shape[1:]))),
        )


def _video(path: Path) -> Iterator[tuple[str, int, Array]]:
    av = import_extra("av", "video")
    count = 0
    try:
        # A playlist could otherwise make the decoder fetch from the network.
        with (
            path.open("rb") as file,
            av.open(file, options={"protocol_whitelist": "file"}) as container,
        ):
            stream = container.streams.video[0]
            seconds = (container.duration or 0) / av.time_base
            expected = stream.frames or int(seconds * (stream.average_rate or 0))
            packets, end = 0, 0.0
            for packet in container.demux(stream):
                packets += packet.size > 0
                if packet.is_corrupt:
                    raise EOFError("a packet is incomplete")
                for frame in packet.decode():
                    count, end = count + 1, max(end, frame.time or 0)
                    pixels = frame.to_ndarray(format="rgb24").transpose(2, 0, 1)
                    yield f"frame {count} of {path}", expected, np.ascontiguousarray(pixels)
            # Decoders stop without a word where a file was cut between two frames.
            is_only_stream = len(container.streams) == 1
            if packets < stream.frames * 0.99 - 1 or (
                is_only_stream and not stream.frames and end and end + 1 < seconds
            ):
                raise EOFError(f"it should have {expected} frames")
    except (av.FFmpegError, EOFError, IndexError, OSError) as error:
        raise InputError(
            f"{path} is cut short or not a video; {count} frames could be read ({error})"
        ) from None
