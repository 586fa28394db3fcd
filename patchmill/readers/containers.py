"""Tell whether a video file is as long as it says. Decoders stop at a cut without a word."""

import os
from typing import BinaryIO

_MATROSKA = b"\x1a\x45\xdf\xa3"
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")


def is_cut_short(file: BinaryIO) -> bool:
    """Whether the outermost parts of an MP4, QuickTime, AVI or Matroska file reach past its end.

    Frame counts and durations cannot tell: edit lists, dropped frames and slow rates change them.
    """
    length = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(8)
    if start[4:] in _FIRST_BOXES:
        end = _end_of_boxes(file, length)
    elif start.startswith(b"RIFF"):
        end = _end_of_chunks(file)
    elif start.startswith(_MATROSKA):
        end = _end_of_segment(file)
    else:
        end = length
    file.seek(0)
    return end > length


def _end_of_boxes(file: BinaryIO, length: int) -> int:
    end = 0
    while end + 8 <= length:
        file.seek(end)
        header = file.read(16)
        size = int.from_bytes(header[:4])
        if size == 1:
            size = int.from_bytes(header[8:])
        # A size of 0 reaches to the end, and phones append data that are no box.
        if size < 8 or not header[4:8].isalnum():
            break
        end += size
    return end


def _end_of_chunks(file: BinaryIO) -> int:
    end = file.seek(0)
    while (header := file.read(8)).startswith(b"RIFF"):
        size = int.from_bytes(header[4:], "little")
        # A recorder that cannot go back leaves the size open.
        if size in (0, 2**32 - 1):
            break
        end = file.seek(size, os.SEEK_CUR)
        file.seek(size % 2, os.SEEK_CUR)
    return end


def _end_of_segment(file: BinaryIO) -> int:
    """The header and then the segment each have an id of four bytes, and a size."""
    end = 0
    for _ in range(2):
        file.seek(end + 4)
        size = file.read(8).ljust(8, b"\0")
        width = min(9 - size[0].bit_length(), 8)
        open_size = 2 ** (7 * width) - 1
        value = int.from_bytes(size[:width]) & open_size
        if value == open_size:
            break
        end += 4 + width + value
    return end
