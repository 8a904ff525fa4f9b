"""Decoded bytes are prepared as an encoder's input. All of it runs on the encoder's device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .encoder import Encoder

_REFERENCE_COLOUR = np.array([185.0, 135.0, 180.0])  # mean RGB of typical H&E tissue


@dataclass(frozen=True)
class Cells:
    pixels: Tensor  # bytes: cell, row, column, RGB
    tissue_colour: Sequence[float] | None = None  # their slide's, if its stain is to be normalised

    def split(self, count: int) -> tuple[Cells, Cells | None]:
        if count >= len(self.pixels):
            return self, None
        return replace(self, pixels=self.pixels[:count]), replace(self, pixels=self.pixels[count:])


class Preparation:
    """Pixels stay bytes until the last step, which on a CPU is many times faster than working on floats."""

    def __init__(self, encoder: Encoder, device: torch.device, dtype: torch.dtype) -> None:
        self._px = encoder.input_px
        self._device = device
        self._dtype = dtype
        mean, std = (torch.tensor(encoder.config[key], device=device).repeat(self._px) for key in ("mean", "std"))
        self._scale, self._shift = 1 / (255 * std), -mean / std  # for a whole row of pixels
        self._channels = torch.arange(3, dtype=torch.int32, device=device).repeat(self._px)

    def __call__(self, groups: Sequence[Cells], batch: int) -> Tensor:
        """Return one channels-last batch, padded to its size so that a cell's result never depends on the others."""
        rows = torch.empty((batch, self._px, self._px * 3), device=self._device, dtype=self._dtype)
        start = 0
        for cells in groups:
            pixels = _resampled(cells.pixels.to(self._device), self._px).flatten(2).contiguous()
            own = rows[start : (start := start + len(pixels))]
            if cells.tissue_colour is None:
                torch.addcmul(self._shift, pixels, self._scale, out=own)
            else:
                table = _stain_table(cells.tissue_colour).to(self._device) * self._scale[:3] + self._shift[:3]
                self._look_up(pixels, table.to(self._dtype), own)
        rows[start:] = 0
        return rows.view(batch, self._px, self._px, 3).permute(0, 3, 1, 2)

    def _look_up(self, pixels: Tensor, table: Tensor, out: Tensor) -> None:
        if pixels.is_cuda:
            torch.index_select(table.flatten(), 0, self._channels.add(pixels, alpha=3).flatten(), out=out.view(-1))
            return
        # OpenCV is several times faster, and only moves the bits.
        bits = torch.int16 if self._dtype.itemsize == 2 else torch.int32
        image, levels, result = (
            own.view(len(own), -1, 3).numpy() for own in (pixels, table.view(bits), out.view(bits))
        )
        cv2.LUT(image, levels, result)


def _resampled(pixels: Tensor, px: int) -> Tensor:
    factor, rest = divmod(pixels.shape[1], px)
    if (factor, rest) == (1, 0):
        return pixels
    if rest:
        images = (pixels.float() if pixels.is_cuda else pixels).permute(0, 3, 1, 2)  # a GPU cannot resample bytes
        pixels = functional.interpolate(images, px, mode="bicubic", antialias=True).permute(0, 2, 3, 1)
    elif not pixels.is_cuda:  # a box filter, as a scanner's pyramid and a scaled JPEG decode have
        means = (cv2.resize(cell.astype(np.float32), (px, px), interpolation=cv2.INTER_AREA) for cell in pixels.numpy())
        return torch.from_numpy(np.stack([cv2.convertScaleAbs(mean) for mean in means]))
    else:
        rows = reduce(torch.add, (pixels[:, first::factor].float() for first in range(factor)))
        pixels = reduce(torch.add, (rows[:, :, first::factor] for first in range(factor))) / factor**2
    return pixels.round_().clamp_(0, 255).byte()


def _stain_table(tissue_colour: Sequence[float]) -> Tensor:
    """For each level and channel, scale optical density so that the tissue has the reference colour. White stays."""
    gain = np.log(_REFERENCE_COLOUR / 255) / np.log(np.clip(tissue_colour, 1, 250) / 255)
    return torch.tensor(255 * np.linspace(0, 1, 256)[:, None] ** gain.clip(1 / 3, 3), dtype=torch.float32)
