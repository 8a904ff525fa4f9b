"""The default recipe's encoders as plain PyTorch modules, for a peer to run in its own way."""

import sys
from pathlib import Path

import timm
import torch
import yaml


def networks(encoder):
    """Yield each cell size's microns per pixel and network. `encoder` is a timm name, or `default` for our views."""
    if encoder != "default":
        yield (
            0.5,
            timm.create_model(encoder, pretrained=True, num_classes=0).eval().to(memory_format=torch.channels_last),
        )
        return
    sys.path.insert(0, str(Path(__file__).parents[2]))
    # Little is taken from slideops, since a peer may need an older Python.
    from slideops.features.encoders.pooling import Pooled, cut_short
    from slideops.features.settings import FeatureSettings

    recipes = yaml.safe_load(Path(sys.path[0], "slideops/models/recipes.yaml").read_text())
    for view in FeatureSettings(**recipes["default"]["features"]).views:
        network = timm.create_model(view.encoder.name, pretrained=True, num_classes=0, **view.encoder.options).eval()
        cut_short(network, view.pooling)
        yield view.cell_um / 224, Pooled(network, view.pooling).to(memory_format=torch.channels_last)
