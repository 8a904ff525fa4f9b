"""The loader turns blocks of a slide into cells on the encoder's device."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import SlideError
from ..slides.grid import Block
from ..slides.pool import ReaderPool
from ..slides.readers.base import Pixels
from ..slides.shared_buffers import SharedBuffers, buffer_at, decode_block
from ..utils.parallel import usable_cores
from .encoders.device import finish_work, pinned

_MOST_READERS = {"cpu": 4, "cuda": 32}  # on a CPU, one decodes for a dozen cores of encoder


class Loader:
    """Each of its threads owns a buffer, has a reader fill it, and cuts the cells out of it."""

    def __init__(self, device: torch.device, widest_block: int) -> None:
        self._device = device
        self._stack = ExitStack()
        self._own = threading.local()
        count = min(usable_cores(), _MOST_READERS[device.type])
        # More threads than readers, so that no reader waits while a buffer is being emptied.
        self._buffers = SharedBuffers(count + count // 2, widest_block)
        self._stack.callback(self._buffers.close)
        self._threads = ThreadPoolExecutor(self._buffers.count, initializer=self._take_buffer)
        self.readers = ReaderPool(count, self._buffers.file)
        self.lookahead = 2 * self._buffers.count if device.type == "cuda" else self._buffers.count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self._threads.shutdown(wait=False, cancel_futures=True)
            self.readers.__exit__()
            self._threads.shutdown()

    def start(self) -> None:
        self.readers.start()
        if self._device.type == "cuda":
            self._stack.enter_context(pinned(self._buffers.memory))

    def submit(self, path: Path, block: Block, decoded: Pixels | None) -> Future[dict[float, Tensor] | SlideError]:
        """The result is the block's cells, by size. `decoded` is the whole image, if that is at hand."""
        return self._threads.submit(self._load, path, block, decoded)

    def _take_buffer(self) -> None:
        self._own.offset = self._buffers.take()

    def _load(self, path: Path, block: Block, decoded: Pixels | None) -> dict[float, Tensor] | SlideError:
        buffer = buffer_at(self._buffers.memory, self._own.offset, block.box)
        if decoded is None:
            try:
                self.readers.call(decode_block, path, block, self._buffers.file, self._own.offset)
            except SlideError as error:
                return error
        else:
            x, y, width, height = block.box
            part = decoded[y : y + height, x : x + width]
            buffer[len(part) :] = buffer[:, part.shape[1] :] = 255  # beyond the image there is glass
            buffer[: len(part), : part.shape[1]] = part
        on_device = torch.from_numpy(buffer).to(self._device, non_blocking=True)
        cells = {um: _cut(on_device, squares) for um, squares in block.squares.items()}
        finish_work(self._device)  # the buffer is now free, and any lane may use the cells
        return cells


def _cut(buffer: Tensor, squares: NDArray[np.int64]) -> Tensor:
    side = int(squares[0, 2])
    if not buffer.is_cuda:  # NumPy copies whole rows, where PyTorch's indexing would go byte by byte
        return torch.from_numpy(np.stack([buffer.numpy()[y : y + side, x : x + side] for x, y, _ in squares.tolist()]))
    x, y, _ = torch.from_numpy(squares).to(buffer.device, non_blocking=True).T
    # Rows of bytes, rather than of pixels, keep the copy's inner loop long.
    windows = buffer.flatten(1).unfold(0, side, 1).unfold(1, side * 3, 3)
    return windows[y, x].view(-1, side, side, 3)
