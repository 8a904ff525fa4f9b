"""TRIDENT's method: one OpenSlide read for each cell, prepared on the CPU, in a DataLoader made for each slide.

Takes the cells that slideops found, so it is not charged for tissue detection.
Usage: per_cell.py SLIDES CELLS OUT ENCODER [WEIGHTS]
"""

import multiprocessing
import os
import sys
from pathlib import Path

import h5py
import openslide
import timm
import torch
from torchvision import transforms


class Cells(torch.utils.data.Dataset):
    def __init__(self, slide, cells, transform):
        self.slide, self.transform = openslide.open_slide(slide), transform
        with h5py.File(cells) as file:
            self.coords, self.side = file["coords"][:], int(file["coords"].attrs["patch_size_level0"])

    def __len__(self):
        return len(self.coords)

    def __getitem__(self, index):
        cell = self.slide.read_region(self.coords[index].tolist(), 0, (self.side, self.side)).convert("RGB")
        return self.transform(cell.resize((224, 224)))


def main(slides, cells, out, encoder, weights=None):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    has_16_bits = device == "cuda" or torch.cpu._is_avx512_bf16_supported()
    local = {"pretrained_cfg_overlay": {"file": weights, "custom_load": False}} if weights else {}
    network = timm.create_model(encoder, pretrained=True, num_classes=0, **local).eval().to(device)
    normalise = transforms.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    transform = transforms.Compose([transforms.ToTensor(), normalise])
    Path(out).mkdir(exist_ok=True)
    for slide in sorted(Path(slides).iterdir()):
        dataset = Cells(slide, Path(cells, f"{slide.stem}.h5"), transform)
        # Workers would only slow a slide of one batch, so the peer is spared them there.
        workers = 0 if len(dataset) <= 64 else os.cpu_count() * 3 // 4
        loader = torch.utils.data.DataLoader(dataset, 64, num_workers=workers, pin_memory=device == "cuda")
        with torch.inference_mode(), torch.autocast(device, enabled=has_16_bits):
            features = torch.cat([network(batch.to(device)).float().cpu() for batch in loader])
        with h5py.File(Path(out, f"{slide.stem}.h5"), "w") as file:
            file["features"], file["coords"] = features.numpy(), dataset.coords


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")  # workers then start at once, and share the open slide
    main(*sys.argv[1:])
