"""slide2vec: its own tissue detection, tiling and extraction. Takes the arguments of per_cell.py.

Its own precision setting acts only on a GPU, so the encoder that is plugged in brings bf16 and channels last.
"""

import sys
from pathlib import Path

import h5py
import torch
from hs2p import TilingConfig
from our_views import networks
from slide2vec import ExecutionOptions, Model, PreprocessingConfig, TimmTileEncoder, register_encoder

slides, _, out, encoder = sys.argv[1:5]


def register(mpp, network):
    @register_encoder(
        f"at-{mpp}",
        encode_dim=network(torch.zeros(1, 3, 224, 224)).shape[1],
        input_size=224,
        patch_size=32,
        supports_variable_input_size=False,
        supported_spacing_um=mpp,
        precision="fp32",
    )
    class Encoder(TimmTileEncoder):
        def __init__(self, *, output_variant=None):
            super().__init__("resnet18.tv_in1k", output_variant=output_variant)  # for ImageNet's statistics

        def encode_tiles(self, batch):
            with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
                return network(batch).float()

        def _dense_patch_size(self):
            return 32, 32

        def get_transform(self):  # the tiles are already the right size
            return self.get_normalization_transform()

    return mpp


if __name__ == "__main__":
    execution = ExecutionOptions(batch_size=8, num_workers_per_gpu=0, precision="fp32")
    models = {register(mpp, own): Model.from_preset(f"at-{mpp}", device="cpu") for mpp, own in networks(encoder)}
    Path(out).mkdir(exist_ok=True)
    for path in sorted(Path(slides).iterdir()):
        with h5py.File(Path(out, f"{path.stem}.h5"), "w") as file:
            for mpp, model in models.items():
                tiling = TilingConfig(requested_spacing_um=mpp, requested_tile_size_px=224, tolerance=0.05, overlap=0.0)
                embedded = model.embed_slide(
                    path, preprocessing=PreprocessingConfig(tiling=tiling), execution=execution
                )
                file["features" if mpp == 0.5 else f"at {mpp}"] = embedded.tile_embeddings.float().numpy()
