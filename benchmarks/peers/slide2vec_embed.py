"""slide2vec: its own tissue detection, tiling and extraction. Takes the arguments of per_cell.py.

Its own precision setting acts only on a GPU, so the encoder that is plugged in brings bf16 and channels last.
"""

import sys
from pathlib import Path

import h5py
import torch
from hs2p import TilingConfig
from slide2vec import ExecutionOptions, Model, PreprocessingConfig, TimmTileEncoder, register_encoder

slides, _, out, encoder = sys.argv[1:5]


@register_encoder(
    "ours",
    encode_dim=512,
    input_size=224,
    patch_size=32,
    supports_variable_input_size=False,
    supported_spacing_um=0.5,
    precision="fp32",
)
class Encoder(TimmTileEncoder):
    def __init__(self, *, output_variant=None):
        super().__init__(encoder, output_variant=output_variant)
        self._model.to(memory_format=torch.channels_last)

    def encode_tiles(self, batch):
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            return self._model(batch).float()

    def _dense_patch_size(self):
        return 32, 32

    def get_transform(self):  # the tiles are already the right size
        return self.get_normalization_transform()


if __name__ == "__main__":
    tiling = TilingConfig(requested_spacing_um=0.5, requested_tile_size_px=224, tolerance=0.05, overlap=0.0)
    execution = ExecutionOptions(batch_size=8, num_workers_per_gpu=0, precision="fp32")
    model = Model.from_preset("ours", device="cpu")
    Path(out).mkdir(exist_ok=True)
    for path in sorted(Path(slides).iterdir()):
        embedded = model.embed_slide(path, preprocessing=PreprocessingConfig(tiling=tiling), execution=execution)
        with h5py.File(Path(out, f"{path.stem}.h5"), "w") as file:
            file["features"] = embedded.tile_embeddings.float().numpy()
