"""Decode a clip once, into a temporary file that all workers map."""

import os
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from patchmill.datasets.pictures.files import full_scale, list_files, read_picture
from patchmill.datasets.video.config import Config
from patchmill.utils.errors import InputError, import_extra
from patchmill.utils.names import natural_order
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_BYTES_TO_UNIT = np.array([[1 / 255, 0]] * 3, np.float32)


class Dataset:
    """The clip at `cf.data_dir`.

    Attributes
    ----------
    frames
        Read-only RGB bytes `(3, F, H, W)`. The system pages them in and out as memory allows.
    """

    def __init__(self, cf: Config) -> None:
        self.cf, self.pids, self._checksum = cf, [cf.data_dir.name], 0
        source = _pictures(cf.data_dir, cf.prefix) if cf.data_dir.is_dir() else _video(cf.data_dir)
        # On Linux the file has no name, so that not even a killed process leaves it behind.
        is_nameless = sys.platform == "linux"
        file = (tempfile.TemporaryFile if is_nameless else tempfile.NamedTemporaryFile)(
            prefix="patchmill-clip-"
        )
        weakref.finalize(self, file.close)
        self._path = f"/proc/{os.getpid()}/fd/{file.fileno()}" if is_nameless else file.name
        room = min(cf.max_clip_gb * 1e9, shutil.disk_usage(tempfile.gettempdir()).free)
        count = 0
        size = None
        for name, expected, frame in source:
            size, count = size or frame.shape, count + 1
            if frame.shape != size:
                raise InputError(
                    f"{name} has size {frame.shape[1:]}, but the frames before it {size[1:]}"
                )
            if (needed := max(expected, count) * frame.nbytes) > room:
                raise InputError(
                    f"{cf.data_dir} takes {needed / 1e9:.3g} GB decoded, but max_clip_gb and the "
                    f"free space in {tempfile.gettempdir()} allow {room / 1e9:.3g}: cut it, or "
                    "raise the limit"
                )
            file.write(frame.data)
            self._checksum = zlib.crc32(frame.data, self._checksum)
        if size is None:
            raise InputError(
                f"{cf.data_dir} holds no frames"
                + f" that start with {cf.prefix!r}" * bool(cf.prefix)
            )
        file.flush()
        self._layout = count, *size
        self.frames = self._map(file)

    def __len__(self) -> int:
        return 1

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "frames"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not Path(self._path).exists():
            raise InputError(
                "a decoded clip serves only the machine and the process that opened it"
            )
        self.frames = self._map(self._path)

    def volume(self) -> Volume:
        """The clip as float32 from 0 to 1. `to_array()` gives all of it."""
        return Volume(self.frames, _BYTES_TO_UNIT)

    def identity(self) -> list[int]:
        """The clip's size and checksum."""
        return [*self._layout, self._checksum]

    def _map(self, file: Any) -> Array:
        return np.asarray(np.memmap(file, np.uint8, "r", shape=self._layout)).swapaxes(0, 1)


def _pictures(folder: Path, prefix: str) -> Iterator[tuple[str, int, Array]]:
    """Each frame's name, the number of frames, and the frame as (3, H, W)."""
    paths = [path for path in list_files(folder) if path.name.startswith(prefix)]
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
