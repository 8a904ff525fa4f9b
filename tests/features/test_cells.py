"""An encoder's input, against the same steps in floats."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from labs import tissue
from torch.nn import functional

from slideops.features.encoders.device import best_device
from slideops.features.encoders.preparation import Cells, Preparation

MEAN, STD, PX = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225]), 56


@pytest.mark.parametrize("side", [56, 112, 168, 45, 90])
@pytest.mark.parametrize("colour", [None, (215, 120, 160)], ids=["as scanned", "stain normalised"])
def test_cells_are_within_rounding_of_float_arithmetic(side, colour):
    pixels = torch.from_numpy(np.stack([tissue(seed, side, side) for seed in range(3)]))
    images = pixels.permute(0, 3, 1, 2).double()
    if side % PX:
        images = functional.interpolate(images, PX, mode="bicubic", antialias=True).clamp(0, 255)
    else:
        images = functional.avg_pool2d(images, side // PX)
    gain = np.log(np.divide((185, 135, 180), 255)) / np.log(np.divide(colour, 255)) if colour else 1
    expected = (images.permute(0, 2, 3, 1).numpy() / 255) ** gain

    weights = SimpleNamespace(input_px=PX, config={"mean": MEAN.tolist(), "std": STD.tolist()})
    groups = Cells(pixels.to(best_device()), colour).split(1)
    batch = Preparation(weights, best_device(), torch.float32)(groups, 4).permute(0, 2, 3, 1).cpu().numpy()
    levels_off = 255 * (batch[:3] * STD + MEAN - expected)
    assert np.abs(levels_off).max() < (0.001 if side == PX else 2.5)
    assert abs(levels_off.mean()) < 0.1
    assert not batch[3].any()


def test_timm_is_loaded_without_the_compiler_which_still_works_afterwards():
    code = """
import sys, torch
from slideops.features.encoders.quick_import import import_timm
import_timm()
assert "timm" in sys.modules and not [name for name in sys.modules if name.startswith("torch._dynamo")]
assert sys.modules["torchvision.ops.roi_align"].is_compile_supported("cpu") in (True, False)
assert sys.modules["timm.layers.attention_flex"].has_varlen_gqa
assert torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1)).item() == 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)
