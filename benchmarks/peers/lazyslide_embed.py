"""LazySlide: its own tissue detection, tiling and extraction. Takes the arguments of per_cell.py.

It is tuned as far as a user can: channels last, and its autocast where the CPU has bf16.
"""

import sys
from pathlib import Path

import h5py
import lazyslide
import torch
from our_views import networks
from torchvision.transforms import v2
from wsidata import open_wsi

slides, _, out, encoder = sys.argv[1:5]
views = list(networks(encoder))
for _, network in views:
    network.register_forward_hook(lambda _, __, features: features.float())  # it cannot store bf16
normalise = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])
autocast = {"amp": torch.cpu._is_avx512_bf16_supported(), "autocast_dtype": torch.bfloat16}
options = {"transform": transform, "batch_size": 8, "pbar": False, "return_features": True}
Path(out).mkdir(exist_ok=True)
for path in sorted(Path(slides).iterdir()):
    slide = open_wsi(path, reader="openslide", attach_thumbnail=False)
    lazyslide.pp.find_tissues(slide)
    with h5py.File(Path(out, f"{path.stem}.h5"), "w") as file:
        for mpp, network in views:
            lazyslide.pp.tile_tissues(slide, 224, mpp=mpp)
            name = "features" if mpp == 0.5 else f"at {mpp}"
            file[name] = lazyslide.tl.feature_extraction(slide, network, **options, **autocast)
