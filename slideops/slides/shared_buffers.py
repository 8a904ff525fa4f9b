"""Reader processes decode blocks into memory that the encoder's process shares."""

import ctypes
import mmap
import os
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .grid import Block
from .readers.base import Box, Pixels
from .readers.opening import open_reader

_CLOSE_ON_EXEC = 1


class SharedBuffers:
    """The buffers are reused, and lie in a nameless file, which a killed run cannot leave behind."""

    def __init__(self, count: int, side: int) -> None:
        self.count = count
        size = side * side * 3
        self._offsets = iter(range(0, count * size, size))
        if sys.platform == "linux":
            self.file = memfd_create("buffers")
        else:
            with tempfile.TemporaryFile() as file:
                self.file = os.dup(file.fileno())
        os.ftruncate(self.file, count * size)
        self.memory = np.frombuffer(mmap.mmap(self.file, 0), np.uint8)

    def take(self) -> int:
        """Return the offset of a buffer that nobody has yet."""
        return next(self._offsets)

    def close(self) -> None:
        os.close(self.file)


def memfd_create(name: str, flags: int = _CLOSE_ON_EXEC) -> int:
    """The Pythons of conda and uv are built without `os.memfd_create`, so the C library is asked directly."""
    return int(ctypes.CDLL(None).memfd_create(name.encode(), flags))


def buffer_at(memory: NDArray[np.uint8], offset: int, box: Box) -> Pixels:
    return memory[offset : offset + box.height * box.width * 3].reshape(box.height, box.width, 3)


def decode_block(path: Path, block: Block, file: int, offset: int) -> None:
    """This runs in a reader."""
    buffer = buffer_at(_mapped(file), offset, block.box)
    squares = np.concatenate(list(block.squares.values()))
    block.resolution.read_into(buffer, open_reader(path), block.box.x, block.box.y, squares)


@cache
def _mapped(file: int) -> NDArray[np.uint8]:
    return np.frombuffer(mmap.mmap(file, 0), np.uint8)
