"""From decoded bytes to an encoder's input. All of it runs on the encoder's device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .weights import Weights

_REFERENCE_COLOUR = np.array([185.0, 135.0, 180.0])  # mean RGB of typical H&E tissue


@dataclass(frozen=True)
class Cells:
    pixels: Tensor  # bytes: cell, row, column, RGB
    tissue_colour: Sequence[float] | None = None  # their slide's, if its stain is to be normalised

    def split(self, count: int) -> "tuple[Cells, Cells | None]":
        if count >= len(self.pixels):
            return self, None
        return replace(self, pixels=self.pixels[:count]), replace(self, pixels=self.pixels[count:])


class Preparation:
    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        self._px, self._device, self._dtype = weights.input_px, device, dtype
        mean, std = (torch.tensor(weights.config[key], device=device).repeat(self._px) for key in ("mean", "std"))
        self._scale, self._shift = 1 / (255 * std), -mean / std  # for a whole row of pixels

    def __call__(self, groups: Sequence[Cells], batch: int) -> Tensor:
        """One channels-last batch, padded to its full size so that a cell's result never depends on the others."""
        rows = torch.empty((batch, self._px, self._px * 3), device=self._device, dtype=self._dtype)
        start = 0
        for cells in groups:
            pixels = self._resampled(cells.pixels)
            if cells.tissue_colour is not None:
                pixels = _normalised(pixels, cells.tissue_colour)
            torch.addcmul(self._shift, pixels.flatten(2), self._scale, out=rows[start : start + len(pixels)])
            start += len(pixels)
        rows[start:] = 0
        return rows.view(batch, self._px, self._px, 3).permute(0, 3, 1, 2)

    def _resampled(self, pixels: Tensor) -> Tensor:
        side = pixels.shape[1]
        if side == self._px:
            return pixels
        images = pixels.permute(0, 3, 1, 2).float()
        if side % self._px == 0:  # as a scanner's pyramid and a scaled JPEG decode do it
            images = functional.avg_pool2d(images, side // self._px)
        else:
            images = functional.interpolate(images, self._px, mode="bicubic", antialias=True).clamp_(0, 255)
        return images.permute(0, 2, 3, 1)


def _normalised(pixels: Tensor, tissue_colour: Sequence[float]) -> Tensor:
    """Scale each channel's optical density so that the slide's tissue has the reference colour. White stays white."""
    gain = np.log(_REFERENCE_COLOUR / 255) / np.log(np.clip(tissue_colour, 1, 250) / 255)
    return 255 * (pixels / 255) ** torch.tensor(gain.clip(1 / 3, 3), dtype=torch.float32, device=pixels.device)
