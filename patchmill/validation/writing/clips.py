"""Save clips as videos or as folders of frames."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from patchmill.utils.errors import InputError, import_extra
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume
from patchmill.validation.outputs.spool import bands
from patchmill.validation.writing.arrays import Picture, suffix_for, write_picture

_HOLD_H264 = (".mp4", ".m4v", ".mov", ".mkv", ".avi")


def video_suffix(clip: Volume, source: Path) -> str:
    """The input's container if it holds the codec, and else Matroska."""
    suffix = source.suffix.lower()
    return suffix if suffix in _HOLD_H264 and clip.dtype == np.uint8 else ".mkv"


def write_video(clip: Volume, rate: Fraction, crf: int | None, path: Path) -> None:
    """Encode RGB frames of 8 or 16 bits at `rate` a second. Without `crf`, nothing is lost."""
    av = import_extra("av", "video")
    if clip.channel_count != 3:
        raise InputError(f"a video needs 3 channels, but the prediction has {clip.channel_count}")
    _, height, width = clip.shape
    is_deep = clip.dtype != np.uint8
    if crf is not None:
        # Halved colours need even sides.
        pixels = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        codec, options = "libx264", {"crf": str(crf)}
    elif is_deep:
        codec, pixels, options = "ffv1", "gbrp16le", {}
    else:
        codec, pixels, options = "libx264rgb", "rgb24", {"qp": "0", "preset": "veryfast"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options)
        stream.height, stream.width, stream.pix_fmt = height, width, pixels
        for frame in _frames(clip):
            colours = np.ascontiguousarray(np.moveaxis(frame, 0, -1))
            picture = av.VideoFrame.from_ndarray(colours, "rgb48le" if is_deep else "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def write_frames(clip: Volume, folder: Path) -> None:
    """Save each frame under its number, as PNG if that holds it and else as TIFF."""
    folder.mkdir()
    digits = len(str(clip.shape[0] - 1))
    for number, frame in enumerate(_frames(clip)):
        picture = Picture(Volume(frame), "yx", None, Path("frame.png"))
        write_picture(picture, folder / f"{number:0{digits}}{suffix_for(picture)}")


def _frames(clip: Volume) -> Iterator[Array]:
    for region in bands(clip):
        yield from clip.read(region).swapaxes(0, 1)
