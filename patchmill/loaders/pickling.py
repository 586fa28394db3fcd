"""Pickle batches on their way to and from workers."""

import io
import pickle
import sys
from contextlib import suppress
from typing import IO, Any

import cloudpickle
import numpy as np

from patchmill.utils.types import Array

# Smaller arrays are copied, so that keeping boxes or scores does not keep shared memory.
_LEAST_SHARED_BYTES = 2**14


def dumps(value: Any, buffers: list[Array] | None = None) -> bytes:
    """Pickle a value. The bytes of its large arrays go to `buffers`, if that is given."""
    dump(value, stream := io.BytesIO(), buffers)
    return stream.getvalue()


def dump(value: Any, stream: IO[bytes], buffers: list[Array] | None = None) -> None:
    """As `dumps`, to the start of a file."""

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffers is None or buffer.raw().nbytes < _LEAST_SHARED_BYTES:
            return True
        buffers.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    def dump_with(pickler: type[pickle.Pickler]) -> None:
        stream.seek(0)
        try:
            pickler(stream, 5, buffer_callback=is_in_band).dump(value)
        except Exception as error:
            error.add_note("while sending a batch to another process: its values must be picklable")
            if buffers:
                buffers.clear()
            raise

    with suppress(Exception):
        return dump_with(_Pickler)
    # cloudpickle comes second since it would make copies of the trainer's own classes.
    return dump_with(cloudpickle.Pickler)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Send tensors as arrays, which can travel out of band."""
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and not value.requires_grad:
            with suppress(TypeError):
                return torch.from_numpy, (value.numpy(),)
        return NotImplemented
